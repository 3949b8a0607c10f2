"""Level 5: every supervised run of an environment stops, and none starts, until a person lifts it."""

from __future__ import annotations

import sqlite3
import time

from blackbox.evidence import decisions
from blackbox.guardian import incidents
from blackbox.guardian.recovery import Incident
from blackbox.store import Store

_LATELY = 600.0


def contained(store: Store, environment: str) -> int:
    """How many of its runs were contained in the last minutes, and have not been acknowledged."""
    recent = (
        one for one in incidents.listed(store, everything=False, limit=200) if one["time"] > time.time() - _LATELY
    )
    waiting = {one["id"] for one in decisions.listed(store, waiting=True)}
    return len(
        {
            one["run"]
            for one in recent
            if one["action"] == "contain" and one["environment"] == environment and one.get("decision") in waiting
        }
    )


def stop(store: Store, environment: str, incident: Incident) -> None:
    cause = f"run {incident['run']}: {incident['text']}"
    question = f"Let the runs of the environment `{environment}` go on? All were stopped after {cause}."
    with store.open(write=True) as connection:
        about = {"about": "environment", "topic": _topic(environment), "evidence": incident["evidence"]}
        decisions.put(connection, "guardian", question, ["approve"], **about)


def is_stopped(connection: sqlite3.Connection, environment: str) -> str | None:
    """Why, if it is."""
    found = (one for one in decisions.read(connection) if one.get("topic") == _topic(environment) and not one["answer"])
    return next(
        (f"the environment `{environment}` is stopped, until: blackbox guardian approve {one['id']}" for one in found),
        None,
    )


def _topic(environment: str) -> str:
    return f"environment {environment}"
