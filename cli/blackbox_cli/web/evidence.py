"""The routes of the evidence board. Each write goes through the gate."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field

from blackbox.evidence import ClaimBook, Gate, read_board
from blackbox.store import current_author
from blackbox_cli.web.job_table import Jobs
from blackbox_cli.web.run_cache import Runs
from blackbox_cli.web.schemas import JsonResponse, LimitsBody, StrictBody

router = APIRouter(tags=["evidence"])
_WITHOUT_NUL = "^[^\\x00]*$"


class ClaimBody(StrictBody):
    text: str
    run: str | None = Field(None, max_length=100)
    cite: str | None = Field(None, max_length=1000, pattern=_WITHOUT_NUL)
    on: list[str] = Field([], max_length=100)


class ReasonBody(StrictBody):
    why: str


class EditsBody(ReasonBody):
    files: list[Annotated[str, Field(max_length=1000, pattern=_WITHOUT_NUL)]] = Field(max_length=10_000)
    versions: list[str] | None = Field(
        None, description="Each file's `version`, as `GET board` gave it. A file that has changed again is refused."
    )


def _open_gate(runs: Runs) -> Gate:
    return Gate(runs.store, current_author("viewer"))


@router.get("/board")
def get_board(runs: Runs, jobs: Jobs, at: Annotated[int | None, Query(ge=0, le=10**15)] = None) -> JsonResponse:
    """Get claims with their evidence, waiting decisions, unreported edits and history; with `at`, as of that entry."""
    # Read before the board, so that a recheck which has ended is never shown without its result.
    rechecks = {job.arguments["name"]: job.to_json() for job in jobs.by_id.values() if job.kind == "recheck"}
    board = read_board(runs.store, at)
    if at is None:
        for claim in board["claims"]:
            claim["job"] = rechecks.get(claim["id"])
    return JsonResponse(board)


@router.post("/claims")
def add_claim(runs: Runs, body: ClaimBody) -> JsonResponse:
    """Add a claim, as `blackbox claim add` does."""
    return JsonResponse(_open_gate(runs).claim(body.text, body.run, body.cite, body.on).to_json())


@router.post("/claims/{name}/retract")
def retract_claim(runs: Runs, name: str, body: ReasonBody) -> JsonResponse:
    """Withdraw a claim."""
    return JsonResponse(_open_gate(runs).retract(name, body.why).to_json())


@router.post("/claims/{name}/recheck", status_code=202)
def recheck_claim(runs: Runs, jobs: Jobs, name: str, body: LimitsBody | None = None) -> JsonResponse:
    """Run a claim's evidence again, as a job. The limits bound the trials of a claim that is a proof."""
    with runs.store.open() as connection:
        claim = ClaimBook(connection).find(name)
    limits = body.model_dump(exclude_none=True) if body else {}
    return JsonResponse(jobs.start("recheck", None, {"name": claim.id, **limits}).to_json(), 202)


@router.post("/edits/report")
def report_edits(runs: Runs, body: EditsBody) -> JsonResponse:
    """Account for edits."""
    gate = _open_gate(runs)
    if body.versions is None:
        return JsonResponse(gate.report(body.files, body.why))
    if len(body.versions) != len(body.files):
        raise HTTPException(422, "Give one version for each file.")
    return JsonResponse(gate.report_versions(dict(zip(body.files, body.versions, strict=True)), body.why))
