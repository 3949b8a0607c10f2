"""Working on a store beside its writers: one job at a time, in short transactions with pauses between them."""

from __future__ import annotations

import contextlib
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from blackbox.store import database
from blackbox.store.shipping import job_lock
from blackbox.store.store import Store
from blackbox.trace.errors import StoreError

T = TypeVar("T")

_STEP_SECONDS = 0.002
_PAUSE_SECONDS = 0.004
_ROWS_AT_ONCE = 500
# Fewer than a writer's, so that the job empties the write-ahead log that it fills, and no agent has to.
_CHECKPOINT_PAGES = 500


class Busy(StoreError):
    """Another process is looking after the store."""


@contextlib.contextmanager
def only_job(store: Store, patience: float) -> Iterator[None]:
    """Keep every other `gc`, `rm` and salvage out. Wait this many seconds for one that is under way."""
    deadline = time.monotonic() + patience
    with contextlib.ExitStack() as held:
        while True:
            try:
                if held.enter_context(job_lock(store.folder, "gc")):
                    break
            except sqlite3.Error as error:
                raise StoreError(
                    f"Cannot change the store in {store.folder}: {error}. Check its permissions."
                ) from None
            held.close()
            if time.monotonic() >= deadline:
                raise Busy(f"Another `gc`, `rm` or `fsck` is at work in {store.folder}. Try again when it has ended.")
            time.sleep(0.05)
        yield


@contextlib.contextmanager
def job_connection(store: Store, patience: float) -> Iterator[sqlite3.Connection]:
    """Yield a connection for the only job on a store that exists."""
    store.require_writable()  # first, so that no lock's file is left beside what is not a store
    with only_job(store, patience), store.connection() as connection:
        connection.execute(f"PRAGMA wal_autocheckpoint = {_CHECKPOINT_PAGES}")
        yield connection


@contextlib.contextmanager
def step(connection: sqlite3.Connection) -> Iterator[Callable[[], bool]]:
    """Hold the write lock for one step, and yield a function that says whether it has time left. Then pause."""
    with database.transaction(connection):
        deadline = time.monotonic() + _STEP_SECONDS
        yield lambda: time.monotonic() < deadline
    time.sleep(_PAUSE_SECONDS)


def in_steps(connection: sqlite3.Connection, items: Iterable[T], work: Callable[[T], object]) -> None:
    """Do the work for each item, under the write lock, for as many at a time as fit in a step."""
    pending = list(items)[::-1]
    while pending:
        with step(connection) as has_time:
            work(pending.pop())
            while pending and has_time():
                work(pending.pop())


@contextlib.contextmanager
def snapshot(connection: sqlite3.Connection) -> Iterator[None]:
    """Read the store as it is at one moment. Keep it short: the write-ahead log cannot be emptied meanwhile."""
    connection.execute("SAVEPOINT snapshot")  # unlike BEGIN, it may stand inside a transaction
    try:
        yield
    finally:
        if connection.in_transaction:
            connection.execute("RELEASE snapshot")


def rows_of(connection: sqlite3.Connection, table: str, columns: str, where: str = "TRUE") -> Iterator[Any]:
    """Yield the key and these columns of a table's rows, in order, without keeping a transaction open."""
    query = f"SELECT key, {columns} FROM {table} WHERE key > ? AND ({where}) ORDER BY key LIMIT {_ROWS_AT_ONCE}"
    last = 0
    while rows := connection.execute(query, (last,)).fetchall():
        yield from rows
        last = rows[-1][0]


class KeySet:
    """A set of row numbers that takes one bit for each."""

    _BLOCK = 4096

    def __init__(self) -> None:
        self._blocks: dict[int, int] = {}

    def add(self, key: int) -> None:
        block, bit = divmod(key, self._BLOCK)
        self._blocks[block] = self._blocks.get(block, 0) | 1 << bit

    def __contains__(self, key: int) -> bool:
        block, bit = divmod(key, self._BLOCK)
        return bool(self._blocks.get(block, 0) >> bit & 1)
