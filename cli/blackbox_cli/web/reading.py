"""The routes that read one run."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from blackbox.causes import check_steps, compare_runs
from blackbox.evidence import with_staleness
from blackbox_cli.render.checks import run_with_checks
from blackbox_cli.web.page import render_offline_page
from blackbox_cli.web.run_cache import Runs
from blackbox_cli.web.schemas import JsonResponse, QueryText
from blackbox_cli.web.views import RunView, describe_comparison, indented_json

router = APIRouter(tags=["read"])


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
def get_outline(runs: Runs, run: str, first: Annotated[int | None, Query(ge=1, le=1000)] = None) -> JsonResponse:
    """Get each step in a few lines. With `first`, a longer run gives only its `opening`, quickly at any length."""
    run, stamp = runs.stamp(run)
    summary, _ = runs.store.opening(run, 0)
    if first and summary.model_calls + summary.tool_calls > 5 * first:
        _, opening = runs.store.opening(run, first)
        return JsonResponse(RunView(opening).outline(summary) | {"stamp": stamp})
    return JsonResponse(runs.view(run).outline() | {"stamp": stamp})


@router.get("/runs/{run}/details")
def get_details(runs: Runs, run: str, holding: QueryText = None) -> JsonResponse:
    """Get the detail of every step. With `holding`, only the parts of their texts that hold that value."""
    view = runs.view(run)
    return JsonResponse([view.detail(step.number, holding=holding) for step in view.trace.steps])


@router.get("/runs/{run}/details/{number}")
def get_detail(runs: Runs, run: str, number: int, whole: bool = False) -> JsonResponse:
    """Get a step as text, with the values it took from other steps. `whole` adds its history and cuts nothing."""
    return JsonResponse(runs.view_with_step(run, number).detail(number, whole=whole))


@router.get("/runs/{run}/compare/{other}")
def get_comparison(runs: Runs, run: str, other: str) -> JsonResponse:
    """Get the diff, with its values as short texts."""
    return JsonResponse(describe_comparison(runs.view(run).trace, runs.view(other).trace))
