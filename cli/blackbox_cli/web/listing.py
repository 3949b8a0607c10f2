"""The routes about the store as a whole: listing, importing and asking."""

import asyncio
import functools
import re
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from pydantic import Field

from blackbox.asking import ask, outcome_of
from blackbox.causes import group_failures
from blackbox.store import Store
from blackbox.trace import Summary, UsageError, parse_time
from blackbox_cli.web.answers import Answers
from blackbox_cli.web.job_table import Jobs
from blackbox_cli.web.run_cache import Runs
from blackbox_cli.web.schemas import (
    JsonResponse,
    QueryText,
    StrictBody,
)
from blackbox_cli.web.uploads import without_folders
from blackbox_cli.web.views import summarize_run

_ID_START = re.compile(r"[0-9a-f]{3,}", re.IGNORECASE)
_MAX_RUNS_BY_ID = 200

router = APIRouter(tags=["store"])
_answers = Answers()


class QuestionBody(StrictBody):
    question: str = Field(min_length=1, max_length=4000)
    id: str | None = Field(None, min_length=1, max_length=100)


@router.get("/runs")
def list_runs(
    runs: Runs,
    outcome: Literal["any", "failed", "passed"] = "any",
    name: QueryText = None,
    search: QueryText = None,
    since: QueryText = None,
    session: QueryText = None,
    user: QueryText = None,
    tag: Annotated[list[str] | None, Query(max_length=50)] = None,
    before: QueryText = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
) -> JsonResponse:
    """List runs, newest first, long outputs cut. `since` is like 2h or 2026-12-24; `before` is the last id seen.

    A `search` that is the start of an id puts those runs first, trials and forks too, whatever the other filters say.
    """
    store = runs.store
    search = (search or "").strip()
    by_id = _runs_by_id(store, search)
    find_page = functools.partial(
        store.runs,
        failing=outcome == "failed",
        passing=outcome == "passed",
        name=name or None,
        search=search,
        since=parse_time(since) if since else None,
        session=session or None,
        user=user or None,
        tags=tag or (),
        limit=limit,
    )
    ids = [run.id for run in by_id]
    listed = by_id if before is None else []
    if before in ids:
        listed, before = by_id[ids.index(before) + 1 :], None
    # Reading every run for a whole id would take long, and add nothing.
    while len(listed) < limit and search.lower() not in ids:
        page = find_page(before=before)
        listed = listed + [run for run in page if run.id not in ids and outcome in ("any", outcome_of(run))]
        if len(page) < limit:
            break
        before = page[-1].id
    return JsonResponse([summarize_run(run, store=store) for run in listed[:limit]])


def _runs_by_id(store: Store, search: str) -> list[Summary]:
    """Return the runs whose id starts with the text."""
    if not _ID_START.fullmatch(search):
        return []
    return store.runs(prefix=search.lower(), trials=True, limit=_MAX_RUNS_BY_ID)


@router.get("/patterns")
def list_patterns(runs: Runs, name: QueryText = None, examples: Annotated[int, Query(ge=0, le=20)] = 0) -> JsonResponse:
    """List failures grouped by kind, as `blackbox patterns --json` prints them. `examples` adds that many runs."""
    store = runs.store
    patterns = [pattern.to_json() for pattern in group_failures(store, name or None, parse_time("1d"))]
    if examples:
        for pattern in patterns:
            pattern["examples"] = [summarize_run(store.summary(run), store=store) for run in pattern["runs"][:examples]]
    return JsonResponse(patterns)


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
    """Answer a question from the store, as `blackbox ask --json` does. Sent again with its `id`, it is asked once."""
    answer_it = functools.partial(ask, body.question, store=runs.store)
    if body.id is None:
        return JsonResponse(answer_it().to_json())
    return JsonResponse(_answers.once(body.id, body.question, answer_it).to_json())


@router.get("/ask/{id}")
def get_answer(id: str) -> JsonResponse:
    """Wait for the answer to the question that was sent with this `id`. It is null if the server knows of none."""
    answer = _answers.find(id)
    return JsonResponse(answer.to_json() if answer else None)
