"""`fsck`: checking every page and every hash of a store."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from blackbox.store import log
from blackbox.store.blobs import BlobReader, Damage
from blackbox.store.store import Store
from blackbox.store.writer import SUMMARY, escape_surrogates
from blackbox.trace.run import Trace

# The columns of `runs` that follow from the run's events alone.
DERIVED = [name for name in SUMMARY if name not in ("status", "passed", "incomplete", "result")]
# A reader keeps every blob that it has read, so starting a new one bounds the memory.
_BLOBS_PER_READER = 500
# Damage can also show as text that does not decode, or as a value of the wrong type.
_SIGNS_OF_DAMAGE = (Damage, sqlite3.DatabaseError, ValueError, TypeError)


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
    with store.open() as connection:
        for check in (_verify_pages, _verify_runs, _verify_log, _verify_blobs):
            try:
                check(store, connection, report)
            except _SIGNS_OF_DAMAGE as error:
                report.add_problem(None, error)
    # One damaged blob is reported by every blob that was compressed against it.
    distinct = {tuple(problem.values()): problem for problem in report.problems}
    report.problems = list(distinct.values())
    return report


def _verify_pages(store: Store, connection: sqlite3.Connection, report: Verified) -> None:
    for (line,) in connection.execute("PRAGMA integrity_check(20)").fetchall():
        if line != "ok":
            report.add_problem(None, line)


def listed_value(trace: Trace, column: str) -> Any:
    """Return what a column of `runs` should hold for this run."""
    value = getattr(trace, column)
    return escape_surrogates(value) if isinstance(value, str) else value


def _verify_runs(store: Store, connection: sqlite3.Connection, report: Verified) -> None:
    for key, *values in connection.execute(f"SELECT key, {', '.join(DERIVED)} FROM runs"):
        row = dict(zip(DERIVED, values, strict=True))
        report.runs += 1
        try:
            trace = store.read(connection, key)
        except _SIGNS_OF_DAMAGE as error:
            report.add_problem(str(row["id"]), error)
            continue
        report.events += len(trace.events)
        for name in DERIVED:
            if row[name] != listed_value(trace, name):
                report.add_problem(str(row["id"]), f"its listed `{name}` is not what its events say")


def _verify_log(store: Store, connection: sqlite3.Connection, report: Verified) -> None:
    for problem in log.problems(connection):
        report.add_problem(None, problem)


def _verify_blobs(store: Store, connection: sqlite3.Connection, report: Verified) -> None:
    for _, error in damaged_blobs(connection):
        report.add_problem(None, error)
    (report.blobs,) = connection.execute("SELECT count(*) FROM blobs").fetchone()


def damaged_blobs(connection: sqlite3.Connection) -> Iterator[tuple[int, Exception]]:
    """Yield the key of each blob that cannot be read as its hash says, and what is wrong with it."""
    blobs = BlobReader(connection)
    for number, (key,) in enumerate(connection.execute("SELECT key FROM blobs ORDER BY key"), 1):
        if number % _BLOBS_PER_READER == 0:
            blobs = BlobReader(connection)
        try:
            blobs.by_key(key)
        except _SIGNS_OF_DAMAGE as error:
            yield key, error
