"""Following a run into its threads, pools and tasks, and noting the moments that decide races among them."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import sys
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from blackbox.capture import access, sleeps
from blackbox.capture.frames import users_frame
from blackbox.capture.hooks import Original
from blackbox.engine.scope import Caller, Halt, Refused, Scope, active, current, within
from blackbox.engine.session import session_of
from blackbox.engine.waiting import block, drive
from blackbox.trace.user_code import is_users

_WAITING_PACKAGES = frozenset({"threading", "queue", "concurrent", "multiprocessing", "asyncio", "contextlib"})
_lanes_of_futures: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


class NewLane(NamedTuple):
    scope: Scope
    # The end of the user's own code matters even if that code makes no call.
    runs_users_code: bool

    def mark_end(self, *, wait: bool) -> None:
        if self.runs_users_code or self.scope.used:
            _mark(self.scope, "done", wait=wait)

    def close(self) -> None:
        access.forget_lane(self.scope)
        session_of(self.scope).lane_ended(self.scope.lane)


def lane_of(future: Any) -> str | None:
    return _lanes_of_futures.get(future)


def _mark(scope: Scope, what: str, *, wait: bool) -> None:
    block(session_of(scope).mark(Caller(scope, sync=True), what, wait=wait))


def _context_of(work: Any) -> contextvars.Context | None:
    """Return the context if the work is `context.run`, as from `asyncio.to_thread`. Its scope would hide the lane's."""
    function = work.func if isinstance(work, functools.partial) else work
    owner = getattr(function, "__self__", None)
    return owner if isinstance(owner, contextvars.Context) else None


def _set_scope_in(context: contextvars.Context | None, scope: Scope) -> None:
    if context:
        with contextlib.suppress(RuntimeError):  # the context is in use
            context.run(current.set, scope)


def open_lane(scope: Scope, work: Any) -> NewLane:
    """Start a lane that is named after the function or coroutine which it runs."""
    while isinstance(work, functools.partial):
        work = work.args[0] if _context_of(work) and work.args else work.func
    frame = getattr(work, "cr_frame", None)
    namespace = frame.f_globals if frame else getattr(work, "__globals__", None)
    runs_users_code = namespace is not None and is_users(namespace)
    if runs_users_code:
        session_of(scope).steps.notice_concurrency()
    name = getattr(work, "__qualname__", None) or type(work).__qualname__
    lane = scope.spawn(str(name))
    access.note_lane(scope, lane, runs_users_code)
    return NewLane(lane, runs_users_code)


def run_in_lane(lane: NewLane, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    _set_scope_in(_context_of(work), lane.scope)
    with within(lane.scope):
        try:
            return work(*args, **kwargs)
        finally:
            lane.mark_end(wait=True)


def start_thread(original: Original, thread: threading.Thread) -> Any:
    scope = active()
    if scope is None or scope.in_request or thread.ident is not None:
        return original(thread)
    run = thread.run
    lane = open_lane(scope, getattr(thread, "_target", None) or getattr(thread, "function", None) or run)

    def run_thread() -> None:
        vars(thread).pop("run", None)
        try:
            run_in_lane(lane, run)
        except (Halt, Refused):
            pass
        finally:
            lane.close()

    vars(thread)["run"] = run_thread
    with within(None):
        return original(thread)


def submit(original: Original, pool: ThreadPoolExecutor, work: Any, /, *args: Any, **kwargs: Any) -> Any:
    scope = active()
    if scope is None:
        return original(pool, work, *args, **kwargs)
    # In `submit(context.run, function)`, it is the function that names the lane.
    runs_in_context = args and not isinstance(work, functools.partial) and _context_of(work)
    lane = open_lane(scope, args[0] if runs_in_context else work)
    with within(None):  # the pool's threads belong to no run
        future = original(pool, run_in_lane, lane, work, *args, **kwargs)
        future.add_done_callback(lambda _: lane.close())
    _lanes_of_futures[future] = lane.scope.lane
    return future


def add_done_callback(original: Original, future: Future[Any], fn: Any) -> Any:
    scope = active()
    if scope is None:
        return original(future, fn)

    def call_in_scope(done: Future[Any]) -> None:
        with within(scope), contextlib.suppress(Halt):
            fn(done)

    return original(future, call_in_scope)


def create_task(original: Original, loop: asyncio.AbstractEventLoop, coro: Any, **kwargs: Any) -> Any:
    context = kwargs.get("context")
    scope = context.get(current) if context else current.get()
    if scope is None or scope.session.released or scope.in_request:
        return original(loop, coro, **kwargs)
    session = session_of(scope)
    lane = open_lane(scope, coro)
    _set_scope_in(context, lane.scope)
    with within(lane.scope):
        task = original(loop, coro, **kwargs)
    _lanes_of_futures[task] = lane.scope.lane
    cancel = functools.partial(loop.call_soon_threadsafe, task.cancel)
    if session.may_halt:
        session.stop.wakers.add(cancel)

    def on_done(task: asyncio.Task[Any]) -> None:
        session.stop.wakers.discard(cancel)
        if session.may_halt and (session.halted or session.closed) and not task.cancelled():
            task.exception()  # or the loop would log that nobody looked at the `Halt`
        lane.mark_end(wait=False)
        lane.close()

    task.add_done_callback(on_done, context=contextvars.Context())
    return task


# Timers. A served call answers at once, so it would beat a time-out that it really lost to.


def _is_users_timer() -> bool:
    return users_frame(sys._getframe(2), _WAITING_PACKAGES) is not None


def _time_out(scope: Scope) -> None:
    sleeps.note_timeout(scope)
    _mark(scope, "timer", wait=False)


def call_at(original: Original, loop: Any, when: float, callback: Any, *args: Any, **kwargs: Any) -> Any:
    scope = active()
    if scope is None or scope.in_request:
        return original(loop, when, callback, *args, **kwargs)
    is_sleep = getattr(callback, "__name__", None) == "_set_result_unless_cancelled"
    if is_sleep and (mark := sleeps.mark_of(sys._getframe(1), _WAITING_PACKAGES)):
        has_deadline = any(not timer.cancelled() for timer in loop._scheduled)
        sleep = sleeps.Sleep(scope, min(when - loop.time(), 1e9), sync=False, mark=mark, has_deadline=has_deadline)

        def on_waking(*args: Any) -> None:
            drive(sleep.end(wait=sleep.is_skipped), loop, lambda: callback(*args))

        return original(loop, loop.time() if sleep.is_skipped else when, on_waking, *args, **kwargs)
    is_users_timer = _is_users_timer()

    def on_expiry(*args: Any) -> None:
        if is_users_timer:
            _time_out(scope)
        else:
            sleeps.note_timeout(scope)
        callback(*args)

    return original(loop, when, on_expiry, *args, **kwargs)


def wait_for_condition(original: Original, condition: threading.Condition, timeout: float | None = None) -> Any:
    """Wait as usual, but unwind if the run is halted meanwhile."""
    scope = active()
    if scope is None or scope.foreign or scope.in_request:
        return original(condition, timeout)
    session = session_of(scope)
    halted = False

    def wake() -> None:
        nonlocal halted
        with condition:
            halted = True
            condition.notify_all()

    session.stop.wakers.add(wake)
    session.waiting.add(wake)
    try:
        notified = original(condition, timeout)
    finally:
        session.stop.wakers.discard(wake)
        session.waiting.discard(wake)
    if halted:
        raise Halt
    if timeout and not notified and _is_users_timer():
        _time_out(scope)
    return notified


def join_thread(original: Original, thread: threading.Thread, timeout: float | None = None) -> None:
    original(thread, timeout)
    if timeout and (scope := active()) and thread.is_alive() and _is_users_timer():
        _time_out(scope)
