"""Deleting a run's rows, and then what the store's other files have of it."""

from __future__ import annotations

import sqlite3
from pathlib import Path

from blackbox.store import index, lookups
from blackbox.store.erasing import REVISION
from blackbox.store.maintenance.pacing import in_steps
from blackbox.store.shipping import remember

# In `facts`, before the id of a deleted run that other files may still hold. By it, a killed job is finished.
_REMOVED = "removed:"


def delete_run(connection: sqlite3.Connection, key: int, run: str) -> None:
    """Delete a run but for its content, which a sweep finds. Call inside a transaction."""
    execute = connection.execute
    execute("DELETE FROM events WHERE run = ?", (key,))
    execute("DELETE FROM annotations WHERE run = ?", (key,))
    execute("DELETE FROM runs WHERE key = ?", (key,))
    execute("DELETE FROM pulses WHERE run = ?", (run,))
    execute("DELETE FROM outbox WHERE name > ?1 || ' ' AND name < ?1 || '!'", (run,))
    for prefix in (REVISION, lookups.LABELS, lookups.ARRIVED):
        execute("DELETE FROM facts WHERE name = ?", (prefix + run,))
    delete_source(connection, "run = ?", run)
    remember(connection, _REMOVED + run, None)


def delete_source(connection: sqlite3.Connection, where: str, value: str) -> None:
    """Delete the imported traces that match, and their joints."""
    theirs = f"(SELECT key FROM sources WHERE {where})"
    connection.execute(f"DELETE FROM joints WHERE source IN {theirs}", (value,))
    connection.execute(f"UPDATE sources SET previous = NULL WHERE previous IN {theirs}", (value,))
    connection.execute(f"DELETE FROM sources WHERE {where}", (value,))


def forget_removed(connection: sqlite3.Connection, folder: Path) -> None:
    """Erase the deleted runs from the search index, and delete their side files."""
    runs = set(lookups.facts_under(connection, _REMOVED))
    index.forget(folder, runs)
    for path in (*folder.glob("*.incomplete"), *folder.glob("*.spool")):
        if runs.intersection(path.name.split(".")):
            path.unlink(missing_ok=True)
    delete_facts(connection, [_REMOVED + run for run in runs])


def delete_facts(connection: sqlite3.Connection, names: list[str]) -> None:
    in_steps(connection, names, lambda name: connection.execute("DELETE FROM facts WHERE name = ?", (name,)))
