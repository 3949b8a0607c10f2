"""The routes that read one run."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from blackbox.causes import check_steps, compare_runs
from blackbox.evidence import with_staleness
from blackbox.trace import UsageError
from blackbox_cli.render.checks import run_with_checks
from blackbox_cli.web.page import render_offline_page
from blackbox_cli.web.run_cache import Runs
from blackbox_cli.web.schemas import JsonResponse, QueryText
from blackbox_cli.web.turns import describe_session, load_earlier_turn
from blackbox_cli.web.values import indented_json
from blackbox_cli.web.views import describe_comparison

router = APIRouter(tags=["read"])
# Asks a long run to be read only this far, which is quick at any length.
FirstSteps = Annotated[int | None, Query(ge=1, le=1000)]


@router.get("/runs/{run}")
def get_run(runs: Runs, run: str) -> JsonResponse:
    """Get all of a run, as `blackbox show --json` prints it. A run is named by a unique prefix of its id, or `last`."""
    trace = runs.view(run).trace
    return JsonResponse(run_with_checks(with_staleness(trace), check_steps(trace)))


@router.get("/runs/{run}/steps/{number}")
def get_step(runs: Runs, run: str, number: int, indent: bool = False) -> Response:
    """Get all of one step."""
    fields = runs.view_with_step(run, number).trace.step(number).to_json()
    if indent:
        return Response(indented_json(fields).encode(errors="backslashreplace"), media_type=JsonResponse.media_type)
    return JsonResponse(fields)


@router.get("/runs/{run}/diff/{other}")
def get_diff(runs: Runs, run: str, other: str) -> JsonResponse:
    """Compare two runs with their steps aligned, as `blackbox diff --json` prints them."""
    return JsonResponse(compare_runs(runs.view(run).trace, runs.view(other).trace).to_json())


@router.get("/runs/{run}/export", response_class=Response, responses={200: {"content": {"text/html": {}}}})
def export_run(runs: Runs, run: str) -> Response:
    """Export the run and its proof as one offline page."""
    page, _ = render_offline_page(runs.store, [runs.resolve(run)])
    return Response(page, media_type="text/html")


@router.get("/runs/{run}/stamp")
def get_stamp(runs: Runs, run: str) -> JsonResponse:
    """Get a text that changes whenever the run, its findings or its forks do."""
    run, stamp = runs.stamp(run)
    return JsonResponse({"id": run, "stamp": stamp})


@router.get("/runs/{run}/outline")
def get_outline(runs: Runs, run: str, first: FirstSteps = None) -> JsonResponse:
    """Get each step in a few lines. With `first`, a longer run gives only its `opening`, quickly at any length."""
    run, stamp = runs.stamp(run)
    if opening := runs.opening(run, first):
        summary, view = opening
        return JsonResponse(view.outline(summary) | {"stamp": stamp})
    return JsonResponse(runs.view(run).outline() | {"stamp": stamp})


@router.get("/runs/{run}/details")
def get_details(runs: Runs, run: str, holding: QueryText = None) -> JsonResponse:
    """Get the detail of every step. With `holding`, only which of their texts hold that value as a whole."""
    view = runs.view(run)
    return JsonResponse([view.detail(step.number, holding=holding) for step in view.trace.steps])


@router.get("/runs/{run}/details/{number}")
def get_detail(runs: Runs, run: str, number: int, whole: bool = False, first: FirstSteps = None) -> JsonResponse:
    """Get a step as text, with the values it took from other steps. `whole` adds its history and cuts nothing."""
    return JsonResponse(runs.view_with_step(run, number, first).detail(number, whole=whole))


@router.get("/runs/{run}/transcript")
def get_transcript(
    runs: Runs,
    run: str,
    step: Annotated[list[int], Query(min_length=1, max_length=200)],
    whole: bool = False,
    first: FirstSteps = None,
) -> JsonResponse:
    """Get what each `step` adds to the conversation, which has every message once. `whole` cuts no text."""
    view = runs.view_with_step(run, max(step), first)
    return JsonResponse([view.transcript.block(view.trace.step(number).number, whole=whole) for number in step])


@router.get("/runs/{run}/search")
def search_run(runs: Runs, run: str, text: Annotated[str, Query(min_length=1, max_length=1000)]) -> JsonResponse:
    """List the steps whose part of the conversation holds a text, in any case."""
    return JsonResponse(runs.view(run).transcript.search(text))


@router.get("/runs/{run}/session")
def get_session(runs: Runs, run: str) -> JsonResponse:
    """Get the turns of the run's session that came just before and after it, each with its question and answer."""
    return JsonResponse(describe_session(runs.store, runs.store.summary(runs.resolve(run))))


@router.get("/runs/{run}/seen/{number}/{against}")
def get_seen(runs: Runs, run: str, number: int, against: Literal["previous", "passing"]) -> JsonResponse:
    """Get what a model step was sent, as its difference from the `previous` one or from that of a `passing` run."""
    view = runs.view_with_step(run, number)
    if view.trace.step(number).kind != "model":
        raise UsageError(f"Step {number} is not a model's, so nothing was sent to one.")
    is_first = not any(step.kind == "model" for step in view.trace.steps[: number - 1])
    earlier_turn = load_earlier_turn(runs.store, view.trace) if is_first and against == "previous" else None
    return JsonResponse(view.seen(number, against, earlier_turn))


@router.get("/runs/{run}/compare/{other}")
def get_comparison(runs: Runs, run: str, other: str) -> JsonResponse:
    """Get the diff, with its values as short texts."""
    return JsonResponse(describe_comparison(runs.view(run).trace, runs.view(other).trace))
