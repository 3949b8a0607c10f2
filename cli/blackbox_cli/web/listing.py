"""The routes about the store as a whole: listing, importing and asking."""

import asyncio
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from pydantic import Field

from blackbox.asking import ask
from blackbox.causes import group_failures
from blackbox.trace import UsageError, parse_time
from blackbox_cli.web.job_table import Jobs
from blackbox_cli.web.run_cache import Runs
from blackbox_cli.web.schemas import (
    JsonResponse,
    QueryText,
    StrictBody,
)
from blackbox_cli.web.uploads import without_folders
from blackbox_cli.web.views import summarize_run

router = APIRouter(tags=["store"])


class QuestionBody(StrictBody):
    question: str = Field(min_length=1, max_length=4000)


@router.get("/runs")
def list_runs(
    runs: Runs,
    outcome: Literal["any", "failed", "passed"] = "any",
    name: QueryText = None,
    search: QueryText = None,
    since: QueryText = None,
    before: QueryText = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
) -> JsonResponse:
    """List runs, newest first, long outputs cut. `since` is like 2h or 2026-12-24; `before` is the last id seen."""
    listed = runs.store.runs(
        failing=outcome == "failed",
        passing=outcome == "passed",
        name=name or None,
        search=search,
        since=parse_time(since) if since else None,
        before=before,
        limit=limit,
    )
    return JsonResponse([summarize_run(run, store=runs.store) for run in listed])


@router.get("/patterns")
def list_patterns(runs: Runs, name: QueryText = None) -> JsonResponse:
    """List failures grouped by kind, as `blackbox patterns --json` prints them."""
    return JsonResponse([pattern.to_json() for pattern in group_failures(runs.store, name or None, parse_time("1d"))])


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
