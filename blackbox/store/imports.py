"""What is kept of each imported trace, so that spans which arrive later, and the traces that continue it, join its run.

A joint is the hash of a conversation at one moment. A trace opens with the conversations that it was handed and closes
with those that it leaves off, so one that closes where another opens comes before it.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

from blackbox.store.blobs import compressor, decompressor, expand, shrink

# More traces than this with the very same conversation are not told apart by their sessions.
_CANDIDATES = 50


class Row(NamedTuple):
    key: int
    trace: str
    start: int
    session: str
    previous: int | None
    run: str | None


class Sources:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute
        self._pack, self._unpack = compressor(), decompressor()

    def _row(self, column: str, value: object) -> Row | None:
        found = self._execute(f"SELECT {', '.join(Row._fields)} FROM sources WHERE {column} = ?", (value,)).fetchone()
        return Row(*found) if found else None

    def read(self, trace: str) -> bytes | None:
        found = self._execute("SELECT data FROM sources WHERE trace = ?", (trace,)).fetchone()
        return expand(found[0], self._unpack) if found else None

    def write(self, trace: str, start: int, session: str, data: bytes, joints: Iterable[tuple[bytes, bool]]) -> None:
        key, previous = self._execute(
            "INSERT INTO sources (trace, start, session, data) VALUES (?1, ?2, ?3, ?4) "
            "ON CONFLICT (trace) DO UPDATE SET start = ?2, session = ?3, data = ?4 RETURNING key, previous",
            (trace, start, session, shrink(data, self._pack)),
        ).fetchone()
        self._execute("DELETE FROM joints WHERE source = ?", (key,))
        joined = {True: previous, False: self._row("previous", key)}
        for name, opens in joints:
            if not joined[opens]:
                self._execute("INSERT INTO joints VALUES (?, ?, ?, ?)", (name, opens, start, key))

    def join(self, trace: str, *, forward: bool) -> bool:
        """Tie the trace to the nearest one that it continues, or `forward` to the nearest that continues it."""
        mine = self._execute(
            "SELECT key, session, hash, joints.start FROM sources JOIN joints ON source = key "
            "WHERE trace = ? AND opens = ?",
            (trace, not forward),
        ).fetchall()
        nearest = (
            "joints.start >= ? ORDER BY joints.start" if forward else "joints.start <= ? ORDER BY joints.start DESC"
        )
        for key, session, name, start in mine:
            for other, theirs in self._execute(
                "SELECT key, session FROM joints JOIN sources ON key = source "
                f"WHERE hash = ? AND opens = ? AND {nearest} LIMIT {_CANDIDATES}",
                (name, forward, start),
            ).fetchall():
                if other != key and (session == theirs or not (session and theirs)):
                    first, second = (key, other) if forward else (other, key)
                    self._execute("UPDATE sources SET previous = ? WHERE key = ?", (first, second))
                    self._execute("DELETE FROM joints WHERE source = ? AND NOT opens", (first,))
                    self._execute("DELETE FROM joints WHERE source = ? AND opens", (second,))
                    return True
        return False

    def conversation(self, trace: str) -> list[Row]:
        """The trace with those that it is joined to, in order."""
        row = self._row("trace", trace)
        before: dict[Row, None] = {}
        while row and row not in before:
            before[row] = None
            row = self._row("key", row.previous) if row.previous else None
        found = dict.fromkeys(reversed(before))
        row = next(iter(before), None)
        while row and (row := self._row("previous", row.key)) and row not in found:
            found[row] = None
        return list(found)

    def assign(self, rows: Iterable[Row], run: str) -> None:
        for row in rows:
            if row.run != run:
                self._execute("UPDATE sources SET run = ? WHERE key = ?", (run, row.key))


def forget(connection: sqlite3.Connection, run: str | None) -> None:
    """The traces of this run, or with None those that never made a run."""
    theirs = "(SELECT key FROM sources WHERE run IS ?)"
    connection.execute(f"DELETE FROM joints WHERE source IN {theirs}", (run,))
    connection.execute(f"UPDATE sources SET previous = NULL WHERE previous IN {theirs}", (run,))
    connection.execute("DELETE FROM sources WHERE run IS ?", (run,))
