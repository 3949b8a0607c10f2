"""The detectors of one run, fed a step at a time. Live supervision and `guardian scan` share them."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from blackbox.guardian.containment.chain import Chain
from blackbox.guardian.containment.ladder import Alert
from blackbox.guardian.feed import Feed, as_step
from blackbox.guardian.findings import Finding
from blackbox.guardian.progress import Progress
from blackbox.guardian.settings import Guardian
from blackbox.trace.run import Trace
from blackbox.trace.step import Step


class Detectors:
    def __init__(self, trace: Trace, guardian: Guardian, known: Callable[[], Mapping[str, str]] = dict) -> None:
        self.progress = Progress(guardian.repeats)
        self.chain = Chain(trace, guardian, known)
        self.task = ""
        self.has_model = False
        # The alerts of calls that never came to the gate, for whoever feeds this to take.
        self.unjudged: list[tuple[Step, list[Alert]]] = []
        # Behind the proxy no tool is seen, so a call is judged when the model asks for it.
        self._by_proxy = (trace.header("origin") or {}).get("command", {}).get("how") == "proxy"
        self._feed = Feed()

    def ended(self, step: Step) -> list[Finding]:
        if step.kind != "model":
            self._feed.called(step)
            return [finding] if (finding := self._call(step, judged=self.chain.was_judged(step))) else []
        exchange = self._feed.asked(step)
        self.has_model = True
        self.task = self.task or next((m.text for m in exchange.messages if m.role == "user"), "")
        found = [self._call(one, judged=self._by_proxy) for one in exchange.unrecorded]
        reply = self._feed.answered(step)
        self.chain.told(exchange.messages)
        self.chain.answered(step, reply)
        for call in reply.tool_calls if self._by_proxy else ():
            self._judge(as_step(step, call))
        return [finding for finding in (*found, self.progress.model(step, exchange, reply)) if finding]

    def _call(self, step: Step, *, judged: bool) -> Finding | None:
        if not judged:
            self._judge(step)
        self.chain.ended(step)
        return self.progress.call(step)

    def _judge(self, step: Step) -> None:
        if alerts := self.chain.judge(step):
            self.unjudged.append((step, alerts))
