"""What runs are looked up by: their labels, and the files that they wrote.

Both follow from a run's events, and are repeated in the table `facts` so that a look-up loads no run.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable

from blackbox.trace.content import dumps
from blackbox.trace.events import Event, Labeled, Left
from blackbox.trace.run import Trace

# With a run's id, it names the run's labels as JSON.
LABELS = "labels:"
# With a file's name, it names the id of the last run that wrote the file, a space, and how that run left it.
LEFT = "left:"
_LABELED = f"id IN (SELECT substr(name, {len(LABELS) + 1}) FROM facts WHERE name GLOB '{LABELS}*' AND {{}})"
HAS_SESSION = _LABELED.format("json_extract(value, '$.session') = ?")
HAS_USER = _LABELED.format("json_extract(value, '$.user') = ?")
# Its parameter is a JSON list, all of whose tags a run must have.
HAS_TAGS = _LABELED.format(
    "NOT EXISTS (SELECT value FROM json_each(?) EXCEPT SELECT tag.value FROM json_each(facts.value, '$.tags') AS tag)"
)


def write(connection: sqlite3.Connection, trace: Trace, events: Iterable[Event]) -> None:
    """Bring the facts up to date with a run's new events. Call inside a transaction."""
    facts = {}
    for event in events:
        if isinstance(event, Labeled):
            facts[LABELS + trace.id] = dumps(trace.labels).decode()
        elif isinstance(event, Left) and not (trace.parent or trace.imported):
            facts |= {_left(name): f"{trace.id} {mark}" for name, mark in event.files.items()}
    if facts:
        connection.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", facts.items())


def how_it_was_left(connection: sqlite3.Connection, name: str) -> str | None:
    row = connection.execute("SELECT value FROM facts WHERE name = ?", (_left(name),)).fetchone()
    return str(row[0]).partition(" ")[2] if row else None


def remove(connection: sqlite3.Connection, ids: str, parameters: dict[str, str]) -> None:
    """Remove the facts of the runs whose ids this query gives."""
    connection.execute(f"DELETE FROM facts WHERE name IN (SELECT '{LABELS}' || id FROM ({ids}))", parameters)
    writer = "substr(value, 1, instr(value, ' ') - 1)"
    connection.execute(f"DELETE FROM facts WHERE name GLOB '{LEFT}*' AND {writer} IN ({ids})", parameters)


def _left(name: str) -> str:
    return LEFT + name.encode(errors="backslashreplace").decode()
