"""The routes of the live page: running runs, incidents, and what waits for a person.

Each act names its target, and may say how that stood when the person saw it. The same act again is a success that
changes nothing, and an act on something that has moved on is refused.
"""

import contextlib
import threading
import weakref
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field

from blackbox.evidence import check_decisions, list_decisions
from blackbox.guardian import (
    acknowledge,
    answer_decision,
    count_resumes,
    incident_report,
    list_incidents,
    list_live_runs,
    list_paused_runs,
    require_resumable,
    stop_run,
)
from blackbox.store import Store, current_author
from blackbox.trace import Change, UsageError
from blackbox_cli.jobs.job import BackgroundJob
from blackbox_cli.supervision import order_publisher
from blackbox_cli.web.job_table import Jobs
from blackbox_cli.web.run_cache import Runs
from blackbox_cli.web.schemas import JsonResponse, StrictBody

router = APIRouter(tags=["guardian"])
_VIEWER = "viewer"
_EXIT_WAIT_SECONDS = 5.0
# For each job that resumes a run, the run's count of resumes when it was started.
_resumes_before: weakref.WeakKeyDictionary[BackgroundJob, int] = weakref.WeakKeyDictionary()
_resume_lock = threading.Lock()

Ids = Annotated[list[str], Query(default_factory=list, max_length=1000)]


class AnswerBody(StrictBody):
    choice: str = Field(max_length=1000)
    why: str | None = Field(None, max_length=4000)
    result: Any = Field(None, description="For a call that did happen: what it gave. It goes only with `deny`.")
    stale: bool | None = Field(None, description="If false, the answer is refused once the evidence has gone stale.")


class SeenRunBody(StrictBody):
    resumes: int | None = Field(None, ge=0, description="As `GET live` gave it. A run that has moved on is left alone.")


@router.get("/live")
def get_live(runs: Runs, jobs: Jobs) -> JsonResponse:
    """List running runs with their budgets, paused runs, open incidents and waiting decisions: all of each."""
    store = runs.store
    paused = list_paused_runs(store)
    latest_jobs = {(job.run, _resumes_before.get(job)): job for job in jobs.by_id.values()}
    for run in paused:
        job = latest_jobs.get((run["id"], run["resumes"]))
        run["job"] = job.to_json() if job else None
    return JsonResponse(
        {
            "runs": list_live_runs(store),
            "paused": paused,
            "incidents": list_incidents(store, everything=False),
            "decisions": check_decisions(store, list_decisions(store, waiting=True)),
        }
    )


@router.get("/live/outcomes")
def get_outcomes(runs: Runs, run: Ids, decision: Ids, incident: Ids) -> JsonResponse:
    """Get by id the status of each of these runs, the answer to each decision, and who acknowledged each incident."""
    store = runs.store
    outcomes: dict[str, Any] = {}
    for name in run:
        with contextlib.suppress(UsageError):  # it was removed
            summary = store.summary(name)
            outcomes[name] = {"status": summary.status, "passed": summary.passed}
    if decision:
        outcomes |= {one["id"]: one["answer"] for one in list_decisions(store) if one["id"] in decision}
    if incident:
        outcomes |= {one["id"]: one["acknowledged"] for one in list_incidents(store) if one["id"] in incident}
    return JsonResponse(outcomes)


@router.get("/runs/{run}/report")
def get_report(runs: Runs, run: str) -> JsonResponse:
    """Get a run's incidents with their outcomes, as `blackbox guardian report --json` prints them."""
    return JsonResponse(incident_report(runs.store, runs.resolve(run)))


@router.get("/runs/{run}/graph")
def get_graph(runs: Runs, run: str) -> JsonResponse:
    """Get a run's agents, steps, files, hosts and alerts, as `blackbox graph --json` prints them."""
    return JsonResponse(runs.view(run).graph())


@router.post("/runs/{run}/stop")
def stop(runs: Runs, run: str, body: SeenRunBody | None = None) -> JsonResponse:
    """Stop a supervised run, and wait a few seconds for it to end."""
    seen = body.resumes if body else None
    stopped = stop_run(runs.store, runs.resolve(run), current_author(_VIEWER), order_publisher(), resumes=seen)
    return JsonResponse(stopped.to_json())


@router.post("/runs/{run}/resume", status_code=202)
def resume_run(runs: Runs, jobs: Jobs, run: str, body: SeenRunBody | None = None) -> JsonResponse:
    """Carry a run on for real, as a job that outlives the server. A repeated request gets the same job."""
    run = runs.resolve(run)
    seen = body.resumes if body else None
    with _resume_lock:
        resumes = count_resumes(runs.store, run)
        earlier = [job for job in jobs.by_id.values() if job.kind == "resume" and job.run == run]
        if seen not in (None, resumes):
            return JsonResponse(_find_resume(earlier, run, seen).to_json(), 202)
        if earlier and earlier[-1].status == "running":
            is_starting = _resumes_before.get(earlier[-1]) == resumes
            if is_starting or runs.store.summary(run).status == "running":
                return JsonResponse(earlier[-1].to_json(), 202)
            # Its run has paused again, and the table would take it for this resume until it has exited.
            earlier[-1].ended.wait(_EXIT_WAIT_SECONDS)
        require_resumable(runs.store, runs.view(run).trace)
        job = jobs.start("resume", run, {})
        _resumes_before.setdefault(job, resumes)
    return JsonResponse(job.to_json(), 202)


def _find_resume(earlier: list[BackgroundJob], run: str, seen: int | None) -> BackgroundJob:
    """Return the job that carried the run on from where it was seen, or answer 409 if something else did."""
    for job in reversed(earlier):
        if _resumes_before.get(job) == seen and job.status in ("running", "done"):
            return job
    raise HTTPException(409, f"Run {run} has been resumed since you saw it, so it was not resumed again.")


@router.post("/incidents/{name}/ack")
def acknowledge_incidents(runs: Runs, name: str) -> JsonResponse:
    """Acknowledge an incident, or all of a run's."""
    return JsonResponse(acknowledge(runs.store, name, current_author(_VIEWER)))


@router.post("/decisions/{name}")
def answer(runs: Runs, name: str, body: AnswerBody) -> JsonResponse:
    """Answer a decision with one of its options. The same answer again changes nothing, and another is refused."""
    if body.stale is False:
        _require_fresh_evidence(runs.store, name)
    outcome = None
    if "result" in body.model_fields_set:
        outcome = Change("output", {"result": body.result})
    return JsonResponse(answer_decision(runs.store, name, body.choice, current_author(_VIEWER), outcome, body.why))


def _require_fresh_evidence(store: Store, name: str) -> None:
    named = [decision for decision in list_decisions(store, waiting=True) if decision["id"].startswith(name)]
    for decision in check_decisions(store, named):
        if decision["stale"]:
            raise HTTPException(409, "Its evidence has just gone stale, so it was not answered. Look at it again.")
