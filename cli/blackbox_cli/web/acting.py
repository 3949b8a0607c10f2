"""The routes that debug a run: its findings, and the jobs that add to them."""

from fastapi import APIRouter

from blackbox.engine import Edit
from blackbox.trace import Change
from blackbox_cli.render.differences import difference_from_json
from blackbox_cli.web import marking
from blackbox_cli.web.findings import Findings
from blackbox_cli.web.job_table import Jobs
from blackbox_cli.web.run_cache import Runs
from blackbox_cli.web.schemas import (
    DiagnoseBody,
    FixBody,
    FleetBody,
    ForkBody,
    JsonResponse,
    ProveBody,
    QueryText,
    RerunBody,
    TrialsBody,
    VerifyBody,
)
from blackbox_cli.web.values import difference_rows

router = APIRouter(tags=["act"])
router.include_router(marking.router)


def _start_rerun(runs: Runs, jobs: Jobs, kind: str, run: str, body: RerunBody | None) -> JsonResponse:
    """Start a job whose options are the fields that the body gives, and answer with that job."""
    options = {name: value for name, value in body or () if value is not None}
    if isinstance(body, ForkBody):
        # A change that does not fit its step is refused at once, and not by a job that fails.
        Edit.of(runs.view(run).trace.step(body.step), Change(body.change.kind, body.change.value))
        options["change"] = dict(body.change)
    if options.get("rank_only") and not options.keys() & {"max_calls", "max_cost"}:
        options["max_calls"] = 0  # or a repair model would be paid to read the run
    return JsonResponse(jobs.start(kind, runs.resolve(run), options).to_json(), 202)


@router.post("/runs/{run}/replay", status_code=202)
def replay(runs: Runs, jobs: Jobs, run: str, body: RerunBody | None = None) -> JsonResponse:
    """Start a replay. This and the routes below answer with a job: the one that is running already, if any."""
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
    """Start looking for the cause of a failure. `rank_only` calls no model, unless a limit gives it room to."""
    return _start_rerun(runs, jobs, "diagnose", run, body)


@router.post("/runs/{run}/fix", status_code=202)
def fix(runs: Runs, jobs: Jobs, run: str, body: FixBody | None = None) -> JsonResponse:
    """Start writing a patch for the cause, and verifying it on a private copy. No file of the project changes."""
    return _start_rerun(runs, jobs, "fix", run, body)


@router.post("/runs/{run}/verify", status_code=202)
def verify(runs: Runs, jobs: Jobs, run: str, body: VerifyBody | None = None) -> JsonResponse:
    """Start testing whether the project as it is now fixes the run, against the source that was recorded."""
    return _start_rerun(runs, jobs, "verify", run, body)


@router.post("/runs/{run}/crash-test", status_code=202)
def crash_test(runs: Runs, jobs: Jobs, run: str, body: TrialsBody | None = None) -> JsonResponse:
    """Start planting faults in a passing run."""
    return _start_rerun(runs, jobs, "crash_test", run, body)


@router.post("/runs/{run}/fleet", status_code=202)
def fleet(runs: Runs, jobs: Jobs, run: str, body: FleetBody | None = None) -> JsonResponse:
    """Start trying one fix on similar failures and on passing runs."""
    return _start_rerun(runs, jobs, "fleet", run, body)


@router.get("/runs/{run}/drafts/{number}")
def get_drafts(runs: Runs, run: str, number: int) -> JsonResponse:
    """List the ways to change a step, each with its present value, and an estimate for proving a change."""
    return JsonResponse(Findings(runs.view_with_step(run, number).trace).drafts(number))


@router.get("/runs/{run}/findings")
def get_findings(runs: Runs, run: str) -> JsonResponse:
    """Get proofs, the latest diagnosis, crash test and fleet test, pass rates by step, savings and the fork tree."""
    return JsonResponse(Findings(runs.view(run).trace).to_json())


@router.get("/jobs")
def list_jobs(jobs: Jobs, run: QueryText = None) -> JsonResponse:
    """List recent jobs, newest first, without their results."""
    listed = [job for job in reversed(jobs.by_id.values()) if run is None or job.run == run]
    return JsonResponse([job.to_json() | {"result": None} for job in listed])


@router.get("/jobs/{job}")
def get_job(jobs: Jobs, job: str) -> JsonResponse:
    """Get a job's `status` (running, done, failed, cancelled), `estimate`, `progress`, and `result` or `error`."""
    found = jobs.find(job).to_json()
    if divergence := (found["result"] or {}).get("divergence"):
        # As text, since JavaScript would round large numbers.
        found["differences"] = difference_rows([difference_from_json(one) for one in divergence["differences"]])
    return JsonResponse(found)


@router.delete("/jobs/{job}", status_code=202)
def cancel_job(jobs: Jobs, job: str) -> JsonResponse:
    """Cancel a job. Its trials are kept, and the same request continues from them."""
    cancelled = jobs.find(job)
    cancelled.interrupt()
    return JsonResponse(cancelled.to_json(), 202)
