"""Calls whose answers a cache may keep: a GET, a request for a token, or any read inside a memoised function.

Whether such a call is made depends on what its process has done before. The first run of a process makes it and the
second does not. Then a replay of the first in that process leaves it out, and one of the second in a new process has to
make it. Neither is a divergence, since all that the agent does with the answer is still compared. A note says so.
"""

from __future__ import annotations

import sys
from types import CodeType, FrameType, FunctionType
from typing import Any

from blackbox.engine.call import Call
from blackbox.store import Store
from blackbox.trace.errors import BlackboxError
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

# A cache is mostly filled by the first runs of a process, or has been lately.
_FIRST_RUNS = _LATEST_RUNS = 4
_MAX_REMEMBERED = 10_000
# What `functools`, `cachetools` and `async_lru` give the functions that they memoise.
_SIGNS_OF_A_CACHE = ("cache_info", "cache_clear")

_requests_seen: set[tuple[str, bytes]] = set()
# By store, the runs of this process that were the first to make some lookup.
_filling_runs: dict[str, list[str]] = {}
# By the id of a code object, which is kept alive beside the answer.
_memoised: dict[int, tuple[CodeType, bool]] = {}


def is_inside_memoised_function() -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__") != "blackbox.runner.call_agent":
        code = frame.f_code
        known = _memoised.get(id(code))
        if known is None:
            if len(_memoised) > _MAX_REMEMBERED:
                _memoised.clear()
            known = _memoised[id(code)] = (code, _is_memoised(frame.f_globals, code))
        if known[1]:
            return True
        frame = frame.f_back
    return False


def is_memoised(function: object) -> bool:
    return isinstance(function, FunctionType) and _is_memoised(function.__globals__, function.__code__)


def _is_memoised(namespace: dict[str, Any], code: CodeType) -> bool:
    """Say whether the name that a function was defined under now stands for a cache around it."""
    first, *rest = code.co_qualname.split(".")
    found = namespace.get(first)
    for name in rest:
        found = vars(found).get(name) if isinstance(found, type) else None
    if type(found).__name__ == "cached_property":
        return True
    return any(hasattr(type(found), sign) or sign in getattr(found, "__dict__", ()) for sign in _SIGNS_OF_A_CACHE)


def note_lookup(store: Store, run: str, request_key: bytes) -> None:
    """Keep in mind that a recording makes a lookup, if none before it in this process has."""
    key = (str(store.folder), request_key)
    if key not in _requests_seen and len(_requests_seen) < _MAX_REMEMBERED:
        _requests_seen.add(key)
        runs = _filling_runs.setdefault(key[0], [])
        if run not in runs:
            runs.append(run)
            del runs[_FIRST_RUNS:-_LATEST_RUNS]


def filling_runs(store: Store) -> list[str]:
    """Return the runs that may have filled a cache which the next run in this process finds full."""
    return list(_filling_runs.get(str(store.folder), ()))


def stand_in_for(call: Call, earlier: list[Step]) -> Step | None:
    """Return the step of an earlier run that made this very lookup, or else one with the call's default outcome."""
    for step in reversed(earlier):
        if (step.kind, step.name, step.request.key) == (call.kind, call.name, call.request.key):
            return step
    return Step(0, call.kind, call.name, call.request, response=call.default_outcome) if call.default_outcome else None


def earlier_lookups(store: Store, recording: Trace) -> list[Step]:
    """Return the lookups that the recording's process had made before it, as far as the store still has them."""
    found = []
    for run in (recording.header("origin") or {}).get("filled_caches", ()):
        try:
            steps = store.load(run).steps
        except BlackboxError:
            continue
        found += [step for step in steps if step.cacheable and step.status == "done" and step.replayable]
    return found
