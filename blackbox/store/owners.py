"""Which process is writing a run, so that a run whose process died can be told from one that is still going."""

from __future__ import annotations

import functools
import os
import platform

REMOTE = "kafka:"


def this_process() -> str:
    return _describe(os.getpid())


def of(pid: int) -> str:
    return f"{_machine()} {pid} {_birth(pid)}"


_describe = functools.cache(of)


def _machine() -> str:
    name = os.uname().nodename if hasattr(os, "uname") else platform.node()
    return name.replace(" ", "-")


def _birth(pid: int) -> str | None:
    """What tells this process from a later one with the same id. None once it has ended."""
    try:
        # Ticks since boot, which no change of the clock moves.
        with open(f"/proc/{pid}/stat") as file:
            state, *rest = file.read().rpartition(")")[2].split()
        return None if state in "ZX" else rest[18]
    except OSError:
        if os.path.exists("/proc/self/stat"):
            return None
    import psutil

    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else f"{process.create_time():.0f}"
    except psutil.Error:
        return None


def is_gone(owner: str | None) -> bool:
    """False for a process on another machine: nothing here can tell."""
    machine, _, rest = (owner or "").partition(" ")
    pid, _, birth = rest.partition(" ")
    return machine == _machine() and pid.isdigit() and _birth(int(pid)) != birth


def is_alive(owner: str | None) -> bool:
    """Whether the process is known to be running. Also false for one on another machine."""
    return is_local(owner) and not is_gone(owner)


def is_local(owner: str | None) -> bool:
    return (owner or "").partition(" ")[0] == _machine()


def is_remote(owner: str | None) -> bool:
    """Whether the run came over Kafka. Its process is never this store's to judge, even on the same machine."""
    return (owner or "").startswith(REMOTE)
