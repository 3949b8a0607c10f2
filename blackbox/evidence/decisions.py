"""Questions that wait for a person: an agent's own, and the guardian's requests for approval. One queue holds both."""

from __future__ import annotations

import math
import os
import sqlite3
import time
from typing import Any

from blackbox.store import Store, log
from blackbox.store.redaction import Redactor
from blackbox.trace.errors import UsageError

# A `decision` entry of the log, with `id`, `status` (`waiting` or `answered`) and `answer`.
Decision = dict[str, Any]


def read(connection: sqlite3.Connection, until: int | None = None) -> list[Decision]:
    found: dict[str, Decision] = {}
    for entry in log.read(connection, "decision", "answer"):
        if until is not None and entry["entry"] > until:
            break
        if entry["kind"] == "decision":
            found[entry["subject"]] = entry | {"id": entry["subject"], "status": "waiting", "answer": None}
        elif entry["subject"] in found:
            found[entry["subject"]] |= {"status": "answered", "answer": entry}
    return list(found.values())


def listed(store: Store, *, waiting: bool = False, run: str | None = None) -> list[Decision]:
    with store.open() as connection:
        found = read(connection)
    return [one for one in found if not (waiting and one["answer"]) and run in (None, one.get("run"))]


def find(connection: sqlite3.Connection, name: str) -> Decision:
    found = [one for one in read(connection) if name and one["id"].startswith(name.strip().lower())]
    if len(found) != 1:
        problem = "is ambiguous" if found else "is no decision"
        raise UsageError(f"`{name}` {problem}. List them with: blackbox decide")
    return found[0]


def put(connection: sqlite3.Connection, who: str, question: str, options: list[str], **fields: Any) -> Decision:
    """A question with the same `topic` as a waiting one is that one."""
    if topic := fields.get("topic"):
        for one in read(connection):
            if one.get("topic") == topic and not one["answer"]:
                return one
    asked = Redactor().redact({"question": question, "options": options, "evidence": []} | fields)
    entry = log.append(connection, who, "decision", f"d{os.urandom(4).hex()}", asked)
    return entry | {"id": entry["subject"], "status": "waiting", "answer": None}


def settle(connection: sqlite3.Connection, who: str, name: str, choice: str, **fields: Any) -> Decision:
    decision = find(connection, name)
    if earlier := decision["answer"]:
        raise UsageError(f"Decision {decision['id']} was answered already: {earlier['choice']}, by {earlier['who']}.")
    if choice not in decision["options"]:
        raise UsageError(
            f"`{choice}` is not an option of {decision['id']}. Choose from: {', '.join(decision['options'])}."
        )
    answer = log.append(connection, who, "answer", decision["id"], Redactor().redact({"choice": choice} | fields))
    return decision | {"status": "answered", "answer": answer}


def wait(store: Store, name: str, seconds: float | None) -> Decision:
    """The decision once it is answered, or as it stands when the time is up."""
    deadline = time.monotonic() + (math.inf if seconds is None else seconds)
    while True:
        with store.open() as connection:
            found = find(connection, name)
        if found["answer"] or time.monotonic() >= deadline:
            return found
        time.sleep(0.2)
