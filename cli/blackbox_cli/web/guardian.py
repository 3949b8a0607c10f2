"""The routes of the live page: running runs, incidents, and what waits for a person."""

from typing import Any

from fastapi import APIRouter
from pydantic import Field

from blackbox.evidence import list_decisions
from blackbox.guardian import (
    acknowledge,
    answer_decision,
    incident_report,
    list_incidents,
    list_live_runs,
    require_resumable,
    stop_run,
)
from blackbox.store import current_author
from blackbox.trace import Change
from blackbox_cli.supervision import order_publisher
from blackbox_cli.web.job_table import Jobs
from blackbox_cli.web.run_cache import Runs
from blackbox_cli.web.schemas import JsonResponse, StrictBody

router = APIRouter(tags=["guardian"])
_VIEWER = "viewer"
_RESUMABLE = ("crashed", "stopped", "held")


class AnswerBody(StrictBody):
    choice: str = Field(max_length=1000)
    why: str | None = Field(None, max_length=4000)
    # For a call that did happen: what it gave.
    result: Any = None


@router.get("/live")
def get_live(runs: Runs) -> JsonResponse:
    """List running runs with their budgets, runs that can be resumed, open incidents and waiting decisions."""
    store = runs.store
    open_incidents = list_incidents(store, everything=False, limit=100)
    failing = store.runs(failing=True, forks=False, limit=200)
    paused = [run for run in failing if run.status in _RESUMABLE and not run.imported]
    return JsonResponse(
        {
            "runs": list_live_runs(store),
            "paused": [run.to_json() | {"output": None} for run in paused[:10]],
            "incidents": open_incidents,
            "decisions": list_decisions(store, waiting=True),
        }
    )


@router.get("/runs/{run}/report")
def get_report(runs: Runs, run: str) -> JsonResponse:
    """Get a run's incidents with their outcomes, as `blackbox guardian report --json` prints them."""
    return JsonResponse(incident_report(runs.store, runs.resolve(run)))


@router.get("/runs/{run}/graph")
def get_graph(runs: Runs, run: str) -> JsonResponse:
    """Get a run's agents, steps, files, hosts and alerts, as `blackbox graph --json` prints them."""
    return JsonResponse(runs.view(run).graph())


@router.post("/runs/{run}/stop")
def stop(runs: Runs, run: str) -> JsonResponse:
    """Stop a supervised run, and wait a few seconds for it to end."""
    return JsonResponse(stop_run(runs.store, runs.resolve(run), current_author(_VIEWER), order_publisher()).to_json())


@router.post("/runs/{run}/resume", status_code=202)
def resume_run(runs: Runs, jobs: Jobs, run: str) -> JsonResponse:
    """Carry a run on for real, as a job."""
    require_resumable(runs.store, runs.view(run).trace)
    return JsonResponse(jobs.start("resume", runs.resolve(run), {}).to_json(), 202)


@router.post("/incidents/{name}/ack")
def acknowledge_incidents(runs: Runs, name: str) -> JsonResponse:
    """Acknowledge an incident, or all of a run's."""
    return JsonResponse(acknowledge(runs.store, name, current_author(_VIEWER)))


@router.post("/decisions/{name}")
def answer(runs: Runs, name: str, body: AnswerBody) -> JsonResponse:
    """Answer a decision with one of its options."""
    outcome = None
    if "result" in body.model_fields_set:
        outcome = Change("output", {"result": body.result})
    return JsonResponse(answer_decision(runs.store, name, body.choice, current_author(_VIEWER), outcome, body.why))
