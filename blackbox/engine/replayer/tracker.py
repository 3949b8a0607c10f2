"""Keeping track of how far a re-run has moved from its recording, which is what `decide` has to know."""

from __future__ import annotations

import dataclasses
from collections import deque

from blackbox.engine.answers import state_without_recording
from blackbox.engine.call import Call
from blackbox.engine.decision import Decision, Execute, Purpose, ReplayState, StandIn, Substitute
from blackbox.engine.log import EventLog
from blackbox.engine.matching.matcher import Matcher
from blackbox.engine.observers import Files
from blackbox.engine.opened import Opened
from blackbox.engine.replayer.hidden_inputs import Difference, HiddenInputs, leaves_state
from blackbox.engine.replayer.order import Order
from blackbox.engine.rules import Mode, Rules
from blackbox.engine.scope import Turn
from blackbox.trace.effects import works_on_files
from blackbox.trace.reasons import UnseenKind
from blackbox.trace.run import Trace
from blackbox.trace.step import Step


class Tracker:
    """Expects the session's lock to be held."""

    def __init__(
        self,
        recording: Trace,
        rules: Rules,
        log: EventLog,
        matcher: Matcher,
        order: Order,
        files: Files | None,
        opened: Opened,
    ) -> None:
        # Whether a call that the recording lacks is a divergence. A fork stops being strict at its first edit.
        self.strict = not rules.forks or (bool(rules.edits) and not rules.compares_versions)
        self._recording = recording
        self._rules = rules
        self._log = log
        self._matcher = matcher
        self._order = order
        self._files = files
        self.hidden_inputs = HiddenInputs(recording, log.trace, opened)
        # Whether anything has gone otherwise than recorded. Both arms of a comparison have to count as that.
        self.has_changed = rules.trial or not rules.edits
        self._world_changed = False
        self._around_edits = {number for edit in rules.edits for number in _ancestors(recording, edit.step)}
        # The recorded writes in the order that they ended, from the first that has not been called again.
        ended = [step for step in recording.steps if step.writes and step.number in order.ends and not step.cacheable]
        self._coming_writes = deque(sorted(ended, key=lambda step: order.ends[step.number].index))
        self._latest_write: Step | None = None
        self._tools_that_edited_files = {step.name for step in recording.steps if step.made}
        self._contained: set[str] = set()
        if recording.ended_by_guardian:
            self._contained = {step.name for step in recording.steps if step.status == "held"}
        # A resume writes into its recording, so this has to be known from the start.
        self._unfinished = {step.number for step in recording.steps if self._is_unfinished(step)}

    def _is_unfinished(self, step: Step) -> bool:
        if self._rules.mode is Mode.RESUME:
            return step.status == "started"
        return step.response is None and self._recording.status not in ("done", "error")

    def has_finished(self, step: Step) -> bool:
        return step.number not in self._unfinished

    def leave_recording(self) -> None:
        self.strict = False

    def state_of(self, turn: Turn) -> ReplayState:
        call, match = turn.call, turn.recorded
        files_hash = self._files.current_hash() if self._files else None
        state = dataclasses.replace(
            state_without_recording(turn, self._log.redactor),
            strict=self._is_strict_at(match),
            fixed=turn.is_rewritten,
            inside_fresh=turn.fresh,
            world_changed=self._world_changed,
            contained=call.name in self._contained,
            edits_workspace=self._seems_to_edit_workspace(call),
        )
        if match is None:
            return state
        inside = self._matcher.descendants(match)
        code_changed = self._rules.verify and self._has_new_code(call)
        if code_changed or (self._rules.mode is Mode.REPLAY and call.effect != "local" and self._has_new_code(call)):
            self._log.unseen(UnseenKind.CHANGED, call.name)
        difference = self._hidden_difference(call, match, inside) if call.kind == "tool" else None
        return dataclasses.replace(
            state,
            finished_before=turn.repeats,
            other_input=difference.what if difference and difference.is_certain else None,
            doubtful_input=difference is not None,
            leaves_state=self._rules.forks and leaves_state(match, inside),
            unfinished=not self.has_finished(match),
            around_edit=match.number in self._around_edits,
            has_local_step=any(step.effect == "local" for step in inside),
            has_model_step=any(step.kind == "model" for step in inside),
            code_changed=code_changed,
            files_changed=files_hash is not None and files_hash != match.tree,
            crossed=self._crossed_write(match),
        )

    def _is_strict_at(self, match: Step | None) -> bool:
        return self.strict or (match is not None and self._rules.shares(match))

    def _hidden_difference(self, call: Call, match: Step, inside: list[Step]) -> Difference | None:
        edit = self._rules.first_edit
        if self.has_changed and not self._is_strict_at(match) and not (edit and edit.step is match):
            return self.hidden_inputs.difference(call, match, inside, is_trial=self._rules.trial)
        if self._rules.trial:
            self.hidden_inputs.note_drift(call, match)
        return None

    def record(self, turn: Turn, decision: Decision) -> None:
        """Take in what the turn's answer does to the world that later steps were recorded in."""
        match = turn.recorded
        is_same_outcome = match is not None and turn.outcome is match.response and turn.outcome is not None
        self.has_changed |= not (is_same_outcome or (turn.follows and turn.outcome is None))
        if turn.call.writes and self._changes_world(turn, decision):
            self._world_changed = True
        if match and match.writes and turn.follows:
            self._latest_write = max(match, self._latest_write or match, key=lambda step: step.number)
        if match and turn.action == "serve" and turn.call.writes and self._rules.mode is not Mode.RESUME:
            self._note_state_left_out(match)

    def _changes_world(self, turn: Turn, decision: Decision) -> bool:
        if self._rules.trial and self._rules.edit_at(turn.recorded):
            return True  # whether or not the edit changes anything, so that both arms of a comparison read alike
        if isinstance(decision, Substitute) and decision.by is StandIn.EDIT:
            return turn.recorded is None or turn.outcome is not turn.recorded.response
        if isinstance(decision, Execute) and decision.purpose is Purpose.REACH_EDIT:
            return True
        # A read may well use POST.
        request_of_a_read = turn.call.kind == "http" and turn.parent is not None and turn.parent.call.effect == "read"
        return not turn.follows and not request_of_a_read

    def _note_state_left_out(self, served: Step) -> None:
        local = next((step for step in self._matcher.descendants(served) if step.effect == "local"), None)
        if local:
            self._log.note(
                f"Step {served.number} was served because it writes, so the state that `{local.name}` changes "
                "inside it was not rebuilt."
            )

    def _has_new_code(self, call: Call) -> bool:
        before = self._recording.code.get(call.name)
        differs = bool(before and call.code and before != call.code)
        return call.kind == "tool" and (differs or call.name in self._rules.stale)

    def _seems_to_edit_workspace(self, call: Call) -> bool:
        """Say whether a write tool seems to change only files. It is still held if it turns out to do more."""
        if self._files is None or call.kind != "tool" or call.effect != "write":
            return False
        return call.name in self._tools_that_edited_files or works_on_files(call.name)

    def _crossed_write(self, step: Step) -> Step | None:
        """Return a write that came before the step when recorded and has not now, or the other way round."""
        starts, ends = self._order.starts, self._order.ends
        while self._coming_writes and self._coming_writes[0] not in self._matcher.unused:
            self._coming_writes.popleft()
        if self._coming_writes and ends[self._coming_writes[0].number].index < starts[step.number].index:
            return self._coming_writes[0]
        later = self._latest_write
        if later and step.number in ends and ends[step.number].index < starts[later.number].index:
            return later
        return None


def _ancestors(recording: Trace, step: Step) -> list[int]:
    """Return the numbers of the tools that the step is inside."""
    numbers = []
    while step.parent:
        numbers.append(step.parent)
        step = recording.steps[step.parent - 1]
    return numbers
