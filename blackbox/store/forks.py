"""Keeping SQLite's connections from crossing a `fork()`.

SQLite has a table, for the whole process, of the locks that it holds on each file. A forked child inherits the table
but not the locks. Its own connections then believe that they are protected, and the parent deletes the write-ahead log
that they are writing to.

So every use of a connection is an `operation`. A fork waits for those of other threads, holds new ones back, and has
idle connections closed. No wait is without an end, since an operation may itself be waiting for the thread that forks.
A child that inherits an operation after all must not write that store itself, which `is_inherited` tells.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

# A fork waits for an operation until it is this old, so one that lasts for good delays no later fork.
_OPERATION_SECONDS = 1.0
# How long an operation is held back for a fork.
_FORK_SECONDS = 3.0


class Keeper(Protocol):
    """Keeps a connection open between its operations."""

    def disconnect(self) -> None: ...


@dataclass(eq=False)
class _Operation:
    folder: Path
    keeper: Keeper | None
    thread: int
    started: float


class _Gate:
    """The operations and the forks that are under way in this process."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self.operations: set[_Operation] = set()
        self._keepers: weakref.WeakSet[Keeper] = weakref.WeakSet()
        self._forking_threads: set[int] = set()

    def enter(self, folder: Path, keeper: Keeper | None) -> _Operation:
        thread = threading.get_ident()
        with self._changed:
            if self._forking_threads and not self._holds_up_fork(thread):
                self._changed.wait_for(lambda: not self._forking_threads, _FORK_SECONDS)
            if keeper:
                self._keepers.add(keeper)
            entered = _Operation(folder, keeper, thread, time.monotonic())
            self.operations.add(entered)
            return entered

    def _holds_up_fork(self, thread: int) -> bool:
        return thread in self._forking_threads or any(one.thread == thread for one in list(self.operations))

    def leave(self, entered: _Operation) -> None:
        with self._changed:
            self.operations.discard(entered)
            if self._forking_threads:
                self._changed.notify_all()

    def close_for_fork(self) -> None:
        thread = threading.get_ident()
        with self._changed:
            self._forking_threads.add(thread)
            deadline = time.monotonic() + _OPERATION_SECONDS
            while others := [one.started for one in list(self.operations) if one.thread != thread]:
                left = min(deadline, max(others) + _OPERATION_SECONDS) - time.monotonic()
                if left <= 0:
                    break
                self._changed.wait(left)
            busy = [one.keeper for one in list(self.operations)]
            for keeper in list(self._keepers):
                if keeper not in busy:
                    keeper.disconnect()
                    self._keepers.discard(keeper)

    def open_after_fork(self) -> None:
        with self._changed:
            self._forking_threads.discard(threading.get_ident())
            self._changed.notify_all()


_gate = _Gate()
# What was under way when this process was forked. It is kept for good: closing a connection would act for the parent.
_inherited: list[_Operation] = []


@contextlib.contextmanager
def operation(folder: Path, keeper: Keeper | None = None) -> Iterator[None]:
    """Keep forks out while the block uses the store. A connection that stays open afterwards needs a `keeper`."""
    entered = _gate.enter(folder, keeper)
    try:
        yield
    finally:
        _gate.leave(entered)


def is_inherited(folder: Path) -> bool:
    """Return whether this process was forked with a connection to this store open, so that its locks mean nothing."""
    return any(os.path.realpath(one.folder) == os.path.realpath(folder) for one in _inherited)


def _start_child() -> None:
    global _gate
    _inherited.extend(_gate.operations)
    _gate = _Gate()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _gate.close_for_fork(),
        after_in_parent=lambda: _gate.open_after_fork(),
        after_in_child=_start_child,
    )
