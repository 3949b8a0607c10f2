"""Level 5: every supervised run of an environment stops, and none starts, until a person lifts the stop.

The stop is a decision in the store. It is in force for as long as that decision has no answer.
"""

from __future__ import annotations

import sqlite3
import time

from blackbox.evidence import decisions
from blackbox.guardian import incidents
from blackbox.guardian.incidents import Incident
from blackbox.store import Store

_RECENT_SECONDS = 600.0


def count_contained_runs(store: Store, environment: str) -> int:
    """Count the environment's runs that were contained in the last ten minutes, and that nobody has dealt with."""
    waiting = {decision["id"] for decision in decisions.list_decisions(store, waiting=True)}
    runs = set()
    for incident in incidents.list_incidents(store, everything=False, limit=200):
        if incident["action"] != "contain" or incident["time"] <= time.time() - _RECENT_SECONDS:
            continue
        if incident["environment"] == environment and incident.get("decision") in waiting:
            runs.add(incident["run"])
    return len(runs)


def stop_environment(store: Store, environment: str, incident: Incident) -> None:
    cause = f"run {incident['run']}: {incident['text']}"
    question = f"Let the runs of the environment `{environment}` go on? All were stopped after {cause}."
    fields = {"about": "environment", "topic": _topic(environment), "evidence": incident["evidence"]}
    with store.open(write=True) as connection:
        decisions.add_decision(connection, "guardian", question, ["approve"], **fields)


def why_stopped(connection: sqlite3.Connection, environment: str) -> str | None:
    """Return a message if the environment is stopped."""
    if decision := decisions.find_waiting(connection, _topic(environment)):
        return f"the environment `{environment}` is stopped, until: blackbox guardian approve {decision['id']}"
    return None


def stopped_by(waiting: list[decisions.Decision]) -> set[str]:
    """Return the environments that these waiting decisions keep stopped."""
    stops = [decision for decision in waiting if decision.get("about") == "environment"]
    return {decision["topic"].removeprefix(_topic("")) for decision in stops}


def _topic(environment: str) -> str:
    return f"environment {environment}"
