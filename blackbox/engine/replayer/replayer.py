"""Following a recording, call by call.

A re-run starts strict: a call that the recording lacks is a divergence. A replay stays so. A fork stops being strict at
its first edit, and from there serves what is unchanged and runs the rest as far as effects allow. A resume is strict up
to the end of its recording, and nothing new executes until every recorded step has been asked for. So an agent that no
longer follows its recording stops there, and cannot make a finished write a second time in another form.

The `Matcher` finds a call's step, the `Order` says when its turn has come, and the `Tracker` knows how far the run has
moved from its recording. What the call then gets is up to `decision.decide`.
"""

from __future__ import annotations

import time
from collections import Counter
from dataclasses import dataclass
from typing import Any, NoReturn

from blackbox.engine import endings, wording
from blackbox.engine.call import Call
from blackbox.engine.decision import Decision, Hold, ReplayState
from blackbox.engine.log import EventLog
from blackbox.engine.matching import explain
from blackbox.engine.matching.matcher import Matcher
from blackbox.engine.observers import Files
from blackbox.engine.opened import Opened
from blackbox.engine.provider import hosted_names
from blackbox.engine.replayer.copies import Copier, pass_over_undone, served_fields, status_fields
from blackbox.engine.replayer.order import Order, Slot
from blackbox.engine.replayer.requests import change_request, keep_earlier_change, rewrite_request
from blackbox.engine.replayer.tape import Tape
from blackbox.engine.replayer.tracker import Tracker
from blackbox.engine.rules import Mode, Rules
from blackbox.engine.scope import Caller, Scope, Turn
from blackbox.engine.steps import StepWriter
from blackbox.engine.stop import StopSignal
from blackbox.engine.waiting import Signal, Waits
from blackbox.trace.compare import ABSENT, Difference
from blackbox.trace.content import Blob, Request
from blackbox.trace.errors import Divergence
from blackbox.trace.events import Finished
from blackbox.trace.reasons import DivergenceKind, HoldReason, UnseenKind
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

# Seconds that the agent gets, beyond what it took when recorded, to do what the recording says it does next.
_GRACE = 2.0
_CANNOT_SERVE = (HoldReason.NEVER_FINISHED, HoldReason.UNREPLAYABLE, HoldReason.CROSSED_A_WRITE)


@dataclass(frozen=True)
class Match:
    """A call whose turn has come, with the step that it repeats, or else the one that it most likely replaces."""

    caller: Caller
    call: Call
    step: Step | None
    masks: set[str]
    nearest: Step | None


class Replayer:
    """A method that does not wait expects the session's lock to be held, unless it takes the lock itself."""

    def __init__(
        self,
        recording: Trace,
        rules: Rules,
        log: EventLog,
        steps: StepWriter,
        stop: StopSignal,
        files: Files | None,
        opened: Opened,
    ) -> None:
        self.recording = recording
        self.matcher = Matcher(recording, log.redactor)
        self.order = Order(recording, log, stop)
        self.tape = Tape(recording)
        self.tracker = Tracker(recording, rules, log, self.matcher, self.order, files, opened)
        self._rules = rules
        self._log = log
        self._steps = steps
        self._stop = stop
        self._files = files
        self._opened = opened
        self._resuming = rules.mode is Mode.RESUME
        # The recording stops short of the agent's own end, so a call past it is no divergence.
        self._open_ended = self._resuming or (recording.ended_by_guardian and not rules.forks)
        self._copiers: dict[Turn, Copier] = {}
        # By mask, the first step that matched only with it.
        self._masked: dict[str, int] = {}
        # Once a fork has left the recording, a model call's request no longer matches: it is known by its place.
        self._places: Counter[Any] = Counter()
        self._edited_by_place = _edited_model_steps(recording, rules)
        stop.wakes(self.order.wake_all)
        pass_over_undone(recording, self.matcher, self.order, None if self._resuming else log)

    def with_rules(self, rules: Rules) -> Replayer:
        """Return a replayer with other rules that takes over from this one, which has had no call yet."""
        successor = Replayer(self.recording, rules, self._log, self._steps, self._stop, self._files, self._opened)
        successor.tape, successor.order.lanes = self.tape, self.order.lanes
        return successor

    # The start of a call

    def find_match(self, caller: Caller, call: Call) -> Waits[Match | None]:
        """Find the call's step and wait for its turn. Return None once a resume is past its recording."""
        scope = caller.scope
        with self._log.lock:
            self._stop.unwind_if_over(scope)
            parent, strict = _recorded_parent(scope), self.tracker.strict
            step, masks = self.matcher.match(call, scope.path, parent, anywhere=not strict)
            nearest = None
            if step:
                self._claim(step, caller)
            elif strict and not self._open_ended:
                nearest = self.matcher.nearest(call, scope.path, parent)
        if step is None and self._open_ended:
            yield from self._wait_for_other_lanes(caller, call)
            if not self._resuming:
                self._stop.halt(endings.as_the_guardian_ended(self.recording), scope)
            self.order.leave_recording()
            return None
        try:
            # An unknown call waits its turn too: the first of several is the one to report, and may be the fork's.
            if awaited := step or nearest:
                yield from self.order.wait(self.order.starts[awaited.number], caller)
        except BaseException:
            if step:
                self._give_up(caller, call, step)
            raise
        return Match(caller, call, step, masks, nearest)

    def has_step_for(self, scope: Scope, call: Call) -> bool:
        step, _ = self.matcher.match(call, scope.path, _recorded_parent(scope), anywhere=not self.tracker.strict)
        return step is not None

    def _wait_for_other_lanes(self, caller: Caller, call: Call) -> Waits[None]:
        """Wait until the other lanes have asked for all that they did when recorded."""
        scope = caller.scope
        left, deadline = -1, 0.0
        while True:
            with self._log.lock:
                if self._stop.halted or (self._log.closed and not self._resuming):
                    self._stop.unwind(scope)
                unused = [step for step in self.matcher.unused if not (step.cacheable and step.lane == scope.path)]
                own = next((step for step in unused if step.lane == scope.path), None)
                if not unused or (caller.blocks_loop and not own):
                    return
                first = next(iter(unused))
                if len(unused) != left:
                    left = len(unused)
                    deadline = time.monotonic() + 2 * (_GRACE + self.order.starts[first.number].gap)
                if own or not self.order.lanes or time.monotonic() > deadline:
                    self._unknown_call(scope, call, own or first)
            yield Signal(0.005)

    def _give_up(self, caller: Caller, call: Call, step: Step) -> None:
        """Deal with a call that was cancelled while it waited for its turn."""
        with self._log.lock:
            if step.status != "cancelled" or self._stop.is_over:
                self.matcher.release(step)
                self.order.claim(step.number, None)
                return
            # The agent gave up on it when recorded too, only later.
            turn = Turn(caller, call)
            turn.recorded, turn.action, turn.source = step, "serve", "recorded"
            turn.repeats = self._resuming
            self._write_start(turn)
            self.order.leave(self.order.starts[step.number])
            self.end(turn, None, status="cancelled", error=step.error)

    def take(self, match: Match) -> Turn:
        """Make the turn for a call, with its request as this run changes it. An unknown call may diverge here."""
        scope, edit = match.caller.scope, self._rules.first_edit
        self._stop.unwind_if_over(scope)
        turn = Turn(match.caller, match.call)
        for mask in match.masks:
            self._masked.setdefault(mask, len(self._log.trace.steps) + 1)
        by_place = self._edited_step_at_place(scope, match.call)
        turn.recorded = match.step or by_place or self._step_where_fork_begins(match)
        if turn.recorded is None and self.tracker.strict:
            self._unknown_call(scope, match.call, match.nearest)
        if turn.recorded:
            self._claim(turn.recorded, match.caller)
        if edit and edit.step is turn.recorded:
            self.tracker.leave_recording()
        if not self._resuming:
            change_request(turn, self._rules, self._log.redactor)
            if self._rules.rewrites and not self.tracker.strict:
                rewrite_request(turn, self._rules, self._log.redactor, self._log.trace.steps)
        elif turn.recorded:
            turn.repeats = self.tracker.has_finished(turn.recorded)
            if not turn.repeats:
                keep_earlier_change(turn, turn.recorded)
        return turn

    def _edited_step_at_place(self, scope: Scope, call: Call) -> Step | None:
        """Return the step of a later edit, if this model call stands where that one stood."""
        if call.kind != "model":
            return None
        step = self._edited_by_place.get(_next_place(self._places, scope.path, call.request))
        return step if not self.tracker.strict and step in self.matcher.unused else None

    def _step_where_fork_begins(self, match: Match) -> Step | None:
        """Take an unknown call for the edited step if it stands in its place. Only the steps before have to match."""
        edit, call, nearest = self._rules.first_edit, match.call, match.nearest
        if not self.tracker.strict or edit is None or nearest is not edit.step or nearest not in self.matcher.unused:
            return None
        if nearest.kind == call.kind and (nearest.name == call.name or call.kind == "model"):
            return nearest
        if edit.kind == "rerun":
            self.tracker.leave_recording()
        return None

    def _claim(self, step: Step, caller: Caller) -> None:
        self.matcher.use(step)
        self.order.claim(step.number, caller)

    def state_of(self, turn: Turn) -> ReplayState:
        return self.tracker.state_of(turn)

    def start(self, turn: Turn, decision: Decision) -> None:
        """Start the step of a turn that has its answer."""
        recorded, served = turn.recorded, turn.action == "serve"
        self.tracker.record(turn, decision)
        self._write_start(turn)
        if recorded:
            if self._resuming:
                turn.has_children = bool(self.matcher.descendants(recorded))
            if served and turn.source != "simulated":
                self._take_over_children(turn, recorded)
            self.order.leave(self.order.starts[recorded.number])
        if not (turn.follows or (recorded and served)):
            self._leave_order(recorded)

    def _write_start(self, turn: Turn) -> None:
        if self._resuming and turn.recorded:
            self._steps.rejoin(turn, turn.recorded)
            return
        turn.describes_itself = self._rules.compares_versions and not self._rules.trial
        if turn.action == "serve" and not turn.describes_itself:
            turn.code = self.recording.code.get(turn.call.name)
        self._steps.start(turn)

    def _take_over_children(self, turn: Turn, served: Step) -> None:
        """See to the steps inside a served one, which no code will come for."""
        copier = Copier(self._log, self.matcher, self.order, self.tape, served)
        if self._resuming:  # the run has them already
            copier.skip()
        else:
            copier.copy_into(turn.step)
            self._copiers[turn] = copier

    def _leave_order(self, recorded: Step | None) -> None:
        self.order.leave_recording()
        if recorded:
            self.order.leave(self.order.ends.get(recorded.number))
        self.order.wake_all()

    def hold(self, turn: Turn, hold: Hold) -> None:
        """Write the held step. Where it is the recording that gives out, the run ends here in another way."""
        recorded, scope, started = turn.recorded, turn.caller.scope, hasattr(turn, "step")
        if self._open_ended and recorded and recorded.response is None and not started:
            turn.action, turn.source = "serve", "held" if recorded.status == "held" else "recorded"
            self._steps.start(turn)
            self.end(turn, None, status=recorded.status)
            self._stop.halt(endings.as_the_guardian_ended(self.recording), scope)
        if recorded and hold.reason in _CANNOT_SERVE:
            reason = wording.cannot_serve(self.recording, recorded, hold)
            self.diverge(scope, DivergenceKind.CANNOT_SERVE, recorded.number, reason)
        if copier := self._copiers.pop(turn, None):
            copier.finish()
        self._steps.hold(turn)

    # The end of a call

    def wait_for_end(self, turn: Turn) -> Waits[bool]:
        """Wait until the step may end. Return False if the agent is still waiting for an outcome that it never got."""
        recorded, served = turn.recorded, turn.action == "serve"
        if recorded is None or turn.ended or not (turn.follows or served):
            return True
        if served and turn.follows and (turn.outcome is None or recorded.late):
            yield from self._wait_for_agent_to_give_up(turn, recorded)
            return recorded.late and turn.outcome is not None
        slot = self.order.ends.get(recorded.number)
        if slot and (turn.follows or recorded.response):
            yield from self.order.wait(slot, Caller(turn.caller.scope, sync=turn.caller.blocks_loop))
        return True

    def _wait_for_agent_to_give_up(self, turn: Turn, recorded: Step) -> Waits[None]:
        """Give the agent the time to cancel this call, as it did when recorded."""
        if recorded.seconds is not None and not recorded.late:
            waited = recorded.seconds
        else:
            waited = (self.recording.seconds or 0.0) - recorded.started
        deadline = time.monotonic() + 1.5 * max(waited, 0.0) + _GRACE
        while (left := deadline - time.monotonic()) > 0:
            with self._log.lock:
                self._stop.unwind_if_over(turn.caller.scope)
                signal = self.order.idle(left)
            yield signal

    def go_live_late(self, turn: Turn) -> None:
        """Take a turn off the recording, which has no outcome for it. Only a fork can go on so."""
        recorded = turn.recorded
        assert recorded
        if not self._rules.forks:
            reason = f"the agent now waits for {recorded.label}, which it gave up on."
            self.diverge(turn.caller.scope, DivergenceKind.WANTS_MORE, recorded.number, reason)
        self._leave_order(recorded)
        turn.source, turn.altered = "live", None

    def overrun(self, turn: Turn) -> Waits[None]:
        if turn.recorded:
            yield from self._wait_for_agent_to_give_up(turn, turn.recorded)
        reason = "the agent reads on past the point where it left this stream when recorded."
        self.diverge(turn.caller.scope, DivergenceKind.WANTS_MORE, (turn.recorded or turn.step).number, reason)

    def deliver(self, turn: Turn) -> None:
        """End a turn with the outcome that it was given, and make the changes to files that go with it."""
        with self._log.lock:
            recorded = None if turn.source == "simulated" else turn.recorded
            served = turn.action == "serve"
            if recorded and turn.outcome is recorded.response:
                fields = served_fields(recorded) if served else status_fields(recorded)
            elif turn.outcome and (error := turn.outcome.value.get("error")) is not None:
                fields = {"status": "error", "error": error}
            else:
                fields = {}
            made_to_fail = fields.get("error") and turn.source == "changed"
            if self._files and recorded and served and not (turn.ended or made_to_fail):
                steps = (*self.matcher.descendants(recorded), recorded)
                self._files.restore({path: version for step in steps for path, version in step.made.items()})
            self.end(turn, turn.outcome, **fields)

    def end(self, turn: Turn, outcome: Blob | None, **fields: Any) -> None:
        with self._log.lock:
            if turn.ended or (self._log.closed and not self._resuming):
                return
            if copier := self._copiers.pop(turn, None):
                copier.finish()
            self._steps.end(turn, outcome, **fields)
            self.order.lane_ended(turn.inner.path)
            recorded = turn.recorded
            if recorded is None:
                return
            self.order.leave(self.order.ends.get(recorded.number), turn.caller.scope.lane)
            ran_again = turn.follows and turn.action == "execute"
            if outcome and ran_again and self.tracker.strict and not self._stop.halted:
                self._require_same_result(turn, recorded, outcome)

    def _require_same_result(self, turn: Turn, recorded: Step, outcome: Blob) -> None:
        if mismatch := explain.changed_result(recorded, outcome, turn.call, self.matcher):
            self.diverge(turn.caller.scope, DivergenceKind.OTHER_RESULT, recorded.number, *mismatch)

    # Between calls

    def pass_mark(self, caller: Caller, label: str, *, wait: bool) -> Waits[None]:
        yield from self._pass(caller, self.order.marks.get((caller.scope.path, label)), label, wait)

    def pass_return(self, caller: Caller, turn: Turn) -> Waits[None]:
        slot = self.order.returns.get(f"returned {turn.recorded.number}") if turn.recorded else None
        yield from self._pass(caller, slot, f"returned {turn.step.number}", wait=turn.action == "serve")

    def _pass(self, caller: Caller, slot: Slot | None, label: str, wait: bool) -> Waits[None]:
        if slot and wait and not self._stop.is_over:
            slot.claimant = caller
            yield from self.order.wait(slot, caller, quietly=True)
        with self._log.lock:
            if not (self._resuming and slot):
                self._steps.mark(caller.scope, label)
            self.order.leave(slot, caller.scope.lane)

    def read(self, scope: Scope, source: str, site: str, real: Any) -> Any:
        """Return the recorded reading of the clock, `random` or `uuid`, where the code follows the recording."""
        value = real
        with self._log.lock:
            if self._resuming:
                if (recorded := self.tape.take(scope.path, source, site, real)) is not ABSENT:
                    return recorded
                # The date is today's again, but a stopwatch runs on from its last reading.
                value = self.tape.elapsed(source, real)
            elif not self._log.closed and (scope.turn is None or scope.turn.follows):
                # A function that one version has renamed must not escape the luck of the recording.
                borrow = self._rules.compares_versions or not self.order.off_recording
                value = self.tape.read(scope.path, source, site, real, borrow=borrow)
        self._steps.keep_read(scope, source, site, value)
        return value

    # Divergence

    def reached_outside(self, scope: Scope, what: str, names: set[str]) -> NoReturn:
        inside = scope.turn.recorded if scope.turn else None
        step = inside or next(iter(self.matcher.unused), None)
        where = f"inside {inside.label}" if inside else "outside any step"
        reason = f"the agent tried to {what} {where}. Nothing was sent."
        advice = wording.how_to_reach(names) if names else ""
        self.diverge(scope, DivergenceKind.REACHED_OUTSIDE, self._number_of(step), reason, advice=advice)

    def _unknown_call(self, scope: Scope, call: Call, nearest: Step | None) -> NoReturn:
        mismatch = explain.unknown_call(self.recording, self.matcher, call, nearest)
        self.diverge(scope, DivergenceKind.UNKNOWN_CALL, self._number_of(nearest), *mismatch)

    def _number_of(self, step: Step | None) -> int:
        return step.number if step else len(self._log.trace.steps) + 1

    def diverge(
        self,
        scope: Scope,
        kind: DivergenceKind,
        number: int,
        reason: str,
        differences: list[Difference] | None = None,
        advice: str = "",
    ) -> NoReturn:
        """End the run, because it has stopped following its recording at the step with this number."""
        with self._log.lock:
            ending = None if self._stop.is_over else self._diverged(kind, number, reason, differences, advice)
            self._stop.halt(ending, scope)

    def _diverged(
        self, kind: DivergenceKind, number: int, reason: str, found: list[Difference] | None = None, advice: str = ""
    ) -> Finished:
        unused = sorted(step.number for step in self.matcher.unused)
        if self._resuming:
            advice = wording.AFTER_DIVERGED_RESUME
        advice = advice or wording.after_divergence(self.recording, number)
        reason = self._log.redactor.redact(reason)
        divergence = Divergence(self.recording.id, number, reason, found or [], unused, advice, kind)
        self._stop.record_divergence(divergence)
        return Finished(status="diverged", error=str(divergence), divergence=divergence.to_json())

    # The end of the run

    def drain(self) -> Waits[None]:
        deadline = time.monotonic() + _GRACE
        while self.matcher.unused and self.order.lanes and not (self._stop.halted or self.order.off_recording):
            if time.monotonic() > deadline:
                break
            with self._log.lock:
                signal = self.order.idle(0.005)
            yield signal

    def check_ending(self, ending: Finished, *, calls: bool, output: bool) -> Finished:
        """Return how the run ends, given how its agent did.

        It diverges if `calls` are missing or a replay's `output` differs. When the agent is another process, each of
        the two sessions checks the half that it can see.
        """
        self._note_masks_and_idle_permissions()
        self._note_changed_tools()
        if ending.divergence:  # found by the session in the child process
            self._stop.record_divergence(Divergence.from_json(self.recording.id, ending.divergence))
        if self._stop.halted or ending.status not in ("done", "error"):
            return ending
        if calls and (missing := self._first_missing_call()):
            how = "finished" if ending.error is None else f"raised {ending.error}"
            reason = f"the agent {how} without calling {missing.label}."
            return self._diverged(DivergenceKind.MISSING_CALL, missing.number, reason)
        if self._resuming or self._rules.forks:
            return ending
        if self._open_ended:
            return endings.as_the_guardian_ended(self.recording)
        if self.recording.status not in ("done", "error"):
            reason = f"the recording ends here (the run is {self.recording.status}), so it has no outcome to compare."
            return self._diverged(DivergenceKind.RECORDING_ENDS, len(self.recording.steps) + 1, reason)
        if not calls:
            self.matcher.unused.clear()  # the child's session used them
        return self._check_output(ending) if output else ending

    def _note_changed_tools(self) -> None:
        trace = self._log.trace
        served = {step.name for step in trace.steps if not step.executed}
        if not self._rules.verify and (names := sorted(served.intersection(trace.unseen.get(UnseenKind.CHANGED, ())))):
            self._log.note(wording.served_although_changed(self.recording, names))

    def _note_masks_and_idle_permissions(self) -> None:
        for mask, number in self._masked.items():
            self._log.note(f"Matched by ignoring {mask}, from step {number}. Nothing else differs there.")
        permissions = self._rules.permissions
        called = {step.name for trace in (self.recording, self._log.trace) for step in trace.steps}
        if permissions.allow - called:
            called |= hosted_names([*self.recording.steps, *self._log.trace.steps])
        for name in sorted({*permissions.allow, *permissions.stubs} - called - {"subprocess"}):
            self._log.note(f"`{name}` was allowed or stubbed, but no tool of that name was called.")

    def _first_missing_call(self) -> Step | None:
        """Return the first recorded step that had to be called and was not."""
        edit = self._rules.first_edit
        if edit is None:
            last = len(self.recording.steps) if self.tracker.strict else 0
        else:
            last = edit.step.number if self.tracker.strict else edit.step.number - 1
        owed = [step for step in self.matcher.unused if step.number <= last and not self.matcher.is_optional(step)]
        cached = [step for step in owed if step.cacheable and not self._rules.edit_at(step)]
        if missing := set(owed) - set(cached):
            return min(missing, key=lambda step: step.number)
        cached_numbers = {step.number for step in cached}
        for step in cached:
            if step.parent not in cached_numbers:
                self._log.note(
                    f"Step {step.number} ({step.label}) was not asked for again, as when a cache has its answer."
                )
        return None

    def _check_output(self, ending: Finished) -> Finished:
        recording = self.recording
        masks, differences = endings.compare(recording, ending, self.matcher.comparer)
        if masks is not None:
            for mask in masks:
                self._log.note(f"The final output matched by ignoring {mask}.")
        elif recording.fidelity and bool(recording.error) == (ending.error is not None):
            self._log.note("Every call matched. The final output is not the one that was inferred from the export.")
        else:
            reason = "every call matched, but the final output differs."
            return self._diverged(DivergenceKind.OTHER_OUTPUT, len(recording.steps) + 1, reason, differences)
        return ending


def _recorded_parent(scope: Scope) -> int | None:
    """Return the number of the recorded step that this code is inside, or -1 inside a step that matched none."""
    if scope.turn is None:
        return None
    return scope.turn.recorded.number if scope.turn.recorded else -1


def _edited_model_steps(recording: Trace, rules: Rules) -> dict[tuple[Any, ...], Step]:
    seen: Counter[Any] = Counter()
    models = [step for step in recording.steps if step.kind == "model"]
    placed = {_next_place(seen, step.lane, step.asked or step.request): step for step in models}
    return {place: step for place, step in placed.items() if rules.edit_at(step)}


def _next_place(seen: Counter[Any], lane: str, request: Request) -> tuple[Any, ...]:
    """Return a model call's place: its lane, the length of its conversation, and the count of such calls."""
    kind = (lane, request.messages.length if request.messages else 0)
    seen[kind] += 1
    return (*kind, seen[kind])
