"""The runs that were last looked at, which the server keeps between requests."""

import threading
from collections import OrderedDict
from typing import Annotated, NamedTuple

from fastapi import Depends, HTTPException, Request

from blackbox.store import Store
from blackbox.trace import Summary, UsageError
from blackbox_cli.web.views import RunView

_MAX_CACHED_RUNS = 8
_OPENINGS_IN_A_LONG_RUN = 5


class _CachedView(NamedTuple):
    stamp: str
    view: RunView


class RunCache:
    """The store, with the runs that were last looked at."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._views: OrderedDict[str, _CachedView] = OrderedDict()
        self._lock = threading.Lock()
        self._loading: dict[str, threading.Lock] = {}

    def stamp(self, name: str) -> tuple[str, str]:
        """Return a run's id, and a text that changes whenever the run, its findings or its forks do."""
        try:
            return self.store.stamp(name)
        except UsageError as error:
            raise HTTPException(404, str(error)) from None

    def resolve(self, name: str) -> str:
        """Return the id of the run that a prefix, or `last`, names."""
        return self.stamp(name)[0]

    def view(self, name: str) -> RunView:
        run, stamp = self.stamp(name)
        with self._loading.setdefault(run, threading.Lock()):  # a page asks several things about a run at once
            cached = self._views.get(run)
            if cached is None or cached.stamp != stamp:
                cached = _CachedView(stamp, RunView(self.store.load(run)))
            with self._lock:
                self._views[run] = cached
                self._views.move_to_end(run)
                if len(self._views) > _MAX_CACHED_RUNS:
                    oldest, _ = self._views.popitem(last=False)
                    self._loading.pop(oldest, None)
        return cached.view

    def opening(self, name: str, steps: int | None) -> tuple[Summary, RunView] | None:
        """Return a long run's summary and a view of its first steps, which is quick. Return None for a short run."""
        if steps is None:
            return None
        run = self.resolve(name)
        summary = self.store.summary(run)
        if summary.model_calls + summary.tool_calls <= _OPENINGS_IN_A_LONG_RUN * steps:
            return None
        return summary, RunView(self.store.opening(run, steps)[1])

    def view_with_step(self, name: str, number: int, first: int | None = None) -> RunView:
        """Return the view of a run, or of a long one's `first` steps. Answer 404 if it has no such step."""
        opening = self.opening(name, first)
        view = opening[1] if opening else self.view(name)
        try:
            view.trace.step(number)
        except UsageError as error:
            raise HTTPException(404, str(error)) from None
        return view


def _get_runs(request: Request) -> RunCache:
    runs: RunCache = request.app.state.runs
    return runs


# A route gets the cache by naming this as the type of a parameter.
Runs = Annotated[RunCache, Depends(_get_runs)]
