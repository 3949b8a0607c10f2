"""The Linux system calls that confinement needs and that Python does not offer."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import struct
from collections.abc import Iterator

_PR_SET_PDEATHSIG = 1
_PR_SET_DUMPABLE = 4
_PR_CAPBSET_DROP = 24
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
_PR_CAP_AMBIENT, _RAISE = 47, 2
_CAPABILITY_VERSION = 0x20080522
# What root needs to use files, users and ports as it did when recorded: chown to setuid, and binding a low port.
_HARMLESS_CAPABILITIES = 0b100_1111_1111
# What a program needs to enter namespaces, and to drop capabilities afterwards: setpcap, chroot and admin.
_CAPABILITIES_TO_JOIN = (8, 18, 21)
_SIGKILL = 9


@functools.cache
def libc() -> ctypes.CDLL:
    library = ctypes.CDLL(None, use_errno=True)
    library.syscall.restype = ctypes.c_long
    library.mmap.restype = ctypes.c_long
    return library


def call(name: str, *arguments: object) -> int:
    """Call a function of the C library, and raise `OSError` if it fails."""
    result: int = getattr(libc(), name)(*map(_as_c, arguments))
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
    return result


def _as_c(argument: object) -> object:
    if isinstance(argument, int):
        return ctypes.c_long(argument)
    if isinstance(argument, str):
        return os.fsencode(argument)
    return argument


def forbid_new_privileges() -> None:
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def stay_tied_to_parent() -> None:
    """Die with the parent, let it read this process's memory, and adopt orphans, so that none outlives the re-run."""
    call("prctl", _PR_SET_PDEATHSIG, _SIGKILL, 0, 0, 0)
    call("prctl", _PR_SET_DUMPABLE, 1, 0, 0, 0)
    call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def require_one_thread() -> None:
    """Refuse a process with other threads, which Landlock and the filter of system calls would leave free."""
    if len(os.listdir("/proc/self/task")) > 1:
        raise OSError("a library started a thread of its own in the forked process")


def drop_capabilities() -> None:
    """Give up the power over the machine that root, or the maker of a namespace, has. Programs cannot regain it."""
    _keep_from_programs_all_but(_HARMLESS_CAPABILITIES)
    _use_capabilities(_everyday_capabilities())


def give_up_capabilities() -> None:
    """Be left, for good, with what a program that a confined process starts has."""
    _use_capabilities(_everyday_capabilities(), keeping=_everyday_capabilities())


def pass_on_power_to_join() -> None:
    """Let the programs that this thread starts enter namespaces. It must not have dropped its capabilities."""
    needed = sum(1 << number for number in _CAPABILITIES_TO_JOIN)
    _keep_from_programs_all_but(_HARMLESS_CAPABILITIES | needed)
    _use_capabilities(_everyday_capabilities(), inheritable=needed)
    for number in _CAPABILITIES_TO_JOIN:
        call("prctl", _PR_CAP_AMBIENT, _RAISE, number, 0, 0)


def _everyday_capabilities() -> int:
    return _HARMLESS_CAPABILITIES if os.geteuid() == 0 else 0


def _keep_from_programs_all_but(kept: int) -> None:
    for number in range(64):
        if not kept >> number & 1:
            libc().prctl(_PR_CAPBSET_DROP, number, 0, 0, 0)  # it fails where there is nothing to drop


@contextlib.contextmanager
def capabilities_back() -> Iterator[None]:
    """Let Blackbox's own code mount, within the block."""
    before = _use_capabilities(-1)
    try:
        yield
    finally:
        _use_capabilities(before)


def _use_capabilities(wanted: int, *, keeping: int = -1, inheritable: int = 0) -> int:
    """Make effective those of the wanted capabilities that are permitted, and return the ones that were."""
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0))
    data = ctypes.create_string_buffer(24)
    call("capget", header, data)
    low, permitted_low, _, high, permitted_high, _ = struct.unpack("6I", data.raw)
    permitted_low, permitted_high = permitted_low & keeping, permitted_high & keeping >> 32
    halves = (wanted & permitted_low, permitted_low, inheritable, wanted >> 32 & permitted_high, permitted_high, 0)
    call("capset", header, struct.pack("6I", *halves))
    return int(high << 32 | low)


def lineage(pid: int) -> list[int]:
    """Return the process that a process or thread id belongs to, and then its ancestors. A dead one has none."""
    found = []
    with contextlib.suppress(OSError):
        while pid:
            with open(f"/proc/{pid}/status", "rb") as file:
                fields = dict(line.split(b":", 1) for line in file.read().splitlines())
            found.append(int(fields[b"Tgid"]))
            pid = int(fields[b"PPid"])
    return found
