"""What each call of a re-run gets. Every safety rule about effects is here, so no caller can forget one.

| effect | matching recorded call | no usable recording |
|--------|------------------------|---------------------|
| read   | served                 | executed            |
| local  | executed again         | executed            |
| write  | served                 | held unless allowed |
| money  | served                 | always held         |
"""

from __future__ import annotations

import dataclasses
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from blackbox.engine.call import Call, Turn
from blackbox.engine.edits import Edit, overridden, with_instructions
from blackbox.engine.matching.matcher import Matcher
from blackbox.engine.order import Order
from blackbox.engine.session import Session
from blackbox.store.redaction import missing_secret
from blackbox.trace import values
from blackbox.trace.content import Blob, Request
from blackbox.trace.effects import works_on_files
from blackbox.trace.outcomes import http_outcome, tool_outcome
from blackbox.trace.providers import WRITABLE
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

Decision = tuple[Request | None, dict[str, Any]]


@dataclass(frozen=True)
class Plan:
    """What a re-run is to change, and what it may do. With no edit it is a replay."""

    # In the order of their steps. The fork begins at the first; a later one applies if its call is made again.
    edits: tuple[Edit, ...] = ()
    allow: frozenset[str] = frozenset()
    stubs: Mapping[str, Any] = field(default_factory=dict)
    allow_hosts: frozenset[str] = frozenset()
    # One arm of a comparison: no model call after the first edit is served.
    trial: bool = False
    # A fork with no edit: it follows the recording as far as today's code does, and goes on live from there.
    onward: bool = False
    # For every model call: a `rule` to add to its instructions, or another `model`.
    fix: Mapping[str, str] = field(default_factory=dict)
    # Execute the reads whose code has changed, and those that are `stale`, but not those that are `trusted`.
    verify: bool = False
    stale: frozenset[str] = frozenset()
    trusted: frozenset[str] = frozenset()

    @property
    def edit(self) -> Edit | None:
        return self.edits[0] if self.edits else None

    @property
    def forks(self) -> bool:
        return bool(self.edits) or self.onward

    def permits(self, names: set[str]) -> bool:
        return bool(names & self.allow_hosts) or (names == {"subprocess"} and "subprocess" in self.allow)


@dataclass
class Refusal(Exception):
    """The call gets no answer: it is held, or else the re-run `diverges`."""

    reason: str
    request: Request | None = None
    diverges: bool = False


class Policy:
    """Expects the session's lock to be held."""

    def __init__(self, session: Session, recording: Trace, plan: Plan, matcher: Matcher, order: Order) -> None:
        self._session = session
        self._recording = recording
        self._plan = plan
        self._matcher = matcher
        self._order = order
        self.strict = not plan.onward
        self._target = plan.edit.step if plan.edit else None
        # The tools that the changed step is inside: they have to run again for the fork to reach it.
        self._around_target: set[int] = set()
        for edit in plan.edits:
            step = edit.step
            while step.parent:
                self._around_target.add(step.parent)
                step = recording.steps[step.parent - 1]
        self._edits = {edit.step: edit for edit in plan.edits}
        # Once a fork has left the recording, a model call's request no longer matches: it is known by its place.
        places: Counter[Any] = Counter()
        placed = {_place(places, s.lane, s.asked or s.request): s for s in recording.steps if s.kind == "model"}
        self._awaited = {place: step for place, step in placed.items() if step in self._edits}
        self._places: Counter[Any] = Counter()
        # Whether the world that recorded reads saw is no longer the world of this run.
        self._world_changed = False
        ended = [step for step in recording.steps if step.writes and step.number in order.ends]
        self._writes = deque(sorted(ended, key=lambda step: order.ends[step.number].index))
        self._latest_write: Step | None = None
        held = (step.name for step in recording.steps if step.status == "held")
        self._contained = set(held if recording.ending.get("guardian") else ())
        self._edited_files = {step.name for step in recording.steps if step.made}

    def adopt(self, turn: Turn, nearest: Step | None) -> bool:
        """Whether an unknown call is where the fork begins. Only the steps before the changed one have to match."""
        edit, call = self._plan.edit, turn.call
        if edit is None or nearest is not edit.step or nearest not in self._matcher.unused:
            return False
        if nearest.kind == call.kind and (nearest.name == call.name or call.kind == "model"):
            turn.recorded = nearest
        elif edit.kind == "rerun":
            self.strict = False
        return turn.recorded is not None or not self.strict

    def place(self, turn: Turn) -> None:
        """Notice a model call that stands where a later edit is waiting."""
        if turn.call.kind == "model":
            step = self._awaited.get(_place(self._places, turn.caller.scope.path, turn.call.request))
            if turn.recorded is None and not self.strict and step in self._matcher.unused:
                turn.recorded = step

    def owed(self) -> Step | None:
        """The first recorded step that had to be called and was not."""
        target = self._target.number if self._target else len(self._recording.steps) * self.strict
        owed = [step for step in self._matcher.unused if step.number < target + self.strict]
        owed = [step for step in owed if not self._matcher.is_optional(step)]
        return min(owed, key=lambda step: step.number, default=None)

    def decide(self, turn: Turn) -> Decision:
        recorded = turn.recorded
        turn.online = self._plan.forks
        if recorded and recorded.override:
            turn.call = dataclasses.replace(turn.call, name=recorded.name)
        if self._plan.fix and turn.call.kind == "model" and (override := _fixed(turn.call.request, self._plan.fix)):
            turn.real_override, turn.override = override, Blob.of(self._session.redactor.redact(override))
            turn.call = dataclasses.replace(turn.call, name=override.get("model", turn.call.name))
            request: Request | None = overridden("model", turn.call.request, turn.override.value)
            return request, self.without_recording(turn, request)
        if recorded is None:
            return None, self.without_recording(turn, None)
        if edit := self._edits.get(recorded):
            self.strict &= recorded is not self._target
            # Whether or not the edit changes anything, so that both arms of a comparison read alike.
            self._world_changed |= self._plan.trial and turn.call.effect in ("write", "money")
            if edit.kind != "keep":
                return self._change(turn, edit)
        turn.override = recorded.override
        request = recorded.request if recorded.asked else None
        if self._must_verify(turn.call):
            if self._plan.forks:
                return request, self.without_recording(turn, request)
            turn.follows, turn.online = True, turn.call.name in self._plan.stale
            return request, {"executed": True}
        if reason := self._why_not_served(turn, recorded):
            if not self._plan.forks:
                raise Refusal(reason, request, diverges=recorded.status != "held")
            return request, {"altered": recorded.altered if request else None} | self.without_recording(turn, request)
        if recorded.writes and (self._latest_write is None or recorded.number > self._latest_write.number):
            self._latest_write = recorded
        turn.follows = True
        fields = {"altered": recorded.altered}
        substituted = recorded.altered in ("output", "simulated")
        if recorded.number in self._around_target:
            if reason := self._why_held(turn):
                raise Refusal(f"the fork has to run it again to reach the step inside it, and {reason}", request)
            self._world_changed |= turn.call.effect == "write"
        elif not self._rebuilds_state(turn, recorded):
            turn.action, turn.outcome = "serve", recorded.response
            return request, fields | {"source": "recorded"}
        elif substituted:
            turn.outcome = recorded.response
        return request, fields | {"executed": True}

    def _must_verify(self, call: Call) -> bool:
        """A served tool would hide what is wrong with its new code."""
        plan, before = self._plan, self._recording.code.get(call.name)
        if not (
            plan.verify
            and call.kind == "tool"
            and (call.name in plan.stale or (before and call.code and before != call.code))
        ):
            return False
        self._session.unseen("changed", call.name)
        return call.effect == "read" and call.name not in plan.trusted and not call.missing_secrets

    def _rebuilds_state(self, turn: Turn, recorded: Step) -> bool:
        if recorded.altered == "simulated" or (recorded.altered == "output" and recorded.error is not None):
            return False
        if turn.call.effect == "local":
            return True
        local = next((step for step in self._matcher.descendants(recorded) if step.effect == "local"), None)
        if local and turn.call.effect != "read":
            self._session.note(
                f"Step {recorded.number} was served because it writes, so the state that `{local.name}` changes "
                "inside it was not rebuilt."
            )
        return local is not None and turn.call.effect == "read"

    def _why_not_served(self, turn: Turn, recorded: Step) -> str | None:
        call = turn.call
        if recorded.status == "held":
            return "it was held when recorded"
        if recorded.number in self._around_target or call.effect == "local":
            return None
        if recorded.response is None and self._recording.status not in ("done", "error"):
            return f"{recorded.label} never finished: the run is {self._recording.status}."
        if recorded.unreplayable:
            return (
                f"{recorded.label} cannot be served: it returned a {recorded.unreplayable}, which cannot be recorded."
            )
        resampled = self._plan.trial and recorded.number > (self._target.number if self._target else 0)
        if resampled and call.kind == "model":
            return "a trial asks the model afresh"
        if recorded.altered in ("output", "simulated"):
            return None
        if resampled and call.effect == "read" and any(s.kind == "model" for s in self._matcher.descendants(recorded)):
            return "a trial asks the model inside it afresh"
        if turn.fresh and call.effect not in ("write", "money"):
            return "it is inside a step that is being run again"
        if call.kind in ("model", "user"):
            return None
        snapshots = self._session.snapshots
        other_files = snapshots and snapshots.tree.hash != recorded.tree and not self.strict
        if other_files and call.kind == "tool" and (call.effect == "read" or self._stays_in_workspace(call)):
            return "the workspace has changed"
        if call.effect == "read" and self._world_changed:
            return "a write has changed"
        crossed = self._crossed_write(recorded)
        if crossed and (crossed.lane == recorded.lane if self.strict else call.effect == "read"):
            return (
                f"{recorded.label} and step {crossed.number} ({crossed.label}), which writes, no longer come in their "
                "recorded order, so the recorded result may be stale."
            )
        return None

    def _stays_in_workspace(self, call: Call) -> bool:
        """Whether a write tool seems to change only files. It is still held if it turns out to do more."""
        seems = call.name in self._edited_files or works_on_files(call.name)
        return bool(self._session.private) and call.kind == "tool" and call.effect == "write" and seems

    def _crossed_write(self, step: Step) -> Step | None:
        """A write that came before the step when recorded and has not now, or the other way round."""
        starts, ends = self._order.starts, self._order.ends
        while self._writes and self._writes[0] not in self._matcher.unused:
            self._writes.popleft()
        if self._writes and ends[self._writes[0].number].index < starts[step.number].index:
            return self._writes[0]
        later = self._latest_write
        if later and step.number in ends and ends[step.number].index < starts[later.number].index:
            return later
        return None

    def _change(self, turn: Turn, edit: Edit) -> Decision:
        recorded, call, redactor = edit.step, turn.call, self._session.redactor
        if edit.kind == "output":
            turn.outcome = edit.outcome(call.request, redactor)
            turn.override = recorded.override
            self._world_changed |= call.effect in ("write", "money") and turn.outcome is not recorded.response
            rebuilds = "error" not in turn.outcome.value and self._rebuilds_state(turn, recorded)
            turn.action, turn.follows = ("execute", True) if rebuilds else ("serve", False)
            fields = {"source": "changed", "altered": "output", "executed": rebuilds or None}
            return recorded.request if recorded.asked else None, fields
        turn.fresh = edit.kind == "rerun"
        request, fields = None, {"altered": recorded.altered if recorded.override else None}
        if override := edit.override():
            turn.real_override = override
            turn.override = Blob.of(redactor.redact(override))
            request = overridden(call.kind, call.request, turn.override.value)
        if edit.kind not in ("rerun", "repeat"):
            fields = {"source": "changed", "altered": edit.kind}
        if edit.kind == "model":
            turn.call = dataclasses.replace(call, name=edit.tree)
        return request, fields | self.without_recording(turn, request)

    def without_recording(self, turn: Turn, request: Request | None) -> dict[str, Any]:
        call, stubs = turn.call, self._plan.stubs
        turn.follows, turn.outcome = False, None
        if call.kind == "model":
            turn.action = "execute"
            if call.live_name and "model" not in (turn.real_override or ()):
                turn.call = dataclasses.replace(call, name=call.live_name)
            return {"executed": True}
        self._world_changed |= call.effect in ("write", "money") and not _inside_read(turn)
        reason = self._why_held(turn)
        if call.name in stubs or ((reason or turn.confined is turn) and call.can_simulate):
            turn.stub = stubs.get(call.name)
            if not call.over_http and (call.name not in stubs or callable(turn.stub)):
                turn.action = "simulate"
            else:
                tree = {"result": self._session.redactor.redact(values.encode(turn.stub))}
                like = next((step for step in self._recording.steps if step.name == call.name and not step.error), None)
                outcome = http_outcome(values.plain(tree), 500) if call.over_http else tool_outcome(tree, like)
                outcome.pop("edits", None)
                turn.action, turn.outcome = "serve", Blob.of(outcome)
            return {"source": "simulated", "altered": "simulated"}
        if reason:
            raise Refusal(reason, request)
        turn.action = "execute"
        return {"executed": True}

    def _why_held(self, turn: Turn) -> str | None:
        call = turn.call
        if call.effect == "money":
            return "it moves money"
        if call.name in self._contained and call.name not in self._plan.allow:
            return "the guardian held a call of it"
        if call.impossible:
            return call.impossible
        # A tool that may run may make its own requests: they are how it does what its effect says.
        inside_tool = call.kind == "http" and turn.parent is not None and not turn.confined
        if call.effect == "write" and call.name not in self._plan.allow and not inside_tool:
            if not self._stays_in_workspace(call):
                return "it writes"
            turn.confined, turn.online = turn, False
        override = turn.live_override()
        secrets = [secret for name, secret in call.missing_secrets.items() if name not in override]
        if secret := next(iter(secrets), None) or missing_secret(override):
            return f"it needs the secret {secret}, which the environment does not have"
        return None


def _fixed(request: Request, fix: Mapping[str, str]) -> dict[str, Any]:
    if request.body.value["api"] not in WRITABLE:
        return {}
    if "model" in fix:
        return {"model": fix["model"]}
    return with_instructions(request, lambda text: f"{text}\n\n{fix['rule']}".lstrip())


def _place(seen: Counter[Any], lane: str, request: Request) -> tuple[Any, ...]:
    kind = (lane, request.messages.length if request.messages else 0)
    seen[kind] += 1
    return (*kind, seen[kind])


def _inside_read(turn: Turn) -> bool:
    return turn.call.kind == "http" and turn.parent is not None and turn.parent.call.effect == "read"
