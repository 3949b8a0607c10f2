"""Questions that wait for a person: an agent's own, and the guardian's requests for approval. One queue holds both."""

from __future__ import annotations

import json
import math
import os
import sqlite3
import time
from typing import Any

from blackbox.store import Store, log
from blackbox.store.redaction import Redactor
from blackbox.trace.errors import UsageError
from blackbox.trace.text import brief

# A `decision` entry of the log, with `id`, `status` (`waiting` or `answered`) and `answer`.
Decision = dict[str, Any]
_POLL_SECONDS = 0.2


def _waiting(entry: log.Entry) -> Decision:
    return entry | {"id": entry["subject"], "status": "waiting", "answer": None}


def _answered(decision: Decision, answer: log.Entry) -> Decision:
    return decision | {"status": "answered", "answer": answer}


def read_decisions(connection: sqlite3.Connection, until: int | None = None) -> list[Decision]:
    """Return every decision as it stood at the log's entry `until`, or as it stands now."""
    by_id: dict[str, Decision] = {}
    for entry in log.read(connection, "decision", "answer"):
        if until is not None and entry["entry"] > until:
            break
        name = entry["subject"]
        if entry["kind"] == "decision":
            by_id[name] = _waiting(entry)
        elif name in by_id:
            by_id[name] = _answered(by_id[name], entry)
    return list(by_id.values())


def list_decisions(store: Store, *, waiting: bool = False, run: str | None = None) -> list[Decision]:
    with store.open() as connection:
        found = read_decisions(connection)
    if waiting:
        found = [decision for decision in found if not decision["answer"]]
    if run is not None:
        found = [decision for decision in found if decision.get("run") == run]
    return found


def find_decision(connection: sqlite3.Connection, name: str) -> Decision:
    """Return the decision whose id starts with `name`."""
    found = [one for one in read_decisions(connection) if name and one["id"].startswith(name.strip().lower())]
    if len(found) != 1:
        problem = "is ambiguous" if found else "is no decision"
        raise UsageError(f"`{name}` {problem}. List them with: blackbox decide")
    return found[0]


def find_waiting(connection: sqlite3.Connection, topic: str) -> Decision | None:
    for decision in read_decisions(connection):
        if decision.get("topic") == topic and not decision["answer"]:
            return decision
    return None


def add_decision(
    connection: sqlite3.Connection, who: str, question: str, options: list[str], **fields: Any
) -> Decision:
    """Ask a question. If one with the same `topic` is waiting already, return that one."""
    if "topic" in fields and (earlier := find_waiting(connection, fields["topic"])):
        return earlier
    redacted = Redactor().redact({"question": question, "options": options, "evidence": []} | fields)
    return _waiting(log.append(connection, who, "decision", f"d{os.urandom(4).hex()}", redacted))


def add_answer(connection: sqlite3.Connection, who: str, name: str, choice: str, **fields: Any) -> Decision | None:
    """Answer a decision and return it, or return None if it has this very answer already. Refuse another answer."""
    decision = find_decision(connection, name)
    given = Redactor().redact({"choice": choice} | fields)
    if earlier := decision["answer"]:
        # They are compared as JSON, in which 1, 1.0 and true differ as they would for the agent.
        if earlier["choice"] == choice and _outcome_text(earlier) == _outcome_text(given):
            return None
        outcome = f" with the outcome {brief(_outcome_text(earlier), 120)}" if "outcome" in earlier else ""
        raise UsageError(
            f"Decision {decision['id']} was answered already: {earlier['choice']}{outcome}, by {earlier['who']}. "
            "That answer stands, and this one was not recorded."
        )
    if choice not in decision["options"]:
        options = ", ".join(decision["options"])
        raise UsageError(f"`{choice}` is not an option of {decision['id']}. Choose from: {options}.")
    return _answered(decision, log.append(connection, who, "answer", decision["id"], given))


def _outcome_text(answer: dict[str, Any]) -> str:
    return json.dumps(answer.get("outcome"), sort_keys=True, ensure_ascii=False)


def wait_for_answer(store: Store, name: str, seconds: float | None) -> Decision:
    """Return the decision once it is answered, or as it stands when the time is up."""
    deadline = math.inf if seconds is None else time.monotonic() + seconds
    while True:
        with store.open() as connection:
            decision = find_decision(connection, name)
        if decision["answer"] or time.monotonic() >= deadline:
            return decision
        time.sleep(_POLL_SECONDS)
