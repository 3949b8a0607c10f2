"""A session that carries its own run on: it follows the finished steps without writing them again, then records.

Nothing new executes until every recorded step has been asked for. So an agent that no longer follows its recording
stops there, and cannot make a finished write a second time in another form.
"""

from __future__ import annotations

from typing import Any

from blackbox.engine.call import Call, Turn
from blackbox.engine.order import Slot
from blackbox.engine.policy import Plan
from blackbox.engine.project import Project
from blackbox.engine.rerun import PastTheEnd, Rerun
from blackbox.engine.scope import Scope
from blackbox.engine.session import Session
from blackbox.engine.waiting import Caller, Waits
from blackbox.trace.compare import ABSENT
from blackbox.trace.content import Blob, Request
from blackbox.trace.run import Trace
from blackbox.trace.step import Step


def unfinished(trace: Trace) -> list[Step]:
    """The steps that were under way, or held, when the run came to a stop, and those that cannot be served."""
    latest = trace.steps[-1].started if trace.steps else 0.0

    def cut_short(step: Step) -> bool:
        return (step.status == "cancelled" or step.partial) and step.started + (step.seconds or 0.0) >= latest

    standing = [step for step in trace.steps if not step.undone]
    over: set[int | None] = set()
    found = []
    for step in standing:
        open_ = step.status in ("started", "held") or cut_short(step) or not step.replayable
        if open_ and step.parent not in over:
            found.append(step)
        else:
            over.add(step.number)
    return found


class Resume(Rerun):
    online = resuming = True
    rerun = False

    def __init__(self, project: Project, trace: Trace) -> None:
        super().__init__(project, trace, Plan(), stored=False)
        self.trace = trace
        self._finished = {step.number for step in trace.steps if step.status != "started"}

    @property
    def open_ended(self) -> bool:
        return True

    def begin(self, caller: Caller, call: Call) -> Waits[Turn]:
        try:
            return (yield from self.follow(caller, call))
        except PastTheEnd:
            pass
        yield from self.catch_up(caller, call)
        self._order.off_recording = True
        self._require_secrets(caller.scope, call)
        return (yield from Session.begin(self, caller, call))

    def _require_secrets(self, scope: Scope, call: Call) -> None:
        for secret in call.missing_secrets.values():
            told = f"`{call.name}` needs the secret {secret}, which the environment does not have. Set it, and resume."
            self.halt({"status": "held", "error": told, "halted": True}, scope)

    def _answer(self, turn: Turn) -> None:
        recorded = turn.recorded
        assert recorded
        turn.step, turn.follows = recorded, True
        inside = self._matcher.descendants(recorded)
        turn.has_children = bool(inside)
        rebuilds = turn.call.effect == "read" and any(step.effect == "local" for step in inside)
        if recorded.number not in self._finished:
            self._require_secrets(turn.caller.scope, turn.call)
            turn.override = recorded.override
            if self.snapshots:
                self.snapshots.starts(recorded.number, turn.call.kind == "tool")
        elif not (turn.call.effect == "local" or rebuilds) or recorded.source == "changed":
            turn.action, turn.outcome = "serve", recorded.response
            for step in (recorded, *inside):
                self._matcher.use(step)
                for mark in self._order.marks_inside.get(step.number, ()):
                    mark.passed = True
            for step in inside:
                for slot in filter(None, (self._order.starts[step.number], self._order.ends.get(step.number))):
                    slot.passed = True
        self._order.leave(self._order.starts[recorded.number])

    def start(self, turn: Turn, request: Request | None = None, **fields: Any) -> None:
        if turn.recorded:
            turn.step = turn.recorded
        else:
            super().start(turn, request, **fields)

    def write_end(self, turn: Turn, outcome: Blob | None, fields: dict[str, Any]) -> None:
        if turn.step.number not in self._finished:
            super().write_end(turn, outcome, fields)

    def repeats(self, turn: Turn) -> bool:
        return turn.step.number in self._finished

    def _pass(self, caller: Caller, slot: Slot | None, label: str | None, wait: bool) -> Waits[None]:
        return super()._pass(caller, slot, None if slot else label, wait)

    def read(self, scope: Scope, source: str, site: str, real: Any) -> Any:
        with self.lock:
            value = self._tape.take(scope.path, source, site, real)
        # The date is today's again, but a stopwatch runs on from its last reading.
        return Session.read(self, scope, source, site, self._tape.elapsed(source, real)) if value is ABSENT else value

    def stand_in(self, name: str) -> str | None:
        return None

    def _record_divergence(self, step: int, reason: str, found: list[Any], way_on: str = "") -> None:
        way_on = "No finished call was made again. Put back the code and the input that it had, and resume it again."
        way_on += " An agent that goes through a set needs the same PYTHONHASHSEED, which `blackbox record` keeps."
        super()._record_divergence(step, reason, found, way_on)

    def _compare(self, ending: dict[str, Any]) -> None:
        for step in list(self._matcher.unused)[:1]:
            how = f"raised {ending['error']}" if "error" in ending else "finished"
            self._record_divergence(step.number, f"the agent {how} without calling {step.label}.", [])
