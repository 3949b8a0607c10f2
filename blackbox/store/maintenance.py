"""Removing runs, reclaiming their space, and verifying what is left."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, field

from blackbox.store import database, imports, log, owners
from blackbox.store.blobs import BlobReader, Damage, compressor, shrink
from blackbox.store.events import content_of, read_events
from blackbox.store.store import Store
from blackbox.store.writer import SUMMARY
from blackbox.trace.errors import UsageError


def remove(store: Store, names: Sequence[str]) -> list[str]:
    """Remove all of these runs or none, with their trials and earlier revisions. Their forks stay whole."""
    with store.open(write=True) as connection:
        found = dict(store.find(connection, name) for name in names)
        for key, run in found.items():
            status, owner = connection.execute("SELECT status, owner FROM runs WHERE key = ?", (key,)).fetchone()
            if status == "running" and owners.is_alive(owner) and not any(store.folder.glob(f"{run}.*.incomplete")):
                raise UsageError(f"Run {run} is still running. Let it finish or stop it, then remove it.")
        for run in found.values():
            _delete(connection, "id = ?1 OR superseded_by = ?1", run)
            imports.forget(connection, run)
            connection.execute("DELETE FROM pulses WHERE run = ?", (run,))
    for run in found.values():
        for marker in store.folder.glob(f"{run}.*.incomplete"):
            marker.unlink()
    return list(found.values())


def _delete(connection: sqlite3.Connection, where: str, *given: str) -> None:
    for key, run in connection.execute(f"SELECT key, id FROM runs WHERE {where}", given).fetchall():
        trials = connection.execute("SELECT key FROM runs WHERE parent = ? AND trial", (run,)).fetchall()
        for table, column in (("events", "run"), ("annotations", "run"), ("runs", "key")):
            connection.executemany(f"DELETE FROM {table} WHERE {column} = ?", [(key,), *trials])


@dataclass
class Collected:
    blobs_removed: int
    bytes_before: int
    bytes_after: int


def collect(store: Store) -> Collected:
    """Delete the content that no run uses any more, and earlier revisions that nobody has forked."""
    before = _size(store)
    with store.open(write=True) as connection:
        _delete(connection, "superseded_by IS NOT NULL AND id NOT IN (SELECT parent FROM runs WHERE parent NOT NULL)")
        imports.forget(connection, None)
        used: set[bytes] = set()
        for (key,) in connection.execute("SELECT key FROM runs").fetchall():
            blobs = BlobReader(connection)
            for event in read_events(connection, key):
                list(content_of(event.refs, blobs, used))
        rows = connection.execute("SELECT key, hash, base FROM blobs").fetchall()
        dead = {key for key, name, _ in rows if name not in used}
        for key, _, base in rows:
            if base in dead and key not in dead:
                packed = shrink(BlobReader(connection).by_key(key).data, compressor())
                connection.execute("UPDATE blobs SET base = NULL, data = ? WHERE key = ?", (packed, key))
        connection.executemany("DELETE FROM blobs WHERE key = ?", [(key,) for key in dead])
    # Shrinking the file needs a quiet moment and spare disk. Without them, the freed pages are reused later.
    with (
        contextlib.suppress(sqlite3.OperationalError),
        contextlib.closing(database.connect(store.folder, create=False, timeout=2)) as connection,
    ):
        connection.execute("VACUUM")
    return Collected(len(dead), before, _size(store))


@dataclass
class Verified:
    runs: int = 0
    events: int = 0
    blobs: int = 0
    problems: list[dict[str, str | None]] = field(default_factory=list)


def verify(store: Store) -> Verified:
    """Check SQLite's own pages, every hash, and that each listing row says what its events say."""
    report = Verified()

    def problem(run: str | None, text: object) -> None:
        report.problems.append({"run": run, "problem": str(text)})

    with store.open() as connection:
        for (line,) in connection.execute("PRAGMA integrity_check(20)").fetchall():
            if line != "ok":
                problem(None, line)
        derived = [name for name in SUMMARY if name not in ("status", "passed", "incomplete", "result")]
        for key, *row in connection.execute(f"SELECT key, {', '.join(derived)} FROM runs").fetchall():
            report.runs += 1
            try:
                trace = store.read(connection, key)
            except (Damage, sqlite3.DatabaseError) as error:
                problem(row[0], error)
                continue
            report.events += len(trace.events)
            for name, value in zip(derived, row, strict=True):
                actual = getattr(trace, name)
                if value != (actual.encode(errors="backslashreplace").decode() if isinstance(actual, str) else actual):
                    problem(row[0], f"its listed `{name}` is not what its events say")
        for text in log.problems(connection):
            problem(None, text)
        blobs = BlobReader(connection)
        for (key,) in connection.execute("SELECT key FROM blobs").fetchall():
            report.blobs += 1
            blobs = blobs if report.blobs % 500 else BlobReader(connection)  # bounds the memory
            try:
                blobs.by_key(key)
            except (Damage, sqlite3.DatabaseError) as error:
                problem(None, error)
    report.problems = list({tuple(found.values()): found for found in report.problems}.values())
    return report


def _size(store: Store) -> int:
    return sum(path.stat().st_size for path in store.folder.glob(f"{database.FILE}*") if path.suffix != ".db-shm")
