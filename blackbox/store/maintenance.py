"""Removing runs, reclaiming their space, and verifying what is left."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from blackbox.store import database, imports, log, lookups, owners
from blackbox.store.blobs import BlobReader, Damage, compress, compressor
from blackbox.store.erasing import REVISION
from blackbox.store.events import content_of, read_events
from blackbox.store.store import Store
from blackbox.store.writer import SUMMARY, escape_surrogates
from blackbox.trace.errors import UsageError

if TYPE_CHECKING:
    from sqlite_utils import Database

# The columns of `runs` that follow from the run's events alone.
_DERIVED = [name for name in SUMMARY if name not in ("status", "passed", "incomplete", "result")]
# A reader keeps every blob that it has read, so starting a new one bounds the memory.
_BLOBS_PER_READER = 500


@contextlib.contextmanager
def _open_tables(store: Store, *, write: bool = False) -> Iterator[Database]:
    """Open one transaction on the store, through sqlite-utils, which is slow to import."""
    from sqlite_utils import Database

    with store.open(write=write) as connection:
        db = Database(connection, execute_plugins=False)
        # To sqlite-utils a missing table is an empty one, which would pass every check.
        if missing := {"runs", "events", "blobs", "annotations"} - set(db.table_names()):
            raise Damage(f"the table `{min(missing)}` is missing")
        yield db


def remove_runs(store: Store, names: Sequence[str]) -> list[str]:
    """Remove all of these runs or none, with their trials and earlier revisions. Their forks stay whole."""
    with _open_tables(store, write=True) as db:
        found = dict(store.find(db.conn, name) for name in names)
        for key, run in found.items():
            row = db.table("runs").get(key)
            is_running = row["status"] == "running" and owners.is_alive(row["owner"])
            if is_running and not any(store.folder.glob(f"{run}.*.incomplete")):
                raise UsageError(f"Run {run} is still running. Let it finish or stop it, then remove it.")
        for run in found.values():
            _delete_runs(db, "id = :run OR superseded_by = :run", run=run)
            imports.forget(db.conn, run)
            db.table("pulses").delete_where("run = ?", [run])
    for run in found.values():
        for marker in store.folder.glob(f"{run}.*.incomplete"):
            marker.unlink()
    return list(found.values())


def _delete_runs(db: Database, where: str, **parameters: str) -> None:
    """Delete the runs that match and their trials, with the events and annotations of each."""
    keys = f"SELECT key FROM runs WHERE ({where}) OR (trial AND parent IN (SELECT id FROM runs WHERE {where}))"
    db.table("events").delete_where(f"run IN ({keys})", parameters)
    db.table("annotations").delete_where(f"run IN ({keys})", parameters)
    db.table("facts").delete_where(f"name IN (SELECT '{REVISION}' || id FROM runs WHERE key IN ({keys}))", parameters)
    lookups.remove(db.conn, f"SELECT id FROM runs WHERE key IN ({keys})", parameters)
    db.table("runs").delete_where(f"key IN ({keys})", parameters)


@dataclass
class Collected:
    blobs_removed: int
    bytes_before: int
    bytes_after: int


def collect_garbage(store: Store) -> Collected:
    """Delete the content that no run uses any more, and earlier revisions that nobody has forked."""
    before = _bytes_on_disk(store)
    with _open_tables(store, write=True) as db:
        _delete_runs(db, "superseded_by IS NOT NULL AND id NOT IN (SELECT parent FROM runs WHERE parent NOT NULL)")
        imports.forget(db.conn, None)
        removed = _delete_unused_blobs(db)
    # Shrinking the file needs a quiet moment and spare disk. Without them, the freed pages are reused later.
    with (
        contextlib.suppress(sqlite3.OperationalError),
        database.connected(store.folder, create=False, timeout=2) as connection,
    ):
        connection.execute("VACUUM")
    return Collected(removed, before, _bytes_on_disk(store))


def _used_hashes(db: Database) -> set[bytes]:
    used: set[bytes] = set()
    for run in db.table("runs").rows_where(select="key"):
        blobs = BlobReader(db.conn)
        for event in read_events(db.conn, run["key"]):
            list(content_of(event.refs, blobs, used))
    return used


def _delete_unused_blobs(db: Database) -> int:
    """Delete the blobs that no event leads to, and return their number."""
    used = _used_hashes(db)
    table = db.table("blobs")
    rows = list(table.rows_where(select="key, hash, base"))
    unused = {row["key"] for row in rows if row["hash"] not in used}
    for row in rows:
        if row["base"] in unused and row["key"] not in unused:  # it must be readable without its base
            blob = BlobReader(db.conn).by_key(row["key"])
            table.update(row["key"], {"base": None, "data": compress(blob.data, compressor())})
    db.conn.executemany("DELETE FROM blobs WHERE key = ?", [(key,) for key in unused])
    return len(unused)


def _bytes_on_disk(store: Store) -> int:
    return sum(path.stat().st_size for path in store.folder.glob(f"{database.FILE}*") if path.suffix != ".db-shm")


@dataclass
class Verified:
    runs: int = 0
    events: int = 0
    blobs: int = 0
    problems: list[dict[str, str | None]] = field(default_factory=list)

    def add_problem(self, run: str | None, problem: object) -> None:
        self.problems.append({"run": run, "problem": str(problem)})


def verify_store(store: Store) -> Verified:
    """Check SQLite's own pages, every hash, and that each listing row says what its events say."""
    report = Verified()
    with _open_tables(store) as db:
        for (line,) in db.execute("PRAGMA integrity_check(20)").fetchall():
            if line != "ok":
                report.add_problem(None, line)
        _verify_runs(store, db, report)
        for problem in log.problems(db.conn):
            report.add_problem(None, problem)
        _verify_blobs(db, report)
    # One damaged blob is reported by every blob that was compressed against it.
    distinct = {tuple(problem.values()): problem for problem in report.problems}
    report.problems = list(distinct.values())
    return report


def _verify_runs(store: Store, db: Database, report: Verified) -> None:
    for row in list(db.table("runs").rows_where(select=", ".join(["key", *_DERIVED]))):
        report.runs += 1
        try:
            trace = store.read(db.conn, row["key"])
        except (Damage, sqlite3.DatabaseError) as error:
            report.add_problem(row["id"], error)
            continue
        report.events += len(trace.events)
        for name in _DERIVED:
            expected = getattr(trace, name)
            if isinstance(expected, str):
                expected = escape_surrogates(expected)
            if row[name] != expected:
                report.add_problem(row["id"], f"its listed `{name}` is not what its events say")


def _verify_blobs(db: Database, report: Verified) -> None:
    blobs = BlobReader(db.conn)
    for row in list(db.table("blobs").rows_where(select="key")):
        report.blobs += 1
        if report.blobs % _BLOBS_PER_READER == 0:
            blobs = BlobReader(db.conn)
        try:
            blobs.by_key(row["key"])
        except (Damage, sqlite3.DatabaseError) as error:
            report.add_problem(None, error)
