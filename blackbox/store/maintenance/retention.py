"""Choosing the runs that retention removes, and removing them in small steps."""

from __future__ import annotations

import functools
import hashlib
import sqlite3
import time
from typing import NamedTuple

from blackbox.config.retention import Retention
from blackbox.config.settings import Settings
from blackbox.store import lookups, owners
from blackbox.store.blobs import linked_keys
from blackbox.store.events import content_keys
from blackbox.store.maintenance import file_facts
from blackbox.store.maintenance.deleting import delete_run
from blackbox.store.maintenance.pacing import KeySet, in_steps, rows_of, snapshot, step
from blackbox.store.maintenance.references import NEEDED, RUNNING, References, ids_in, origin_of
from blackbox.store.maintenance.shrinking import bytes_in_use
from blackbox.store.shipping import remember
from blackbox.store.store import Store
from blackbox.trace.content import dumps

TOO_OLD = "older than max_age"
OLD_FAILURE = "older than max_failure_age"
TOO_LARGE = "over max_size"
SUPERSEDED = "earlier revision"
WITHIN_LIMITS = "within the limits"
FAILURE = "failure"
SHARE = "share of passes"

# A size limit aims this far below itself, since what a run frees is an estimate.
_SIZE_MARGIN = 0.97
# About what a row takes besides its data, with its indexes.
_BYTES_PER_RUN, _BYTES_PER_EVENT, _BYTES_PER_BLOB = 300, 20, 55
# For this long after a run's end, its process may still be running its check.
_CHECKING_SECONDS = 3600
_ARRIVED = f"(SELECT value FROM facts WHERE facts.name = '{lookups.ARRIVED}' || runs.id)"
_COLUMNS = f"id, status, passed, incomplete, imported, superseded_by, owner, events, started_at, seconds, {_ARRIVED}"


class _Row(NamedTuple):
    key: int
    id: str
    status: str
    passed: int | None
    incomplete: int
    imported: int
    superseded_by: str | None
    owner: str | None
    events: int
    started_at: float
    seconds: float | None
    arrived_at: float | None


class _Candidate(NamedTuple):
    """A run that may go. Its `events` and `passed` show whether it has changed since it was chosen."""

    ended_at: float
    key: int
    id: str
    events: int
    passed: int | None


def is_in_share(run: str, share: float) -> bool:
    """Return whether a run is among this share of all runs. A smaller share is part of a larger one."""
    return int.from_bytes(hashlib.sha256(run.encode()).digest()[:6]) < share * 2**48


class Plan:
    """What the rules make of each run. Making it takes no lock, and `carry_out` checks each run again."""

    def __init__(self, store: Store, connection: sqlite3.Connection, rules: Retention, settings: Settings) -> None:
        # By id, why a run goes, and why one stays that a limit would otherwise take.
        self.going: dict[str, str] = {}
        self.kept: dict[str, str] = {}
        self.runs = 0
        # Whether the runs that stay are more than the size limit allows.
        self.stays_too_large = False
        self._store = store
        self._connection = connection
        self._rules = rules
        self._now = time.time()
        self._references = References(connection, store.folder, settings)
        self._is_alive = functools.lru_cache(maxsize=1024)(owners.is_alive)
        self._size = bytes_in_use(connection, store.folder)
        self._is_too_large = rules.max_size is not None and self._size > rules.max_size
        self._candidates: dict[str, _Candidate] = {}
        # By live process, its latest run. The next will need the same caches.
        self._latest: dict[str, int] = {}
        # Imports from before the store noted when they arrive.
        self._undated: list[str] = []
        for row in rows_of(connection, "runs", _COLUMNS, "TRUE" if rules.has_limit else "superseded_by IS NOT NULL"):
            self._judge(_Row(*row))
        if self._is_too_large:
            self._choose_by_size()
        if self.going:
            self._keep_needed_runs()

    def _judge(self, row: _Row) -> None:
        self.runs += 1
        ended_at = max(row.started_at + (row.seconds or 0), row.arrived_at or 0)
        if row.imported and row.arrived_at is None:
            ended_at = self._now
            self._undated.append(row.id)
        if row.owner and self._is_alive(row.owner):
            self._latest[row.owner] = row.key
        age = max(self._now - ended_at, 0)  # a run's clock may be a little ahead
        reason = self._reason_to_go(row, age)
        if reason is None and not self._is_too_large and not _is_past(age, self._rules.max_age):
            return
        if self._is_running(row, age):
            self.kept[row.id] = RUNNING
        elif rested_on := self._references.reason_to_keep(row.key, row.id):
            self.kept[row.id] = rested_on
        elif reason is None and (kind := self._kept_longer_as(row)):
            self.kept[row.id] = kind
        else:
            self._candidates[row.id] = _Candidate(ended_at, row.key, row.id, row.events, row.passed)
            if reason:
                self.going[row.id] = reason

    def _reason_to_go(self, row: _Row, age: float) -> str | None:
        if row.superseded_by:
            return SUPERSEDED
        if _is_past(age, self._rules.max_age) and not self._kept_longer_as(row):
            return TOO_OLD
        if _is_past(age, self._rules.max_failure_age):
            return OLD_FAILURE
        return None

    def _kept_longer_as(self, row: _Row) -> str | None:
        if row.status != "done" or row.passed == 0 or row.incomplete or self._lacks_verdict(row):
            return FAILURE
        if is_in_share(row.id, self._rules.keep_passes):
            return SHARE
        return None

    def _is_running(self, row: _Row, age: float) -> bool:
        if row.status == "running":  # the row does not know that its process has died
            with snapshot(self._connection):
                return self._store.summary_in(self._connection, row.id).status == "running"
        return age < _CHECKING_SECONDS and self._is_alive(row.owner) and self._lacks_verdict(row)

    def _lacks_verdict(self, row: _Row) -> bool:
        """Say whether a run has a check that has not judged it, and so may well be a failure."""
        return row.passed is None and bool(origin_of(self._connection, row.key).get("check"))

    def _choose_by_size(self) -> None:
        """Choose the oldest passes that have to go for the rest to fit.

        Runs share content, so each blob is counted for the run that would keep it longest.
        """
        assert self._rules.max_size
        scales = _Scales(self._connection)
        staying = sum(
            scales.weigh(key) for key, run in rows_of(self._connection, "runs", "id") if run not in self._candidates
        )
        optional = sorted((one for one in self._candidates.values() if one.id not in self.going), reverse=True)
        weights = [scales.weigh(one.key) for one in optional]
        total = staying + sum(weights) + sum(scales.weigh(self._candidates[run].key) for run in self.going)
        total += scales.weigh_unused()
        room = total * self._rules.max_size / self._size - staying
        self.stays_too_large = room < 0
        if sum(weights) <= room:
            return
        room -= (room + staying) * (1 - _SIZE_MARGIN)
        for candidate, weight in zip(optional, weights, strict=True):
            room -= weight
            if room < 0:
                self.going[candidate.id] = TOO_LARGE

    def _keep_needed_runs(self) -> None:
        """Take back the runs that a replay of a run that stays would read."""
        pending = [key for key, run in rows_of(self._connection, "runs", "id") if run not in self.going]
        pending += self._latest.values()
        while pending:
            for run in self._needed_by(pending.pop()):
                if self.going.pop(run, None):
                    self.kept[run] = NEEDED
                    pending.append(self._candidates[run].key)

    def _needed_by(self, key: int) -> list[str]:
        origin = origin_of(self._connection, key)
        needed = list(ids_in(dumps(origin.get("filled_caches"))))
        if origin.get("script") and (turn := self._earlier_turns.get(key)):
            needed.append(turn)
        return needed

    @functools.cached_property
    def _earlier_turns(self) -> dict[int, str]:
        """Return, by a run's key, the run of the same session that its process made before it."""
        session = f"(SELECT json_extract(value, '$.session') FROM facts WHERE name = '{lookups.LABELS}' || runs.id)"
        earlier: dict[int, str] = {}
        latest: dict[int, str] = {}
        for key, run, *place in rows_of(self._connection, "runs", f"id, owner, {session}", f"{session} IS NOT NULL"):
            conversation = hash(tuple(place))
            if conversation in latest:
                earlier[key] = latest[conversation]
            latest[conversation] = run
        return earlier

    def carry_out(self) -> None:
        """Delete the chosen runs, oldest first, but for those that something has come to rest on meanwhile."""
        connection = self._connection
        in_steps(connection, self._undated, lambda run: remember(connection, lookups.ARRIVED + run, self._now))
        pending = sorted((self._candidates[run] for run in self.going), reverse=True)
        writers = file_facts.writers(connection) if pending else set()
        while pending:
            self._references.refresh()  # most of it, before the lock is taken
            with step(connection) as has_time:
                self._references.refresh()
                while pending:
                    self._delete(pending.pop(), writers)
                    if not has_time():
                        break
                self._references.after_deleting()

    def _delete(self, run: _Candidate, writers: set[str]) -> None:
        reason = self._references.reason_to_keep(run.key, run.id)
        query = "SELECT events, passed, superseded_by IS NOT NULL FROM runs WHERE key = ?"
        chosen_as = (run.events, run.passed, self.going[run.id] == SUPERSEDED)
        if reason or self._connection.execute(query, (run.key,)).fetchone() != chosen_as:
            del self.going[run.id]
            self.kept[run.id] = reason or "changed meanwhile"
            return
        if run.id in writers:
            file_facts.outlive(self._connection, run.key, run.id)
        delete_run(self._connection, run.key, run.id)


def _is_past(age: float, limit: float | None) -> bool:
    return limit is not None and age >= limit


class _Scales:
    """Estimates the bytes that runs take. A blob counts only for the first run that is weighed with it."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._counted = KeySet()

    def weigh(self, run: int) -> float:
        execute = self._connection.execute
        with snapshot(self._connection):
            (weight,) = execute(
                f"SELECT {_BYTES_PER_RUN}"
                f" + (SELECT total(length(data) + {_BYTES_PER_EVENT}) FROM events WHERE run = ?1)"
                " + (SELECT total(length(data)) FROM annotations WHERE run = ?1)"
                " + (SELECT total(length(data)) FROM sources WHERE run = (SELECT id FROM runs WHERE key = ?1))",
                (run,),
            ).fetchone()
            pending: list[int | None] = list(content_keys(self._connection, run))
            while pending:
                key = pending.pop()
                if not key or key in self._counted:
                    continue
                self._counted.add(key)
                query = "SELECT length(data), CASE base WHEN 0 THEN data END FROM blobs WHERE key = ?"
                for size, link in execute(query, (key,)):
                    weight += size + _BYTES_PER_BLOB
                    pending += linked_keys(link) if link else ()
        return float(weight)

    def weigh_unused(self) -> float:
        rows = rows_of(self._connection, "blobs", "length(data)")
        return float(sum(size + _BYTES_PER_BLOB for key, size in rows if key not in self._counted))
