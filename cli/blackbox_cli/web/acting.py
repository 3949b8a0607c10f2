"""The routes that run or change something. They want the token."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request

from blackbox.asking import ask
from blackbox.engine import Edit
from blackbox.runner import Criteria
from blackbox.trace import Change, UsageError
from blackbox_cli.web.schemas import (
    DiagnoseBody,
    FleetBody,
    ForkBody,
    JsonResponse,
    MarkBody,
    ProveBody,
    QueryText,
    QuestionBody,
    RerunBody,
    TrialsBody,
)
from blackbox_cli.web.state import Jobs, Runs
from blackbox_cli.web.uploads import without_folders
from blackbox_cli.web.views import summarize_run

router = APIRouter(tags=["act"])


def _start_rerun(runs: Runs, jobs: Jobs, kind: str, run: str, body: RerunBody | None) -> JsonResponse:
    """Start a job whose options are the fields that the body gives, and answer with that job."""
    options = {name: value for name, value in body or () if value is not None}
    if isinstance(body, ForkBody):
        # A change that does not fit its step is refused at once, and not by a job that fails.
        Edit.of(runs.view(run).trace.step(body.step), Change(body.change.kind, body.change.value))
        options["change"] = dict(body.change)
    return JsonResponse(jobs.start(kind, runs.resolve(run), options).to_json(), 202)


@router.post("/runs/{run}/replay", status_code=202)
def replay(runs: Runs, jobs: Jobs, run: str, body: RerunBody | None = None) -> JsonResponse:
    """Start a replay. This and the five below answer with a job."""
    return _start_rerun(runs, jobs, "replay", run, body)


@router.post("/runs/{run}/fork", status_code=202)
def fork(runs: Runs, jobs: Jobs, run: str, body: ForkBody) -> JsonResponse:
    """Start a fork: change one step, and run on from there."""
    return _start_rerun(runs, jobs, "fork", run, body)


@router.post("/runs/{run}/prove", status_code=202)
def prove(runs: Runs, jobs: Jobs, run: str, body: ProveBody) -> JsonResponse:
    """Start testing one change against a control."""
    return _start_rerun(runs, jobs, "prove", run, body)


@router.post("/runs/{run}/diagnose", status_code=202)
def diagnose(runs: Runs, jobs: Jobs, run: str, body: DiagnoseBody | None = None) -> JsonResponse:
    """Start looking for the cause of a failure."""
    return _start_rerun(runs, jobs, "diagnose", run, body)


@router.post("/runs/{run}/crash-test", status_code=202)
def crash_test(runs: Runs, jobs: Jobs, run: str, body: TrialsBody | None = None) -> JsonResponse:
    """Start planting faults in a passing run."""
    return _start_rerun(runs, jobs, "crash_test", run, body)


@router.post("/runs/{run}/fleet", status_code=202)
def fleet(runs: Runs, jobs: Jobs, run: str, body: FleetBody | None = None) -> JsonResponse:
    """Start trying one fix on similar failures and on passing runs."""
    return _start_rerun(runs, jobs, "fleet", run, body)


@router.get("/jobs")
def list_jobs(jobs: Jobs, run: QueryText = None) -> JsonResponse:
    """List recent jobs, newest first, without their results."""
    listed = [job for job in reversed(jobs.by_id.values()) if run is None or job.run == run]
    return JsonResponse([job.to_json() | {"result": None} for job in listed])


@router.get("/jobs/{job}")
def get_job(jobs: Jobs, job: str) -> JsonResponse:
    """Get a job's `status` (running, done, failed, cancelled), `estimate`, `progress`, and `result` or `error`."""
    return JsonResponse(jobs.find(job).to_json())


@router.delete("/jobs/{job}", status_code=202)
def cancel_job(jobs: Jobs, job: str) -> JsonResponse:
    """Cancel a job. Its trials are kept, and the same request continues from them."""
    cancelled = jobs.find(job)
    cancelled.cancel()
    return JsonResponse(cancelled.to_json(), 202)


@router.post("/runs/{run}/mark")
def mark(runs: Runs, run: str, body: MarkBody) -> JsonResponse:
    """Say whether a run passed, and perhaps what the output of a fork has to contain."""
    trace = runs.store.load(runs.resolve(run))
    runs.store.annotate(trace, "mark", passed=body.passed, criteria=Criteria(contains=body.contains or None).to_json())
    return JsonResponse(summarize_run(trace))


@router.post("/imports", openapi_extra={"requestBody": {"content": {"application/octet-stream": {}}}})
async def import_file(
    jobs: Jobs,
    request: Request,
    name: Annotated[list[str] | None, Query()] = None,
    size: Annotated[list[int] | None, Query()] = None,
    failed: bool = False,
    passed_key: QueryText = None,
) -> JsonResponse:
    """Import the file in the body, whose `name` this is, as `blackbox import` does.

    Several files are imported together if they follow each other in the body, each with its `name` and `size`.
    """
    async with request.app.state.uploads.saved(request.stream(), name or [""], size or []) as paths:
        job = jobs.start("import", None, {"files": list(map(str, paths)), "failed": failed, "passed_key": passed_key})
        while not job.ended.is_set():
            await asyncio.sleep(0.05)
    result = job.report["result"]
    if result is None:
        raise UsageError(without_folders(job.report["error"] or "It was cancelled.", paths))
    return JsonResponse(result | {"notes": [without_folders(note, paths) for note in result["notes"]]})


@router.post("/ask")
def ask_store(runs: Runs, body: QuestionBody) -> JsonResponse:
    """Answer a question from the store, as `blackbox ask --json` does."""
    return JsonResponse(ask(body.question, store=runs.store).to_json())
