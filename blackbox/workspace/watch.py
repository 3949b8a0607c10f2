"""Asking Linux which folders have changed, so that an unchanged tree costs nothing to look at.

The kernel queues an event before the write returns, so reading the queue misses nothing. A library's watcher would
deliver it later, on a thread.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import struct
import sys
import weakref
from collections.abc import Iterator

# Modified, attributes, closed after writing, moved from and to, created, deleted; on folders only.
_EVENTS = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200 | 0x01000000
_OVERFLOW = 0x4000
_HEAD = struct.Struct("iIII")


class FolderWatcher:
    def __init__(self) -> None:
        self._folders: dict[int, str] = {}
        self._queue = -1
        if sys.platform == "linux":
            self._libc = ctypes.CDLL(None)
            self._queue = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        # Whether every folder is watched.
        self._complete = self._queue >= 0
        self._closer = weakref.finalize(self, os.close, self._queue) if self._complete else None

    def add(self, path: str, name: str) -> None:
        if self._complete:
            watch = self._libc.inotify_add_watch(self._queue, os.fsencode(path), _EVENTS)
            self._folders[watch] = name
            self._complete = watch >= 0

    def changed(self) -> dict[str, set[str]] | None:
        """Return the names that were touched in each folder, or None if some may have been missed."""
        if not self._complete:
            return None
        touched: dict[str, set[str]] = {}
        overflowed = False
        for watch, mask, name in self._read_events():
            if mask & _OVERFLOW:
                overflowed = True
            if watch in self._folders:
                touched.setdefault(self._folders[watch], set()).add(name)
        return None if overflowed else touched

    def _read_events(self) -> Iterator[tuple[int, int, str]]:
        with contextlib.suppress(BlockingIOError):
            while data := os.read(self._queue, 1 << 16):
                position = 0
                while position < len(data):
                    watch, mask, _, name_size = _HEAD.unpack_from(data, position)
                    name_start = position + _HEAD.size
                    position = name_start + name_size
                    yield watch, mask, os.fsdecode(data[name_start:position].rstrip(b"\0"))

    def close(self) -> None:
        self._complete = False
        if self._closer:
            self._closer()
