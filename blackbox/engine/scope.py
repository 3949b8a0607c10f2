"""Where the running code stands in a run: its lane, and the call that it is inside.

A scope travels in a context variable. Each thread or task that an agent starts is a lane, named after the code that
started it rather than after the thread that happens to run it, so the same lane has the same name in a re-run.
"""

from __future__ import annotations

import _thread
import asyncio
import contextlib
import hashlib
import itertools
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, Literal, Protocol

from blackbox.engine.call import Call
from blackbox.engine.call_sites import Line, running_lines
from blackbox.trace.content import Blob, Request
from blackbox.trace.providers import Reply
from blackbox.trace.step import Step


class Halt(BaseException):
    """Unwinds an agent whose run is over. Not an `Exception`, so that SDKs do not retry it nor agents catch it.

    The reason is kept by the session: catching this anyway changes nothing, and every later call raises it again.
    """


class Refused(PermissionError):
    """`Halt` for code that should survive it: a worker that serves a queue, a library that phones home on import."""


class ScopeOwner(Protocol):
    """The little that a scope knows of its session. `session.session_of` gives the whole."""

    @property
    def online(self) -> bool: ...

    @property
    def released(self) -> bool: ...

    @property
    def instrumented(self) -> bool: ...

    def lane_started(self, lane: str) -> None: ...


class Scope:
    def __init__(self, session: ScopeOwner, path: str = "", lane: str = "", turn: Turn | None = None) -> None:
        self.session = session
        # Unique in the run: changes on entering a lane or a step.
        self.path = path
        self.lane = lane
        # The step that this code runs inside.
        self.turn = turn
        # Inside an HTTP call, whatever happens is the client's own business.
        self.in_request: bool = turn is not None and turn.call.over_http
        # The queue from which a worker took this scope with an item, and whether that worker is not the run's own.
        self.queue: object = None
        self.foreign = False
        # Which of several agents is running here.
        self.agent: str | None = None
        # The user's lines that were running when its lane was started.
        self.started_by: tuple[Line, ...] = ()
        # For work that Blackbox itself has let through.
        self.trusted = False
        self._counters: dict[str, Iterator[int]] = defaultdict(itertools.count)

    def label(self, name: str) -> str:
        """Return `name` with the number of times that it has been used here."""
        return f"{name} {next(self._counters[name])}"

    @property
    def used(self) -> bool:
        # The loop closes a dropped async generator in a task, and a live stream drops more of them than a served one.
        return bool(self._counters.keys() - {"async_generator_athrow"})

    def spawn(self, name: str) -> Scope:
        """Return the scope of a new lane that this code starts."""
        path = self._path_below(name)
        self.session.lane_started(path)
        lane = Scope(self.session, path, path, self.turn)
        lane.agent = self.agent
        lane.started_by = running_lines(self.started_by)
        return lane

    def enter(self, turn: Turn) -> Scope:
        """Return the scope of the code that runs inside a call."""
        inner = Scope(self.session, self._path_below(f"step {turn.call.name}"), self.lane, turn)
        inner.queue, inner.foreign, inner.agent = self.queue, self.foreign, self.agent
        inner.started_by = self.started_by
        return inner

    def _path_below(self, name: str) -> str:
        return hashlib.blake2s(f"{self.path}/{self.label(name)}".encode(errors="replace"), digest_size=5).hexdigest()

    def is_inside(self, call: Turn) -> bool:
        return call in self._turns()

    @property
    def is_allowed(self) -> bool:
        """Say whether this is inside a tool that the user has let act for real."""
        return any(turn.is_allowed for turn in self._turns())

    def _turns(self) -> Iterator[Turn]:
        turn = self.turn
        while turn:
            yield turn
            turn = turn.parent

    @property
    def online(self) -> bool:
        """Say whether code here may reach outside the process."""
        if self.trusted:
            return True
        return self.turn.online if self.turn else self.session.online


def trio_task() -> object | None:
    """Return the task of trio's that is running, if one is."""
    current_task = getattr(sys.modules.get("trio.lowlevel"), "current_task", None)
    if current_task is None or asyncio._get_running_loop():
        return None
    try:
        task: object = current_task()
    except RuntimeError:
        return None
    return task


def is_cancellation(error: BaseException) -> bool:
    """Say whether this is how asyncio or trio cancels a task."""
    return isinstance(error, (asyncio.CancelledError, getattr(sys.modules.get("trio"), "Cancelled", ())))


class Caller:
    """The thread or task that makes a call, and may have to wait for its answer."""

    def __init__(self, scope: Scope, *, sync: bool) -> None:
        loop = asyncio._get_running_loop()
        self.scope = scope
        self.thread = _thread.get_ident()
        task = asyncio.current_task(loop) if loop else trio_task()
        self.actor = (self.thread, id(task))
        self.on_loop = loop is not None or task is not None
        # Synchronous code in a task: while it waits, nothing else on its loop can move.
        self.blocks_loop = sync and self.on_loop


class Turn:
    """A call on its way through the engine, and what the capture layer is to do with it.

    - `serve`: hand the agent `outcome`, which is recorded, changed or stubbed
    - `execute`: make the real call, with `override` laid over its arguments
    - `simulate`: call the tool's `simulate=` function, or `stub` if that is a function

    A held call gets no turn: it raises `Halt`.
    """

    step: Step

    def __init__(self, caller: Caller, call: Call) -> None:
        self.caller = caller
        self.call = call
        self.parent = caller.scope.turn
        self.inner = caller.scope.enter(self)

        # The answer.
        self.action: Literal["serve", "execute", "simulate"] = "execute"
        # With `execute`, an outcome that the agent gets in place of the real one.
        self.outcome: Blob | None = None
        self.stub: Any = None
        self.online = True
        # The user has named it, so what it does is for real.
        self.is_allowed = False
        # The tool, this one or one around it, that runs only because it is kept to private files and to reading.
        self.confined: Turn | None = self.parent.confined if self.parent else None

        # A change to the request: what is laid over it, redacted and as it was given, and the request that results.
        self.override: Blob | None = None
        self.real_override: dict[str, Any] | None = None
        self.changed_request: Request | None = None
        # The guardian's note, if that is the change.
        self.note: str | None = None
        # A rule for every call has changed it, so no recorded step answers it.
        self.is_rewritten = False

        # What its step will say about it.
        self.source = "live"
        self.altered: str | None = None
        self.code = call.code
        # Even if it is served, its step has the code and the hidden inputs that this run has found.
        self.describes_itself = False
        # Its start said that it was served, but it went live after all, so its end has to put that right.
        self.went_live_late = False

        # The recorded step that it matched, and whether it is to go as that one did.
        self.recorded: Step | None = None
        self.follows = False
        # Nothing inside it is to be served, except what must not happen twice.
        self.fresh: bool = self.parent.fresh if self.parent else False
        # In a resume: its step has ended already, so its outcome is nothing new.
        self.repeats = False

        # For a live model call: its reply as it was read, with the outcome that it was read from.
        self.read_reply: tuple[Blob, Reply] | None = None
        self.ended = False
        self.metered = False
        self.has_children = False
        # For a tool: the files and tables that it has opened, and what it has written to its graph's stream.
        self.opened: dict[str, str] = {}
        self.emitted: list[Any] = []
        self.printed: list[str] = []
        self.printed_size = 0
        # What its own code read from the clock and the like; kept only if a re-run could enter it.
        self.reads: list[tuple[Any, ...]] = []

    @property
    def reply(self) -> Reply:
        """Return the reply of its step, without reading it a second time."""
        if self.read_reply and self.read_reply[0] is self.step.response and not self.step.fetched_by:
            return self.read_reply[1]
        return self.step.reply

    @property
    def runs_on_a_guess(self) -> bool:
        return self.confined is not None and not self.confined.call.writes

    @property
    def given_override(self) -> dict[str, Any]:
        """Return what is laid over the call's arguments. Secrets in it may still be placeholders."""
        if self.real_override:
            return self.real_override
        return self.override.value if self.override else {}


current: ContextVar[Scope | None] = ContextVar("blackbox_scope", default=None)
_reaching_out: ContextVar[bool] = ContextVar("blackbox_reaching_out", default=False)


def active() -> Scope | None:
    """Return the scope that governs the running code. A recording lets go once it ends; a re-run never does."""
    scope = current.get()
    return None if scope is None or scope.session.released else scope


def instrumented() -> Scope | None:
    """Return the active scope, if clients and tools that nobody has wrapped are to be recorded in it."""
    scope = active()
    if scope and scope.turn and scope.turn.runs_on_a_guess and not scope.turn.follows:
        return scope  # each of its requests has to be seen, to tell a GET from a write
    return scope if scope and scope.session.instrumented else None


class within:
    """Run the block in this scope, or outside any run. A generator would do, but this is entered for every chunk."""

    __slots__ = ("_scope", "_token")

    def __init__(self, scope: Scope | None) -> None:
        self._scope = scope

    def __enter__(self) -> None:
        self._token = current.set(self._scope)

    def __exit__(self, *error: object) -> None:
        try:
            current.reset(self._token)
        except ValueError:  # a dropped generator is closed from whatever context collects it
            return


@contextlib.contextmanager
def reaching_out() -> Iterator[None]:
    """Run the block outside any run, as work that Blackbox itself lets out of a confined process."""
    token = _reaching_out.set(True)
    try:
        with within(None):
            yield
    finally:
        _reaching_out.reset(token)


def is_reaching_out() -> bool:
    return _reaching_out.get()
