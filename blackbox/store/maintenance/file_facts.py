"""Keeping what the store knows of an agent's files after retention has removed the run that wrote them.

Recording tells an agent's memory by the files that runs wrote, and a replay hides the files that later runs created. So
those facts last for as long as their file does, together with the little that is needed of their run.
"""

from __future__ import annotations

import json
import os
import sqlite3
from collections.abc import Iterator

from blackbox.store import lookups
from blackbox.store.maintenance.deleting import delete_facts
from blackbox.store.maintenance.pacing import in_steps
from blackbox.store.maintenance.references import origin_of
from blackbox.store.shipping import remember, remembered
from blackbox.trace.content import digest, dumps, loads


def _facts(connection: sqlite3.Connection) -> Iterator[tuple[str, str, str]]:
    """Yield the name of each fact about a file, that file, and the run that wrote it."""
    for kind in (lookups.LEFT, lookups.CREATED, lookups.TABLE):
        for subject, value in lookups.facts_under(connection, kind).items():
            file = json.loads(subject)[0] if kind == lookups.TABLE else subject
            yield kind + subject, file, value.partition(" ")[0]


def writers(connection: sqlite3.Connection) -> set[str]:
    return {run for _, _, run in _facts(connection)}


def _label_hash(label: str, value: str | None) -> str:
    return digest(dumps([label, value])).hex()


def outlive(connection: sqlite3.Connection, key: int, run: str) -> None:
    """Keep what the facts of a run's files need of it. Call inside the transaction that deletes it."""
    name, started_at = connection.execute("SELECT name, started_at FROM runs WHERE key = ?", (key,)).fetchone()
    labels = loads(remembered(connection, lookups.LABELS + run) or "{}")
    stub = {
        "name": name,
        "started_at": started_at,
        "folder": origin_of(connection, key).get("folder") or "",
        # Only hashes, by which erasing a user still finds the names of their files.
        "labels": [_label_hash(label, labels.get(label)) for label in ("session", "user")],
    }
    remember(connection, lookups.EXPIRED + run, dumps(stub).decode())


def expired_with(connection: sqlite3.Connection, label: str, value: str) -> list[str]:
    """Return the removed runs with this label that still have facts about their files."""
    wanted = _label_hash(label, value)
    return [run for run, stub in lookups.facts_under(connection, lookups.EXPIRED).items() if wanted in stub]


def prune(connection: sqlite3.Connection) -> None:
    """Delete the facts that removed runs have left about files which no longer exist."""
    folders = {run: loads(stub)["folder"] for run, stub in lookups.facts_under(connection, lookups.EXPIRED).items()}
    if not folders:
        return
    outdated = []
    unused = set(folders)
    for name, file, run in _facts(connection):
        if run in folders and os.path.lexists(os.path.join(folders[run], file)):
            unused.discard(run)
        elif run in folders:
            outdated.append((name, f"{run} *"))
    # Another run may have written the file since it was looked for.
    in_steps(
        connection, outdated, lambda fact: connection.execute("DELETE FROM facts WHERE name = ? AND value GLOB ?", fact)
    )
    delete_facts(connection, [lookups.EXPIRED + run for run in unused])
