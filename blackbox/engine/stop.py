"""Ending a run from outside the agent, and keeping the reason."""

from __future__ import annotations

import _thread
import contextlib
import time
from collections.abc import Callable
from typing import NoReturn

from blackbox.engine.log import EventLog
from blackbox.engine.scope import Halt, Refused, Scope
from blackbox.trace.errors import Divergence
from blackbox.trace.events import Finished

# Code that catches `Refused` and tries again for ever still has to stop.
_MAX_GENTLE_UNWINDS = 1000


class StopSignal:
    """Once it is `halted`, each later call unwinds the agent, and whatever waits is roused."""

    def __init__(self, log: EventLog) -> None:
        self.halted = False
        # How the run ends, now that this is out of the agent's hands.
        self.ending: Finished | None = None
        self.divergence: Divergence | None = None
        # What a check or a script tried to do and was refused. That does not halt it.
        self.refused: str | None = None
        # Ways to rouse the agent's blocked threads and tasks, should it hang on a worker that `Halt` ended.
        self.wakers: set[Callable[[], object]] = set()
        self._log = log
        self._wake_waiters: Callable[[], None] | None = None
        self._end_process: Callable[[], None] | None = None
        self._unwinds = 0

    @property
    def is_over(self) -> bool:
        return self.halted or self._log.closed

    def wakes(self, waiters: Callable[[], None]) -> None:
        """Have this called, with the lock held, to wake those who wait inside the engine."""
        self._wake_waiters = waiters

    def ends_process(self, end: Callable[[], None] | None) -> None:
        """Have this called to end the process that makes the calls, if the run is one."""
        self._end_process = end

    def request(self, ending: Finished | None = None) -> None:
        """End the run. Only the first request says how."""
        with self._log.lock:
            if not self.is_over:
                self.halted, self.ending = True, ending
                _thread.start_new_thread(self._rouse_until_closed, ())
            if self._wake_waiters:
                self._wake_waiters()
        if self._end_process:
            self._end_process()

    def overrule(self, ending: Finished) -> None:
        """Give another ending to a run whose agent has come to its own."""
        if not self.halted:
            self.halted, self.ending = True, ending

    def halt(self, ending: Finished | None, scope: Scope) -> NoReturn:
        """End the run, and unwind the code that runs in this scope."""
        self.request(ending)
        self.unwind(scope)

    def record_divergence(self, divergence: Divergence) -> None:
        self.divergence = divergence

    def refuse(self, scope: Scope, what: str) -> NoReturn:
        """Keep code that is no part of the re-run from doing one thing. It may catch the error and go on."""
        self.refused = what
        self.unwind(scope, f"During a re-run, Blackbox does not let this code {what}.", gently=True)

    def unwind_if_over(self, scope: Scope) -> None:
        if self.is_over:
            self.unwind(scope)

    def unwind(self, scope: Scope, message: str = "Blackbox has ended this run.", *, gently: bool = False) -> NoReturn:
        self._unwinds += 1
        if (gently or scope.queue) and self._unwinds < _MAX_GENTLE_UNWINDS:
            raise Refused(message)
        raise Halt(message)

    def _rouse_until_closed(self) -> None:
        while True:
            time.sleep(1.0)
            if self._log.closed:
                return
            for rouse in list(self.wakers):
                with contextlib.suppress(Exception):
                    rouse()
