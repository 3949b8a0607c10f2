"""The routes that only read."""

import threading
from collections import OrderedDict
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response

from blackbox.causes.diff import diff
from blackbox.causes.similar import patterns
from blackbox.evidence.claims import with_staleness
from blackbox.store import Store
from blackbox.trace.content import dumps
from blackbox.trace.errors import UsageError
from blackbox.trace.times import moment
from blackbox_cli.web.page import offline
from blackbox_cli.web.views import View, comparison, pretty, summary

router = APIRouter(tags=["read"])
_KEPT = 8


class Json(Response):
    """Recorded text may hold lone surrogates, which the usual encoder refuses."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return dumps(content)


class Shelf:
    """The store, with the runs that were last looked at."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._views: OrderedDict[str, tuple[str, View]] = OrderedDict()
        self._lock = threading.Lock()
        self._loading: dict[str, threading.Lock] = {}

    def stamp(self, name: str) -> tuple[str, str]:
        try:
            return self.store.stamp(name)
        except UsageError as error:
            raise HTTPException(404, str(error)) from None

    def view(self, name: str) -> View:
        run, stamp = self.stamp(name)
        with self._loading.setdefault(run, threading.Lock()):  # a page asks several things about a run at once
            kept = self._views.get(run)
            view = kept[1] if kept and kept[0] == stamp else View(self.store.load(run))
            with self._lock:
                self._views[run] = (stamp, view)
                self._views.move_to_end(run)
                if len(self._views) > _KEPT:
                    self._loading.pop(self._views.popitem(last=False)[0], None)
        return view

    def with_step(self, name: str, number: int) -> View:
        view = self.view(name)
        try:
            view.trace.step(number)
        except UsageError as error:
            raise HTTPException(404, str(error)) from None
        return view


def _shelf(request: Request) -> Shelf:
    shelf: Shelf = request.app.state.shelf
    return shelf


Shelved = Annotated[Shelf, Depends(_shelf)]
Text = Annotated[str | None, Query(max_length=1000)]


@router.get("/runs")
def list_runs(
    shelf: Shelved,
    outcome: Literal["any", "failed", "passed"] = "any",
    name: Text = None,
    search: Text = None,
    since: Text = None,
    before: Text = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
) -> Json:
    """Runs, newest first, with long outputs cut. `since` is like 2h or 2026-12-24; `before` is the last id seen."""
    found = shelf.store.runs(
        failing=outcome == "failed",
        passing=outcome == "passed",
        name=name or None,
        search=search,
        since=moment(since) if since else None,
        before=before,
        limit=limit,
    )
    return Json(list(map(summary, found)))


@router.get("/patterns")
def list_patterns(shelf: Shelved, name: Text = None) -> Json:
    """Failures grouped by kind, as `blackbox patterns --json` prints them."""
    return Json([pattern.to_json() for pattern in patterns(shelf.store, name or None, moment("1d"))])


@router.get("/runs/{run}")
def get_run(shelf: Shelved, run: str) -> Json:
    """All of a run, as `blackbox show --json` prints it. A run is named by a unique prefix of its id, or `last`."""
    return Json(with_staleness(shelf.view(run).trace))


@router.get("/runs/{run}/steps/{number}")
def get_step(shelf: Shelved, run: str, number: int, indent: bool = False) -> Response:
    """All of one step."""
    told = shelf.with_step(run, number).trace.step(number).to_json()
    return (
        Response(pretty(told).encode(errors="backslashreplace"), media_type=Json.media_type) if indent else Json(told)
    )


@router.get("/runs/{run}/diff/{other}")
def get_diff(shelf: Shelved, run: str, other: str) -> Json:
    """Two runs with their steps aligned, as `blackbox diff --json` prints them."""
    return Json(diff(shelf.view(run).trace, shelf.view(other).trace).to_json())


@router.get("/runs/{run}/export", response_class=Response, responses={200: {"content": {"text/html": {}}}})
def export_run(shelf: Shelved, run: str) -> Response:
    """The run and its proof as one offline page."""
    return Response(offline(shelf.store, [shelf.stamp(run)[0]])[0], media_type="text/html")


@router.get("/runs/{run}/stamp")
def get_stamp(shelf: Shelved, run: str) -> Json:
    """A text that changes whenever the run, its findings or its forks do."""
    return Json(dict(zip(("id", "stamp"), shelf.stamp(run), strict=True)))


@router.get("/runs/{run}/outline")
def get_outline(shelf: Shelved, run: str, first: Annotated[int | None, Query(ge=1, le=1000)] = None) -> Json:
    """Each step in a few lines. With `first`, a longer run gives only its `opening`, which is quick at any length."""
    run, stamp = shelf.stamp(run)
    whole, _ = shelf.store.opening(run, 0)
    if first and whole.model_calls + whole.tool_calls > 5 * first:
        return Json(View(shelf.store.opening(run, first)[1]).outline(whole) | {"stamp": stamp})
    return Json(shelf.view(run).outline() | {"stamp": stamp})


@router.get("/runs/{run}/details")
def get_details(shelf: Shelved, run: str, holding: Text = None) -> Json:
    """The detail of every step. With `holding`, only the parts of their texts that hold that value."""
    view = shelf.view(run)
    return Json([view.detail(step.number, holding=holding) for step in view.trace.steps])


@router.get("/runs/{run}/details/{number}")
def get_detail(shelf: Shelved, run: str, number: int, whole: bool = False) -> Json:
    """A step as text, with the values that it took from other steps. `whole` adds its history and cuts nothing."""
    return Json(shelf.with_step(run, number).detail(number, whole=whole))


@router.get("/runs/{run}/drafts/{number}")
def get_drafts(shelf: Shelved, run: str, number: int) -> Json:
    """The ways to change a step, each with its present value, and an estimate for proving a change."""
    return Json(shelf.with_step(run, number).drafts(number))


@router.get("/runs/{run}/findings")
def get_findings(shelf: Shelved, run: str) -> Json:
    """Proofs, the latest diagnosis, crash test and fleet test, pass rates by step, savings and the tree of forks."""
    return Json(shelf.view(run).findings())


@router.get("/runs/{run}/compare/{other}")
def get_comparison(shelf: Shelved, run: str, other: str) -> Json:
    """The diff, with its values as short texts."""
    return Json(comparison(shelf.view(run).trace, shelf.view(other).trace))
