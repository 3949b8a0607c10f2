"""`gc`: applying retention, and freeing what no run uses."""

from __future__ import annotations

import sqlite3
import time
from collections import Counter
from dataclasses import dataclass, field

from blackbox.config.retention import Retention
from blackbox.config.settings import Settings
from blackbox.store import database, erasing, lookups, presence
from blackbox.store.maintenance import file_facts
from blackbox.store.maintenance.deleting import delete_facts, delete_source, forget_removed
from blackbox.store.maintenance.pacing import in_steps, job_connection, step
from blackbox.store.maintenance.retention import WITHIN_LIMITS, Plan
from blackbox.store.maintenance.shrinking import bytes_in_use, bytes_on_disk, shrink
from blackbox.store.maintenance.sweeping import sweep
from blackbox.store.shipping import remember
from blackbox.store.store import Store

_PATIENCE_SECONDS = 120
# What a run frees is an estimate, so a size limit may need another go.
_ROUNDS = 4
# In `facts`, before the name of an imported trace that has made no run: when `gc` first found it so.
_UNBUILT = "unbuilt:"
# An import stores spans first and makes runs of them later, so it is given this long.
_IMPORT_SECONDS = 3600
_STILL_TOO_LARGE = (
    "The store is still over max_size, since all that is left is kept. Set max_failure_age, lower keep_passes, or "
    "remove runs with `blackbox rm`."
)


@dataclass
class Collected:
    dry_run: bool = False
    # By id, why each run was removed, and why each was kept that a limit would otherwise have taken.
    removed: dict[str, str] = field(default_factory=dict)
    kept: dict[str, str] = field(default_factory=dict)
    # By reason, how many runs are left. It is empty without retention.
    kept_counts: dict[str, int] = field(default_factory=dict)
    over_max_size: bool = False
    blobs_removed: int = 0
    bytes_before: int = 0
    bytes_after: int = 0
    notes: list[str] = field(default_factory=list)


def collect_garbage(
    store: Store,
    rules: Retention | None = None,
    settings: Settings | None = None,
    *,
    dry_run: bool = False,
    patience: float = _PATIENCE_SECONDS,
) -> Collected:
    """Remove the runs that the rules let go, unused earlier revisions and unused content, and shrink the files.

    `settings` say where the project is, and whether it ships to Kafka. `patience` is how long to wait for another job.
    """
    rules, settings = rules or Retention(), settings or Settings()
    report = Collected(dry_run, bytes_before=bytes_on_disk(store.folder))
    if dry_run or not (store.folder / database.FILE).exists():
        with store.connection() as connection:
            plan = Plan(store, connection, rules, settings)
        _add_plan(report, plan, rules)
        report.over_max_size = plan.stays_too_large
    else:
        with job_connection(store, patience) as connection:
            _collect(store, connection, rules, settings, report)
    if report.over_max_size:
        report.notes.append(_STILL_TOO_LARGE)
    report.bytes_after = bytes_on_disk(store.folder)
    return report


def _collect(
    store: Store, connection: sqlite3.Connection, rules: Retention, settings: Settings, report: Collected
) -> None:
    _delete_unbuilt_traces(connection)
    for round_number in range(_ROUNDS):
        plan = Plan(store, connection, rules, settings)
        plan.carry_out()
        _add_plan(report, plan, rules)
        if round_number and not plan.going:
            break
        forget_removed(connection, store.folder)
        file_facts.prune(connection)
        with step(connection):
            presence.clear_away(store.folder, connection)
        owed = erasing.owed(connection)
        report.blobs_removed += sweep(connection)
        report.notes = shrink(connection, store.folder, owed)
        report.over_max_size = rules.max_size is not None and bytes_in_use(connection, store.folder) > rules.max_size
        if not report.over_max_size:
            break


def _add_plan(report: Collected, plan: Plan, rules: Retention) -> None:
    report.removed |= plan.going
    report.kept = plan.kept
    if rules.has_limit:
        counts = Counter(plan.kept.values())
        counts[WITHIN_LIMITS] = plan.runs - len(plan.going) - len(plan.kept)
        report.kept_counts = dict((+counts).most_common())


def _delete_unbuilt_traces(connection: sqlite3.Connection) -> None:
    """Delete the imported spans that never made a run, once no import can still be at work on them."""
    now = time.time()
    found_at = lookups.facts_under(connection, _UNBUILT)
    unbuilt = {trace for (trace,) in connection.execute("SELECT trace FROM sources WHERE run IS NULL")}
    expired = {trace for trace in unbuilt if found_at.get(trace, now) < now - _IMPORT_SECONDS}

    def delete(trace: str) -> None:
        delete_source(connection, "trace = ? AND run IS NULL", trace)

    in_steps(connection, expired, delete)
    in_steps(connection, unbuilt - found_at.keys(), lambda trace: remember(connection, _UNBUILT + trace, now))
    delete_facts(connection, [_UNBUILT + trace for trace in found_at.keys() - (unbuilt - expired)])
