"""Making a sound store of the rows that were found in a damaged one."""

from __future__ import annotations

import contextlib
import re
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from blackbox.store import erasing, log, lookups, owners, schema
from blackbox.store.blobs import BlobReader, Damage, decompress, decompressor
from blackbox.store.events import chained_events, parse_event, resolve
from blackbox.store.maintenance.deleting import delete_source
from blackbox.store.maintenance.pacing import rows_of
from blackbox.store.maintenance.pages import Row
from blackbox.store.maintenance.verifying import DERIVED, damaged_blobs, listed_value
from blackbox.store.shipping import remembered
from blackbox.store.store import annotations_of
from blackbox.trace.content import digest, loads
from blackbox.trace.run import Trace

# A row's table is told by the types of its values: Null, Integer, Real, Text or Bytes. Its key is stored as null.
_LETTERS = {type(None): "N", int: "I", float: "R", str: "T", bytes: "B"}
_WITH_KEYS = {
    "blobs": re.compile("NB[NI]B"),
    "runs": re.compile("NTTT[NI][NT][NT][NI][IR][NIR]{7}II[NB][NT]IB(I[NT][NT](I(I[NB])?)?)?"),
    "annotations": re.compile("NITBBI?"),
    "sources": re.compile("NTIT[NI][NT]B"),
    "log": re.compile("NTTBB"),
    "parts": re.compile("BIB"),
}
_WITHOUT_KEYS = {
    "events": re.compile("IIBB"),
    "joints": re.compile("BIII"),
    "pulses": re.compile("TT[IR][IR]B[NT][NIR]"),
    "outbox": re.compile("TTBI[NIR][NT]"),
    "facts": re.compile("T."),
}
# An index's entry of a text and a key looks like a fact with a number. These are the facts that have one.
_COUNTING_FACTS = (erasing.REVISION, erasing.OWED)
# These are worked out again from the events.
_DERIVED_FACTS = (lookups.LABELS, lookups.LEFT, lookups.CREATED, lookups.TABLE)
_NOT_IN_EVENTS = ("imported", "superseded_by")
_RUN_ID = re.compile("[0-9a-f]{12}")


@dataclass
class Salvaged:
    saved: int = 0
    # The ids of the runs that were lost, and how many more were lost together with their id.
    lost: list[str] = field(default_factory=list)
    lost_unnamed: int = 0
    # What was found damaged, or is known to be missing. An annotation whose whole page is gone cannot be counted.
    annotations_lost: int = 0
    log_entries_lost: int = 0
    damaged_file: str | None = None


class Rebuilder:
    """Fills a new store. Rows keep their keys, since events and links name content by those."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._columns = {
            table: [name for (name,) in connection.execute("SELECT name FROM pragma_table_info(?)", (table,))]
            for table in _WITH_KEYS | _WITHOUT_KEYS
        }
        # By key, the ids that the index of runs has.
        self._indexed: dict[int, str] = {}
        self._report = Salvaged()

    def rebuild(self, rows: Iterable[Row]) -> Salvaged:
        """Keep the rows that prove sound, and report on the rest. Call inside a transaction."""
        for row in rows:
            self._add(row)
        schema.add_indexes(self._connection)
        self._drop_damaged_annotations()
        self._check_runs()
        for key in [key for key, _ in damaged_blobs(self._connection)]:
            self._connection.execute("DELETE FROM blobs WHERE key = ?", (key,))
        self._drop_leftovers()
        self._relink_log()
        return self._report

    def _add(self, row: Row) -> None:
        key, values = row
        shape = "".join([_LETTERS[type(value)] for value in values])
        shapes = _WITHOUT_KEYS if key is None else _WITH_KEYS
        table = next((table for table, pattern in shapes.items() if pattern.fullmatch(shape)), None)
        if table == "facts" and shape == "TI" and not values[0].startswith(_COUNTING_FACTS):
            if _RUN_ID.fullmatch(values[0]):
                self._indexed.setdefault(values[1], values[0])
            return
        if table is None or (table == "facts" and values[0].startswith(_DERIVED_FACTS)):
            return
        if self._columns[table][0] == "key":
            values[0] = key
        self._insert(table, dict(zip(self._columns[table], values, strict=False)))  # an older format has fewer

    def _insert(self, table: str, row: dict[str, Any]) -> None:
        marks = ", ".join("?" * len(row))
        self._connection.execute(f"INSERT OR IGNORE INTO {table} ({', '.join(row)}) VALUES ({marks})", [*row.values()])

    def _drop_damaged_annotations(self) -> None:
        for key, data, name in rows_of(self._connection, "annotations", "data, hash"):
            if digest(data) == name:
                self._connection.execute("UPDATE annotations SET kind = ? WHERE key = ?", (loads(data)["kind"], key))
            else:
                self._connection.execute("DELETE FROM annotations WHERE key = ?", (key,))
                self._report.annotations_lost += 1

    def _check_runs(self) -> None:
        execute = self._connection.execute
        listed = dict(execute("SELECT key, id FROM runs"))
        lost: dict[int, str | None] = {}
        for (key,) in execute("SELECT DISTINCT run FROM events ORDER BY run").fetchall():
            if self._restore(key):
                self._report.saved += 1
            else:
                lost[key] = listed.get(key) or self._indexed.get(key)
                execute("DELETE FROM events WHERE run = ?", (key,))
        execute("DELETE FROM runs WHERE NOT EXISTS (SELECT 1 FROM events WHERE run = runs.key)")
        saved = dict(execute("SELECT key, id FROM runs"))
        lost |= {key: run for key, run in (self._indexed | listed).items() if key not in saved}
        self._report.lost = sorted({run for run in lost.values() if run} - {*saved.values()})
        self._report.lost_unnamed = sum(run is None for run in lost.values())

    def _restore(self, key: int) -> bool:
        """Check a run's events and content, and make its row say what they say. Return whether they are whole."""
        connection = self._connection
        found = connection.execute("SELECT * FROM runs WHERE key = ?", (key,)).fetchone()
        old = dict(zip(self._columns["runs"], found or (), strict=False))
        blobs = BlobReader(connection)
        events, head = [], b""
        try:
            for _, head, data in chained_events(connection, key):
                events.append(resolve(parse_event(data), blobs))
                if head == old.get("head"):
                    break
        except Damage:
            return False
        # Damage can make another run's event look like one more of this run's.
        connection.execute("DELETE FROM events WHERE run = ? AND position > ?", (key, len(events)))
        trace = Trace.of(events)
        if old and old["head"] != head and old["events"] != len(events):
            return False
        if not old and not trace.ending:  # nothing says where its events should end
            return False
        for note in annotations_of(connection, key):
            trace.annotate(note)
        row = old or self._lost_row(key, trace)
        row |= {name: listed_value(trace, name) for name in DERIVED if name not in _NOT_IN_EVENTS}
        row |= {"events": len(events), "head": head, "result": trace.result.hash if trace.result else None}
        if trace.ending:
            row["status"] = trace.status
        # No hash covers a row, so a mark in it counts only while its annotation does.
        row["passed"] = trace.passed
        connection.execute("DELETE FROM runs WHERE key = ? OR (id = ? AND key > ?)", (key, trace.id, key))
        self._insert("runs", row)
        trace.imported = bool(row["imported"])
        lookups.write(connection, trace, events)
        return True

    def _lost_row(self, key: int, trace: Trace) -> dict[str, Any]:
        """Return what only a run's row knew, as far as it can be told."""
        process = (trace.header("origin") or {}).get("process")
        # Nothing that an import names is ever run, so a run counts as one unless it was plainly recorded here.
        is_own = owners.is_local(process) and not remembered(self._connection, lookups.ARRIVED + trace.id)
        return {"key": key, "owner": process, "incomplete": trace.incomplete, "imported": trace.imported or not is_own}

    def _drop_leftovers(self) -> None:
        """Delete what belongs to lost runs, and the rows with no hash that cannot be read."""
        connection = self._connection
        connection.execute("DELETE FROM annotations WHERE run NOT IN (SELECT key FROM runs)")
        connection.execute("DELETE FROM pulses WHERE run NOT IN (SELECT id FROM runs)")
        connection.execute("UPDATE runs SET superseded_by = NULL WHERE superseded_by NOT IN (SELECT id FROM runs)")
        for table, column in (("pulses", "facts"), ("outbox", "data")):
            connection.execute(f"DELETE FROM {table} WHERE NOT json_valid(CAST({column} AS TEXT))")
        is_orphan = "run IS NOT NULL AND run NOT IN (SELECT id FROM runs)"
        for _, trace, data, orphaned in rows_of(connection, "sources", f"trace, data, {is_orphan}"):
            if orphaned or not _decompresses(data):
                delete_source(connection, "trace = ?", trace)
        connection.execute("DELETE FROM joints WHERE source NOT IN (SELECT key FROM sources)")
        connection.execute("UPDATE sources SET previous = NULL WHERE previous NOT IN (SELECT key FROM sources)")

    def _relink_log(self) -> None:
        """Drop the log's damaged entries and hash the rest again. If any are missing, say so in the log."""
        execute = self._connection.execute
        last_key, old_head, head, kept = 0, b"", b"", 0
        for key, data, name in rows_of(self._connection, "log", "data, hash"):
            # The first entry after a gap cannot be checked against its hash, which covers the one before.
            if _is_entry(data, key) and (key != last_key + 1 or digest(old_head + data) == name):
                head = digest(head + data)
                execute("UPDATE log SET hash = ? WHERE key = ?", (head, key))
                kept += 1
            else:
                execute("DELETE FROM log WHERE key = ?", (key,))
            last_key, old_head = key, name
        if lost := last_key - kept:
            self._report.log_entries_lost = lost
            why = f"{lost} entries were lost to damage"
            log.append(self._connection, log.current_author("fsck"), "salvaged", "log", {"why": why})


def _decompresses(data: bytes) -> bool:
    with contextlib.suppress(Damage):
        return bool(decompress(data, decompressor()))
    return False


def _is_entry(data: bytes, key: int) -> bool:
    with contextlib.suppress(ValueError, TypeError, KeyError):
        return bool(loads(data)["entry"] == key)
    return False
