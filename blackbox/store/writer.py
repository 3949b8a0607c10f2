"""Writing runs and their annotations as rows. `recording.py` does so for a run that is under way."""

from __future__ import annotations

import operator
import sqlite3
from dataclasses import fields
from typing import Any

from blackbox.store import lookups, owners, schema
from blackbox.store.blobs import BlobWriter
from blackbox.store.events import ROW_HASH, Seal, Sealer, pack
from blackbox.trace.content import digest, dumps, loads
from blackbox.trace.events import Event
from blackbox.trace.run import Summary, Trace

SUMMARY = tuple(column.name for column in fields(Summary) if column.name != "labels")
# The columns that hold the trace's attribute as it is.
_PLAIN = [name for name in SUMMARY if name not in ("name", "error", "result")]
_INSERTED = (*_PLAIN, "error", "result", "events", "head", "name", "owner", "key")
_INSERT = f"INSERT INTO runs ({', '.join(_INSERTED)}) VALUES ({', '.join('?' * len(_INSERTED))})"
# An update leaves out what never changes, so that no index is touched, and `passed`, which a mark may have set.
_FIXED = ("id", "parent", "forked_at", "started_at", "imported", "fidelity", "superseded_by", "passed", "level")
_CHANGING = [name for name in _PLAIN if name not in _FIXED]
_UPDATE = (
    f"UPDATE runs SET {', '.join(f'{name} = ?' for name in (*_CHANGING, 'error', 'result', 'events', 'head'))}, "
    "passed = coalesce(?, passed) WHERE key = ? AND head = ?"
)
_plain_values = operator.attrgetter(*_PLAIN)
_changing_values = operator.attrgetter(*_CHANGING)

Batch = list[tuple[Event, Seal]]
_RUNS_WITHOUT_INDEXES = 10


def write_whole(connection: sqlite3.Connection, blobs: BlobWriter, trace: Trace) -> int:
    """Write a run that has already ended, and return its key. Call inside a transaction."""
    sealer = Sealer()
    return write_batch(connection, blobs, trace, None, [(event, sealer.seal(event)) for event in trace.events])


def write_note(connection: sqlite3.Connection, key: int, note: dict[str, Any]) -> None:
    """Add an annotation, and update the listed `passed` or `level` if it decides that."""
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


def escape_surrogates(text: str) -> str:
    """Return the text with its lone surrogates, which SQLite refuses, spelled as escapes."""
    return text.encode(errors="backslashreplace").decode()


def insert_run(
    connection: sqlite3.Connection, trace: Trace, last: Seal, new_key: int | None = None, owner: str | None = None
) -> int:
    """Add the row of a run whose events go up to `last`, and return its key."""
    identity = (escape_surrogates(trace.name), owner or owners.this_process(), new_key)
    key = connection.execute(_INSERT, (*_plain_values(trace), *_state(trace, last), *identity)).lastrowid or 0
    if key > _RUNS_WITHOUT_INDEXES:
        schema.add_indexes(connection)
    return key


def _state(trace: Trace, last: Seal) -> tuple[object, ...]:
    error = trace.error and escape_surrogates(trace.error)
    return error, trace.result and trace.result.hash, last.position, last.head


def write_batch(
    connection: sqlite3.Connection,
    blobs: BlobWriter,
    trace: Trace,
    key: int | None,
    batch: Batch,
    before: bytes = b"",
    new_key: int | None = None,
    owner: str | None = None,
) -> int:
    """Append events to a run, bring its row up to date, and return its key. Call inside a transaction.

    `before` is the hash that the batch follows. A run with no `key` yet gets a row, under `new_key` if that is given.
    It belongs to `owner`, or else to this process.
    """
    _, last = batch[-1]
    if key is None:
        key = insert_run(connection, trace, last, new_key, owner)
    elif not connection.execute(
        _UPDATE, (*_changing_values(trace), *_state(trace, last), trace.passed, key, before)
    ).rowcount:
        raise sqlite3.IntegrityError("the run was removed or resumed while it was being written")
    rows = [(key, seal.position, seal.head[:ROW_HASH], pack(event, seal.data, blobs)) for event, seal in batch]
    connection.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", rows)
    lookups.write(connection, trace, (event for event, _ in batch))
    return key
