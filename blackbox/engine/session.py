"""One run in progress. By itself a session records: every call executes. Re-runs are subclasses."""

from __future__ import annotations

import _thread
import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from blackbox.engine import endings, supervision
from blackbox.engine.budget import Meter
from blackbox.engine.call import Call, Turn, request_refs
from blackbox.engine.project import Project
from blackbox.engine.scope import Halt, Refused, Scope, within
from blackbox.engine.supervision import Supervisor
from blackbox.engine.waiting import Caller, Waits
from blackbox.store import shipping
from blackbox.store.redaction import Redactor
from blackbox.store.writer import RunWriter
from blackbox.trace import values
from blackbox.trace.compare import ABSENT
from blackbox.trace.content import Blob, Request
from blackbox.trace.run import Event, Trace

if TYPE_CHECKING:
    from blackbox.source.collector import Notes
    from blackbox.workspace.copy import PrivateCopy
    from blackbox.workspace.snapshots import Snapshots

_MAX_READS = 200_000
_MAX_READS_IN_TOOL = 10_000
_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


# Each says which of a framework's agents is running, if one is.
namers: list[Callable[[], str | None]] = []
# The frameworks that are loaded in a version which their adapter does not know.
unsupported: list[str] = []


class Writer(Protocol):
    def append(self, event: Event, *, durable: bool = True) -> None: ...

    def close(self) -> None: ...


class Session:
    # Whether the agent's own code may reach outside the process, and whether secrets may come back as placeholders.
    online = True
    rerun = False
    resuming = False
    # Whether it follows a recording that came from a file.
    imported = False
    # Set for all by `blackbox.instrument`, and for one re-run if its recording was.
    instrumented = False

    def __init__(self, project: Project, *, stored: bool) -> None:
        self.project = project
        self.redactor = Redactor(project.dotenv)
        self.trace = Trace(store=project.store.folder)
        self.lock = threading.RLock()
        self.root = Scope(self)
        self.closed = False
        self.released = False
        self.halted = False
        # Whether the agent itself has more than one lane, without which no marks are needed.
        self.concurrent = False
        # Ways to rouse the agent's blocked threads and tasks, should it hang on a worker that `Halt` ended.
        self.rousers: set[Callable[[], object]] = set()
        # One entry for each of its threads that is waiting for another.
        self.waiting: set[object] = set()
        # For the capture layer: work that it need not repeat within a run, and streams that are still open.
        self.memo: dict[Any, Any] = {}
        self.open_streams: set[Callable[[], None]] = set()
        # Who is asked before each live model call, and what kept the check from giving a verdict.
        self.meter: Meter | None = None
        self.supervisor: Supervisor | None = None
        self.find_supervisor: Callable[[dict[str, Any]], Supervisor | None] | None = None
        # How the run ends, once that has been taken out of the agent's hands.
        self.ordered: dict[str, Any] | None = None
        # Ends the process that makes the calls, if the run is one.
        self.end_process: Callable[[], None] | None = None
        self.check_error: BaseException | None = None
        self.snapshots: Snapshots | None = None
        self.notes: Notes | None = None
        self.private: PrivateCopy | None = None
        # Whether this process is in the sandbox, and whether those that it starts have to be.
        self.isolated = self.sandboxed = False
        # Whether an engine in another process made its steps, and whether that left anything to chance.
        self.mirrored = self.chanced = False
        self._writer: Writer | None = RunWriter(project.store.folder, self.trace) if stored else None
        self._epoch = time.perf_counter()
        self._reads: list[tuple[Any, ...]] = []
        self._read_count = self._unwound = 0
        self._slept = False
        # When a stream was last read from.
        self.streamed_at = 0.0
        _sessions.add(self)

    def open(self, name: str, refs: dict[str, Any], **fields: Any) -> None:
        head = {"type": "run", "id": os.urandom(6).hex(), "name": name, "started_at": time.time()}
        self.emit(head | fields | {"refs": refs})
        self.ship()

    def ship(self) -> None:
        if isinstance(self._writer, RunWriter):
            with within(None):
                shipping.wake(self.project.store.folder, self.project.settings)

    def emit(self, event: Event, *, durable: bool = True) -> None:
        with self.lock:
            event = {key: value for key, value in event.items() if value is not None or key.endswith("cost")}
            if event["type"] not in ("run", "reads", "note", "verdict"):
                event["at"] = round(time.perf_counter() - self._epoch, 6)
            self.keep(event, durable=durable)

    def keep(self, event: Event, *, durable: bool) -> None:
        with self.lock:
            self.trace.apply(event)
            if self._writer:
                self._writer.append(event, durable=durable)
            if self.supervisor and event["type"] == "end" and not self.closed:
                self.supervisor.ended(self.trace.steps[event["number"] - 1])

    @property
    def seconds(self) -> float:
        """How long the run has been going, without the time before a resume in which it was not."""
        with within(None):
            return time.perf_counter() - self._epoch

    def report_to(self, writer: Writer, seconds: float) -> None:
        """From now on, events belong to a run that has been going for that long."""
        self._writer, self._epoch = writer, time.perf_counter() - seconds

    def hand_over(self) -> tuple[Writer, float]:
        """What another session needs to write on in this one's place."""
        assert self._writer
        writer, self._writer = self._writer, None
        return writer, self.seconds

    def unseen(self, kind: str, what: str) -> None:
        known, what = self.trace.unseen.get(kind, ()), self.redactor.redact(what)
        if what not in known and len(known) < 20 and not self.closed:
            self.emit({"type": "unseen", "kind": kind, "what": what}, durable=False)

    def watch(self, folder: str) -> None:
        """Keep this folder's files, and what each step changes in them."""
        from blackbox.workspace.snapshots import Snapshots
        from blackbox.workspace.tree import Tree

        self.snapshots = Snapshots(Tree(folder, self.project.store.folder, self.redactor), self.emit)
        if self.private:
            self.snapshots.tree.adopt(self.private.files)
            self.emit(self.private.event)
        elif self.trace.workspace:
            self.snapshots.tree.adopt(self.trace.files)
            self.snapshots.take()
        else:
            self.snapshots.first()

    def outside(self) -> Scope:
        scope = Scope(self)
        scope.trusted = True
        return scope

    def note(self, text: str) -> None:
        text = self.redactor.redact(text)
        if text not in self.trace.notes and len(self.trace.notes) < 100 and not self.closed:
            self.emit({"type": "note", "text": text}, durable=False)

    # The decision

    def begin(self, caller: Caller, call: Call) -> Waits[Turn]:
        turn = Turn(caller, call)
        if self.supervisor:
            yield from supervision.begin(self.supervisor, turn)
        else:
            self.start(turn, executed=True)
        return turn

    @property
    def may_halt(self) -> bool:
        return self.rerun or self.resuming or self.supervisor is not None

    def repeats(self, turn: Turn) -> bool:
        """Whether the call is made only to rebuild state, so that its outcome is nothing new."""
        return False

    def sleeps(self) -> None:
        self._slept = True

    def admits(self, turn: Turn) -> bool:
        """False for a live model call that the budget does not cover."""
        call = turn.call
        if self.meter is None or call.kind != "model" or turn.action != "execute":
            return True
        turn.metered = self.meter.admit(call.name)
        return turn.metered

    def due(self, turn: Turn) -> Waits[None]:
        """Wait until the step may end. Afterwards, a turn that was to be served may have become one to execute."""
        yield from ()

    def start(self, turn: Turn, request: Request | None = None, **fields: Any) -> None:
        call, scope = turn.call, turn.caller.scope
        refs = request_refs(request or call.request, call.request if request else None, turn.override)
        with self.lock:
            self.concurrent |= bool(scope.lane)
            if turn.parent:
                turn.parent.has_children = True
                self._reads += turn.parent.reads
                turn.parent.reads = []
            self._flush_reads()
            if self.snapshots and not self.closed:
                self.snapshots.starts(len(self.trace.steps) + 1, call.kind == "tool")
            if call.name not in self.trace.code and (code := self.code_of(turn)):
                self.emit({"type": "code", "tool": call.name, "hash": code}, durable=False)
            facts = {
                "effect": call.effect,
                "effect_basis": call.effect_basis,
                "open_arguments": call.open_arguments or None,
                "parent": turn.parent.step.number if turn.parent else None,
                "lane": scope.path or None,
                "waited": self._slept or None,
                "agent": call.agent or next(filter(None, (namer() for namer in namers)), scope.agent),
            }
            head = {"type": "start", "number": len(self.trace.steps) + 1, "kind": call.kind, "name": call.name}
            # Whatever really executes is on disk before it does.
            self.emit(head | facts | fields | {"refs": refs}, durable=turn.action != "serve")
            turn.step, self._slept = self.trace.steps[-1], False
            if self.closed and self._writer:
                self._writer.close()

    def code_of(self, turn: Turn) -> str | None:
        """The code that the step's result comes from."""
        return turn.call.code

    def end(self, turn: Turn, outcome: Blob | None, **fields: Any) -> None:
        with self.lock:
            if not turn.ended:
                turn.ended = True
                self.write_end(turn, outcome, fields)

    def write_end(self, turn: Turn, outcome: Blob | None, fields: dict[str, Any]) -> None:
        if turn.has_children or turn.call.effect == "local":
            self._reads += turn.reads
            self._flush_reads()
        if self.snapshots and not self.closed:
            self.snapshots.ends(turn.step.number)
        refs = {"output": outcome} if outcome else None
        self.emit({"type": "end", "number": turn.step.number, **fields, "refs": refs})
        if self.meter and turn.metered:
            self.meter.settle(turn.step.cost)
        if self.closed and self._writer:
            self._writer.close()

    def deliver(self, turn: Turn) -> None:
        """End a turn with the outcome that it was given."""
        self.end(turn, turn.outcome)

    def retry(self, turn: Turn) -> None:
        """An SDK is trying a failed call again, which is still the same step."""
        with self.lock:
            turn.ended = False
            self.emit({"type": "retry", "number": turn.step.number})

    def overrun(self, turn: Turn) -> Waits[None]:
        """The agent wants more of a served stream than the recording has."""
        yield from ()

    def cannot_serve(self, turn: Turn, why: str) -> NoReturn:
        self.unwind(turn.caller.scope, why)

    # Concurrency

    def lane_started(self, lane: str) -> None:
        pass

    def lane_ended(self, lane: str) -> None:
        pass

    def mark(self, caller: Caller, what: str, *, wait: bool = True) -> Waits[None]:
        """Note a moment that is no step but can decide a race: a lane finishing, a timer running out."""
        self.write_mark(caller.scope, caller.scope.label(what))
        yield from ()

    def returned(self, caller: Caller, turn: Turn) -> Waits[None]:
        """Mark that an SDK is handing the step's response to the agent."""
        self.write_mark(caller.scope, f"returned {turn.step.number}")
        yield from ()

    def write_mark(self, scope: Scope, label: str) -> None:
        if self.concurrent and not self.closed and (scope.turn is None or scope.turn.has_children):
            parent = scope.turn.step.number if scope.turn else None
            self.emit({"type": "mark", "lane": scope.path, "label": label, "parent": parent}, durable=False)

    # The clock, random numbers and ids

    def read(self, scope: Scope, source: str, site: str, real: Any) -> Any:
        """What the agent's code at `site` gets from `source`, which really gave `real`."""
        turn = scope.turn
        if turn:
            if len(turn.reads) < _MAX_READS_IN_TOOL:
                turn.reads.append((turn.step.number, scope.path, source, site, real))
        elif self._read_count < _MAX_READS:
            self._read_count += 1
            with self.lock:
                self._reads.append((None, scope.path, source, site, real))
        elif self._read_count == _MAX_READS:
            self._read_count += 1
            self.note(f"Only the first {_MAX_READS:,} reads of the clock and of random numbers were recorded.")
        return real

    def _flush_reads(self) -> None:
        if self._reads:
            grouped: dict[tuple[Any, ...], list[Any]] = {}
            reads, self._reads = self._reads, []
            for *place, value in reads:
                grouped.setdefault(tuple(place), []).append(values.encode(value))
            self.emit({"type": "reads", "reads": [[*place, got] for place, got in grouped.items()]}, durable=False)

    # The outside world

    def reach(self, scope: Scope, what: str, names: set[str]) -> None:
        """Code that is not online is about to reach outside. Returns only if one of its `names` is allowed."""

    def rebuild(self, tree: Any) -> Any:
        """A recorded value, for the agent."""
        return values.rebuild(self.redactor.refill(tree))

    def stand_in(self, name: str) -> str | None:
        """A value for an environment variable that is not set."""
        return None

    def order(self, ending: dict[str, Any] | None = None) -> None:
        """End the run from outside the agent: each later call unwinds it, and whatever waits is roused."""
        with self.lock:
            if not (self.halted or self.closed):
                self.halted, self.ordered = True, ending
                _thread.start_new_thread(self._rouse, ())
        if self.end_process:
            self.end_process()

    def halt(self, ending: dict[str, Any] | None, scope: Scope) -> NoReturn:
        self.order(ending)
        self.unwind(scope)

    def _rouse(self) -> None:
        while True:
            time.sleep(1.0)
            if self.closed:
                return
            for rouse in list(self.rousers):
                with contextlib.suppress(Exception):
                    rouse()

    def unwind(self, scope: Scope, message: str = "Blackbox has ended this run.", *, gently: bool = False) -> NoReturn:
        self._unwound += 1
        # Code that catches the gentle kind and tries again for ever still has to stop.
        raise (Refused if (gently or scope.queue) and self._unwound < 1000 else Halt)(message)

    # The end

    def drain(self) -> Waits[None]:
        """The agent has returned: wait for what its other lanes still have to do."""
        yield from ()

    def finish(self, value: Any, error: BaseException | None) -> None:
        for abandon in list(self.open_streams):
            abandon()
        self.redactor.refresh()
        ordered = self.supervisor.finishing(value, error) if self.supervisor else None
        with self.lock:
            if self.closed:  # it hung, and was closed from outside
                return
            if ordered and not self.halted:
                self.halted, self.ordered = True, ordered
            self._flush_reads()
            for told in unsupported:
                self.unseen("framework", told)
            if self.snapshots:
                self.snapshots.take()
                self.snapshots.tree.close()
            ending = self.ending(value, error)
            if self.notes and (refs := self.notes.refs(self.redactor, self.trace.ground)):
                self.emit({"type": "ground", "refs": refs}, durable=False)
            if self.ordered:
                ending = {"refs": ending.get("refs")} | self.ordered
            self.emit({"type": "finish"} | ending)
            self.closed, self.released = True, not (self.rerun or self.halted)
            self.trace.returned, self.trace.raised = (None, None) if self.halted else (value, error)
            if isinstance(error, endings.Told) and not self.halted:
                self.trace.returned, self.trace.raised = ABSENT, None
            self.memo.clear()

    def ending(self, value: Any, error: BaseException | None) -> dict[str, Any]:
        return endings.of(value, error, self.redactor)

    def conclude(self, passed: bool | None) -> None:
        with self.lock:
            if passed is not None:
                self.emit({"type": "verdict", "passed": passed}, durable=False)
            if self._writer:
                self._writer.close()
        if self.supervisor:
            self.supervisor.close()
        self.ship()


# Writers inherited by a forked child. Closing SQLite's files there would drop the parent's locks.
_inherited: list[Writer] = []


def _after_fork() -> None:
    for session in list(_sessions):
        session.lock = threading.RLock()
        session.released = session.released or not session.rerun
        session.snapshots = session.supervisor = session.end_process = None
        if session._writer:
            _inherited.append(session._writer)
            session._writer = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
