"""Finding, listing, loading and annotating runs."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from blackbox.config.files import find_nearest
from blackbox.store import database, forks, lookups, owners, presence, spool
from blackbox.store.blobs import BlobReader, BlobWriter, Damage
from blackbox.store.events import last_events, read_events, resolve
from blackbox.store.writer import SUMMARY, write_note, write_whole
from blackbox.trace.content import digest, dumps, loads
from blackbox.trace.errors import StoreError, UsageError
from blackbox.trace.events import Ground, StepStarted
from blackbox.trace.run import Summary, Trace
from blackbox.trace.text import replace_surrogates

STORE_FOLDER = ".blackbox"
_LOCK_WAIT_SECONDS = 30.0
# Even a reader meets a lock while another program makes the last checkpoint.
_GLANCE_SECONDS = 0.1
_AMBIGUOUS_IDS_SHOWN = 5
# A run's `ground` event is among this many of its last events.
_GROUND_WITHIN = 6
_LISTED = "NOT trial AND superseded_by IS NULL"
_LABELS = f"(SELECT value FROM facts WHERE facts.name = '{lookups.LABELS}' || runs.id)"
_SELECT = f"SELECT key, owner, {_LABELS}, {', '.join(SUMMARY)} FROM runs"


class Store:
    """The runs in one folder: `$BLACKBOX_DIR`, else the nearest `.blackbox/` upward, else a new one here."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.folder = (
            Path(folder or os.environ.get("BLACKBOX_DIR") or find_nearest(STORE_FOLDER) or STORE_FOLDER)
            .expanduser()
            .absolute()
        )

    @contextlib.contextmanager
    def open(self, *, write: bool = False, create: bool = False) -> Iterator[sqlite3.Connection]:
        """Yield a connection inside one transaction."""
        if write and forks.is_inherited(self.folder):
            raise StoreError(
                f"This process cannot change the store in {self.folder}, since it was forked in the middle of an "
                "operation on it. Fork at another moment, or start a new process."
            )
        spool.take_in_all(self.folder, wait=_LOCK_WAIT_SECONDS if write else None)
        with self.connection(create=create) as connection:
            if write:
                with database.transaction(connection):
                    yield connection
            else:
                connection.execute("BEGIN")
                yield connection

    @contextlib.contextmanager
    def glance(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection for an agent that is being recorded to read through, without waiting for any lock."""
        with self.connection(timeout=_GLANCE_SECONDS) as connection:
            connection.execute("BEGIN")
            yield connection

    @contextlib.contextmanager
    def connection(self, *, create: bool = False, timeout: float = _LOCK_WAIT_SECONDS) -> Iterator[sqlite3.Connection]:
        """Yield a connection. While it is in use, SQLite's and the disk's errors become a `StoreError`."""
        try:
            with database.connected(self.folder, create=create, timeout=timeout) as connection:
                yield connection
        except (OSError, sqlite3.OperationalError) as error:
            raise StoreError(
                f"Cannot use the store in {self.folder}: {error}. Check its disk and permissions, or run: blackbox fsck"
            ) from error
        except (sqlite3.DatabaseError, Damage) as error:
            raise StoreError(
                f"The store in {self.folder} is damaged: {error}. `blackbox fsck` shows what is affected, and "
                "`blackbox fsck --salvage` saves the rest."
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
        """Return the key and id of the run named by a unique prefix, or by `last`."""
        if name == "last":
            rows = connection.execute(f"SELECT key, id FROM runs WHERE {_LISTED} ORDER BY key DESC LIMIT 1").fetchall()
        else:
            prefix = replace_surrogates(name.strip().lower())
            # `~` sorts after every character of an id. An empty prefix names no run.
            rows = connection.execute(
                "SELECT key, id FROM runs WHERE ?1 != '' AND id >= ?1 AND id < ?1 || '~' LIMIT ?2",
                (prefix, _AMBIGUOUS_IDS_SHOWN + 1),
            ).fetchall()
        if len(rows) > 1:
            ids = ", ".join(run for _, run in rows[:_AMBIGUOUS_IDS_SHOWN])
            if len(rows) > _AMBIGUOUS_IDS_SHOWN:
                ids += ", ..."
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
        """Return a run's summary, inside a transaction that is open already."""
        key, _ = self.find(connection, name)
        return self._read_summary(connection, key, BlobReader(connection))

    def owner(self, name: str) -> tuple[str, int]:
        """Return the process that last wrote a run, and how many events the run has."""
        with self.open() as connection:
            key, _ = self.find(connection, name)
            return tuple(connection.execute("SELECT owner, events FROM runs WHERE key = ?", (key,)).fetchone())

    def load(self, name: str) -> Trace:
        with self.open() as connection:
            return self.read(connection, self.find(connection, name)[0])

    def opening(self, name: str, steps: int) -> tuple[Summary, Trace]:
        """Return a run's summary, and the run as it stood after its first steps. A long run costs no more."""
        with self.open() as connection:
            key, _ = self.find(connection, name)
            blobs = BlobReader(connection)
            trace = Trace(store=self.folder)
            for event in read_events(connection, key):
                if isinstance(event, StepStarted) and event.number > steps:
                    break
                trace.apply(resolve(event, blobs))
            return self._read_summary(connection, key, blobs), trace

    def stamp(self, name: str) -> tuple[str, str]:
        """Return a run's id, and a text that changes whenever the run, its notes or its forks do."""
        with self.open() as connection:
            key, run = self.find(connection, name)
            status, owner, *rest = connection.execute(
                "SELECT status, owner, head, superseded_by, (SELECT count(*) FROM annotations WHERE run = ?1), "
                "(SELECT total(events) FROM runs WHERE parent = ?2) FROM runs WHERE key = ?1",
                (key, run),
            ).fetchone()
            if status == "running":
                status = presence.status_of_unended(self.folder, connection, key, owner)
            return run, digest(repr((key, status, rest)).encode()).hex()

    def read(self, connection: sqlite3.Connection, key: int) -> Trace:
        """Build the run with this key from its events and annotations."""
        blobs = BlobReader(connection)
        trace = Trace.of(resolve(event, blobs) for event in read_events(connection, key))
        summary = self._read_summary(connection, key, blobs)
        if trace.status == "running":  # no event says how it ended
            trace.status = summary.status
            trace.passed = summary.passed
        trace.incomplete = summary.incomplete
        trace.imported = summary.imported
        trace.superseded_by = summary.superseded_by
        trace.store = self.folder
        (place,) = connection.execute("SELECT place FROM runs WHERE key = ?", (key,)).fetchone()
        if place:
            trace.kafka = loads(place)
        for note in annotations_of(connection, key):
            trace.annotate(note)
        return trace

    def _read_summary(self, connection: sqlite3.Connection, key: int, blobs: BlobReader) -> Summary:
        row = connection.execute(f"{_SELECT} WHERE key = ?", (key,)).fetchone()
        return self._summary_from(connection, row, blobs)

    def _summary_from(self, connection: sqlite3.Connection, row: tuple[Any, ...], blobs: BlobReader) -> Summary:
        """Build a summary from a row of `_SELECT`."""
        key, owner, labels, *columns = row
        summary = Summary(*columns)
        summary.labels = loads(labels or "{}")
        result_hash = columns[SUMMARY.index("result")]
        summary.result = None
        if result_hash:
            with contextlib.suppress(Damage):  # one damaged run must not hide the others from a listing
                summary.result = blobs.blob(result_hash)
        if summary.passed is not None:
            summary.passed = bool(summary.passed)
        summary.incomplete = bool(summary.incomplete)
        summary.trial = bool(summary.trial)
        summary.imported = bool(summary.imported)
        if summary.status == "running":
            if marker := next(self.folder.glob(f"{summary.id}.*.incomplete"), None):
                summary.status = marker.name.split(".")[1]
                summary.incomplete = True
            if summary.status == "running":
                summary.status = presence.status_of_unended(self.folder, connection, key, owner)
        return summary

    def refresh(self, trace: Trace) -> None:
        """Bring in what has been noted about a run since it was loaded."""
        with contextlib.suppress(UsageError, StoreError), self.open() as connection:
            key, _ = self.find(connection, trace.id)
            for note in annotations_of(connection, key)[len(trace.annotations) :]:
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
        unfinished: bool = False,
        prefix: str | None = None,
        name: str | None = None,
        parent: str | None = None,
        owner: str | None = None,
        session: str | None = None,
        user: str | None = None,
        tags: Sequence[str] = (),
        since: float | None = None,
        until: float | None = None,
        before: str | None = None,
        search: str | None = None,
        limit: int | None = None,
    ) -> list[Summary]:
        """List runs newest first, from the one that came `before` that id. Only `search` reads their bodies."""
        session = session and replace_surrogates(session)
        user = user and replace_surrogates(user)
        filters = {
            "name = ?": name,
            "parent = ?": parent,
            f"replace(owner, '{owners.REMOTE}', '') = ?": owner,
            "started_at >= ?": since,
            "started_at < ?": until,
            "id >= ?": prefix,
            "id < ? || '~'": prefix,
            "key < (SELECT key FROM runs WHERE id = ?)": before,
        }
        if not search:  # a search looks at the labels of its candidates alone
            filters[lookups.HAS_SESSION] = session
            filters[lookups.HAS_USER] = user
            filters[lookups.HAS_TAGS] = dumps(list(tags)).decode() if tags else None
        switches = {
            _LISTED: not trials,
            "(passed = 0 OR status != 'done')": failing,
            "passed = 1": passing,
            "parent IS NULL": not forks,
            "status = 'running'": running,
            "status NOT IN ('done', 'error') AND NOT imported": unfinished,
            "key IN (SELECT run FROM annotations WHERE kind IN ('proof', 'diagnosis'))": noted,
        }
        given = {clause: value for clause, value in filters.items() if value is not None}
        clauses = ["TRUE", *given, *(clause for clause, is_on in switches.items() if is_on)]
        where = " AND ".join(clauses)
        if search:
            from blackbox.store.search import Scope, find_runs

            scope = Scope(where, [*given.values()], session, user, tags, since)
            with (
                self.connection() as connection,
                contextlib.closing(find_runs(self.folder, connection, search, scope)) as keys,
            ):
                return [self._read_summary(connection, key, BlobReader(connection)) for key in islice(keys, limit)]
        with self.open() as connection:
            rows = connection.execute(f"{_SELECT} WHERE {where} ORDER BY key DESC", [*given.values()])
            return [self._summary_from(connection, row, BlobReader(connection)) for row in islice(rows, limit)]

    def annotate(self, trace: Trace, kind: str, **fields: Any) -> None:
        """Keep a note beside a run's chain. A `mark` also decides `passed`."""
        from blackbox.store.redaction import Redactor

        note = {"kind": kind, "time": time.time(), **Redactor().redact(fields)}
        with self.open(write=True) as connection:
            write_note(connection, self.find(connection, trace.id)[0], note)
        self.refresh(trace)
        self.ship()

    def how_it_was_left(self, name: str) -> str | None:
        """Return the fingerprint that a file had after the last run which wrote it, if one did."""
        with self.glance() as connection:
            return lookups.how_it_was_left(connection, name)

    def created_later(self, run: Trace) -> list[str]:
        """Return the files that the agent has created since this run, if the store knows the run."""
        with contextlib.suppress(StoreError), self.open() as connection:
            return lookups.created_later(connection, run.id)
        return []

    def written_tables(self) -> dict[str, list[str]]:
        """Return, by database, the tables that any run has written."""
        with contextlib.suppress(StoreError), self.glance() as connection:
            return lookups.written_tables(connection)
        return {}

    def ship(self) -> None:
        """Have what is new in the store sent to Kafka, if that is set up."""
        from blackbox.store import shipping

        shipping.wake(self.folder)

    def grounds(self, *, name: str | None = None, limit: int = 500) -> list[tuple[str, dict[str, Any]]]:
        """Return the ids of the latest runs, newest first, each with the code, files and packages that it used."""
        found = []
        query = (
            f"SELECT key, id FROM runs WHERE {_LISTED} AND NOT imported AND (?1 IS NULL OR name = ?1) "
            "ORDER BY key DESC LIMIT ?2"
        )
        with self.open() as connection:
            blobs = BlobReader(connection)
            for key, run in connection.execute(query, (name, limit)).fetchall():
                for event in last_events(connection, key, _GROUND_WITHIN):
                    if isinstance(event, Ground):
                        found.append((run, blobs.blob(bytes.fromhex(event.refs["ground"])).value))
                        break
        return found

    def tools(self, recent: int = 2000) -> dict[str, dict[str, Any]]:
        """Return each tool that recent runs called, as it was last recorded, with its number of calls."""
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
    """Load the run named by its id, a unique prefix of it, or `last`."""
    if isinstance(run, Trace):
        Store(run.store).refresh(run)
        return run
    if isinstance(run, Summary):
        return Store().load(run.id)
    if not isinstance(run, str):
        raise UsageError(f"A run is named by a Trace or an id, not by {type(run).__name__}.")
    return Store().load(run)


def annotations_of(connection: sqlite3.Connection, key: int) -> list[dict[str, Any]]:
    """Return a run's verified annotations, oldest first."""
    rows = connection.execute("SELECT data, hash FROM annotations WHERE run = ? ORDER BY key", (key,)).fetchall()
    if any(not isinstance(data, bytes) or digest(data) != name for data, name in rows):
        raise Damage("an annotation does not match its hash")
    return [loads(data) for data, _ in rows]
