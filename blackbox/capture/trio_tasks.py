"""Following a run into trio's tasks and threads, as `concurrency.py` does for asyncio's. anyio goes through these too.

trio shuffles the tasks that are ready, so even the moment at which a task first runs is a race, and is marked.
"""

from __future__ import annotations

import functools
import inspect
import math
import sys
from collections.abc import Callable, Coroutine
from typing import Any

from blackbox.capture import sleeps
from blackbox.capture.concurrency import NewLane, open_lane, run_in_lane
from blackbox.capture.frames import users_frame
from blackbox.capture.hooks import Original
from blackbox.engine.scope import Caller, Scope, active, within
from blackbox.engine.session import session_of
from blackbox.engine.waiting import Waits, suspend

_TRIO = frozenset({"trio"})
_STARTING_PACKAGES = frozenset({"trio", "anyio"})
_DEADLINES = "trio deadlines"


def start_soon(original: Original, nursery: Any, async_fn: Any, *args: Any, name: Any = None) -> Any:
    return original(nursery, _in_new_lane(async_fn), *args, name=async_fn if name is None else name)


async def start(original: Original, nursery: Any, async_fn: Any, *args: Any, name: Any = None) -> Any:
    return await original(nursery, _in_new_lane(async_fn), *args, name=async_fn if name is None else name)


def _in_new_lane(function: Any) -> Any:
    scope = active()
    if scope is None or scope.in_request or not callable(function):
        return function
    is_users = users_frame(sys._getframe(2), _STARTING_PACKAGES) is not None

    @functools.wraps(function)
    def begin(*args: Any, **kwargs: Any) -> Any:
        coroutine = function(*args, **kwargs)
        if not inspect.iscoroutine(coroutine):  # trio says what is wrong with it
            return coroutine
        if is_users:
            session_of(scope).steps.notice_concurrency()
        lane = open_lane(scope, coroutine)
        return _run_task(NewLane(lane.scope, lane.runs_users_code or is_users), coroutine)

    return begin


async def _run_task(lane: NewLane, coroutine: Coroutine[Any, Any, Any]) -> Any:
    with within(lane.scope):
        try:
            if lane.runs_users_code:
                await _shielded(session_of(lane.scope).mark(Caller(lane.scope, sync=False), "began"))
            return await coroutine
        finally:
            _note_timeouts(lane.scope)
            lane.mark_end(wait=False)
            lane.close()


async def _shielded(waits: Waits[None]) -> None:
    """Wait without being a point at which the task can be cancelled, since it had none here when recorded."""
    with sys.modules["trio"].CancelScope(shield=True):
        await suspend(waits)


async def run_on_thread(original: Original, sync_fn: Any, *args: Any, **options: Any) -> Any:
    scope = active()
    if scope is None or scope.in_request:
        return await original(sync_fn, *args, **options)
    lane = open_lane(scope, sync_fn)
    work: Callable[..., Any] = functools.wraps(sync_fn)(functools.partial(run_in_lane, lane, sync_fn))
    try:
        with within(None):  # trio's threads belong to no run
            return await original(work, *args, **options)
    finally:
        lane.close()


async def sleep(original: Original, seconds: Any) -> None:
    scope, mark = active(), sleeps.mark_of(sys._getframe(1), _TRIO)
    if scope is None or scope.in_request or mark is None or not isinstance(seconds, float | int) or not seconds > 0:
        await original(seconds)
        return
    has_deadline = sys.modules["trio"].current_effective_deadline() < math.inf
    one = sleeps.Sleep(scope, min(seconds, 1e9), sync=False, mark=mark, has_deadline=has_deadline)
    try:
        await original(0 if one.is_skipped else seconds)
    finally:
        _note_timeouts(scope)
    await suspend(one.end())


def enter_cancel_scope(original: Original, cancel_scope: Any) -> Any:
    """Keep the scopes that have a deadline, to see later whether one ran out. A sleep's own is none of them."""
    entered = original(cancel_scope)
    scope = active()
    if scope and not scope.in_request and cancel_scope.deadline < math.inf and not _is_for_a_sleep():
        session_of(scope).memo.setdefault(_DEADLINES, []).append((cancel_scope, cancel_scope.deadline))
    return entered


def _is_for_a_sleep() -> bool:
    frame = sys._getframe(4)
    return frame.f_code.co_name == "sleep_until" and frame.f_globals["__name__"].startswith("trio.")


def _note_timeouts(scope: Scope) -> None:
    deadlines = session_of(scope).memo.get(_DEADLINES, [])
    now = sys.modules["trio"].current_time() if deadlines else 0.0
    if any(deadline <= now and cancel_scope.cancel_called for cancel_scope, deadline in deadlines):
        sleeps.note_timeout(scope)
    deadlines[:] = [entry for entry in deadlines if entry[1] > now]


def read_clock(original: Original) -> Any:
    if users_frame(sys._getframe(1), frozenset()) and (scope := active()):
        sleeps.note_timeout(scope)
    return original()
