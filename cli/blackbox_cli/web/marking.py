"""The routes by which a person says whether a run passed, changes that, and undoes it."""

from fastapi import APIRouter

from blackbox.runner import Criteria, TypedExpectation, is_marked, mark_run, own_verdict, undo_mark
from blackbox.trace import ABSENT, Trace, as_text
from blackbox_cli.web.run_cache import Runs
from blackbox_cli.web.schemas import JsonResponse, MarkBody
from blackbox_cli.web.views import summarize_run

router = APIRouter()


@router.get("/runs/{run}/mark")
def get_mark(runs: Runs, run: str) -> JsonResponse:
    """Get the run's summary with its `mark`: whether a person has marked it, with what check, and its own verdict."""
    return _summary_with_mark(runs.view(run).trace)


@router.post("/runs/{run}/mark")
def mark(runs: Runs, run: str, body: MarkBody) -> JsonResponse:
    """Say whether a run passed, and perhaps what a pass `contains`. An empty text drops an earlier mark's check."""
    trace = runs.store.load(runs.resolve(run))
    if body.contains == "" and trace.marked_criteria:
        undo_mark(runs.store, trace)
    mark_run(runs.store, trace, body.passed, Criteria(contains=body.contains or None))
    return _summary_with_mark(trace)


@router.delete("/runs/{run}/mark")
def unmark(runs: Runs, run: str) -> JsonResponse:
    """Undo a person's marks, so that the run has its own verdict and its own check again."""
    trace = runs.store.load(runs.resolve(run))
    undo_mark(runs.store, trace)
    return _summary_with_mark(trace)


def _summary_with_mark(trace: Trace) -> JsonResponse:
    criteria = Criteria.from_json(trace.marked_criteria)
    expected = None
    if isinstance(criteria.expected, TypedExpectation):
        expected = criteria.expected.text
    elif criteria.expected is not ABSENT:
        expected = as_text(criteria.expected)
    facts = {
        "is_marked": is_marked(trace),
        "own_verdict": own_verdict(trace),
        "contains": criteria.contains,
        "expected": expected,
        # Then the check does not tell this run from one that went the other way.
        "check_disagrees": bool(criteria) and criteria.verdict_without_check(trace) != trace.passed,
    }
    return JsonResponse(summarize_run(trace) | {"mark": facts})
