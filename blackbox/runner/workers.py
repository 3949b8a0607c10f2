"""Running trials side by side, each in its own copy of the process that found the agent.

That process has paid for the imports, and a fork of it starts in milliseconds. Whatever a trial does to memory and to
files dies with it. A trial asks the caller before each live model call, and never touches the store.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, Protocol

from blackbox.capture.revival import LostThreads
from blackbox.engine.budget import Meter
from blackbox.runner.after_fork import AfterFork, Loaded
from blackbox.runner.line import ToParent
from blackbox.sandbox import confinement, process
from blackbox.trace import values
from blackbox.trace.errors import UsageError

# It is called in the worker, with whatever the workers were made to give it.
Work = Callable[[Any], Any]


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


class OneByOne:
    """Does each piece of work as it is started, where it cannot be done in a fork."""

    size = 1

    def __init__(self, do: Callable[[Work, float], Any]) -> None:
        self._do = do
        self._done: list[tuple[Any, Any]] = []

    def start(self, ticket: object, work: Work, timeout: float) -> None:
        self._done.append((ticket, self._do(work, timeout)))

    def finished(self) -> list[tuple[Any, Any]]:
        done, self._done = self._done, []
        return done

    def close(self) -> None:
        pass


class Forks(Protocol):
    """Makes and ends workers, in this process or in another."""

    def fork(self, work: Work, connection: Connection, others: Iterable[Connection] = (), /) -> int:
        """Return the id of a worker that answers on `connection`. It is not to keep the `others` open."""

    def end(self, pid: int, is_idle: bool, loaded: Loaded | None, /) -> None: ...


class ForksOfThisProcess:
    def __init__(self, argument: Callable[[Meter], Any]) -> None:
        """`argument` makes what the work is called with, from the worker's way to the budget."""
        self._argument = argument
        self._after_fork = AfterFork()
        # By worker, the folder of its private files.
        self._folders: dict[int, str | None] = {}
        self._dying: list[int] = []

    def fork(self, work: Work, connection: Connection, others: Iterable[Connection] = ()) -> int:
        trial = confinement.current.for_trial() if confinement.current else None
        threads = LostThreads()

        def enter() -> None:
            for other in others:
                other.close()
            if trial:
                try:
                    trial.enter_as_trial({connection.fileno()})
                except OSError as error:
                    connection.send(("done", (Lost(f"a trial could not be confined ({error})"), None)))
                    raise

        pid = process.fork(enter, lambda: self._serve(work, ToParent(connection), threads))
        self._folders[pid] = trial.folder if trial else None
        return pid

    def _serve(self, work: Work, parent: ToParent, threads: LostThreads) -> None:
        process.silence()
        threads.release_locks()
        self._after_fork.reset()
        try:
            if confinement.current:
                threads.start()
            result = work(self._argument(parent))
        except BaseException as error:
            result = Lost(f"a worker failed with {values.describe(error)}")
        process.end_descendants()
        parent.send("done", (result, self._after_fork.loaded()))

    def end(self, pid: int, is_idle: bool, loaded: Loaded | None) -> None:
        process.kill(pid, is_idle=is_idle)
        self._after_fork.preload(loaded)
        # It takes the system a while to take a worker's mounts down, and the next trial need not wait for that.
        self._dying.append(pid)
        self._reap(os.WNOHANG if confinement.current else 0)

    def _reap(self, options: int) -> None:
        for pid in list(self._dying):
            with contextlib.suppress(ChildProcessError):
                if os.waitpid(pid, options)[0] == 0:
                    continue
            self._dying.remove(pid)
            if folder := self._folders.pop(pid):
                confinement.remove_folder(folder)


@dataclass
class _Child:
    ticket: object
    forks: Forks
    pid: int
    timeout: float
    last_heard: float
    loaded: Loaded | None = None
    is_idle: bool = False


class Forked:
    def __init__(self, forks: Forks, budget: Meter, size: int) -> None:
        self.size = size
        self._forks = forks
        self._budget = budget
        self._children: dict[Connection, _Child] = {}

    def start(self, ticket: object, work: Work, timeout: float, forks: Forks | None = None) -> None:
        """Start the work, in a fork of another process than the usual one if `forks` is given."""
        forks = forks or self._forks
        ours, theirs = Pipe()
        with theirs:
            pid = forks.fork(work, theirs, (ours, *self._children))
        self._children[ours] = _Child(ticket, forks, pid, timeout, time.monotonic())

    def finished(self) -> list[tuple[Any, Any]]:
        done = []
        ready = wait(list(self._children), timeout=0.1)
        for connection, child in list(self._children.items()):
            result = None
            if connection in ready:
                child.last_heard = time.monotonic()
                result = self._receive(connection, child)
            elif time.monotonic() - child.last_heard > child.timeout:
                result = Lost(f"a trial gave no sign of life for {child.timeout:.0f} s")
            if result is not None:
                self._end(connection)
                done.append((child.ticket, result))
        return done

    def has_work_in(self, forks: Forks) -> bool:
        return any(child.forks is forks for child in self._children.values())

    def _receive(self, connection: Connection, child: _Child) -> Any:
        try:
            kind, content = connection.recv()
            if kind == "admit":
                connection.send(self._budget.admit(content))
        except (EOFError, OSError):
            return Lost("a worker died")
        if kind == "settle":
            self._budget.settle(content)
        elif kind == "done":
            result, child.loaded = content
            child.is_idle = True
            return result
        return None

    def _end(self, connection: Connection) -> None:
        child = self._children.pop(connection)
        with connection:
            child.forks.end(child.pid, child.is_idle, child.loaded)

    def close(self) -> None:
        for connection in list(self._children):
            self._end(connection)
