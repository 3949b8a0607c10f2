"""Deleting the content that no run uses, while other processes write.

Marking reads every run's events without the write lock, and notes the blobs that they name. Sweeping then goes down the
blobs from the newest. A link names only earlier rows, and a base is an earlier row, so by the time the sweep reaches a
blob it has seen all that could need it. It also deletes a blob only after all that rests on it, so every row that is
left can be read, whenever the process is killed.

Meanwhile a new run may find row 7, which nothing used when it was marked, and name it. So for as long as a sweep lasts,
triggers list every new event and blob in a journal, whichever program writes them. Each step marks what the journal
names after it has taken the lock, and before it deletes anything.
"""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Iterator

from blackbox.store import database
from blackbox.store.blobs import BlobReader, Damage, compress, compressor, linked_keys
from blackbox.store.events import keys_in
from blackbox.store.maintenance.pacing import KeySet, rows_of, snapshot, step
from blackbox.trace.errors import StoreError

# The journal stops here, so one that a killed sweep left behind stops growing until the next sweep drops it.
_JOURNAL_ROWS = 500_000
_HAS_ROOM = f"WHEN (SELECT coalesce(max(key), 0) FROM gc_journal) < {_JOURNAL_ROWS}"
_START_JOURNAL = (
    # A row with no `run` is a blob's, and its `place` is that blob's key.
    "CREATE TABLE gc_journal (key INTEGER PRIMARY KEY, run INTEGER, place INTEGER)",
    f"CREATE TRIGGER gc_events AFTER INSERT ON events {_HAS_ROOM} "
    "BEGIN INSERT INTO gc_journal (run, place) VALUES (new.run, new.position); END",
    f"CREATE TRIGGER gc_blobs AFTER INSERT ON blobs {_HAS_ROOM} "
    "BEGIN INSERT INTO gc_journal (place) VALUES (new.key); END",
)
_END_JOURNAL = (
    "DROP TRIGGER IF EXISTS gc_events",
    "DROP TRIGGER IF EXISTS gc_blobs",
    "DROP TABLE IF EXISTS gc_journal",
)
_LINK_DATA = "CASE base WHEN 0 THEN data END"
_BLOBS_AT_ONCE = 200
# How many runs are marked, or blobs passed, before the journal is emptied even though nothing is to be deleted.
_ROWS_BETWEEN_EMPTYINGS = 5000


def sweep(connection: sqlite3.Connection) -> int:
    """Delete the blobs that no event leads to, and return their number."""
    with _journal(connection):
        sweeper = _Sweeper(connection)
        sweeper.mark()
        return sweeper.sweep()


@contextlib.contextmanager
def _journal(connection: sqlite3.Connection) -> Iterator[None]:
    with database.transaction(connection):
        for statement in (*_END_JOURNAL, *_START_JOURNAL):
            connection.execute(statement)
    try:
        yield
    finally:
        with database.transaction(connection):
            for statement in _END_JOURNAL:
                connection.execute(statement)


class _Sweeper:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._used = KeySet()
        # The last row of the journal that has been marked.
        self._journal_key = 0
        self._deleted = 0

    def mark(self) -> None:
        execute = self._connection.execute
        for number, (key, run) in enumerate(rows_of(self._connection, "runs", "id"), 1):
            with snapshot(self._connection):
                (missing,) = execute("SELECT total(events) FROM runs WHERE key = ?", (key,)).fetchone()
                for (packed,) in execute("SELECT data FROM events WHERE run = ?", (key,)):
                    self._mark_event(packed)
                    missing -= 1
            if missing > 0:  # a salvage may still find those events, and would need their content
                raise Damage(f"run {run} lacks some of its events")
            if number % _ROWS_BETWEEN_EMPTYINGS == 0:
                self._empty_journal()

    def _mark_event(self, packed: bytes) -> None:
        for key in keys_in(packed):
            self._used.add(key)

    def _mark_members(self, link: bytes | None) -> None:
        for key in linked_keys(link) if link else ():
            if key:
                self._used.add(key)

    def _read_journal(self) -> None:
        """Mark what has been written since the journal was last read."""
        execute = self._connection.execute
        query = "SELECT key, run, place FROM gc_journal WHERE key > ? ORDER BY key"
        for key, run, place in execute(query, (self._journal_key,)):
            self._journal_key = key
            if run is not None:
                for (packed,) in execute("SELECT data FROM events WHERE run = ? AND position = ?", (run, place)):
                    self._mark_event(packed)
                continue
            # The sweep may have passed a new blob's place, so what it rests on is marked here.
            self._used.add(place)
            for base, link in execute(f"SELECT base, {_LINK_DATA} FROM blobs WHERE key = ?", (place,)):
                self._mark_members(link)
                if base:
                    self._used.add(base)
        if self._journal_key >= _JOURNAL_ROWS:
            raise StoreError("The store is being written faster than `gc` can follow. Run `blackbox gc` again later.")

    def _catch_up(self) -> None:
        """Mark the rest of the journal and empty it. Call under the write lock."""
        self._read_journal()
        self._connection.execute("DELETE FROM gc_journal")
        self._journal_key = 0

    def _empty_journal(self) -> None:
        self._read_journal()
        with step(self._connection):
            self._catch_up()

    def sweep(self) -> int:
        (below,) = self._connection.execute("SELECT coalesce(max(key), 0) + 1 FROM blobs").fetchone()
        passed = 0
        while rows := self._blobs_below(below):
            for key, base, link in rows:
                if self._needs_work(key, base):
                    self._read_journal()  # most of it, before the lock is taken
                    below = self._sweep_step(below)
                    break
                self._mark_members(link)
                below = key
                passed += 1
                if passed % _ROWS_BETWEEN_EMPTYINGS == 0:
                    self._empty_journal()
        return self._deleted

    def _blobs_below(self, key: int) -> list[tuple[int, int | None, bytes | None]]:
        query = f"SELECT key, base, {_LINK_DATA} FROM blobs WHERE key < ? ORDER BY key DESC LIMIT {_BLOBS_AT_ONCE}"
        return self._connection.execute(query, (key,)).fetchall()

    def _needs_work(self, key: int, base: int | None) -> bool:
        return key not in self._used or bool(base and base not in self._used)

    def _sweep_step(self, below: int) -> int:
        """Sweep down from this key for one step, and return the last key that was dealt with."""
        with step(self._connection) as has_time:
            self._catch_up()
            for key, base, link in self._blobs_below(below):
                if key not in self._used:
                    self._connection.execute("DELETE FROM blobs WHERE key = ?", (key,))
                    self._deleted += 1
                elif self._needs_work(key, base):
                    self._compress_alone(key)
                else:
                    self._mark_members(link)
                below = key
                if not has_time():
                    break
        return below

    def _compress_alone(self, key: int) -> None:
        data = compress(BlobReader(self._connection).by_key(key).data, compressor())
        self._connection.execute("UPDATE blobs SET base = NULL, data = ? WHERE key = ?", (data, key))
