"""Incidents: a finding together with what was done about it. Making, storing and listing them, and a run's report."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Sequence
from typing import Any

from blackbox.evidence import decisions
from blackbox.guardian import alerts
from blackbox.guardian.detection.findings import Finding, describe_step
from blackbox.store import Store, log
from blackbox.store.writer import write_note
from blackbox.trace.content import loads
from blackbox.trace.errors import UsageError
from blackbox.trace.events import Resumed
from blackbox.trace.run import Summary, Trace
from blackbox.trace.step import Step

# An annotation of a run, with the keys that `new_incident` gives it.
Incident = dict[str, Any]
_STEPS_QUOTED = 8
_STATUS_PHRASES = {"done": "the run finished", "error": "the run raised", "running": "the run is still going"}


def new_incident(finding: Finding, action: str, steps: Sequence[Step] = (), **fields: Any) -> Incident:
    """Make the incident for a finding. `steps` are all of the run's, to quote the evidence from."""
    quoted = [describe_step(steps[number - 1]) for number in finding.steps[-_STEPS_QUOTED:] if number <= len(steps)]
    return {
        "id": f"i{os.urandom(4).hex()}",
        "rule": finding.rule,
        "steps": finding.steps,
        "text": finding.text,
        "subject": finding.subject,
        "firm": finding.firm,
        "passive": finding.passive,
        "evidence": finding.evidence or quoted,
        # What was proposed, by whom and why; what the policy had against it; and what was done.
        "proposal": action,
        "by": "rules",
        "reason": None,
        "veto": None,
        "action": action,
        **fields,
    }


def store_incident(
    connection: sqlite3.Connection, store: Store, run: Summary, incident: Incident, channels: list[alerts.Channel]
) -> Incident:
    """Write an incident and queue its alerts, in the caller's transaction. The incident is already redacted."""
    note = {"kind": "incident", "time": time.time(), "run": run.id, "alerted": bool(channels)} | incident
    write_note(connection, store.find(connection, run.id)[0], note)
    alerts.queue_alert(connection, run, note, channels)
    return note


def list_incidents(
    store: Store, *, run: str | None = None, everything: bool = True, limit: int | None = None
) -> list[Incident]:
    """List incidents, newest first. Without `everything`, leave out those acknowledged or only recorded."""
    with store.open() as connection:
        acknowledged_by = {entry["subject"]: entry["who"] for entry in log.read(connection, "ack")}
        where = f"AND run = {store.find(connection, run)[0]}" if run else ""
        found: list[Incident] = []
        for data, name, run_id in connection.execute(
            "SELECT data, name, id FROM annotations JOIN runs ON run = runs.key "
            f"WHERE kind = 'incident' {where} ORDER BY annotations.key DESC"
        ):
            if len(found) == limit:
                break
            note = loads(data)
            if everything or not (note["id"] in acknowledged_by or note["action"] == "record"):
                found.append(note | {"name": name, "run": run_id, "acknowledged": acknowledged_by.get(note["id"])})
    return found


def acknowledge(store: Store, name: str, who: str) -> list[Incident]:
    """Acknowledge one incident by its id, or all of a run's. One that is acknowledged already stays as it is."""
    if name.startswith("i"):
        found = [incident for incident in list_incidents(store) if incident["id"].startswith(name)]
        if len(found) != 1:
            problem = "is ambiguous" if found else "is no incident"
            raise UsageError(f"`{name}` {problem}. List them with: blackbox guardian incidents")
    else:
        found = list_incidents(store, run=name)
    with store.open(write=True) as connection:
        for incident in found:
            entries = log.read(connection, "ack", subject=incident["id"])
            entry = entries[0] if entries else log.append(connection, who, "ack", incident["id"], {})
            incident["acknowledged"] = entry["who"]
    return found


def incident_report(store: Store, name: str) -> dict[str, Any]:
    """Return a run's summary with its guardian's settings, its incidents and what came of each, and its decisions."""
    trace = store.load(name)
    asked = {decision["id"]: decision for decision in decisions.list_decisions(store, run=trace.id)}
    found = list_incidents(store, run=trace.id)[::-1]
    for index, incident in enumerate(found):
        decision = asked.get(incident.get("decision") or "")
        incident["outcome"] = _describe_outcome(trace, incident, found[index + 1 :], decision)
    return Summary.to_json(trace) | {
        "guardian": trace.header("guardian"),
        "incidents": found,
        "decisions": list(asked.values()),
        "resumes": len(trace.events_of(Resumed)),
        "lowered": [note for note in trace.annotations if note["kind"] == "lowered"],
    }


def _describe_outcome(
    trace: Trace, incident: Incident, later: list[Incident], decision: decisions.Decision | None
) -> str:
    status = _STATUS_PHRASES.get(trace.status, f"the run is {trace.status}")
    if decision:
        if answer := decision["answer"]:
            return f"{answer['who']} answered {answer['choice']}; {status}"
        return f"waiting for a person: {decision['id']}"
    if incident["action"] in alerts.ENDING_ACTIONS:
        if later or trace.status not in ("stopped", "held", "crashed"):
            return f"it was resumed; {status}"
        return status
    if any((one["rule"], one["subject"]) == (incident["rule"], incident["subject"]) for one in later):
        return "the problem came back"
    if incident["action"] == "retry_with_backoff" and incident["steps"]:
        step = trace.step(incident["steps"][-1])
        if step.attempts > 1:
            result = "succeeded" if step.status == "done" else "failed too"
            return f"attempt {step.attempts} {result}; {status}"
    return status
