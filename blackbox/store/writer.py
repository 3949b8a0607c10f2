"""Writing one run, an event at a time, without ever troubling the agent."""

from __future__ import annotations

import contextlib
import itertools
import sqlite3
from dataclasses import fields
from pathlib import Path
from typing import Any

from blackbox.store import database, owners
from blackbox.store.blobs import BlobWriter
from blackbox.store.events import ROW_HASH, Sealer, pack
from blackbox.trace.content import digest, dumps, loads
from blackbox.trace.errors import UsageError, say
from blackbox.trace.events import Event
from blackbox.trace.run import Summary, Trace

SUMMARY = tuple(field.name for field in fields(Summary))
_COLUMNS = (*SUMMARY, "events", "head")
_INSERT = f"INSERT INTO runs (key, owner, {', '.join(_COLUMNS)}) VALUES (?, ?{', ?' * len(_COLUMNS)})"
# Leaves out what never changes, so that no index is touched, and `passed`, which a mark may have set meanwhile.
_FIXED = ("id", "name", "parent", "forked_at", "started_at", "imported", "fidelity", "superseded_by", "passed", "level")
_CHANGING = [name for name in _COLUMNS if name not in _FIXED]
_UPDATE = (
    f"UPDATE runs SET {', '.join(f'{name} = ?' for name in _CHANGING)}, passed = coalesce(?, passed) "
    "WHERE key = ? AND head = ?"
)

_Batch = list[tuple[Event, tuple[int, bytes, bytes]]]
_LOCK_WAIT = 5.0
_FEW = 10
_warned: set[Path] = set()


class RunWriter:
    """Commits each event before the agent goes on. Not thread-safe: the session's lock covers it.

    Events that cannot be written wait in memory and are tried again, so a lock or a full disk that clears before
    the run ends loses nothing.
    """

    def __init__(self, folder: Path, trace: Trace) -> None:
        self._folder = folder
        self._trace = trace
        self._sealer = Sealer()
        self._pending: _Batch = []
        self._connection: sqlite3.Connection | None = None
        self._blobs: BlobWriter | None = None
        self._key: int | None = None
        self._flushing = False
        self._failures = 0
        self._next_try = 0
        self._head = b""

    def take_over(self, event: Event) -> None:
        """Become the writer of a stored run that nobody is writing, and add the event. Only one can."""
        trace = self._trace
        for earlier in trace.events:
            self._sealer.skip(earlier)
        with contextlib.closing(database.connect(self._folder, create=False)) as connection:
            with database.transaction(connection):
                found = "SELECT key, status, owner FROM runs WHERE id = ? AND head = ?"
                row = connection.execute(found, (trace.id, self._sealer.head)).fetchone()
                if row is None or (row[1] == "running" and not (owners.is_gone(row[2]) or trace.incomplete)):
                    raise UsageError(f"Run {trace.id} is running: another process has it, or has just resumed it.")
                connection.execute(
                    "UPDATE runs SET owner = ?, passed = NULL WHERE key = ?", (owners.this_process(), row[0])
                )
                before = self._sealer.head
                trace.apply(event)
                write_batch(
                    connection, BlobWriter(connection), trace, row[0], [(event, self._sealer.seal(event))], before
                )
            self._key, self._head = row[0], self._sealer.head
        for marker in self._folder.glob(f"{trace.id}.*.incomplete"):
            marker.unlink(missing_ok=True)

    def append(self, event: Event, *, durable: bool = True) -> None:
        """Without `durable`, the event goes along with the next one."""
        self._pending.append((event, self._sealer.seal(event)))
        if durable and len(self._pending) >= self._next_try:
            self._flush(0 if self._failures else _LOCK_WAIT)

    def close(self) -> None:
        problem = self._flush(_LOCK_WAIT) if self._pending else None
        if problem:
            self._trace.incomplete = True
            self._warn(problem)
            # An empty file can often still be made where the database cannot grow or is locked.
            with contextlib.suppress(OSError):
                if self._key is not None:
                    (self._folder / f"{self._trace.id}.{self._trace.status}.incomplete").touch()
        if self._connection:
            with contextlib.suppress(sqlite3.Error):
                self._connection.close()
            self._connection = self._blobs = None

    def _open(self, wait: float) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = database.connect(self._folder, create=True, timeout=wait)
        elif self._failures:
            self._connection.execute(f"PRAGMA busy_timeout = {int(wait * 1000)}")
        return self._connection

    def _flush(self, wait: float) -> Exception | None:
        if self._flushing:  # a finalizer closed a stream in the middle of a write
            return None
        self._flushing, blobs, self._blobs = True, self._blobs, None
        try:
            connection, batch = self._open(wait), list(self._pending)
            blobs = blobs or BlobWriter(connection)
            with database.transaction(connection):
                key = write_batch(connection, blobs, self._trace, self._key, batch, self._head)
            self._key, self._blobs, self._head = key, blobs, batch[-1][1][1]
            del self._pending[: len(batch)]
            if self._failures:
                connection.execute(f"PRAGMA busy_timeout = {int(_LOCK_WAIT * 1000)}")
            self._failures = self._next_try = 0
        except Exception as error:
            self._failures += 1
            if not database.is_busy(error):
                self._next_try = 2 * len(self._pending)  # keeps the cost of retrying linear
                self._warn(error)
            return error
        finally:
            self._flushing = False
        return None

    def _warn(self, problem: Exception) -> None:
        if self._folder not in _warned:
            _warned.add(self._folder)
            say(
                f"warning: cannot write to the store in {self._folder} ({str(problem).rstrip('.')}). The agent carries "
                f"on, and run {self._trace.id} is marked incomplete unless the store recovers before it ends."
            )


def write_whole(connection: sqlite3.Connection, blobs: BlobWriter, trace: Trace) -> int:
    """A run that has already ended. Call inside a transaction. Returns its key."""
    sealer = Sealer()
    return write_batch(connection, blobs, trace, None, [(event, sealer.seal(event)) for event in trace.events])


def write_note(connection: sqlite3.Connection, key: int, note: dict[str, Any]) -> None:
    data = dumps(note)
    row = (key, note["kind"], data, digest(data))
    connection.execute("INSERT INTO annotations (run, kind, data, hash) VALUES (?, ?, ?, ?)", row)
    if note["kind"] == "mark":
        rows = connection.execute("SELECT data FROM annotations WHERE run = ? AND kind = 'mark' ORDER BY -key", (key,))
        latest = max((loads(data) for (data,) in rows), key=lambda mark: mark.get("time", 0))
        connection.execute("UPDATE runs SET passed = ? WHERE key = ?", (latest["passed"], key))
    elif note["kind"] in ("incident", "lowered") and "level" in note:
        level = "?" if note["kind"] == "lowered" else "max(level, ?)"
        connection.execute(f"UPDATE runs SET level = {level} WHERE key = ?", (note["level"], key))


def write_batch(
    connection: sqlite3.Connection,
    blobs: BlobWriter,
    trace: Trace,
    key: int | None,
    batch: _Batch,
    before: bytes = b"",
    new_key: int | None = None,
) -> int:
    """`before` is the hash that the batch follows."""
    count, head, _ = batch[-1][1]
    row: dict[str, Any] = {name: getattr(trace, name) for name in SUMMARY} | {"events": count, "head": head}
    row["result"] = trace.result and trace.result.hash
    for name in ("name", "error"):
        row[name] = row[name] and row[name].encode(errors="backslashreplace").decode()
    if key is None:
        # An interrupt just after the first commit leaves the row there and its key unknown.
        found = connection.execute("SELECT key FROM runs WHERE id = ?", (trace.id,)).fetchone()
        fresh = (new_key, owners.this_process(), *row.values())
        key = found[0] if found else connection.execute(_INSERT, fresh).lastrowid
        if (key or 0) > _FEW:
            database.add_indexes(connection)
    changes = (*(row[name] for name in _CHANGING), trace.passed, key)
    # An interrupt just after a commit leaves part of the batch written.
    heads = itertools.chain([before], (seal for _, (_, seal, _) in reversed(batch)))
    if not any(connection.execute(_UPDATE, (*changes, earlier)).rowcount for earlier in heads):
        raise sqlite3.IntegrityError("the run was removed or resumed while it was being written")
    rows = [(key, position, seal[:ROW_HASH], pack(event, data, blobs)) for event, (position, seal, data) in batch]
    connection.executemany("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?)", rows)
    return int(key or 0)
