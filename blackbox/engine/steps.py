"""Writing a run's steps, and what happens between them, as events."""

from __future__ import annotations

import contextlib
import weakref
from pathlib import Path
from typing import Any

from blackbox.engine.budget import Meter
from blackbox.engine.call_sites import sites_of
from blackbox.engine.draws import HeldDraws
from blackbox.engine.log import EventLog
from blackbox.engine.observers import Observer
from blackbox.engine.process_wide import process_wide
from blackbox.engine.project import project_root
from blackbox.engine.scope import Scope, Turn
from blackbox.trace import values
from blackbox.trace.content import Blob, Request
from blackbox.trace.events import Mark, Reads, StepEnded, StepRetried, StepStarted, ToolCode
from blackbox.trace.step import Step

_MAX_READS = 200_000
_MAX_READS_IN_TOOL = 10_000


def request_refs(request: Request, asked: Request | None, override: Blob | None) -> dict[str, Any]:
    """Return the `refs` of a step's start. `asked` is the agent's own request, where `override` changed it."""
    refs = {"input": request.body, "messages": request.messages, "override": override}
    if asked:
        refs |= {"asked": asked.body, "asked_messages": asked.messages}
    return {name: content for name, content in refs.items() if content}


class StepWriter:
    def __init__(self, log: EventLog, observers: tuple[Observer, ...], meter: Meter | None, store: Path) -> None:
        # Whether the agent itself has more than one lane, without which no marks are needed.
        self.concurrent = False
        self._log = log
        self._observers = observers
        self._meter = meter
        self._root: str | None = None
        with contextlib.suppress(OSError):  # the working folder is gone
            self._root = str(project_root(store))
        self._reads: list[tuple[Any, ...]] = []
        self._read_count = 0
        self._slept = False
        self._turns: weakref.WeakSet[Turn] = weakref.WeakSet()
        self.draws = HeldDraws()

    def notice_sent(self, *blobs: Blob) -> None:
        """Keep the secret draws that this content holds, which is about to be stored."""
        if self.draws:
            text = b" ".join(blob.data for blob in blobs).decode(errors="replace")
            with self._log.lock:
                self.draws.keep_those_in(text, self._log.redactor.known, self.keep_read)

    def notice_concurrency(self) -> None:
        self.concurrent = True

    def notice_sleep(self) -> None:
        self._slept = True

    def start(self, turn: Turn) -> None:
        """Write the start of the turn's step. Whatever really executes is on disk before it does."""
        log, call, scope = self._log, turn.call, turn.caller.scope
        if turn.changed_request:
            refs = request_refs(turn.changed_request, call.request, turn.override)
        else:
            refs = request_refs(call.request, None, turn.override)
        # A served step is what the recorded one was, whatever this run has found.
        origin = turn.recorded if turn.action == "serve" and turn.source != "simulated" else None
        if origin and not turn.describes_itself:
            context = origin.context
        else:
            context = Blob.of(call.context) if call.context else None
        if context:
            refs["context"] = context
        if self._root and (sites := sites_of(self._root, call.stack, call.definition)):
            refs["sites"] = sites
        with log.lock:
            self._turns.add(turn)
            number = len(log.trace.steps) + 1
            self.concurrent |= bool(scope.lane)
            self.notice_sent(call.request.body, *(call.request.messages.added if call.request.messages else ()))
            if turn.parent:
                turn.parent.has_children = True
                self._reads += turn.parent.reads
                turn.parent.reads = []
            self.flush_reads()
            self._announce(number, turn)
            if turn.code and call.name not in log.trace.code:
                log.emit(ToolCode(tool=call.name, hash=turn.code), durable=False)
            event = StepStarted(
                number=number,
                kind=call.kind,
                name=call.name,
                effect=call.effect,
                effect_basis=call.effect_basis,
                open_arguments=call.open_arguments,
                parent=turn.parent.step.number if turn.parent else None,
                lane=scope.path,
                waited=self._slept,
                agent=call.agent or process_wide.running_agent() or scope.agent,
                source=turn.source,
                altered=turn.altered,
                executed=turn.action == "execute" and turn.source != "held",
                rebuilt=call.rebuilt or bool(origin and origin.rebuilt),
                cacheable=call.cacheable,
                sought=origin.sought if origin and turn.follows else call.sought,
                refs=refs,
            )
            log.emit(event, durable=turn.action != "serve")
            turn.step, self._slept = log.trace.steps[-1], False
            if log.closed:
                log.flush()

    def let_go(self) -> None:
        """Part each ended turn from the scope inside it, once no scope governs anything, so that they form no cycle."""
        for turn in self._turns:
            if turn.ended:
                turn.inner = turn.caller.scope

    def rejoin(self, turn: Turn, step: Step) -> None:
        """Carry on a step whose start a resumed run has already."""
        turn.step = step
        if not turn.repeats:
            self._announce(step.number, turn)

    def _announce(self, number: int, turn: Turn) -> None:
        if not self._log.closed:
            for observer in self._observers:
                observer.step_starting(number, turn.call)

    def hold(self, turn: Turn) -> None:
        """Write the turn as a step that was held, whether or not it had started."""
        if not hasattr(turn, "step"):
            turn.source, turn.altered = "held", None
            self.start(turn)
        self.end(turn, None, status="held", source="held")

    def end(self, turn: Turn, outcome: Blob | None, **fields: Any) -> None:
        """Write the end of the turn's step, once. `fields` are those of `StepEnded`."""
        log = self._log
        with log.lock:
            if turn.ended:
                return
            turn.ended = True
            if turn.repeats:
                return
            if turn.has_children or turn.call.effect == "local":
                self._reads += turn.reads
                self.flush_reads()
            if not log.closed:
                for observer in self._observers:
                    observer.step_ending(turn.step.number)
            if turn.went_live_late:
                fields = {"source": turn.source, "altered": turn.altered, "executed": turn.action == "execute"} | fields
            log.emit(StepEnded(number=turn.step.number, refs={"output": outcome} if outcome else {}, **fields))
            if self._meter and turn.metered:
                self._meter.settle(turn.step.cost)
            if log.closed:
                log.flush()

    def retry(self, turn: Turn) -> None:
        """Write that a failed call is being tried again, which is still the same step."""
        with self._log.lock:
            turn.ended = False
            self._log.emit(StepRetried(number=turn.step.number))

    def mark(self, scope: Scope, label: str) -> None:
        """Write a moment that is no step but can decide a race."""
        if self.concurrent and not self._log.closed and (scope.turn is None or scope.turn.has_children):
            parent = scope.turn.step.number if scope.turn else None
            self._log.emit(Mark(lane=scope.path, label=label, parent=parent), durable=False)

    def keep_read(self, scope: Scope, source: str, site: str, value: Any) -> None:
        """Keep what the code at `site` got from the clock, `random` or `uuid`, to be written with the next step."""
        turn = scope.turn
        if turn:
            if len(turn.reads) < _MAX_READS_IN_TOOL:
                turn.reads.append((turn.step.number, scope.path, source, site, value))
        elif self._read_count < _MAX_READS:
            self._read_count += 1
            with self._log.lock:
                self._reads.append((None, scope.path, source, site, value))
        elif self._read_count == _MAX_READS:
            self._read_count += 1
            self._log.note(f"Only the first {_MAX_READS:,} reads of the clock and of random numbers were recorded.")

    def flush_reads(self) -> None:
        if self._reads:
            grouped: dict[tuple[Any, ...], list[Any]] = {}
            reads, self._reads = self._reads, []
            for *place, value in reads:
                grouped.setdefault(tuple(place), []).append(values.encode(value))
            self._log.emit(Reads(reads=[[*place, got] for place, got in grouped.items()]), durable=False)
