"""What is kept of each imported trace, so that spans which arrive later, and the traces that continue it, join its run.

A joint is the hash of a conversation at one moment. A trace opens with the conversations that it was handed and closes
with those that it leaves off, so one that closes where another opens comes before it.
"""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Iterable
from typing import NamedTuple

from blackbox.store.blobs import compress_quickly, decompress, decompressor

# More traces than this with the very same conversation are not told apart by their sessions.
_CANDIDATES = 50
_thread = threading.local()


class SourceRow(NamedTuple):
    """A row of `sources` without its spans. `previous` is the key of the trace that it continues."""

    key: int
    trace: str
    start: int
    session: str
    previous: int | None
    run: str | None


_COLUMNS = ", ".join(SourceRow._fields)


class StoredSpans(NamedTuple):
    """A trace as it is written: its `data` is compressed, and each joint says whether the trace opens with it."""

    start: int
    session: str
    data: bytes
    joints: list[tuple[bytes, bool]]

    @classmethod
    def of(cls, start: int, session: str, spans: bytes, joints: list[tuple[bytes, bool]]) -> StoredSpans:
        return cls(start, session, compress_quickly(spans), joints)


def read_stored(data: bytes) -> bytes:
    """Return what the `data` of a row holds."""
    if not hasattr(_thread, "decompressor"):
        _thread.decompressor = decompressor()
    return decompress(data, _thread.decompressor)


class Sources:
    """The tables `sources` and `joints`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute

    def _row(self, column: str, value: object) -> SourceRow | None:
        found = self._execute(f"SELECT {_COLUMNS} FROM sources WHERE {column} = ?", (value,)).fetchone()
        return SourceRow(*found) if found else None

    def stored(self, trace: str) -> bytes | None:
        """Return the trace's spans as they are stored, for `read_stored`."""
        found = self._execute("SELECT data FROM sources WHERE trace = ?", (trace,)).fetchone()
        return found[0] if found else None

    def read(self, trace: str) -> bytes | None:
        data = self.stored(trace)
        return None if data is None else read_stored(data)

    def add(self, trace: str, spans: StoredSpans) -> bool:
        """Store a trace unless some of it is stored already. Return whether it was new."""
        added = self._execute(
            "INSERT OR IGNORE INTO sources (trace, start, session, data) VALUES (?, ?, ?, ?)", (trace, *spans[:3])
        )
        if not added.rowcount:
            return False
        for name, opens in spans.joints:
            self._execute("INSERT INTO joints VALUES (?, ?, ?, ?)", (name, opens, spans.start, added.lastrowid))
        return True

    def write(self, trace: str, spans: StoredSpans) -> None:
        """Store a trace, in place of what is stored of it."""
        start, session, data, joints = spans
        key, previous = self._execute(
            "INSERT INTO sources (trace, start, session, data) VALUES (?1, ?2, ?3, ?4) "
            "ON CONFLICT (trace) DO UPDATE SET start = ?2, session = ?3, data = ?4 RETURNING key, previous",
            (trace, start, session, data),
        ).fetchone()
        self._execute("DELETE FROM joints WHERE source = ?", (key,))
        following = self._row("previous", key)
        for name, opens in joints:
            neighbour = previous if opens else following
            if not neighbour:  # an end that is joined already needs no joints
                self._execute("INSERT INTO joints VALUES (?, ?, ?, ?)", (name, opens, start, key))

    def add_whole(self, name: str, run: str, data: bytes) -> None:
        """Store what tells a log again that became a run by itself, and that nothing is joined to."""
        self._execute(
            "INSERT OR IGNORE INTO sources (trace, start, session, run, data) VALUES (?, 0, '', ?, ?)",
            (name, run, compress_quickly(data)),
        )

    def starting_with(self, prefix: str) -> list[tuple[str, bytes]]:
        """Return the run and the data of the latest rows whose names start with `prefix`."""
        rows = self._execute(
            f"SELECT run, data FROM sources WHERE trace > ?1 AND trace < ?1 || '~' ORDER BY -key LIMIT {_CANDIDATES}",
            (prefix,),
        )
        return [(run, read_stored(data)) for run, data in rows]

    def remove(self, name: str) -> None:
        self._execute("DELETE FROM sources WHERE trace = ?", (name,))

    def join(self, trace: str, *, forward: bool) -> bool:
        """Tie the trace to the nearest one that it continues, or `forward` to the nearest that continues it."""
        mine = self._execute(
            "SELECT key, session, hash, joints.start FROM sources JOIN joints ON source = key "
            "WHERE trace = ? AND opens = ?",
            (trace, not forward),
        ).fetchall()
        if forward:
            nearest = "joints.start >= ? ORDER BY joints.start"
        else:
            nearest = "joints.start <= ? ORDER BY joints.start DESC"
        for key, session, name, start in mine:
            for other, theirs in self._execute(
                "SELECT key, session FROM joints JOIN sources ON key = source "
                f"WHERE hash = ? AND opens = ? AND {nearest} LIMIT {_CANDIDATES}",
                (name, forward, start),
            ).fetchall():
                sessions_differ = session and theirs and session != theirs
                if other == key or sessions_differ:
                    continue
                if forward:
                    self._link(key, other)
                else:
                    self._link(other, key)
                return True
        return False

    def _link(self, first: int, second: int) -> None:
        self._execute("UPDATE sources SET previous = ? WHERE key = ?", (first, second))
        self._execute("DELETE FROM joints WHERE source = ? AND NOT opens", (first,))
        self._execute("DELETE FROM joints WHERE source = ? AND opens", (second,))

    def conversation(self, trace: str) -> list[SourceRow]:
        """Return the trace with those that it is joined to, in order, even if they are joined in a ring."""
        own = self._row("trace", trace)
        if own is None:
            return []
        backward: dict[SourceRow, None] = {}
        row: SourceRow | None = own
        while row and row not in backward:
            backward[row] = None
            row = self._row("key", row.previous) if row.previous else None
        found = dict.fromkeys(reversed(backward))
        row = self._row("previous", own.key)
        while row and row not in found:
            found[row] = None
            row = self._row("previous", row.key)
        return list(found)

    def assign(self, rows: Iterable[SourceRow], run: str) -> None:
        """Note which run these traces became."""
        for row in rows:
            if row.run != run:
                self._execute("UPDATE sources SET run = ? WHERE key = ?", (run, row.key))
