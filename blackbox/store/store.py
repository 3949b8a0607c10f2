"""Finding, listing, loading and annotating runs."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from blackbox.config.files import nearest
from blackbox.store import database, owners
from blackbox.store.blobs import BlobReader, BlobWriter, Damage
from blackbox.store.events import last_events, read_events, resolve
from blackbox.store.writer import SUMMARY, write_note, write_whole
from blackbox.trace.content import digest, loads
from blackbox.trace.errors import StoreError, UsageError
from blackbox.trace.events import Ground, StepStarted
from blackbox.trace.run import Summary, Trace

FOLDER = ".blackbox"
_LISTED = "NOT trial AND superseded_by IS NULL"
_SELECT = f"SELECT key, owner, {', '.join(SUMMARY)} FROM runs"


class Store:
    """`$BLACKBOX_DIR`, else the nearest `.blackbox/` upward, else a new one here."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.folder = (
            Path(folder or os.environ.get("BLACKBOX_DIR") or nearest(FOLDER) or FOLDER).expanduser().absolute()
        )

    @contextlib.contextmanager
    def open(self, *, write: bool = False, create: bool = False) -> Iterator[sqlite3.Connection]:
        """One transaction."""
        with self.connection(create=create) as connection:
            if write:
                connection.execute("PRAGMA secure_delete = ON")
                with database.transaction(connection):
                    yield connection
            else:
                connection.execute("BEGIN")
                yield connection

    @contextlib.contextmanager
    def connection(self, *, create: bool = False) -> Iterator[sqlite3.Connection]:
        """While it is in use, SQLite's and the disk's errors become a `StoreError`."""
        try:
            with contextlib.closing(database.connect(self.folder, create=create)) as connection:
                yield connection
        except (OSError, sqlite3.OperationalError) as error:
            raise StoreError(
                f"Cannot use the store in {self.folder}: {error}. Check its disk and permissions, or run: blackbox fsck"
            ) from error
        except (sqlite3.DatabaseError, Damage) as error:
            raise StoreError(
                f"The store in {self.folder} is damaged: {error}. `blackbox fsck` shows what is affected; restore a "
                "backup, or move the folder away to start a new store."
            ) from error

    def require_writable(self, *, create: bool = False) -> None:
        with self.open(write=True, create=create):
            pass

    def add(self, traces: Iterable[Trace]) -> None:
        """Keep runs that have ended: all of them, or none."""
        with self.open(write=True, create=True) as connection:
            blobs = BlobWriter(connection)
            for trace in traces:
                write_whole(connection, blobs, trace)

    def find(self, connection: sqlite3.Connection, name: str) -> tuple[int, str]:
        """The key and id of the run named by a unique prefix, or by `last`."""
        if name == "last":
            rows = connection.execute(f"SELECT key, id FROM runs WHERE {_LISTED} ORDER BY key DESC LIMIT 1").fetchall()
        else:
            prefix = name.strip().lower().encode(errors="replace").decode()
            rows = connection.execute(
                "SELECT key, id FROM runs WHERE id >= ? AND id < ? LIMIT 6", (prefix, prefix and prefix + "~")
            ).fetchall()
        if len(rows) > 1:
            ids = ", ".join(row[1] for row in rows[:5]) + (", ..." if len(rows) > 5 else "")
            raise UsageError(f"`{name}` is ambiguous: it starts the runs {ids}. Give more of the id.")
        if rows:
            return rows[0][0], rows[0][1]
        if connection.execute("SELECT 1 FROM runs LIMIT 1").fetchone():
            raise UsageError(f"There is no run `{name}` in {self.folder}. List them with: blackbox runs")
        raise UsageError(
            f"There is no run `{name}`: {self.folder} has no runs yet. Record one with blackbox.run(), set "
            "BLACKBOX_DIR if your store is elsewhere, or try: blackbox demo"
        )

    def summary(self, name: str) -> Summary:
        with self.open() as connection:
            return self.summary_in(connection, name)

    def summary_in(self, connection: sqlite3.Connection, name: str) -> Summary:
        row = connection.execute(f"{_SELECT} WHERE key = ?", self.find(connection, name)[:1]).fetchone()
        return self._summary(row, BlobReader(connection))

    def owner(self, name: str) -> tuple[str, int]:
        """The process that last wrote a run, and how many events it has."""
        with self.open() as connection:
            row = connection.execute("SELECT owner, events FROM runs WHERE key = ?", self.find(connection, name)[:1])
            return tuple(row.fetchone())

    def load(self, name: str) -> Trace:
        with self.open() as connection:
            return self.read(connection, self.find(connection, name)[0])

    def opening(self, name: str, steps: int) -> tuple[Summary, Trace]:
        """A run's summary, and the run as it stood after its first steps. This costs the same however long it is."""
        with self.open() as connection:
            key, blobs, trace = self.find(connection, name)[0], BlobReader(connection), Trace(store=self.folder)
            for event in read_events(connection, key):
                if isinstance(event, StepStarted) and event.number > steps:
                    break
                trace.apply(resolve(event, blobs))
            return self._summary(connection.execute(f"{_SELECT} WHERE key = ?", (key,)).fetchone(), blobs), trace

    def stamp(self, name: str) -> tuple[str, str]:
        """A run's id, and a text that changes whenever the run, its notes or its forks do."""
        with self.open() as connection:
            key, run = self.find(connection, name)
            status, owner, *rest = connection.execute(
                "SELECT status, owner, events, superseded_by, (SELECT count(*) FROM annotations WHERE run = ?1), "
                "(SELECT total(events) FROM runs WHERE parent = ?2) FROM runs WHERE key = ?1",
                (key, run),
            ).fetchone()
            return run, digest(repr((key, status, status == "running" and owners.is_gone(owner), rest)).encode()).hex()

    def read(self, connection: sqlite3.Connection, key: int) -> Trace:
        blobs = BlobReader(connection)
        trace = Trace.of(resolve(event, blobs) for event in read_events(connection, key))
        summary = self._summary(connection.execute(f"{_SELECT} WHERE key = ?", (key,)).fetchone(), blobs)
        if trace.status == "running":  # no event says how it ended
            trace.status, trace.passed = summary.status, summary.passed
        trace.incomplete, trace.store = summary.incomplete, self.folder
        trace.imported, trace.superseded_by = summary.imported, summary.superseded_by
        (place,) = connection.execute("SELECT place FROM runs WHERE key = ?", (key,)).fetchone()
        trace.kafka = loads(place) if place else None
        for note in annotations_of(connection, key):
            trace.annotate(note)
        return trace

    def _summary(self, row: tuple[Any, ...], blobs: BlobReader) -> Summary:
        summary = Summary(*row[2:])
        name = row[2 + SUMMARY.index("result")]
        summary.result = None
        if name:
            with contextlib.suppress(Damage):  # one damaged run must not hide the others from a listing
                summary.result = blobs.blob(name)
        summary.passed = None if summary.passed is None else bool(summary.passed)
        summary.incomplete, summary.trial = bool(summary.incomplete), bool(summary.trial)
        summary.imported = bool(summary.imported)
        if summary.status == "running":
            if marker := next(self.folder.glob(f"{summary.id}.*.incomplete"), None):
                summary.status, summary.incomplete = marker.name.split(".")[1], True
            elif owners.is_gone(row[1]):
                summary.status = "crashed"
        return summary

    def refresh(self, trace: Trace) -> None:
        """Bring in what has been noted about a run since it was loaded."""
        with contextlib.suppress(UsageError, StoreError), self.open() as connection:
            for note in annotations_of(connection, self.find(connection, trace.id)[0])[len(trace.annotations) :]:
                trace.annotate(note)

    def runs(
        self,
        *,
        failing: bool = False,
        passing: bool = False,
        trials: bool = False,
        forks: bool = True,
        noted: bool = False,
        running: bool = False,
        prefix: str | None = None,
        name: str | None = None,
        parent: str | None = None,
        owner: str | None = None,
        since: float | None = None,
        until: float | None = None,
        before: str | None = None,
        search: str | None = None,
        limit: int | None = None,
    ) -> list[Summary]:
        """Newest first, from the one that came `before` that id. Only `search` reads the runs' bodies."""
        filters = {
            "name = ?": name,
            "parent = ?": parent,
            f"replace(owner, '{owners.REMOTE}', '') = ?": owner,
            "started_at >= ?": since,
        }
        filters |= {"id >= ?": prefix, "id < ? || '~'": prefix}
        filters |= {"started_at < ?": until, "key < (SELECT key FROM runs WHERE id = ?)": before}
        given = {clause: value for clause, value in filters.items() if value is not None}
        clauses = [*given, "1" if trials else _LISTED, "(passed = 0 OR status != 'done')" if failing else "1"]
        clauses += ["passed = 1"] * passing + ["parent IS NULL"] * (not forks) + ["status = 'running'"] * running
        clauses += ["key IN (SELECT run FROM annotations WHERE kind IN ('proof', 'diagnosis'))"] * noted
        found: list[Summary] = []
        if search:
            from blackbox.store.search import mentions
        with self.open() as connection:
            misses: set[bytes] = set()
            for row in connection.execute(
                f"{_SELECT} WHERE {' AND '.join(clauses)} ORDER BY key DESC", [*given.values()]
            ):
                if len(found) == limit:
                    break
                blobs = BlobReader(connection)
                if not search or mentions(connection, row[0], search.casefold(), blobs, misses):
                    found.append(self._summary(row, blobs))
        return found

    def annotate(self, trace: Trace, kind: str, **fields: Any) -> None:
        """Keep a note beside a run's chain. A `mark` also decides `passed`."""
        from blackbox.store.redaction import Redactor

        note = {"kind": kind, "time": time.time(), **Redactor().redact(fields)}
        with self.open(write=True) as connection:
            write_note(connection, self.find(connection, trace.id)[0], note)
        self.refresh(trace)
        self.ship()

    def ship(self) -> None:
        from blackbox.store import shipping

        shipping.wake(self.folder)

    def grounds(self, *, name: str | None = None, limit: int = 500) -> list[tuple[str, dict[str, Any]]]:
        """What the latest runs rested on, newest first."""
        found = []
        with self.open() as connection:
            blobs, rows = BlobReader(connection), f"SELECT key, id FROM runs WHERE {_LISTED} AND NOT imported "
            rows += "AND (?1 IS NULL OR name = ?1) ORDER BY key DESC LIMIT ?2"
            for key, run in connection.execute(rows, (name, limit)).fetchall():
                for event in [event for event in last_events(connection, key, 6) if isinstance(event, Ground)][:1]:
                    found.append((run, blobs.blob(bytes.fromhex(event.refs["ground"])).value))
        return found

    def tools(self, recent: int = 2000) -> dict[str, dict[str, Any]]:
        """Each tool that recent runs called, as it was last recorded, with its number of calls."""
        tools: dict[str, dict[str, Any]] = {}
        with self.open() as connection:
            for (key,) in connection.execute(
                "SELECT key FROM runs WHERE NOT trial ORDER BY key DESC LIMIT ?", (recent,)
            ):
                for event in read_events(connection, key):
                    if isinstance(event, StepStarted) and event.kind == "tool":
                        first = {"effect": event.effect, "basis": event.effect_basis, "calls": 0}
                        tools.setdefault(event.name, first)["calls"] += 1
        return tools


def load(run: str | Summary) -> Trace:
    """The run named by its id, a unique prefix of it, or `last`."""
    if isinstance(run, Trace):
        Store(run.store).refresh(run)
        return run
    if isinstance(run, Summary):
        return Store().load(run.id)
    if not isinstance(run, str):
        raise UsageError(f"A run is named by a Trace or an id, not by {type(run).__name__}.")
    return Store().load(run)


def annotations_of(connection: sqlite3.Connection, key: int) -> list[dict[str, Any]]:
    rows = connection.execute("SELECT data, hash FROM annotations WHERE run = ? ORDER BY key", (key,)).fetchall()
    if any(not isinstance(data, bytes) or digest(data) != name for data, name in rows):
        raise Damage("an annotation does not match its hash")
    return [loads(data) for data, _ in rows]
