"""Cutting a forked process off from what it shares with its parent, since confinement covers only what is opened later.

| it has                    | it gets                                                       |
|---------------------------|---------------------------------------------------------------|
| a file                    | the same file, opened again in the private layer              |
| a socket                  | one that the other side has closed, so that a pool reconnects |
| both ends of a pipe       | a new pipe                                                    |
| a terminal, or a stream   | the same                                                      |
| shared memory             | its own copy                                                  |
| anything else             | the null device                                               |
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import gc
import mmap
import os
import select
import shutil
import socket
import sqlite3
import stat
import sys
import tempfile
from collections.abc import Callable, Collection
from typing import Any

from blackbox.sandbox import linux, sqlite_merge

_PATH_ON_MACOS = 50
_MAP_FIXED = 0x10
_KEPT_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK
# A log of this size is not worth copying for each trial.
_MAX_LOG = 16 << 20
# The identities of the closed sockets that stand in for inherited ones.
_closed: set[int] = set()


def was_cut(inherited: socket.socket) -> bool:
    return os.fstat(inherited.fileno()).st_ino in _closed


def survey() -> dict[int, str]:
    """Return the path of each open descriptor. Call this before the mounts change."""
    paths = {}
    for descriptor in map(int, os.listdir("/proc/self/fd" if sys.platform == "linux" else "/dev/fd")):
        with contextlib.suppress(OSError):
            paths[descriptor] = _path_of(descriptor)
    return paths


def _path_of(descriptor: int) -> str:
    if sys.platform == "linux":
        return os.readlink(f"/proc/self/fd/{descriptor}")
    if stat.S_IFMT(os.fstat(descriptor).st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
        return ""
    return os.fsdecode(fcntl.fcntl(descriptor, _PATH_ON_MACOS, bytes(1024)).partition(b"\0")[0])


def make_private(paths: dict[int, str], keep: Collection[int], store: str, place_of: Callable[[str], str]) -> None:
    """Replace all descriptors but the standard streams and those to `keep`.

    `place_of` gives the place in the layer for a file that is to be written.
    """
    paths = {descriptor: path for descriptor, path in paths.items() if descriptor > 2 and descriptor not in keep}
    databases: dict[str, list[int]] = {}
    pipes: dict[int, list[int]] = {}
    if sys.platform == "linux":
        _remap_shared_memory(store, place_of)
    for descriptor, path in paths.items():
        info = os.fstat(descriptor)
        if stat.S_ISFIFO(info.st_mode):
            pipes.setdefault(info.st_ino, []).append(descriptor)
        elif stat.S_ISSOCK(info.st_mode):
            _replace(descriptor, _closed_socket())
        elif path.startswith(store + os.sep):
            _replace(descriptor, _null())
        elif path.startswith("anon_inode:"):
            _replace(descriptor, _new_kernel_object(path))
        elif stat.S_ISREG(info.st_mode) or stat.S_ISDIR(info.st_mode):
            is_database = _access_of(descriptor) == os.O_RDWR and sqlite_merge.is_database(path)
            _replace(descriptor, _open_again(descriptor, path, place_of))
            if is_database and not os.path.samestat(os.stat(place_of(path)), info):
                databases.setdefault(path, []).append(descriptor)
        elif path.endswith("ptmx") or path.startswith(("/dev/ttyS", "/dev/ttyU", "/dev/ttyA")):
            _replace(descriptor, _null())  # these lead to another program, or to a machine
    for ends in pipes.values():
        _renew_pipe(ends)
    if databases:
        _reconnect_all(databases, place_of)


def _reconnect_all(databases: dict[str, list[int]], place_of: Callable[[str], str]) -> None:
    """Open SQLite's connections to these files again. They would refuse a swapped file, or miss each other's locks."""
    connections: dict[str, list[sqlite3.Connection]] = {}
    for one in gc.get_objects():
        if issubclass(type(one), sqlite3.Connection):
            with contextlib.suppress(sqlite3.Error, TypeError):
                connections.setdefault(os.fsdecode(_pragma(one, "database_list")[2]), []).append(one)
    for path, descriptors in databases.items():
        place, found = place_of(path), connections.get(path, [])
        idle = [connection for connection in found if not connection.in_transaction]
        if place != path or (found and idle == found):
            # Or the old connections would write as they close, and keep a journal beside the real file.
            for descriptor in descriptors:
                _replace(descriptor, os.open(place, os.O_RDONLY))
        for connection in idle:
            with contextlib.suppress(sqlite3.Error):
                _reconnect(connection, place)


def _pragma(connection: sqlite3.Connection, text: str) -> Any:
    return sqlite3.Cursor(connection).execute(f"PRAGMA {text}").fetchone()


def _reconnect(connection: sqlite3.Connection, place: str) -> None:
    kept = {name: getattr(connection, name) for name in ("row_factory", "text_factory", "isolation_level")}
    foreign_keys = _pragma(connection, "foreign_keys")[0]
    sqlite3.Connection.__init__(connection, place, check_same_thread=False)
    _pragma(connection, f"foreign_keys = {foreign_keys}")
    for name, value in kept.items():
        setattr(connection, name, value)


def _replace(descriptor: int, new: int) -> None:
    os.dup2(new, descriptor, inheritable=os.get_inheritable(descriptor))
    os.close(new)


def _access_of(descriptor: int) -> int:
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE


def _null() -> int:
    return os.open(os.devnull, os.O_RDWR)


def _closed_socket() -> int:
    ours, theirs = socket.socketpair()
    theirs.close()
    _closed.add(os.fstat(ours.fileno()).st_ino)
    return ours.detach()


def _new_kernel_object(kind: str) -> int:
    if "eventfd" in kind:
        return os.eventfd(0, os.EFD_NONBLOCK)
    if "eventpoll" in kind:
        with select.epoll() as poll:
            return os.dup(poll.fileno())
    return _null()


def _renew_pipe(ends: list[int]) -> None:
    reader, writer = os.pipe()
    is_whole = len(set(map(_access_of, ends))) > 1
    for descriptor in ends:
        blocks = os.get_blocking(descriptor)
        if is_whole:
            _replace(descriptor, os.dup(reader if _access_of(descriptor) == os.O_RDONLY else writer))
            os.set_blocking(descriptor, blocks)
        else:
            _replace(descriptor, _null())
    os.close(reader)
    os.close(writer)


def _open_again(descriptor: int, path: str, place_of: Callable[[str], str]) -> int:
    flags, info = fcntl.fcntl(descriptor, fcntl.F_GETFL) & _KEPT_FLAGS, os.fstat(descriptor)
    access = flags & os.O_ACCMODE
    if access == os.O_WRONLY and info.st_size > _MAX_LOG:
        return _null()
    try:
        if info.st_nlink == 0:
            new = _copy_of_deleted(descriptor, info.st_size if access != os.O_WRONLY else 0)
        else:
            new = os.open(path if access == os.O_RDONLY else place_of(path), flags)
    except OSError:
        return _null()
    if stat.S_ISREG(info.st_mode):
        with contextlib.suppress(OSError):
            os.lseek(new, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
    return new


def _copy_of_deleted(descriptor: int, size: int) -> int:
    with tempfile.TemporaryFile() as copy:
        for offset in range(0, size, shutil.COPY_BUFSIZE):  # type: ignore[attr-defined]
            copy.write(os.pread(descriptor, shutil.COPY_BUFSIZE, offset))  # type: ignore[attr-defined]
        return os.dup(copy.fileno())


def _remap_shared_memory(store: str, place_of: Callable[[str], str]) -> None:
    with open("/proc/self/maps", "rb") as file:
        shared = [line.split(None, 5) for line in file.read().splitlines() if b" rw-s " in line]
    for span, _, offset, _, _, name in shared:
        start, end = (int(address, 16) for address in span.split(b"-"))
        path, size = os.fsdecode(name), end - start
        access, kind = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED
        if os.path.isfile(path) and not path.startswith(store + os.sep):
            with open(place_of(path), "r+b") as copy:
                linux.call("mmap", start, size, access, kind, copy.fileno(), int(offset, 16))
        elif path.endswith("(deleted)") or os.path.isfile(path):
            with open("/proc/self/mem", "rb", buffering=0) as memory:
                content = os.pread(memory.fileno(), size, start)
            linux.call("mmap", start, size, access, kind | mmap.MAP_ANONYMOUS, -1, 0)
            ctypes.memmove(start, content, len(content))
