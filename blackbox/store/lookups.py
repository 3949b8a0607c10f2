"""What runs are looked up by: their labels, and the files that they wrote.

Both follow from a run's events, and are repeated in the table `facts` so that a look-up loads no run.
"""

from __future__ import annotations

import json
import sqlite3
import time
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from blackbox.trace.content import digest, dumps
from blackbox.trace.events import Event, Labeled, Left, Resumed, RunStarted
from blackbox.trace.run import Trace

# With a run's id, it names the run's labels as JSON.
LABELS = "labels:"
# With a file's name, it names the id of the last run that wrote the file, a space, and how that run left it.
LEFT = "left:"
# With a file's name, it names the id of the last run that created the file, and a space.
CREATED = "created:"
# With a database and one of its tables as a JSON list, it names the id of the last run that wrote that, and a space.
TABLE = "table:"
# With a run's id, it names when the run was imported or last resumed, from which retention counts its age.
ARRIVED = "arrived:"
# With the id of a run that retention removed, it names what the facts of that run's files need of it, as JSON.
EXPIRED = "expired:"
# With a run's id, a space and a hash of a pin's path, it says that the run is pinned there.
PIN = "pin:"
# With the hash of a large message that a ledger has only parts of, it names the message's run.
PART = "part:"
_MAX_LATER_FILES = 1000
_LABELED = f"id IN (SELECT substr(name, {len(LABELS) + 1}) FROM facts WHERE name GLOB '{LABELS}*' AND {{}})"
HAS_SESSION = _LABELED.format("json_extract(value, '$.session') = ?")
HAS_USER = _LABELED.format("json_extract(value, '$.user') = ?")
# Its parameter is a JSON list, all of whose tags a run must have.
HAS_TAGS = _LABELED.format(
    "NOT EXISTS (SELECT value FROM json_each(?) EXCEPT SELECT tag.value FROM json_each(facts.value, '$.tags') AS tag)"
)


def write(connection: sqlite3.Connection, trace: Trace, events: Iterable[Event]) -> None:
    """Bring the facts up to date with a run's new events. Call inside a transaction."""
    facts: dict[str, str | float] = {}
    for event in events:
        if isinstance(event, Labeled):
            facts[LABELS + trace.id] = dumps(trace.labels).decode()
        elif isinstance(event, Resumed) or (trace.imported and isinstance(event, RunStarted)):
            facts[ARRIVED + trace.id] = time.time()
        elif isinstance(event, Left) and not (trace.parent or trace.imported):
            facts |= {_fact(LEFT, name): f"{trace.id} {mark}" for name, mark in event.files.items()}
            facts |= {_fact(CREATED, name): f"{trace.id} " for name in event.created}
            for name, tables in event.tables.items():
                facts |= {TABLE + json.dumps([name, table]): f"{trace.id} " for table in tables}
    if facts:
        connection.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", facts.items())


def how_it_was_left(connection: sqlite3.Connection, name: str) -> str | None:
    row = connection.execute("SELECT value FROM facts WHERE name = ?", (_fact(LEFT, name),)).fetchone()
    return str(row[0]).partition(" ")[2] if row else None


def created_later(connection: sqlite3.Connection, run: str) -> list[str]:
    """Return the files that later runs of the same name have created. For a fork, they are later than its recording."""
    started_at = "coalesce(runs.started_at, json_extract(expired.value, '$.started_at'))"
    query = f"""
        WITH RECURSIVE line AS (
            SELECT parent, name, started_at FROM runs WHERE id = ?
            UNION SELECT runs.parent, runs.name, runs.started_at FROM runs JOIN line ON runs.id = line.parent)
        SELECT substr(facts.name, {len(CREATED) + 1}) FROM line, facts
            LEFT JOIN runs ON runs.id = rtrim(facts.value)
            LEFT JOIN facts AS expired ON expired.name = '{EXPIRED}' || rtrim(facts.value)
        WHERE facts.name GLOB '{CREATED}*' AND line.parent IS NULL
            AND coalesce(runs.name, json_extract(expired.value, '$.name')) = line.name
            AND {started_at} > line.started_at
        ORDER BY {started_at} LIMIT {_MAX_LATER_FILES}"""
    return [name for (name,) in connection.execute(query, (run,))]


def written_tables(connection: sqlite3.Connection) -> dict[str, list[str]]:
    tables: dict[str, list[str]] = {}
    for (fact,) in connection.execute(f"SELECT name FROM facts WHERE name GLOB '{TABLE}*'"):
        database, table = json.loads(fact.removeprefix(TABLE))
        tables.setdefault(database, []).append(table)
    return tables


def facts_under(connection: sqlite3.Connection, prefix: str) -> dict[str, Any]:
    """Return the facts whose names start with one of this module's prefixes, by the rest of their names."""
    rows = connection.execute(f"SELECT name, value FROM facts WHERE name GLOB '{prefix}*'")
    return {name.removeprefix(prefix): value for name, value in rows}


def set_pin(connection: sqlite3.Connection, path: Path, run: str | None) -> None:
    """Note which run the pin at this path holds, in place of the one that it held. With None, it is gone."""
    place = digest(bytes(path.resolve())).hex()
    connection.execute(f"DELETE FROM facts WHERE name GLOB '{PIN}*' AND name GLOB '* ' || ?", (place,))
    connection.execute(f"INSERT INTO facts SELECT '{PIN}' || id || ' ' || ?, NULL FROM runs WHERE id = ?", (place, run))


def remove(connection: sqlite3.Connection, runs: Collection[str]) -> None:
    """Remove the facts about these runs' files and pins."""
    is_theirs = "IN (SELECT value FROM json_each(?))"
    writer = "substr(value, 1, instr(value, ' ') - 1)"
    run_in_fact = {
        LEFT: writer,
        CREATED: writer,
        TABLE: writer,
        EXPIRED: f"substr(name, {len(EXPIRED) + 1})",
        PIN: f"substr(name, {len(PIN) + 1}, instr(name, ' ') - {len(PIN) + 1})",
    }
    for kind, run in run_in_fact.items():
        connection.execute(f"DELETE FROM facts WHERE name GLOB '{kind}*' AND {run} {is_theirs}", (json.dumps([*runs]),))


def _fact(kind: str, name: str) -> str:
    return kind + name.encode(errors="backslashreplace").decode()
