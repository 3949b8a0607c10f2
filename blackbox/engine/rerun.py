"""A session that follows a recording: a replay, or a fork if it has a change to make.

It starts strict, where any call that the recording lacks is a divergence. A replay stays so. A fork stops being
strict at its changed step, and from there serves what is unchanged and runs the rest as far as effects allow.
This module keeps a re-run in step with its recording; `policy` decides what each call gets.
"""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any, NoReturn

from blackbox.engine import advice, endings
from blackbox.engine.call import Call, Turn
from blackbox.engine.copies import Copier, pass_over_undone, served_fields, status_fields
from blackbox.engine.matching import explain
from blackbox.engine.matching.matcher import Matcher
from blackbox.engine.order import Order, Slot
from blackbox.engine.policy import Plan, Policy, Refusal
from blackbox.engine.project import Project
from blackbox.engine.scope import Scope, within
from blackbox.engine.session import Session
from blackbox.engine.tape import Tape
from blackbox.engine.waiting import Caller, Signal, Waits
from blackbox.store.secrets import is_distinctive
from blackbox.trace import values
from blackbox.trace.compare import Difference
from blackbox.trace.content import Blob
from blackbox.trace.errors import Divergence
from blackbox.trace.origin import needs_instruments, stand_in
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

if TYPE_CHECKING:
    from blackbox.workspace.copy import PrivateCopy

_GRACE = 2.0
running: list[Rerun] = []


class PastTheEnd(Exception):
    """A call is not in a recording that stops short of the agent's own end."""


class Rerun(Session):
    online = False
    rerun = True

    def __init__(self, project: Project, recording: Trace, plan: Plan, *, stored: bool) -> None:
        super().__init__(project, stored=stored)
        self.recording = recording
        self.plan = plan
        self.instrumented |= needs_instruments(recording)
        self.imported = self.redactor.wary = recording.imported
        self.divergence: Divergence | None = None
        self.held: Step | None = None
        self._matcher = Matcher(recording, lambda secret: is_distinctive(secret) and self.redactor.learn(secret))
        self._order = Order(recording, self)
        self._tape = Tape(recording)
        self._policy = Policy(self, recording, plan, self._matcher, self._order)
        self._masked: dict[str, list[int]] = {}
        self._held_because = ""
        pass_over_undone(self, recording, self._matcher, self._order)

    @property
    def left_to_chance(self) -> bool:
        """Whether anything in it could come out differently another time."""
        by_luck = self._tape.ran_out or self.chanced
        return by_luck or any(step.executed and step.effect != "local" for step in self.trace.steps)

    @property
    def past_change(self) -> bool:
        return not self._policy.strict

    def open(self, name: str, refs: dict[str, Any], **fields: Any) -> None:
        super().open(name, refs, **fields)
        running.append(self)

    def work_in(self, copy: PrivateCopy) -> None:
        self.private = copy
        # A subprocess may print where it really ran.
        self.redactor.adopt(dict.fromkeys({copy.folder, copy.original} - {copy.recorded}, copy.recorded))

    # The decision

    @property
    def open_ended(self) -> bool:
        return bool(self.recording.ending.get("guardian")) and not self.plan.forks

    def begin(self, caller: Caller, call: Call) -> Waits[Turn]:
        try:
            return (yield from self.follow(caller, call))
        except PastTheEnd:
            pass
        yield from self.catch_up(caller, call)
        self.halt(endings.as_ordered(self.recording), caller.scope)

    def catch_up(self, caller: Caller, call: Call) -> Waits[None]:
        """Wait until the other lanes have asked for all that they did when recorded."""
        scope, left, deadline = caller.scope, -1, 0.0
        while True:
            with self.lock:
                if self.halted or (self.closed and not self.released):
                    self.unwind(scope)
                unused = self._matcher.unused
                own = next((step for step in unused if step.lane == scope.path), None)
                if not unused or (caller.blocks_loop and not own):
                    return
                if len(unused) != left:
                    gap = self._order.starts[next(iter(unused)).number].gap
                    left, deadline = len(unused), time.monotonic() + 2 * (_GRACE + gap)
                if own or not self._order.lanes or time.monotonic() > deadline:
                    self._unknown(scope, call, own or next(iter(unused)))
            yield Signal(0.005)

    def follow(self, caller: Caller, call: Call) -> Waits[Turn]:
        scope = caller.scope
        inside = scope.turn.recorded if scope.turn else None
        parent = inside.number if inside else -1 if scope.turn else None
        with self.lock:
            if self.halted or self.closed:
                self.unwind(scope)
            recorded, masks = self._matcher.match(call, scope.path, parent, anywhere=not self._policy.strict)
            if recorded is None and self.open_ended:
                raise PastTheEnd
            nearest = self._matcher.nearest(call, scope.path, parent) if self._policy.strict and not recorded else None
            if recorded:
                self._claim(recorded, caller)
        try:
            # An unknown call waits its turn too: the first of several is the one to report, and may be the fork's.
            if awaited := recorded or nearest:
                yield from self._order.wait(self._order.starts[awaited.number], caller)
        except BaseException:
            with self.lock:
                if recorded and recorded.status == "cancelled" and not (self.halted or self.closed):
                    turn = Turn(caller, call)  # given up on as recorded, only sooner
                    turn.recorded, turn.action = recorded, "serve"
                    self.start(turn, source="recorded")
                    self._order.leave(self._order.starts[recorded.number])
                    self.end(turn, None, status="cancelled", error=recorded.error)
                elif recorded:
                    self._matcher.release(recorded)
                    self._order.claim(recorded.number, None)
            raise
        with self.lock:
            if self.halted or self.closed:
                self.unwind(scope)
            turn = Turn(caller, call)
            turn.recorded = recorded
            for mask in masks:
                self._masked.setdefault(mask, []).append(len(self.trace.steps) + 1)
            self._policy.place(turn)
            if recorded is None and self._policy.strict and not self._policy.adopt(turn, nearest):
                self._unknown(scope, call, nearest)
            if turn.recorded:
                self._claim(turn.recorded, caller)
            self._answer(turn)
            return turn

    def code_of(self, turn: Turn) -> str | None:
        return self.recording.code.get(turn.call.name) if turn.action == "serve" else turn.call.code

    def _claim(self, step: Step, caller: Caller) -> None:
        self._matcher.use(step)
        self._order.claim(step.number, caller)

    def _answer(self, turn: Turn) -> None:
        if self.snapshots:
            self.snapshots.take()
        try:
            request, fields = self._policy.decide(turn)
        except Refusal as refusal:
            if self.open_ended and turn.recorded and turn.recorded.response is None:
                self.start(turn, source="held" if turn.recorded.status == "held" else "recorded")
                self.end(turn, None, status=turn.recorded.status)
                self.halt(endings.as_ordered(self.recording), turn.caller.scope)
            if refusal.diverges:
                self.diverge(turn.caller.scope, turn.recorded.number if turn.recorded else 0, refusal.reason)
            self.start(turn, refusal.request, source="held")
            self._hold(turn, refusal.reason)
        self._pay_for(turn)
        self.start(turn, request, **fields)
        recorded = turn.recorded
        if recorded and turn.action == "serve" and turn.step.source != "simulated":
            turn.copier = Copier(self, self._matcher, self._order, self._tape, recorded, turn.step)
        if recorded:
            self._order.leave(self._order.starts[recorded.number])
        if not (turn.follows or (recorded and turn.action == "serve")):
            self._order.off_recording = True
            if recorded:
                self._order.leave(self._order.ends.get(recorded.number))
            self._order.wake_all()

    def _pay_for(self, turn: Turn) -> None:
        if not self.admits(turn):
            ending = {"status": "stopped", "error": "The budget for model calls ran out.", "halted": True}
            self.halt(ending, turn.caller.scope)

    def _hold(self, turn: Turn, reason: str) -> NoReturn:
        self.end(turn, None, status="held", source="held")
        self.held, self._held_because = turn.step, reason
        self.halt(None, turn.caller.scope)

    def due(self, turn: Turn) -> Waits[None]:
        recorded = turn.recorded
        if recorded is None or turn.ended or not (turn.follows or turn.action == "serve"):
            return
        if turn.action == "serve" and turn.follows and (turn.outcome is None or recorded.late):
            yield from self._outwait(turn, recorded)
            with self.lock:
                self._go_on_live(turn, recorded)
        elif (slot := self._order.ends.get(recorded.number)) and (turn.follows or recorded.response):
            yield from self._order.wait(slot, Caller(turn.caller.scope, sync=turn.caller.blocks_loop))

    def _outwait(self, turn: Turn, recorded: Step) -> Waits[None]:
        """When recorded, the agent gave up on this call. Give it the time to do so again."""
        waited = recorded.seconds if recorded.seconds is not None and not recorded.late else None
        waited = (self.recording.seconds or 0.0) - recorded.started if waited is None else waited
        deadline = time.monotonic() + 1.5 * max(waited, 0.0) + _GRACE
        while (left := deadline - time.monotonic()) > 0:
            with self.lock:
                if self.halted or self.closed:
                    self.unwind(turn.caller.scope)
                signal = self._order.idle(left)
            yield signal

    def _go_on_live(self, turn: Turn, recorded: Step) -> None:
        if recorded.late and turn.outcome:
            return
        if not self.plan.forks:
            self.diverge(
                turn.caller.scope, recorded.number, f"the agent now waits for {recorded.label}, which it gave up on."
            )
        self._order.off_recording = True
        self._order.leave(self._order.ends.get(recorded.number))
        try:
            turn.late_fields = {"source": "live"} | self._policy.without_recording(turn, None)
        except Refusal as refusal:
            self._hold(turn, refusal.reason)
        self._pay_for(turn)

    def overrun(self, turn: Turn) -> Waits[None]:
        if turn.recorded:
            yield from self._outwait(turn, turn.recorded)
        number = turn.recorded.number if turn.recorded else turn.step.number
        self.diverge(
            turn.caller.scope, number, "the agent reads on past the point where it left this stream when recorded."
        )

    def cannot_serve(self, turn: Turn, why: str) -> NoReturn:
        self.diverge(
            turn.caller.scope, (turn.recorded or turn.step).number, f"{turn.step.label} cannot be served: {why}."
        )

    def deliver(self, turn: Turn) -> None:
        with self.lock:
            recorded = turn.recorded
            if recorded and turn.outcome is recorded.response and turn.step.source != "simulated":
                fields = served_fields(recorded) if turn.action == "serve" else status_fields(recorded)
            else:
                error = turn.outcome.value.get("error") if turn.outcome else None
                fields = {"status": "error", "error": error} if error is not None else {}
            failed_instead = fields.get("error") and turn.step.source == "changed"
            if (
                recorded
                and turn.action == "serve"
                and turn.step.source != "simulated"
                and not (turn.ended or failed_instead)
            ):
                self._restore_files(recorded)
            self.end(turn, turn.outcome, **fields)

    def _restore_files(self, recorded: Step) -> None:
        steps = (*self._matcher.descendants(recorded), recorded) if self.private else ()
        changes = {path: version for step in steps for path, version in step.made.items()}
        if self.private and changes:
            with within(None):
                self.private.restore(changes, self.redactor, self.note)

    def end(self, turn: Turn, outcome: Blob | None, **fields: Any) -> None:
        with self.lock:
            if turn.ended or (self.closed and self.rerun):
                return
            if turn.copier:
                turn.copier.finish()
            super().end(turn, outcome, **turn.late_fields | fields)
            self._order.lane_ended(turn.inner.path)
            recorded = turn.recorded
            if recorded:
                self._order.leave(self._order.ends.get(recorded.number), turn.caller.scope.lane)
                if turn.follows and turn.action == "execute" and self._policy.strict and not self.halted:
                    self._check_repeated(turn, recorded, outcome)

    def _check_repeated(self, turn: Turn, recorded: Step, outcome: Blob | None) -> None:
        if told := outcome and explain.repeated(recorded, outcome, turn.call, self._matcher):
            self.diverge(turn.caller.scope, recorded.number, *told)

    # Concurrency

    def lane_started(self, lane: str) -> None:
        with self.lock:
            self._order.lanes.add(lane)

    def lane_ended(self, lane: str) -> None:
        with self.lock:
            self._order.lane_ended(lane)

    def mark(self, caller: Caller, what: str, *, wait: bool = True) -> Waits[None]:
        label = caller.scope.label(what)
        yield from self._pass(caller, self._order.marks.get((caller.scope.path, label)), label, wait)

    def returned(self, caller: Caller, turn: Turn) -> Waits[None]:
        slot = self._order.returns.get(f"returned {turn.recorded.number}") if turn.recorded else None
        yield from self._pass(caller, slot, f"returned {turn.step.number}", wait=turn.action == "serve")

    def _pass(self, caller: Caller, slot: Slot | None, label: str | None, wait: bool) -> Waits[None]:
        scope = caller.scope
        if slot and wait and not (self.halted or self.closed):
            slot.claimant = caller
            yield from self._order.wait(slot, caller, quietly=True)
        with self.lock:
            if label:
                self.write_mark(scope, label)
            self._order.leave(slot, scope.lane)

    def read(self, scope: Scope, source: str, site: str, real: Any) -> Any:
        if self.closed or (scope.turn and not scope.turn.follows):
            return super().read(scope, source, site, real)
        with self.lock:
            value = self._tape.read(scope.path, source, site, real, borrow=not self._order.off_recording)
        return super().read(scope, source, site, value)

    # The outside world

    def reach(self, scope: Scope, what: str, names: set[str]) -> None:
        if not self.plan.permits(names) and not (self.isolated and names == {"subprocess"}):
            with self.lock:
                if scope.turn and (confined := scope.turn.confined) and not self.halted:
                    self._hold(confined, self.redactor.redact(f"it writes, and tried to {what}"))
                inside = scope.turn.recorded if scope.turn else None
                step = inside or next(iter(self._matcher.unused), None)
                number = step.number if step else len(self.trace.steps) + 1
                where = f"inside {inside.label}" if inside else "outside any step"
                reason = f"the agent tried to {what} {where}. Nothing was sent."
                self.diverge(scope, number, reason, way_on=advice.to_reach(names))

    def rebuild(self, tree: Any) -> Any:
        return values.rebuild_warily(self.redactor.refill(tree)) if self.imported else super().rebuild(tree)

    def stand_in(self, name: str) -> str | None:
        return stand_in(self.recording, name, self.project.dotenv)

    # The end

    def _unknown(self, scope: Scope, call: Call, nearest: Step | None) -> NoReturn:
        number = nearest.number if nearest else len(self.trace.steps) + 1
        self.diverge(scope, number, *explain.unknown(self.recording, self._matcher, call, nearest))

    def diverge(
        self, scope: Scope, step: int, reason: str, found: list[Difference] | None = None, way_on: str = ""
    ) -> NoReturn:
        with self.lock:
            if not (self.halted or self.closed):
                self._record_divergence(step, reason, found or [], way_on)
            self.halt(None, scope)

    def _record_divergence(self, step: int, reason: str, found: list[Difference], way_on: str = "") -> None:
        unused = sorted(unused.number for unused in self._matcher.unused)
        way_on = way_on or advice.to_go_on(self.recording, step)
        self.divergence = Divergence(self.recording.id, step, self.redactor.redact(reason), found, unused, way_on)

    def order(self, ending: dict[str, Any] | None = None) -> None:
        with self.lock:
            super().order(ending)
            self._order.wake_all()

    def drain(self) -> Waits[None]:
        deadline = time.monotonic() + _GRACE
        while self._matcher.unused and self._order.lanes and not (self.halted or self._order.off_recording):
            if time.monotonic() > deadline:
                break
            with self.lock:
                signal = self._order.idle(0.005)
            yield signal

    def finish(self, value: Any, error: BaseException | None) -> None:
        try:
            super().finish(value, error)
        finally:
            if self in running:
                running.remove(self)
            with self.lock:
                self._order.wake_all()

    def ending(self, value: Any, error: BaseException | None) -> dict[str, Any]:
        ending = super().ending(value, error)
        for mask, numbers in self._masked.items():
            self.note(f"Matched by ignoring {mask}, from step {numbers[0]}. Nothing else differs there.")
        for name in sorted({*self.plan.allow, *self.plan.stubs} - {"subprocess"}):
            if all(step.name != name for trace in (self.recording, self.trace) for step in trace.steps):
                self.note(f"`{name}` was allowed or stubbed, but no tool of that name was called.")
        if told := ending.get("divergence"):  # by the engine in another process
            self.divergence = Divergence.from_json(self.recording.id, told)
        if ending["status"] not in ("done", "error") and not self.halted:
            return ending
        if not self.halted:
            self._compare(ending)
        if self.held:
            return {"status": "held", "error": advice.held(self.trace, self.held, self._held_because)}
        if self.divergence:
            return {"status": "diverged", "error": str(self.divergence), "divergence": self.divergence.to_json()}
        return ending

    def _compare(self, ending: dict[str, Any]) -> None:
        recording = self.recording
        how = f"raised {ending['error']}" if "error" in ending else "finished"
        if not self.mirrored and (unused := self._policy.owed()):
            self._record_divergence(unused.number, f"the agent {how} without calling {unused.label}.", [])
        elif self.open_ended:
            self.ordered = endings.as_ordered(recording)
        elif not self.plan.forks and recording.status not in ("done", "error"):
            reason = f"the recording ends here (the run is {recording.status}), so it has no outcome to compare."
            self._record_divergence(len(recording.steps) + 1, reason, [])
        elif not self.plan.forks:
            self.compare_outcome(ending)

    def compare_outcome(self, ending: dict[str, Any]) -> None:
        recording = self.recording
        masks, found = endings.compare(recording, ending, self._matcher.likeness)
        if masks is None and recording.fidelity and bool(recording.error) == ("error" in ending):
            self.note("Every call matched. The final output is not the one that was inferred from the export.")
        elif masks is None:
            if self.mirrored:
                self._matcher.unused.clear()
            self._record_divergence(
                len(recording.steps) + 1, "every call matched, but the final output differs.", found
            )
        for mask in masks or ():
            self.note(f"The final output matched by ignoring {mask}.")
