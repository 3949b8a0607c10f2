"""The detectors of one run, fed a step at a time. Live supervision and `guardian scan` share them."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from blackbox.guardian.containment.judge import ChainJudge
from blackbox.guardian.containment.ladder import Alert
from blackbox.guardian.detection.feed import ConversationFeed, NewInput, step_for_tool_call
from blackbox.guardian.detection.findings import Finding
from blackbox.guardian.detection.loops import LoopDetector
from blackbox.guardian.detection.suspect_steps import SuspectStepDetector
from blackbox.guardian.settings import Guardian
from blackbox.trace.run import Trace
from blackbox.trace.step import Step


class Detectors:
    """Passes each finished step to the loop detector, the containment rules and the step checker."""

    def __init__(self, trace: Trace, guardian: Guardian, known_secrets: Callable[[], Mapping[str, str]] = dict) -> None:
        self.loops = LoopDetector(guardian.repeats)
        self.containment = ChainJudge(trace, guardian, known_secrets)
        # The first thing that a user said to the model.
        self.task = ""
        self.has_model = False
        # The alerts of calls that were not judged before they ran. The caller takes them from here.
        self.late_alerts: list[tuple[Step, list[Alert]]] = []
        # Behind the proxy no tool is seen, so a call is judged when the model asks for it.
        self._behind_proxy = (trace.header("origin") or {}).get("command", {}).get("how") == "proxy"
        self._feed = ConversationFeed()
        self._checker: SuspectStepDetector | None = None
        if guardian.checker != "off":
            self._checker = SuspectStepDetector(trace, only_record=guardian.checker == "record")

    def after_step(self, step: Step) -> list[Finding]:
        new = NewInput()
        if step.kind == "model":
            new = self._feed.read_request(step)
            findings = self._after_model(step, new)
        else:
            self._feed.mark_recorded(step)
            findings = [self._after_call(step, judged=self.containment.has_judged(step))]
        suspicion = self._checker.after_step(step, new.messages) if self._checker else None
        if not any(findings):  # a rule's finding says more about the same step
            findings.append(suspicion)
        return [finding for finding in findings if finding]

    def _after_model(self, step: Step, new: NewInput) -> list[Finding | None]:
        self.has_model = True
        if not self.task:
            self.task = next((message.text for message in new.messages if message.role == "user"), "")
        findings = [self._after_call(call, judged=self._behind_proxy) for call in new.unrecorded_calls]
        reply = self._feed.read_reply(step)
        self.containment.after_model(step, new.messages, reply)
        if self._behind_proxy:
            for call in reply.tool_calls:
                self._judge_late(step_for_tool_call(step, call))
        findings.append(self.loops.after_model(step, new, reply))
        return findings

    def _after_call(self, step: Step, *, judged: bool) -> Finding | None:
        if not judged:
            self._judge_late(step)
        self.containment.after_call(step)
        return self.loops.after_call(step)

    def _judge_late(self, step: Step) -> None:
        if alerts := self.containment.judge(step):
            self.late_alerts.append((step, alerts))
