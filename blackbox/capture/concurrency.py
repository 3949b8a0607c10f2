"""Following a run into its threads, pools, tasks and queues, and noting the moments that decide races among them."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import queue
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from blackbox.capture.patching import around, users_frame
from blackbox.engine.scope import Caller, Halt, Refused, Scope, active, current, within
from blackbox.engine.session import session_of
from blackbox.engine.waiting import block
from blackbox.trace.user_code import is_users

_WAITING = frozenset({"threading", "queue", "concurrent", "multiprocessing", "asyncio", "contextlib"})
_lanes: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


def lane_of(future: Any) -> str | None:
    return _lanes.get(future)


def _mark(scope: Scope, what: str, *, wait: bool) -> None:
    block(session_of(scope).mark(Caller(scope, sync=True), what, wait=wait))


def _innermost(work: Any) -> Any:
    while isinstance(work, functools.partial):
        work = work.args[0] if _context_of(work) and work.args else work.func
    return work


def _context_of(work: Any) -> contextvars.Context | None:
    """`asyncio.to_thread` and careful users hand over `context.run`, whose copy of the scope would hide the lane's."""
    owner = getattr(work.func if isinstance(work, functools.partial) else work, "__self__", None)
    return owner if isinstance(owner, contextvars.Context) else None


def _lane_for(scope: Scope, work: Any) -> tuple[Scope, bool]:
    """A lane for the work, and whether that is the user's code, whose end matters even if it makes no call."""
    work = _innermost(work)
    frame = getattr(work, "cr_frame", None)
    namespace = frame.f_globals if frame else getattr(work, "__globals__", None)
    name = getattr(work, "__qualname__", None) or type(work).__qualname__
    matters = namespace is not None and is_users(namespace)
    if matters:
        session_of(scope).steps.notice_concurrency()
    return scope.spawn(str(name)), matters


def _in_lane(lane: Scope, matters: bool, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if context := _context_of(work):
        with contextlib.suppress(RuntimeError):
            context.run(current.set, lane)
    with within(lane):
        try:
            return work(*args, **kwargs)
        finally:
            if matters or lane.used:
                _mark(lane, "done", wait=True)


def _start(original: Any, thread: threading.Thread) -> Any:
    scope = active()
    if scope is None or scope.in_request or thread.ident is not None:
        return original(thread)
    run = thread.run
    lane, matters = _lane_for(scope, getattr(thread, "_target", None) or getattr(thread, "function", None) or run)

    def run_in_lane() -> None:
        vars(thread).pop("run", None)
        try:
            _in_lane(lane, matters, run)
        except (Halt, Refused):
            pass
        finally:
            session_of(lane).lane_ended(lane.lane)

    vars(thread)["run"] = run_in_lane
    with within(None):
        return original(thread)


def _submit(original: Any, pool: ThreadPoolExecutor, work: Any, /, *args: Any, **kwargs: Any) -> Any:
    scope = active()
    if scope is None:
        return original(pool, work, *args, **kwargs)
    lane, matters = _lane_for(
        scope, args[0] if args and not isinstance(work, functools.partial) and _context_of(work) else work
    )
    with within(None):  # the pool's threads belong to no run
        future = original(pool, _in_lane, lane, matters, work, *args, **kwargs)
        future.add_done_callback(lambda _: session_of(lane).lane_ended(lane.lane))
    _lanes[future] = lane.lane
    return future


def _add_done_callback(original: Any, future: Future[Any], fn: Any) -> Any:
    scope = active()
    if scope is None:
        return original(future, fn)

    def call(done: Future[Any]) -> None:
        with within(scope), contextlib.suppress(Halt):
            fn(done)

    return original(future, call)


def _create_task(original: Any, loop: asyncio.AbstractEventLoop, coro: Any, **kwargs: Any) -> Any:
    context = kwargs.get("context")
    scope = context.get(current) if context else current.get()
    if scope is None or scope.session.released or scope.in_request:
        return original(loop, coro, **kwargs)
    lane, matters = _lane_for(scope, coro)
    if context:
        with contextlib.suppress(RuntimeError):
            context.run(current.set, lane)
    with within(lane):
        task = original(loop, coro, **kwargs)
    session, _lanes[task] = session_of(lane), lane.lane
    rouse = functools.partial(loop.call_soon_threadsafe, task.cancel)
    if session.may_halt:
        session.stop.rousers.add(rouse)

    def done(task: asyncio.Task[Any]) -> None:
        session.stop.rousers.discard(rouse)
        if session.may_halt and (session.halted or session.closed) and not task.cancelled():
            task.exception()  # or the loop would log that nobody looked at the `Halt`
        if matters or lane.used:
            _mark(lane, "done", wait=False)
        session.lane_ended(lane.lane)

    task.add_done_callback(done, context=contextvars.Context())
    return task


# Timers. A served call answers at once, so it would beat a time-out that it really lost to.


def _call_at(original: Any, loop: Any, when: float, callback: Any, *args: Any, **kwargs: Any) -> Any:
    scope = active()
    if scope is None or scope.in_request or not users_frame(sys._getframe(1), _WAITING):
        return original(loop, when, callback, *args, **kwargs)

    if getattr(callback, "__name__", None) == "_set_result_unless_cancelled":  # asyncio.sleep
        session_of(scope).steps.notice_sleep()

    def expired(*args: Any) -> None:
        _mark(scope, "timer", wait=False)
        callback(*args)

    return original(loop, when, expired, *args, **kwargs)


def _wait(original: Any, condition: threading.Condition, timeout: float | None = None) -> Any:
    scope = active()
    if scope is None or scope.foreign or scope.in_request:
        return original(condition, timeout)
    roused = []

    def rouse() -> None:
        with condition:
            roused.append(True)
            condition.notify_all()

    session_of(scope).stop.rousers.add(rouse)
    session_of(scope).waiting.add(rouse)
    try:
        notified = original(condition, timeout)
    finally:
        session_of(scope).stop.rousers.discard(rouse)
        session_of(scope).waiting.discard(rouse)
    if roused:
        raise Halt
    if not notified and timeout and users_frame(sys._getframe(1), _WAITING):
        _mark(scope, "timer", wait=False)
    return notified


def _join(original: Any, thread: threading.Thread, timeout: float | None = None) -> None:
    original(thread, timeout)
    if timeout and (scope := active()) and thread.is_alive() and users_frame(sys._getframe(1), _WAITING):
        _mark(scope, "timer", wait=False)


# Queues. A worker may be older than the run, or serve several, so the scope travels with each item.

_sent: weakref.WeakKeyDictionary[Any, dict[int, deque[Scope]]] = weakref.WeakKeyDictionary()


def _put(original: Any, channel: Any, item: Any, *args: Any, **kwargs: Any) -> Any:
    scope = active()
    if scope and not scope.in_request and item is not None:
        _sent.setdefault(channel, {}).setdefault(id(item), deque()).append(scope.spawn("queued"))
    return original(channel, item, *args, **kwargs)


def _get(original: Any, channel: Any, *args: Any, **kwargs: Any) -> Any:
    item = original(channel, *args, **kwargs)
    mine, waiting = current.get(), _sent.get(channel, {}) if _sent else {}
    sent = None
    if scopes := waiting.get(id(item)):
        sent = scopes.popleft()
        if not scopes:
            waiting.pop(id(item), None)
    if mine and mine.queue is channel and mine.path == mine.lane:
        session_of(mine).lane_ended(mine.lane)
        _serve(channel, sent, foreign=mine.foreign or not sent or sent.session is not session_of(mine), own=mine)
    elif sent and _is_idle(mine):
        _serve(channel, sent, foreign=True, own=None)
    elif (
        sent and mine and mine.lane and not mine.used and (session_of(mine), mine.turn) == (session_of(sent), sent.turn)
    ):
        _serve(channel, sent, foreign=False, own=mine)
    elif sent:
        session_of(sent).lane_ended(sent.lane)
    return item


def _is_idle(scope: Scope | None) -> bool:
    if scope is not None:
        return session_of(scope).closed or session_of(scope).is_auxiliary
    return threading.current_thread() is not threading.main_thread() or asyncio._get_running_loop() is not None


def _serve(channel: Any, sent: Scope | None, *, foreign: bool, own: Scope | None) -> None:
    if sent:
        sent.queue, sent.foreign = channel, foreign
        current.set(sent)
    elif own and own.foreign:
        current.set(None)


def install() -> None:
    around(threading.Thread, "start", _start)
    around(threading.Thread, "join", _join)
    around(threading.Condition, "wait", _wait)
    around(ThreadPoolExecutor, "submit", _submit)
    around(Future, "add_done_callback", _add_done_callback)
    around(asyncio.BaseEventLoop, "create_task", _create_task)
    around(asyncio.BaseEventLoop, "call_at", _call_at)
    # Not the last-in, first-out kinds: those pool resources, such as connections, rather than carry work.
    for kind in (queue.Queue, queue.PriorityQueue, asyncio.Queue, asyncio.PriorityQueue):
        around(kind, "_put", _put)
        around(kind, "_get", _get)
    for name in ("put", "put_nowait"):
        around(queue.SimpleQueue, name, _put)
    for name in ("get", "get_nowait"):
        around(queue.SimpleQueue, name, _get)
