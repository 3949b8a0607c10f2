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

# Modified, attributes, closed after writing, moved from and to, created, deleted; on folders only.
_EVENTS = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200 | 0x01000000
_OVERFLOW = 0x4000
_HEAD = struct.Struct("iIII")


class Watcher:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None) if sys.platform == "linux" else None
        self._queue: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if self._libc else -1
        self._folders: dict[int, str] = {}
        self._complete = self._queue >= 0
        self._closer = weakref.finalize(self, os.close, self._queue) if self._complete else None

    def add(self, path: str, name: str) -> None:
        if self._complete and self._libc:
            watch = self._libc.inotify_add_watch(self._queue, os.fsencode(path), _EVENTS)
            self._folders[watch], self._complete = name, watch >= 0

    def changed(self) -> dict[str, set[str]] | None:
        """By folder, the names in it that were touched. None if it cannot tell."""
        found: dict[str, set[str]] = {}
        lost = not self._complete
        with contextlib.suppress(BlockingIOError):
            while self._complete and (data := os.read(self._queue, 1 << 16)):
                at = 0
                while at < len(data):
                    watch, mask, _, size = _HEAD.unpack_from(data, at)
                    name, at = data[at + _HEAD.size : at + _HEAD.size + size], at + _HEAD.size + size
                    lost |= bool(mask & _OVERFLOW)
                    if watch in self._folders:
                        found.setdefault(self._folders[watch], set()).add(os.fsdecode(name.rstrip(b"\0")))
        return None if lost else found

    def close(self) -> None:
        self._complete = False
        if self._closer:
            self._closer()
