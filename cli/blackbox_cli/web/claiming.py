"""The routes of the evidence board. Each write goes through the gate."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from blackbox.evidence import board
from blackbox.evidence.gate import Gate
from blackbox.store import log
from blackbox_cli.web.acting import Body, Working
from blackbox_cli.web.reading import Json, Shelf, Shelved

router = APIRouter(tags=["evidence"])


class Stated(Body):
    text: str
    run: str | None = Field(None, max_length=100)
    cite: str | None = Field(None, max_length=1000, pattern="^[^\\x00]*$")
    on: list[str] = Field([], max_length=100)


class Reason(Body):
    why: str


class Report(Reason):
    files: list[Annotated[str, Field(max_length=1000, pattern="^[^\\x00]*$")]] = Field(max_length=10_000)


def _gate(shelf: Shelf) -> Gate:
    return Gate(shelf.store, log.person("viewer"))


@router.get("/board")
def get_board(shelf: Shelved, at: Annotated[int | None, Query(ge=0, le=10**15)] = None) -> Json:
    """Claims with their evidence, waiting decisions, unreported edits and the history; with `at`, as of that entry."""
    return Json(board.board(shelf.store, at))


@router.post("/claims")
def add_claim(shelf: Shelved, body: Stated) -> Json:
    """Add a claim, as `blackbox claim add` does."""
    return Json(_gate(shelf).claim(body.text, body.run, body.cite, body.on).to_json())


@router.post("/claims/{name}/retract")
def retract_claim(shelf: Shelved, name: str, body: Reason) -> Json:
    """Withdraw a claim."""
    return Json(_gate(shelf).retract(name, body.why).to_json())


@router.post("/claims/{name}/recheck", status_code=202)
def recheck_claim(jobs: Working, name: str) -> Json:
    """Run its evidence again, as a job."""
    return Json(jobs.start("recheck", None, {"name": name}).to_json(), 202)


@router.post("/edits/report")
def report_edits(shelf: Shelved, body: Report) -> Json:
    """Account for edits."""
    return Json(_gate(shelf).report(body.files, body.why))
