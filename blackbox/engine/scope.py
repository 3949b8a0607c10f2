"""Where the running code stands in a run.

A scope travels in a context variable. Each thread or task that an agent starts is a lane, named after the code that
started it rather than after the thread that happens to run it, so the same lane has the same name in a re-run.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from blackbox.engine.call import Turn
    from blackbox.engine.session import Session


class Halt(BaseException):
    """Unwinds an agent whose re-run is over. Not an `Exception`, so that SDKs do not retry it nor agents catch it.

    The reason is kept by the session: catching this anyway changes nothing, and every later call raises it again.
    """


class Refused(PermissionError):
    """`Halt` for code that should survive it: a worker that serves a queue, a library that phones home on import."""


class Scope:
    def __init__(self, session: Session, path: str = "", lane: str = "", turn: Turn | None = None) -> None:
        self.session = session
        # Unique in the run: changes on entering a lane or a step.
        self.path = path
        self.lane = lane
        # The step that this code runs inside.
        self.turn = turn
        # The queue from which a worker took this scope with an item, and whether that worker is not the run's own.
        self.queue: object = None
        self.foreign = False
        # Which of several agents is running here.
        self.agent: str | None = None
        # For work that Blackbox itself has let through.
        self.trusted = False
        self._counters: dict[str, Iterator[int]] = defaultdict(itertools.count)

    def label(self, name: str) -> str:
        """`name` with the number of times that it has been used here."""
        return f"{name} {next(self._counters[name])}"

    @property
    def used(self) -> bool:
        return bool(self._counters)

    def _below(self, name: str) -> str:
        return hashlib.blake2s(f"{self.path}/{self.label(name)}".encode(errors="replace"), digest_size=5).hexdigest()

    def spawn(self, name: str) -> Scope:
        path = self._below(name)
        self.session.lane_started(path)
        lane = Scope(self.session, path, path, self.turn)
        lane.agent = self.agent
        return lane

    def enter(self, turn: Turn) -> Scope:
        inner = Scope(self.session, self._below(f"step {turn.call.name}"), self.lane, turn)
        inner.queue, inner.foreign, inner.agent = self.queue, self.foreign, self.agent
        return inner

    @property
    def in_request(self) -> bool:
        """Inside an HTTP call, where whatever happens is the client's own business."""
        return self.turn is not None and self.turn.call.over_http

    @property
    def online(self) -> bool:
        """Whether code here may reach outside the process."""
        return self.trusted or (self.turn.online if self.turn else self.session.online)


current: ContextVar[Scope | None] = ContextVar("blackbox_scope", default=None)


def active() -> Scope | None:
    """The scope that governs the running code. A recording lets go once it ends; a re-run never does."""
    scope = current.get()
    return None if scope is None or scope.session.released else scope


def instrumented() -> Scope | None:
    """The active scope, if clients and tools that nobody has wrapped are to be recorded in it."""
    scope = active()
    return scope if scope and scope.session.instrumented else None


@contextlib.contextmanager
def within(scope: Scope | None) -> Iterator[None]:
    token = current.set(scope)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # a dropped generator is closed from whatever context collects it
            current.reset(token)
