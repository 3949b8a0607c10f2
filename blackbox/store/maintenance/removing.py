"""`rm`: erasing runs, so that their text is in no file of the store."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, field

from blackbox.store import database, erasing, lookups, owners, spool
from blackbox.store.maintenance import file_facts, quotations
from blackbox.store.maintenance.deleting import delete_run, delete_source, forget_removed
from blackbox.store.maintenance.pacing import job_connection, snapshot
from blackbox.store.maintenance.salvage import DAMAGED
from blackbox.store.maintenance.shrinking import shrink
from blackbox.store.maintenance.sweeping import sweep
from blackbox.store.store import Store
from blackbox.trace.errors import StoreError, UsageError
from blackbox.trace.text import replace_surrogates

_PATIENCE_SECONDS = 600
# What a salvage keeps, and what a viewer leaves if it is killed during an upload.
_OUT_OF_REACH = (f"{DAMAGED}*", f"{database.FILE}.uploads/*/*")
_HAS_LABEL = {"session": lookups.HAS_SESSION, "user": lookups.HAS_USER}


@dataclass
class Removed:
    # The runs that were named or had the label, and for a label their forks. Trials and earlier revisions go unlisted.
    runs: list[str] = field(default_factory=list)
    # The forks that stay, with their copy of a removed run's steps.
    forks_left: list[str] = field(default_factory=list)
    # The other runs that lost findings, and how many entries of the log were blanked.
    findings_of: list[str] = field(default_factory=list)
    log_entries: int = 0


def remove_runs(
    store: Store, names: Sequence[str] = (), *, session: str | None = None, user: str | None = None
) -> Removed:
    """Erase all of these runs or none: those named, or else those that have the labels.

    By label, a person's data is meant, so their forks go too, and what claims, decisions and findings quote of them.
    """
    given = {"session": session, "user": user}
    labels = {label: replace_surrogates(value) for label, value in given.items() if value is not None}
    if bool(names) == bool(labels):
        raise UsageError("Say what to erase: either runs, or a session or a user.")
    with store.open() as connection:  # so that a mistake is told at once, and makes no file
        _Removal(store, connection, names, labels)
    for pattern in _OUT_OF_REACH:
        if path := next(store.folder.glob(pattern), None):
            raise StoreError(f"Nothing was removed, since {path} may hold the text too. Delete that file first.")
    with job_connection(store, _PATIENCE_SECONDS) as connection:
        borrowers = {}
        if labels:
            _take_in_side_files(store)
            with snapshot(connection):
                borrowers = quotations.find_borrowers(connection, _Removal(store, connection, names, labels).runs)
        with database.transaction(connection):
            removed = _Removal(store, connection, names, labels).delete(borrowers)
            owed = erasing.owe(connection)
        forget_removed(connection, store.folder)
        sweep(connection)
        shrink(connection, store.folder, owed)
    return removed


def _take_in_side_files(store: Store) -> None:
    """Have the store take in the runs that ended in side files, since only then are their labels known."""
    ended = [file.path for file in spool.waiting_in(store.folder) if not file.is_in_use]
    store.require_writable()
    if unread := next((path for path in ended if path.exists()), None):
        raise StoreError(f"Nothing was removed, since {unread} cannot be read and may hold the text. Delete it first.")


class _Removal:
    """The runs that one command erases."""

    def __init__(
        self, store: Store, connection: sqlite3.Connection, names: Sequence[str], labels: dict[str, str]
    ) -> None:
        self._connection = connection
        self._labels = labels
        # Runs that retention has removed, but for the names of the files that they wrote.
        self._expired: set[str] = set()
        # By key, the ids of the runs to list, and of all that go.
        self._listed = self._with_labels() if labels else dict(store.find(connection, name) for name in names)
        self.runs = dict(self._listed)
        self._trials: set[str] = set()
        self._forks_left: dict[int, str] = {}
        self._add_descendants()
        for key, run in self.runs.items():
            status, owner = connection.execute("SELECT status, owner FROM runs WHERE key = ?", (key,)).fetchone()
            if status != "running" or owners.is_remote(owner):
                continue
            if store.summary_in(connection, run).status == "running":
                raise UsageError(f"Run {run} is still running. Let it finish or stop it, then remove it.")

    def _with_labels(self) -> dict[int, str]:
        connection, labels = self._connection, self._labels
        where = " AND ".join(_HAS_LABEL[label] for label in labels)
        found = dict(connection.execute(f"SELECT key, id FROM runs WHERE {where} ORDER BY key", [*labels.values()]))
        self._expired = set.intersection(*(set(file_facts.expired_with(connection, *one)) for one in labels.items()))
        query = "SELECT 1 FROM sources WHERE session = ? AND session != ''"
        has_spans = "user" not in labels and connection.execute(query, (labels["session"],)).fetchone()
        if not (found or self._expired or has_spans or erasing.owed(connection)):
            wanted = " and ".join(f"the {label} `{value}`" for label, value in labels.items())
            raise UsageError(f"No run has {wanted}, so nothing was removed. List them with: blackbox runs")
        return found

    def _add_descendants(self) -> None:
        """Add trials and earlier revisions, and forks too if the runs were chosen by a label."""
        pending = list(self.runs.values())
        query = "SELECT key, id, trial, superseded_by IS ?1 FROM runs WHERE parent = ?1 OR superseded_by = ?1"
        while pending:
            for key, run, is_trial, is_revision in self._connection.execute(query, (pending.pop(),)).fetchall():
                if is_trial:
                    self._trials.add(run)
                    self._listed.pop(key, None)
                if key in self.runs:
                    continue
                if not (is_trial or is_revision):
                    if not self._labels:
                        self._forks_left[key] = run
                        continue
                    self._listed[key] = run
                self.runs[key] = run
                pending.append(run)

    def delete(self, borrowers: dict[int, str]) -> Removed:
        """Delete the runs, and for a label all that quotes them. Call inside a transaction."""
        connection = self._connection
        ids = set(self.runs.values())
        doomed = dict(self.runs)
        for run in borrowers.values():
            doomed.update(connection.execute("SELECT key, id FROM runs WHERE parent = ? AND trial", (run,)))
        sessions = {self._labels["session"]} if self._labels.keys() == {"session"} else set()
        for key, run in doomed.items():
            if self._labels:
                sessions.update(
                    name for (name,) in connection.execute("SELECT session FROM sources WHERE run = ?", (run,))
                )
            delete_run(connection, key, run)
        for session in sessions - {""}:
            delete_source(connection, "run IS NULL AND session = ?", session)
        lookups.remove(connection, ids | self._expired)
        self._delete_parts(ids)
        removed = Removed(list(self._listed.values()), list(self._forks_left.values()))
        if self._labels:
            removed.findings_of = quotations.erase_findings(connection, ids - self._trials, borrowers)
            removed.log_entries = quotations.erase_from_log(connection, ids)
        return removed

    def _delete_parts(self, runs: set[str]) -> None:
        """Delete the pieces of these runs' messages that a ledger has not received whole."""
        for message, run in lookups.facts_under(self._connection, lookups.PART).items():
            if run in runs:
                self._connection.execute("DELETE FROM parts WHERE of = ?", (bytes.fromhex(message),))
                self._connection.execute("DELETE FROM facts WHERE name = ?", (lookups.PART + message,))
