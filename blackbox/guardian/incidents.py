"""Incidents in the store: keeping one with its alert, listing them, and a run's report."""

from __future__ import annotations

import sqlite3
import time
from typing import Any

from blackbox.evidence import decisions
from blackbox.guardian import alerts
from blackbox.guardian.recovery import Incident
from blackbox.store import Store, log
from blackbox.store.writer import write_note
from blackbox.trace.content import loads
from blackbox.trace.errors import UsageError
from blackbox.trace.events import Resumed
from blackbox.trace.run import Summary, Trace


def keep(
    connection: sqlite3.Connection, store: Store, run: Summary, incident: Incident, channels: list[alerts.Channel]
) -> Incident:
    """With its alerts, in the caller's transaction. The incident is already redacted."""
    note = {"kind": "incident", "time": time.time(), "run": run.id, "alerted": bool(channels)} | incident
    write_note(connection, store.find(connection, run.id)[0], note)
    alerts.queue(connection, run, note, channels)
    return note


def listed(
    store: Store, *, run: str | None = None, everything: bool = True, limit: int | None = None
) -> list[Incident]:
    """Newest first. Without `everything`, none that is acknowledged, or that was only recorded."""
    with store.open() as connection:
        acknowledged = {entry["subject"]: entry for entry in log.read(connection, "ack")}
        where = f"AND run = {store.find(connection, run)[0]}" if run else ""
        found: list[Incident] = []
        for data, name, id_ in connection.execute(
            "SELECT data, name, id FROM annotations JOIN runs ON run = runs.key "
            f"WHERE kind = 'incident' {where} ORDER BY annotations.key DESC"
        ):
            if len(found) == limit:
                break
            note = loads(data) | {"name": name, "run": id_}
            if everything or not (note["id"] in acknowledged or note["action"] == "record"):
                found.append(note | {"acknowledged": acknowledged.get(note["id"], {}).get("who")})
    return found


def acknowledge(store: Store, name: str, who: str) -> list[Incident]:
    """One incident by its id, or all of a run's."""
    if name.startswith("i"):
        found = [one for one in listed(store) if one["id"].startswith(name)]
        if len(found) != 1:
            problem = "is ambiguous" if found else "is no incident"
            raise UsageError(f"`{name}` {problem}. List them with: blackbox guardian incidents")
    else:
        found = listed(store, run=name)
    with store.open(write=True) as connection:
        for one in found:
            if not one["acknowledged"]:
                one["acknowledged"] = log.append(connection, who, "ack", one["id"], {})["who"]
    return found


def report(store: Store, name: str) -> dict[str, Any]:
    trace = store.load(name)
    asked = {one["id"]: one for one in decisions.listed(store, run=trace.id)}
    found = listed(store, run=trace.id)[::-1]
    told = [
        one | {"outcome": _outcome(trace, one, found[index + 1 :], asked.get(one.get("decision") or ""))}
        for index, one in enumerate(found)
    ]
    resumes = trace.events_of(Resumed)
    lowered = [note for note in trace.annotations if note["kind"] == "lowered"]
    facts = {"guardian": trace.header("guardian"), "incidents": told, "decisions": list(asked.values())}
    return Summary.to_json(trace) | facts | {"resumes": len(resumes), "lowered": lowered}


def _outcome(trace: Trace, incident: Incident, later: list[Incident], decision: decisions.Decision | None) -> str:
    ended = {"done": "the run finished", "error": "the run raised", "running": "the run is still going"}
    now = ended.get(trace.status, f"the run is {trace.status}")
    if decision:
        answer = decision["answer"]
        return (
            f"{answer['who']} answered {answer['choice']}; {now}"
            if answer
            else f"waiting for a person: {decision['id']}"
        )
    if incident["action"] in alerts.ENDS:
        return now if trace.status in ("stopped", "held", "crashed") and not later else f"it was resumed; {now}"
    if any((one["rule"], one["subject"]) == (incident["rule"], incident["subject"]) for one in later):
        return "the problem came back"
    if incident["action"] == "retry_with_backoff" and incident["steps"]:
        step = trace.step(incident["steps"][-1])
        if step.attempts > 1:
            return f"attempt {step.attempts} {'succeeded' if step.status == 'done' else 'failed too'}; {now}"
    return now
