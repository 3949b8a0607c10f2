"""Erasing what the log, and the annotations of other runs, quote from runs that are being erased."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Iterator
from typing import Any

from blackbox.store import log
from blackbox.store.blobs import BlobReader, Damage
from blackbox.store.events import content_of, read_events
from blackbox.store.maintenance.references import PLAIN_KINDS, ids_in
from blackbox.trace.content import digest, dumps, loads

ERASED = "[erased]"
# The fields of an entry that say what it is and what it belongs to. The others may hold anything.
_STRUCTURE = {"entry", "time", "who", "kind", "subject", "run", "step", "attempt", "on", "same", "status", "ground"}
_STRUCTURE |= {"topic", "cite"}
# The answers that the guardian acts on, or that are given by default.
_PLAIN_ANSWERS = ("approve", "deny", "yes", "no")
# A shorter text may be the same by chance.
_SHORTEST_QUOTE = 6
# In how many other runs a text is looked for, before it counts as the erased runs' alone.
_OTHER_RUNS = 200


def erase_from_log(connection: sqlite3.Connection, runs: set[str]) -> int:
    """Blank the entries about these runs, hash the log again, and return their number. Call inside a transaction.

    The entries stay, since a decision that vanished would let go of whatever it holds back.
    """
    rows = connection.execute("SELECT key, kind, subject, data, hash FROM log ORDER BY key").fetchall()
    about = {subject for _, kind, subject, data, _ in rows if kind != "refusal" and runs & ids_in(data)}
    about -= {"edits", "runs"}  # subjects that unrelated entries share
    # A decision may quote a claim that cites a run.
    about |= {row[2] for row in rows if row[1] == "decision" and any(name.encode() in row[3] for name in about)}
    blanked = []
    old_head = head = b""
    for key, kind, subject, data, name in rows:
        was_sound = digest(old_head + data) == name
        old_head = name
        if kind != "erased" and (subject in about or runs & ids_in(data)):
            data = dumps(_blank_entry(loads(data)))
            blanked.append(key)
        # An entry that did not match its hash must not be made to.
        head = digest(head + data) if was_sound else name
        if blanked:
            connection.execute("UPDATE log SET data = ?, hash = ? WHERE key = ?", (data, head, key))
    if blanked:
        why = f"the text of {len(blanked)} entries that cited removed runs"
        log.append(connection, log.current_author("rm"), "erased", "runs", {"entries": blanked, "why": why})
    return len(blanked)


def _blank_entry(entry: dict[str, Any]) -> dict[str, Any]:
    # A decision's `about` is its sort, a report's `files` are hashes, and neither quotes a run.
    kept = _STRUCTURE | {"decision": {"about"}, "report": {"files"}}.get(entry["kind"], set())
    return {name: value if name in kept else _blank(name, value) for name, value in entry.items()}


def _blank(name: str, value: Any) -> Any:
    """Return a field with the shape that its readers expect, and none of its content."""
    if name in ("value", "outcome"):
        return ERASED
    if name in ("options", "choice") and value in _PLAIN_ANSWERS:
        return value
    if isinstance(value, dict):
        return {inner: part if inner in _STRUCTURE else _blank(inner, part) for inner, part in value.items()}
    if isinstance(value, list):
        return [_blank(name, part) for part in value]
    return ERASED if isinstance(value, str) else value


def find_borrowers(connection: sqlite3.Connection, erased: dict[int, str]) -> dict[int, str]:
    """Return, by key, the other runs whose findings or trials hold a text that came from the erased runs.

    A repair takes a result from a passing run of the same name, and does not say from which.
    """
    execute = connection.execute
    names = {name for key in erased for (name,) in execute("SELECT name FROM runs WHERE key = ?", (key,))}
    examined = execute(
        f"SELECT key, id, name FROM runs WHERE key IN (SELECT run FROM annotations WHERE kind NOT IN {PLAIN_KINDS}) "
        "OR id IN (SELECT parent FROM runs WHERE parent IS NOT NULL AND trial)"
    ).fetchall()
    examined = [(key, run, name) for key, run, name in examined if name in names and key not in erased]
    if not examined:
        return {}
    private = {text for key in erased for text in _texts_of_run(connection, key)}
    borrowers = {}
    for key, run, name in examined:
        quoted = private.intersection(_texts_of_findings(connection, key, run))
        others = execute(
            f"SELECT key FROM runs WHERE name = ? AND parent IS NULL ORDER BY key DESC LIMIT {_OTHER_RUNS}", (name,)
        )
        for other in (key, *(other for (other,) in others if other not in erased)):
            if quoted:
                quoted.difference_update(_texts_of_run(connection, other))
        if quoted:
            borrowers[key] = run
    return borrowers


def _texts_of_findings(connection: sqlite3.Connection, key: int, run: str) -> Iterator[int]:
    for (data,) in connection.execute(
        f"SELECT data FROM annotations WHERE run = ? AND kind NOT IN {PLAIN_KINDS}", (key,)
    ):
        yield from _texts_in(loads(data))
    for (trial,) in connection.execute("SELECT key FROM runs WHERE parent = ? AND trial", (run,)):
        if change := next(read_events(connection, trial)).refs.get("change"):
            yield from _texts_in(BlobReader(connection).blob(bytes.fromhex(change)).value)


def _texts_of_run(connection: sqlite3.Connection, key: int) -> Iterator[int]:
    blobs = BlobReader(connection)
    seen: set[bytes] = set()
    with contextlib.suppress(Damage):  # a damaged run can be erased too
        for event in read_events(connection, key):
            for name in content_of(event.refs, blobs, seen):
                yield from _texts_in(blobs.blob(name).value)


def _texts_in(tree: Any) -> Iterator[int]:
    """Yield a hash of each text in a JSON value, and in the JSON that those texts hold, as a response's body does."""
    pending = [tree]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, list):
            pending += value
        elif isinstance(value, str) and len(value) >= _SHORTEST_QUOTE:
            yield hash(value)
            if value.startswith(("{", "[")):
                with contextlib.suppress(ValueError, RecursionError):
                    pending.append(loads(value))


def erase_findings(connection: sqlite3.Connection, runs: set[str], borrowers: dict[int, str]) -> list[str]:
    """Delete the borrowers' findings, and any that names one of these runs. Return the runs that had them."""
    execute = connection.execute
    rows = execute(
        "SELECT annotations.key, run, id, data FROM annotations JOIN runs ON run = runs.key "
        f"WHERE kind NOT IN {PLAIN_KINDS}"
    )
    doomed = [(key, owner, run, data) for key, owner, run, data in rows if owner in borrowers or runs & ids_in(data)]
    for key, owner, _, data in doomed:
        execute("DELETE FROM annotations WHERE key = ?", (key,))
        if quotes := loads(data).get("quotes"):
            theirs = "run = ? AND kind = 'quotes' AND json_extract(CAST(data AS TEXT), '$.id') = ?"
            execute(f"DELETE FROM annotations WHERE {theirs}", (owner, quotes))
    return sorted({run for _, _, run, _ in doomed} | {*borrowers.values()})
