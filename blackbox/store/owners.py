"""Which process is writing a run, so that a run whose process died can be told from one that is still going."""

from __future__ import annotations

import functools
import os
import platform

REMOTE = "kafka:"
# Of the fields after the state in /proc/PID/stat, the one that holds the start time.
_START_TIME_FIELD = 18


def this_process() -> str:
    return _cached_owner(os.getpid())


def of(pid: int) -> str:
    """Return a process's name as an owner: its machine, its id and when it started."""
    return f"{_machine()} {pid} {_start_time(pid)}"


_cached_owner = functools.cache(of)


def _machine() -> str:
    name = os.uname().nodename if hasattr(os, "uname") else platform.node()
    return name.replace(" ", "-")


def _start_time(pid: int) -> str | None:
    """Return when the process started, which tells it from a later one with the same id. None once it has ended."""
    try:
        # Ticks since boot, which no change of the clock moves.
        with open(f"/proc/{pid}/stat") as file:
            state, *rest = file.read().rpartition(")")[2].split()
        if state in "ZX":  # a zombie, or dead
            return None
        return rest[_START_TIME_FIELD]
    except OSError:
        if os.path.exists("/proc/self/stat"):
            return None
    import psutil

    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        return f"{process.create_time():.0f}"
    except psutil.Error:
        return None


def is_gone(owner: str | None) -> bool:
    """Return whether the process is known to have ended. Of one on another machine, nothing here can tell."""
    machine, _, rest = (owner or "").partition(" ")
    pid, _, started = rest.partition(" ")
    return machine == _machine() and pid.isdigit() and _start_time(int(pid)) != started


def is_alive(owner: str | None) -> bool:
    """Return whether the process is known to be running. Of one on another machine, nothing here can tell."""
    return is_local(owner) and not is_gone(owner)


def is_local(owner: str | None) -> bool:
    return (owner or "").partition(" ")[0] == _machine()


def host_of(owner: str) -> str:
    """Return the name of the machine that the process is on."""
    return owner.removeprefix(REMOTE).partition(" ")[0]


def is_remote(owner: str | None) -> bool:
    """Return whether the run came over Kafka. Its process is never this store's to judge, even on this machine."""
    return (owner or "").startswith(REMOTE)
