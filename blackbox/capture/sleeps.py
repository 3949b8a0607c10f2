"""Skipping the agent's sleeps in a re-run, where that changes nothing but how long it takes.

A recording keeps each sleep that ran to its end. A re-run does not sit through one of those, but waits until all that
came before its end has happened again, so every race ends as it did. A sleep that was cut short is slept for real.

A time-out is a race against the clock itself, which skipping would stop. So if one ran out in the recording, or the
agent read its event loop's clock, no sleep is skipped. In a fork, what follows is unknown, so a sleep is skipped only
before the change, and while nothing else is under way.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from blackbox.capture.frames import called_from, users_frame
from blackbox.capture.hooks import Original
from blackbox.engine.scope import Caller, Scope, active, within
from blackbox.engine.session import session_of
from blackbox.engine.sources import SLEPT, TIMED_OUT
from blackbox.engine.waiting import Waits, block
from blackbox.trace.user_code import is_users

# These sleep on the agent's behalf. One that retries may be all that a thread runs, with no user's code above.
_FORWARDING = frozenset({"asyncio", "anyio", "trio", "contextlib"})
_RETRYING = {"tenacity", "backoff", "stamina", "retry"}
# A sleep of up to this many seconds only lets others have a turn.
_MOMENT = 0.01


class Sleep:
    def __init__(self, scope: Scope, seconds: float, *, sync: bool, mark: str, has_deadline: bool = False) -> None:
        """Begin a sleep, whose end is marked as `mark`. `has_deadline` says that a time-out is running."""
        self._session = session_of(scope)
        self._caller = Caller(scope, sync=sync)
        self._mark = mark
        self._seconds = round(seconds, 2)
        self._label = scope.label("sleep") if scope.turn is None and seconds > _MOMENT else None
        self._session.steps.notice_sleep()
        if scope.lane and self._label:
            self._session.steps.notice_concurrency()
        self.is_skipped = self._may_skip(scope, has_deadline)

    def _may_skip(self, scope: Scope, has_deadline: bool) -> bool:
        replayer = self._session.replayer
        if not (self._label and replayer and self._session.rerun) or replayer.tape.has_timeouts:
            return False
        if not replayer.tracker.strict or replayer.order.off_recording:
            return False
        is_alone = replayer.order.lanes <= {scope.lane} if self._caller.on_loop else not replayer.order.lanes
        if self._session.rules.forks and (has_deadline or not is_alone):
            return False
        with self._session.lock:
            recorded = replayer.tape.take(scope.path, SLEPT, self._label, None)
        is_same = isinstance(recorded, float | int) and abs(recorded - self._seconds) <= 2 * _MOMENT
        return is_same and not _waits_for_outside()

    def end(self, *, wait: bool = True) -> Waits[None]:
        """Wait for the sleep's turn to end, and put it on record."""
        session = self._session
        if self.is_skipped and session.replayer:
            session.replayer.tape.skip(self._seconds)
        yield from session.mark(self._caller, self._mark, wait=wait)
        if self._label and not (session.closed or session.is_auxiliary):
            session.steps.keep_read(self._caller.scope, SLEPT, self._label, self._seconds)


def _waits_for_outside() -> bool:
    """Say whether an alarm is set or a program is running, either of which the sleep may be meant to wait for."""
    if not hasattr(os, "waitid"):
        return False
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return signal.getitimer(signal.ITIMER_REAL)[0] > 0
    return True


def note_timeout(scope: Scope) -> None:
    """Put on record that the run depended on how much time really passed."""
    session = session_of(scope)
    if not (session.closed or session.is_auxiliary or session.memo.get(TIMED_OUT)):
        session.memo[TIMED_OUT] = scope.turn is None
        session.steps.keep_read(scope, TIMED_OUT, "", True)


def mark_of(frame: FrameType | None, own_package: frozenset[str] = frozenset()) -> str | None:
    """Return how to mark the end of a sleep that was called from `frame`, or None if it is a library's own."""
    if users_frame(frame, own_package):
        return "timer"
    return "slept" if users_frame(frame, _FORWARDING) or called_from(_RETRYING, 3) else None


def sleep(original: Original, seconds: Any, /) -> None:
    scope = active()
    mark = mark_of(sys._getframe(1))
    if scope is None or scope.in_request or session_of(scope).closed or mark is None:
        original(seconds)
        return
    if not isinstance(seconds, float | int):
        original(seconds)
        block(Sleep(scope, 0.0, sync=True, mark=mark).end())
        return
    one = Sleep(scope, seconds, sync=True, mark=mark)
    if one.is_skipped:
        _wait_until_idle(original.function, seconds)
    else:
        original(seconds)
    block(one.end())


def _wait_until_idle(real_sleep: Callable[[float], None], seconds: float) -> None:
    """Sleep for as long as other threads are busy, since the agent may count on what they get done meanwhile."""
    if threading.active_count() == 1:
        return
    with within(None):
        for _ in range(round(seconds / _MOMENT)):
            before = time.process_time()
            real_sleep(_MOMENT)
            if time.process_time() - before < _MOMENT / 10:
                return


def read_loop_clock(original: Original, loop: Any) -> Any:
    frame = sys._getframe(3)
    if is_users(frame.f_globals) and (scope := active()):
        note_timeout(scope)
    return original(loop)
