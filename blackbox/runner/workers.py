"""Running trials side by side, each in its own copy of this process.

The process that found the agent is the warm worker: it has paid for the imports, and a fork of it starts in
milliseconds. Whatever a trial does to memory dies with it. A trial asks this process before each live model call, and
never touches the store, since SQLite's locks do not survive a fork.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NoReturn, Protocol

from blackbox.engine.budget import Meter
from blackbox.runner.after_fork import AfterFork
from blackbox.trace import values
from blackbox.trace.errors import UsageError

Work = Callable[[Meter], Any]


@dataclass
class Lost:
    """A worker died or hung."""

    why: str


class NoWorkers(UsageError):
    """No trial can be run at all, which says nothing about the run."""


class Workers(Protocol):
    size: int

    def start(self, ticket: object, work: Work, patience: float) -> None:
        """`patience` is how many seconds the work may go without a sign of life."""

    def finished(self) -> list[tuple[Any, Any]]:
        """Tickets with their results. Waits a moment if there are none yet."""

    def close(self) -> None: ...


class Inline:
    """One trial at a time in this very process, where there is no `fork`. Trials then share the agent's globals."""

    size = 1

    def __init__(self, budget: Meter) -> None:
        self._budget = budget
        self._done: list[tuple[Any, Any]] = []

    def start(self, ticket: object, work: Work, patience: float) -> None:
        self._done.append((ticket, work(self._budget)))

    def finished(self) -> list[tuple[Any, Any]]:
        done, self._done = self._done, []
        return done

    def close(self) -> None:
        pass


@dataclass
class _Child:
    ticket: object
    pid: int
    patience: float
    heard: float


class Forked:
    def __init__(self, budget: Meter, size: int) -> None:
        self.size = size
        self._budget = budget
        self._children: dict[Connection, _Child] = {}
        self._warmth = AfterFork()

    def start(self, ticket: object, work: Work, patience: float) -> None:
        ours, theirs = Pipe()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pid = os.fork()
        if pid == 0:
            self._serve(work, theirs, ours)
        self._children[ours] = _Child(ticket, pid, patience, time.monotonic())
        theirs.close()

    def _serve(self, work: Work, line: Connection, other_end: Connection) -> NoReturn:
        try:
            for connection in (other_end, *self._children):
                connection.close()
            # Dozens of trials would each print what the agent prints.
            sys.stdin = sys.stdout = sys.stderr = void = open(os.devnull, "r+", errors="replace")  # noqa: SIM115
            for descriptor in (0, 1, 2):
                os.dup2(void.fileno(), descriptor)
            self._warmth.wake()
            meter = _Remote(line)
            try:
                result = work(meter)
            except BaseException as error:
                result = Lost(f"a worker failed with {values.describe(error)}")
            meter.send("done", (result, self._warmth.gained()))
        finally:
            os._exit(0)

    def finished(self) -> list[tuple[Any, Any]]:
        done = []
        ready = wait(list(self._children), timeout=0.1)
        for line, child in list(self._children.items()):
            if line in ready:
                child.heard, result = time.monotonic(), self._hear(line)
            else:
                hung = time.monotonic() - child.heard > child.patience
                result = Lost(f"a trial gave no sign of life for {child.patience:.0f} s") if hung else None
            if result is not None:
                self._end(line)
                done.append((child.ticket, result))
        return done

    def _hear(self, line: Connection) -> Any:
        try:
            what, content = line.recv()
            if what == "admit":
                line.send(self._budget.admit(content))
        except (EOFError, OSError):
            return Lost("a worker died")
        if what == "settle":
            self._budget.settle(content)
        elif what == "done":
            self._warmth.take_in(content[1])
            return content[0]
        return None

    def _end(self, line: Connection) -> None:
        pid = self._children.pop(line).pid
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        line.close()

    def close(self) -> None:
        for line in list(self._children):
            self._end(line)


class _Remote:
    """The budget, as a worker reaches it."""

    def __init__(self, line: Connection) -> None:
        self._line = line
        self._lock = threading.RLock()

    def send(self, what: str, content: Any) -> None:
        with self._lock:
            try:
                self._line.send((what, content))
            except OSError:  # nobody is waiting for this trial any more
                os._exit(1)

    def admit(self, model: str) -> bool:
        with self._lock:
            self.send("admit", model)
            try:
                return bool(self._line.recv())
            except (EOFError, OSError):
                os._exit(1)

    def settle(self, cost: float | None) -> None:
        self.send("settle", cost)
