"""Bringing back, in a confined process, what the fork left behind: pools, event loops and worker threads."""

from __future__ import annotations

import _thread
import asyncio
import contextlib
import gc
import queue
import selectors
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

from blackbox.capture.hooks import Original
from blackbox.engine.scope import within
from blackbox.engine.session import running_reruns
from blackbox.sandbox import confinement
from blackbox.trace.user_code import is_users

_STALL_SECONDS = 1.0
_WAITS_FOR_WORK = {("queue", "get"), ("blackbox.capture.queues", "get"), ("asyncio.base_events", "run_forever")}


def start_thread(original: Original, thread: threading.Thread) -> Any:
    """Confine a new process before a library's handler for forks starts a thread in it, or the thread would be free."""
    confinement.enter_if_pending()
    return original(thread)


def submit_to_threads(original: Original, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not pool._shutdown and not all(thread.is_alive() for thread in list(pool._threads)):
        reset_thread_pool(pool)
    return original(pool, *args, **kwargs)


def reset_thread_pool(pool: Any) -> None:
    vars(pool).update(_threads=set(), _idle_semaphore=threading.Semaphore(0), _work_queue=queue.SimpleQueue())


def submit_to_processes(original: Original, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
    manager = pool._executor_manager_thread
    if manager and not manager.is_alive() and not pool._broken:
        type(pool).__init__(pool, pool._max_workers, pool._mp_context, pool._initializer, pool._initargs)
    return original(pool, *args, **kwargs)


def use_pool(original: Original, pool: Any) -> Any:
    if pool._state == "RUN" and not pool._worker_handler.is_alive():
        pool.__init__(pool._processes, pool._initializer, pool._initargs, pool._maxtasksperchild, pool._ctx)
    return original(pool)


def run_loop(original: Original, loop: Any) -> Any:
    _rewire(loop)
    return original(loop)


def _rewire(loop: Any) -> None:
    """Give a loop from before the fork a selector of its own, and a way to be woken."""
    from blackbox.sandbox.inherited import was_cut

    if getattr(loop, "_ssock", None) and was_cut(loop._ssock):
        loop._selector = selectors.DefaultSelector()
        loop._make_self_pipe()


def take_over_loop(loop: Any, task: asyncio.Task[Any] | None) -> None:
    """Make a loop that was running at the fork ready to run again, without the work that others had on it."""
    loop._thread_id = None
    _rewire(loop)
    loop._ready.clear()
    loop._scheduled.clear()
    if task:
        with contextlib.suppress(RuntimeError):
            asyncio.tasks._leave_task(loop, task)


class LostThreads:
    """The user's threads, which a fork will lack. Make this just before forking.

    One that waits for a queue or runs an event loop starts again at once, since it does only what it is given. Another
    daemon may do work of its own, so it starts again only if the re-run stalls, as it would while waiting for it.
    """

    def __init__(self) -> None:
        self._idle: list[Callable[[], None]] = []
        self._daemons: list[Callable[[], None]] = []
        self._may_hold_locks = False
        frames = sys._current_frames()
        for thread in threading.enumerate():
            if thread is not threading.current_thread() and thread.ident in frames:
                stack = [frame for frame, _ in traceback.walk_stack(frames[thread.ident])]
                self._may_hold_locks |= any(is_users(frame.f_globals) for frame in stack)
                if thread is not threading.main_thread():
                    self._note(thread, stack)

    def _note(self, thread: threading.Thread, stack: list[FrameType]) -> None:
        function = type(thread).run
        if function is threading.Thread.run:
            function = getattr(thread, "_target", None) or function
        if not (_is_users_function(function) or getattr(function, "__name__", "") == "run_forever"):
            return
        args, kwargs = vars(thread).get("_args", ()), vars(thread).get("_kwargs")
        if function is type(thread).run:
            args, kwargs = (thread,), None
        calls = {(frame.f_globals.get("__name__"), frame.f_code.co_name): frame for frame in stack}
        waiting = calls.get(("threading", "wait"))
        looping = calls.get(("asyncio.base_events", "run_forever"))
        condition = stack[0].f_locals.get("self") if waiting else None
        loop = looping.f_locals["self"] if looping else None

        def start_again() -> None:
            if isinstance(condition, threading.Condition):  # or the lost thread would be the one that is woken
                vars(condition)["_waiters"].clear()
            if loop:
                take_over_loop(loop, None)
            threading.Thread(None, function, thread.name, args, kwargs, daemon=True).start()

        if calls.keys() & _WAITS_FOR_WORK:
            self._idle.append(start_again)
        elif thread.daemon:
            self._daemons.append(start_again)

    def release_locks(self) -> None:
        """Release the locks that these threads held, for which the agent would wait for ever. Call this first."""
        if not self._may_hold_locks:  # the search is slow in a large process
            return
        own = getattr(threading.current_thread(), "_tstate_lock", None)
        for lock in gc.get_objects():
            if type(lock) is _thread.LockType and lock.locked() and lock is not own:
                lock.release()
            elif type(lock) is _thread.RLock and not lock._is_owned():  # type: ignore[attr-defined]
                lock._at_fork_reinit()  # type: ignore[attr-defined]

    def start(self) -> None:
        with within(None):
            for start_again in self._idle:
                start_again()
            if self._daemons:
                threading.Thread(target=self._start_daemons_on_stall, daemon=True).start()

    def _start_daemons_on_stall(self) -> None:
        earlier = None
        while True:
            time.sleep(_STALL_SECONDS / 2)
            trace = running_reruns[-1].trace if running_reruns else None
            is_quiet = trace and not any(step.status == "started" and step.api for step in trace.steps)
            now = len(trace.events) if trace and is_quiet else None
            if now is not None and now == earlier:
                break
            earlier = now
        for start_again in self._daemons:
            start_again()


def _is_users_function(function: Any) -> bool:
    return is_users(getattr(function, "__globals__", {"__name__": "threading"}))


def has_users_threads() -> bool:
    """Say whether threads of the user's are alive, which a forked worker would lack and might wait for."""
    return any(_is_users_function(getattr(thread, "_target", None) or thread.run) for thread in threading.enumerate())
