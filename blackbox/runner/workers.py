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

    def start(self, ticket: object, work: Work, timeout: float, /) -> None:
        """Start the work, which is given up if it goes `timeout` seconds without a sign of life."""

    def finished(self) -> list[tuple[Any, Any]]:
        """Return the tickets of finished work with their results. Wait a moment if there are none yet."""

    def close(self) -> None: ...


class Inline:
    """One trial at a time in this very process, where there is no `fork`. Trials then share the agent's globals."""

    size = 1

    def __init__(self, budget: Meter) -> None:
        self._budget = budget
        self._done: list[tuple[Any, Any]] = []

    def start(self, ticket: object, work: Work, timeout: float) -> None:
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
    timeout: float
    last_heard: float


class Forked:
    def __init__(self, budget: Meter, size: int) -> None:
        self.size = size
        self._budget = budget
        self._children: dict[Connection, _Child] = {}
        self._after_fork = AfterFork()

    def start(self, ticket: object, work: Work, timeout: float) -> None:
        ours, theirs = Pipe()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pid = os.fork()
        if pid == 0:
            self._serve(work, theirs, ours)
        self._children[ours] = _Child(ticket, pid, timeout, time.monotonic())
        theirs.close()

    def _serve(self, work: Work, connection: Connection, other_end: Connection) -> NoReturn:
        try:
            for inherited in (other_end, *self._children):
                inherited.close()
            # Dozens of trials would each print what the agent prints.
            sys.stdin = sys.stdout = sys.stderr = void = open(os.devnull, "r+", errors="replace")  # noqa: SIM115
            for descriptor in (0, 1, 2):
                os.dup2(void.fileno(), descriptor)
            self._after_fork.reset()
            meter = _ParentsMeter(connection)
            try:
                result = work(meter)
            except BaseException as error:
                result = Lost(f"a worker failed with {values.describe(error)}")
            meter.send("done", (result, self._after_fork.loaded()))
        finally:
            os._exit(0)

    def finished(self) -> list[tuple[Any, Any]]:
        done = []
        ready = wait(list(self._children), timeout=0.1)
        for connection, child in list(self._children.items()):
            result = None
            if connection in ready:
                child.last_heard = time.monotonic()
                result = self._receive(connection)
            elif time.monotonic() - child.last_heard > child.timeout:
                result = Lost(f"a trial gave no sign of life for {child.timeout:.0f} s")
            if result is not None:
                self._end(connection)
                done.append((child.ticket, result))
        return done

    def _receive(self, connection: Connection) -> Any:
        try:
            what, content = connection.recv()
            if what == "admit":
                connection.send(self._budget.admit(content))
        except (EOFError, OSError):
            return Lost("a worker died")
        if what == "settle":
            self._budget.settle(content)
        elif what == "done":
            result, loaded = content
            self._after_fork.preload(loaded)
            return result
        return None

    def _end(self, connection: Connection) -> None:
        pid = self._children.pop(connection).pid
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        connection.close()

    def close(self) -> None:
        for connection in list(self._children):
            self._end(connection)


class _ParentsMeter:
    """The budget, as a worker reaches it."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.RLock()

    def send(self, what: str, content: Any) -> None:
        with self._lock:
            try:
                self._connection.send((what, content))
            except OSError:  # nobody is waiting for this trial any more
                os._exit(1)

    def admit(self, model: str) -> bool:
        with self._lock:
            self.send("admit", model)
            try:
                return bool(self._connection.recv())
            except (EOFError, OSError):
                os._exit(1)

    def settle(self, cost: float | None) -> None:
        self.send("settle", cost)
