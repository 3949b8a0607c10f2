"""The routes of the live page: running runs, incidents, and what waits for a person."""

from typing import Any

from fastapi import APIRouter
from pydantic import Field

from blackbox.evidence import decisions
from blackbox.guardian import approvals, incidents, resuming, watcher
from blackbox.store import log
from blackbox.trace.change import Change
from blackbox_cli.supervision import publisher
from blackbox_cli.web.acting import Body, Working
from blackbox_cli.web.reading import Json, Shelved

router = APIRouter(tags=["guardian"])
_VIEWER = "viewer"


class Answer(Body):
    choice: str = Field(max_length=1000)
    why: str | None = Field(None, max_length=4000)
    # For a call that did happen: what it gave.
    result: Any = None


@router.get("/live")
def get_live(shelf: Shelved) -> Json:
    """Running runs with their budgets, runs that can be resumed, open incidents and waiting decisions."""
    store = shelf.store
    found = incidents.listed(store, everything=False, limit=100)
    failing = store.runs(failing=True, forks=False, limit=200)
    paused = [
        run.to_json() | {"output": None}
        for run in failing
        if run.status in ("crashed", "stopped", "held") and not run.imported
    ]
    return Json(
        {
            "runs": watcher.live(store),
            "paused": paused[:10],
            "incidents": found,
            "decisions": decisions.listed(store, waiting=True),
        }
    )


@router.get("/runs/{run}/report")
def get_report(shelf: Shelved, run: str) -> Json:
    """Its incidents with their outcomes, as `blackbox guardian report --json` prints them."""
    return Json(incidents.report(shelf.store, shelf.stamp(run)[0]))


@router.get("/runs/{run}/graph")
def get_graph(shelf: Shelved, run: str) -> Json:
    """Its agents, steps, files, hosts and alerts, as `blackbox graph --json` prints them."""
    return Json(shelf.view(run).graph())


@router.post("/runs/{run}/stop")
def stop_run(shelf: Shelved, run: str) -> Json:
    """Stop a supervised run, and wait a few seconds for it to end."""
    return Json(watcher.stop(shelf.store, shelf.stamp(run)[0], log.person(_VIEWER), publisher()).to_json())


@router.post("/runs/{run}/resume", status_code=202)
def resume_run(shelf: Shelved, jobs: Working, run: str) -> Json:
    """Carry a run on for real, as a job."""
    resuming.require_resumable(shelf.store, shelf.view(run).trace)
    return jobs.on(run, "resume", None)


@router.post("/incidents/{name}/ack")
def acknowledge(shelf: Shelved, name: str) -> Json:
    """Acknowledge an incident, or all of a run's."""
    return Json(incidents.acknowledge(shelf.store, name, log.person(_VIEWER)))


@router.post("/decisions/{name}")
def answer(shelf: Shelved, name: str, body: Answer) -> Json:
    """Answer a decision with one of its options."""
    outcome = Change("output", {"result": body.result}) if "result" in body.model_fields_set else None
    return Json(approvals.answer(shelf.store, name, body.choice, log.person(_VIEWER), outcome, body.why))
