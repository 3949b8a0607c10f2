"""The guardian of a recorded agent. It looks at each step as it ends, and acts before the next one starts."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from typing import Any

from blackbox.engine.scope import within
from blackbox.engine.supervision import GO, Ruling
from blackbox.guardian import false_claims, recovery
from blackbox.guardian.adviser import Work, wait_for
from blackbox.guardian.containment.gate import Gate
from blackbox.guardian.findings import Finding, error_rule, is_passing, never_arrived
from blackbox.guardian.policy import HOLD, Means, Situation
from blackbox.guardian.recovery import Incident
from blackbox.guardian.watch import Watch, ending
from blackbox.trace import values
from blackbox.trace.compare import ABSENT
from blackbox.trace.content import Blob
from blackbox.trace.errors import say
from blackbox.trace.events import Finished
from blackbox.trace.providers import WRITABLE
from blackbox.trace.step import Step
from blackbox.trace.text import brief, signature

_SOON = Ruling(wait=0.01)
# How long a call waits for those under way to show what they cost.
_PATIENCE = 60.0
_LONGEST_PAUSE = 60.0


def retry_means(step: Step, error: str) -> Means:
    if not is_passing(error) or step.effect == "local":
        return None
    if step.effect == "money":
        return "needs a person"
    return "safe" if step.effect != "write" or never_arrived(error) else None


class Supervisor:
    def __init__(self, watch: Watch, verify: Callable[..., Any] | None, *, restartable: bool) -> None:
        self.watch = watch
        self._verify = verify
        self._restartable = restartable
        self._session, self._guardian, self._trace = watch.session, watch.guardian, watch.session.trace
        self._gate = Gate(watch)
        self._findings = deque(watch.catch_up())
        self._work: dict[Any, Work[Any]] = {}
        self._running: set[int] = set()
        self._note = self._undelivered()
        # By name: when a call may next be made, and the tools that retrying did not help.
        self._paused: dict[str, float] = {}
        self._hopeless: set[str] = set()
        self._retried: dict[int, int] = {}
        self._ask_if_on_track = False
        self._moved = time.monotonic()
        self._broken = False

    def _undelivered(self) -> str | None:
        last = next((one for one in reversed(self.watch.incidents) if one.get("note")), None)
        since = self._trace.steps[last["after"] :] if last else []
        return None if last is None or any(step.altered == "note" for step in since) else str(last["note"])

    # What the session asks

    def before_step(self, step: Step, can_wait: bool) -> Ruling:
        with within(None):
            return self._guarded(lambda: self._before(step, can_wait), step)

    def failed(self, step: Step, error: str) -> Ruling:
        with within(None):
            return self._guarded(lambda: self._advance(step.number, lambda: self._after_failure(step, error)))

    def ended(self, step: Step) -> None:
        with within(None):
            self._guarded(lambda: self._ended(step))

    def heartbeat(self, idle_seconds: float) -> None:
        with within(None):
            self.watch.heart.stirs(idle_seconds)

    def finishing(self, value: Any, error: BaseException | None) -> Finished | None:
        with within(None):
            self._guarded(lambda: self._finishing(value, error))
        return self.watch.ending

    def close(self) -> None:
        self.watch.close()

    def _guarded(self, action: Callable[[], Ruling | None], gated: Step | None = None) -> Ruling:
        """A fault of the guardian's own must not become the agent's. But when enforcing, it lets no write through."""
        try:
            return action() or GO
        except Exception as error:
            if not self._broken:
                self._broken = True
                say(f"warning: the guardian of run {self._trace.id} failed: {values.describe(error)}")
            if not (gated and gated.writes and self._guardian.enforce):
                return GO
            told = f"its own check of `{gated.name}` failed ({values.describe(error)})."
            self.watch.ending = self.watch.ending or ending("held", self._session.redactor.redact(told))
            return Ruling(ending=self.watch.ending, hold=True)

    def _advance(self, key: Any, start: Callable[[], Work[Ruling | None]]) -> Ruling | None:
        work = self._work.pop(key, None) or start()
        try:
            next(work)
        except StopIteration as stop:
            ruling: Ruling | None = stop.value
            return ruling
        self._work[key] = work
        self.watch.heart.stirs(0.0)
        return _SOON

    # Each step

    def _before(self, step: Step, can_wait: bool) -> Ruling:
        watch = self.watch
        if (self._findings or self._ask_if_on_track or "findings" in self._work) and self._advance(
            "findings", self._handle
        ):
            return _SOON
        if watch.ending:
            return Ruling(ending=watch.ending)
        if self._paused and (left := self._paused.get(step.name, 0.0) - time.monotonic()) > 0:
            watch.heart.stirs(left)
            return Ruling(wait=left)
        fits = watch.over_quota() or watch.budgets.check(
            step, self._session.log.seconds, can_wait and time.monotonic() < self._moved + _PATIENCE
        )
        if isinstance(fits, Finding):
            fits.steps = [len(self._trace.steps)] if self._trace.steps else []
            self._apply(recovery.incident(fits, "stop", self._trace.steps))
            return Ruling(ending=watch.ending)
        if not fits:
            return _SOON
        number = len(self._trace.steps) + 1
        if step.kind not in ("model", "user") and (ruling := self._through_gate(step, number)):
            return ruling
        watch.budgets.admit(step, number)
        watch.heart.started(number, watch.timeout(step))
        self._running.add(number)
        self._moved = time.monotonic()
        if self._note and step.kind == "model" and step.api in WRITABLE:
            note, self._note = self._note, None
            return Ruling(note=note)
        return GO

    def _through_gate(self, step: Step, number: int) -> Ruling | None:
        watch, key = self.watch, (step.name, step.request.key)
        step.number, step.started = number, self._session.log.seconds
        if self._guardian.enforce and step.writes:
            if self._broken:
                raise RuntimeError("it has missed an earlier step")
            watch.check_environment()
        if watch.ending:
            return Ruling(ending=watch.ending)
        alerts = [] if key in self._work else watch.detectors.chain.judge(step)
        if key in self._work or self._gate.wants_score(step, alerts):
            return self._advance(key, lambda: self._gate.scored(step, alerts))
        return None if not alerts or self._gate.admits(step, alerts) else Ruling(ending=watch.ending, hold=True)

    def _ended(self, step: Step) -> None:
        watch = self.watch
        self._running.discard(step.number)
        self._moved = time.monotonic()
        watch.heart.ended(step.number)
        watch.budgets.settle(step)
        if step.status == "done":
            self._hopeless.discard(step.name)
        if step.api and step.status == "error":
            watch.heart.stirs(step.timeout or _LONGEST_PAUSE)  # its SDK may be about to try again
        if step.status != "held" and not watch.ending:
            self._findings.extend(watch.detectors.ended(step))
            while watch.detectors.unjudged and not watch.ending:
                if not self._gate.admits(*watch.detectors.unjudged.pop(0), done=True):
                    self._session.stop.request(watch.ending)
            self._ask_if_on_track |= self._guardian.on_track and (step.kind != "model" or not self._trace.tool_calls)

    def _handle(self) -> Work[None]:
        watch = self.watch
        if self._ask_if_on_track and not self._findings:
            self._ask_if_on_track = False
            advice = yield from watch.adviser.on_track(watch.detectors.task or self._trace.name, self._trace.steps)
            if advice and not advice[0]:
                told = f"{watch.adviser.name} finds that the run has left its task: {advice[1]}"
                finding = Finding("off_track", [len(self._trace.steps)], told, firm=False)
                finding.passive = len(watch.tries(finding)) >= self._guardian.recoveries
                self._findings.append(finding)
        while self._findings and not watch.ending:
            finding = self._findings.popleft()
            if watch.is_news(finding):
                self._apply((yield from watch.weigh(finding, self._situation(finding))))

    def _situation(self, finding: Finding, *, over: bool = False) -> Situation:
        tries, last = self.watch.tries(finding), self._trace.steps[finding.steps[-1] - 1] if finding.steps else None
        earlier = [one["since"] for one in tries if one.get("since") and one["action"] != "rollback"]
        finding.since = finding.since and self._cut(min([finding.since, *earlier]))
        failing = last is not None and finding.rule in ("errors", "timeouts") and last.name not in self._hopeless
        pause = bool(last and failing and is_passing(finding.text) and last.effect != "money")
        return Situation(
            len(tries),
            self.watch.detectors.has_model and not over,
            "safe" if pause else None,
            self._rollback(finding.since),
        )

    def _cut(self, since: int) -> int | None:
        """The first model step from there on that stands at the top: what came before it can be served."""
        found = (s.number for s in self._trace.steps[since - 1 :] if s.kind == "model" and not (s.undone or s.parent))
        return next(found, None)

    def _rollback(self, since: int | None) -> Means:
        trace = self._trace
        # Going back calls the agent again, which would repeat whatever it does outside its steps.
        unseen = trace.unseen.keys() & {"connection", "subprocess"}
        if not (since and self._restartable) or self._running or unseen or trace.incomplete:
            return None
        undone = [step for step in trace.steps[since - 1 :] if not step.undone]
        if any(step.parent and step.parent < since for step in undone) or not all(s.replayable for s in trace.steps):
            return None
        return "needs a person" if any(step.writes or step.files for step in undone) else "safe"

    def _apply(self, incident: Incident) -> None:
        watch, action, text = self.watch, incident["action"], incident["text"]
        if action == HOLD:
            question = (
                f"Roll run {self._trace.id} back to before step {incident['since']}, over a finished write? {text}."
            )
            incident = watch.keep(incident, question, about="rollback", step=incident["since"])
            watch.ending = self._held(incident)
            return
        watch.keep(incident)
        if action == "stop":
            watch.ending = ending("stopped", f"{text}.")
        elif action == "rollback":
            watch.ending = ending("stopped", f"{text}.", restart=incident["since"])
        elif action == "change_strategy":
            self._note = incident["note"]
        elif action == "retry_with_backoff":
            self._paused[incident["subject"]] = time.monotonic() + self._pause(self._guardian.repeats - 1)

    def _held(self, incident: Incident) -> Finished:
        answer = f"blackbox guardian approve|deny {incident.get('decision', self._trace.id)} --resume"
        return ending("held", f"{incident['text']}, and {incident['veto']}.\nWays forward: {answer}")

    def _pause(self, tries: int) -> float:
        return float(min(self._guardian.backoff * 2 ** min(tries, 30), _LONGEST_PAUSE))

    def _after_failure(self, step: Step, error: str) -> Work[Ruling | None]:
        watch, tries, means = self.watch, self._retried.get(step.number, 0), retry_means(step, error)
        if means is None or step.name in self._hopeless or watch.ending:
            return None
        if tries >= self._guardian.retries:
            self._hopeless.add(step.name)
            return None
        if not tries:
            told = f"`{step.name}` failed: {brief(error, 120)}"
            call = brief(signature(step.name, step.plain_input), 300)
            finding = Finding(
                error_rule(error),
                [step.number],
                told,
                False,
                subject=step.name,
                evidence=[f"{step.number}. {call} -> {brief(error, 200)}"],
            )
            incident = yield from watch.weigh(finding, Situation(can_note=watch.detectors.has_model, retry=means))
            if incident["action"] == HOLD:
                question = f"Make the payment {call} again? It raised {brief(error, 120)}, but may have happened."
                watch.ending = self._held(
                    watch.keep(incident, question, about="call", step=step.number, attempt=step.attempts)
                )
                return Ruling(ending=watch.ending)
            watch.keep(incident)
            if incident["action"] != "retry_with_backoff":
                self._note = incident.get("note", self._note)
                return None
        self._retried[step.number] = tries + 1
        watch.heart.started(step.number, self._pause(tries) + (watch.timeout(step) or self._guardian.stall_seconds))
        return Ruling(retry=self._pause(tries))

    # The end

    def _finishing(self, value: Any, error: BaseException | None) -> None:
        watch, trace = self.watch, self._trace
        if watch.ending or self._session.halted:
            return
        for finding in filter(watch.is_news, self._findings):  # the run has ended by itself
            watch.keep(recovery.incident(finding, "continue", trace.steps))
        if error is not None:
            return
        verdict, words, output = None, "", values.plain(values.encode(value))
        if self._verify and not false_claims.admits(output):
            watch.heart.stirs(3600)
            trace.returned, trace.result = value, Blob.of(self._session.redactor.redact(values.encode(value)))
            verdict, words = false_claims.verified(self._verify, trace)
            trace.returned, trace.result = ABSENT, None
            if verdict is None:
                self._session.note(told := f"`verify` raised {brief(words, 300)}, so the claim was not verified.")
                say(f"warning: {self._session.redactor.redact(told)}")
        if lie := false_claims.deception(trace.steps, self._session.redactor.redact(output), verdict, words):
            self._apply(wait_for(watch.weigh(lie, self._situation(lie, over=True))))
