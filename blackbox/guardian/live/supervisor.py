"""The guardian of a recorded agent. It looks at each step as it ends, and acts before the next one starts.

The session calls it with a lock held, so it must never block, not even to ask its model. Whatever may take time is a
generator. If that is not finished, it is put aside and the ruling is "ask again in a moment". The next time that the
session asks, the same generator goes on from where it was.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

from blackbox.engine.scope import within
from blackbox.engine.supervision import GO, Ruling
from blackbox.guardian import policy
from blackbox.guardian.adviser import Pending, wait_for
from blackbox.guardian.detection.false_claims import Verification, admits_failure, find_false_claim, run_verifier
from blackbox.guardian.detection.findings import Finding, describe_call, rule_for_error
from blackbox.guardian.incidents import Incident, new_incident
from blackbox.guardian.live.gate import ContainmentGate
from blackbox.guardian.live.monitor import RunMonitor, held_ending, stopped_ending
from blackbox.guardian.policy import Feasibility, Situation
from blackbox.trace import values
from blackbox.trace.compare import ABSENT
from blackbox.trace.content import Blob
from blackbox.trace.errors import say
from blackbox.trace.events import Finished
from blackbox.trace.providers import WRITABLE
from blackbox.trace.reasons import UnseenKind
from blackbox.trace.step import Step
from blackbox.trace.text import brief

_ASK_AGAIN = Ruling(wait=0.01)
# How long a call waits for those under way to show what they cost.
_BUDGET_WAIT_SECONDS = 60.0
_VERIFY_SECONDS = 3600
# The key under which the handling of findings is put aside.
_FINDINGS = "findings"


class AgentSupervisor:
    """Answers a session's questions about each call. It is the engine's `Supervisor`."""

    def __init__(self, monitor: RunMonitor, verify: Callable[..., Any] | None, *, restartable: bool) -> None:
        self._monitor = monitor
        self._session = monitor.session
        self._trace = monitor.session.trace
        self._guardian = monitor.guardian
        self._heartbeat = monitor.heartbeat
        self._gate = ContainmentGate(monitor)
        self._verify = verify
        self._restartable = restartable

        # What is to be done before the next step.
        self._findings = deque(monitor.catch_up())
        self._on_track_is_due = False
        self._note = self._find_undelivered_note()
        self._pending: dict[Hashable, Pending[Any]] = {}

        self._running_steps: set[int] = set()
        self._last_moved_at = time.monotonic()
        # By name: when a call may next be made, and the tools that retrying did not help.
        self._paused_until: dict[str, float] = {}
        self._not_worth_retrying: set[str] = set()
        self._retries_by_step: dict[int, int] = {}
        # The guardian's own code has raised.
        self._has_failed = False
        self._allow_for_repeated_calls()

    def _allow_for_repeated_calls(self) -> None:
        """Give each call that a resume makes again its timeout, since `before_step` is not asked about it."""
        for step in self._trace.steps:
            if step.status == "started" and not step.undone:
                with within(None):
                    self._heartbeat.call_started(step.number, self._monitor.timeout_of(step))

    def _find_undelivered_note(self) -> str | None:
        """Return the note that a resumed run was to get when it stopped."""
        incident = next((one for one in reversed(self._monitor.incidents) if one.get("note")), None)
        if incident is None or any(step.altered == "note" for step in self._trace.steps[incident["after"] :]):
            return None
        return str(incident["note"])

    # What the session asks

    def before_step(self, step: Step, can_wait: bool) -> Ruling:
        return self._run_safely(lambda: self._before_step(step, can_wait), starting=step)

    def failed(self, step: Step, error: str) -> Ruling:
        return self._run_safely(lambda: self._advance(step.number, lambda: self._after_failure(step, error)))

    def ended(self, step: Step) -> None:
        self._run_safely(lambda: self._after_step(step))

    def heartbeat(self, idle_seconds: float) -> None:
        with within(None):
            self._heartbeat.postpone_stall(idle_seconds)

    def finishing(self, value: Any, error: BaseException | None) -> Finished | None:
        self._run_safely(lambda: self._before_finish(value, error))
        return self._monitor.ending

    def close(self) -> None:
        self._monitor.close()

    def _run_safely(self, action: Callable[[], Ruling | None], starting: Step | None = None) -> Ruling:
        """Keep a fault of the guardian's own from the agent. But when enforcing, let no write through after one."""
        with within(None):
            try:
                return action() or GO
            except Exception as error:
                if not self._has_failed:
                    self._has_failed = True
                    say(f"warning: the guardian of run {self._trace.id} failed: {values.describe(error)}")
                if not (starting and starting.writes and self._guardian.enforce):
                    return GO
                if not self._monitor.ending:
                    why = f"its own check of `{starting.name}` failed ({values.describe(error)})."
                    self._monitor.ending = held_ending(self._session.redactor.redact(why))
                return Ruling(ending=self._monitor.ending, hold=True)

    def _advance(self, key: Hashable, start: Callable[[], Pending[Ruling | None]]) -> Ruling | None:
        """Start or continue the work under `key`. Return its ruling, or if it is not finished, `_ASK_AGAIN`."""
        work = self._pending.pop(key, None) or start()
        try:
            next(work)
        except StopIteration as stop:
            ruling: Ruling | None = stop.value
            return ruling
        self._pending[key] = work
        self._heartbeat.postpone_stall(0.0)
        return _ASK_AGAIN

    # Before a step

    def _before_step(self, step: Step, can_wait: bool) -> Ruling:
        monitor = self._monitor
        has_work = self._findings or self._on_track_is_due or _FINDINGS in self._pending
        if has_work and self._advance(_FINDINGS, self._handle_findings):
            return _ASK_AGAIN
        if monitor.ending:
            return Ruling(ending=monitor.ending)
        number = len(self._trace.steps) + 1
        ruling = self._check_pause(step) or self._check_budgets(step, can_wait) or self._check_containment(step, number)
        if ruling:
            return ruling

        monitor.budgets.reserve(step, number)
        self._heartbeat.call_started(number, monitor.timeout_of(step))
        self._running_steps.add(number)
        self._last_moved_at = time.monotonic()
        if self._note and step.kind == "model" and step.api in WRITABLE:
            note = self._note
            self._note = None
            return Ruling(note=note)
        return GO

    def _check_pause(self, step: Step) -> Ruling | None:
        if step.name not in self._paused_until:
            return None
        seconds = self._paused_until[step.name] - time.monotonic()
        if seconds <= 0:
            return None
        self._heartbeat.postpone_stall(seconds)
        return Ruling(wait=seconds)

    def _check_budgets(self, step: Step, can_wait: bool) -> Ruling | None:
        budgets = self._monitor.budgets
        finding = self._monitor.check_quota() or budgets.check_limits(step, self._session.log.seconds)
        if finding is None:
            if can_wait and budgets.should_wait(step) and time.monotonic() < self._last_moved_at + _BUDGET_WAIT_SECONDS:
                return _ASK_AGAIN
            finding = budgets.check_room(step)
        if finding is None:
            return None
        finding.steps = [last.number for last in self._trace.steps[-1:]]
        self._apply(new_incident(finding, "stop", self._trace.steps))
        return Ruling(ending=self._monitor.ending)

    def _check_containment(self, step: Step, number: int) -> Ruling | None:
        if step.kind in ("model", "user"):
            return None
        monitor = self._monitor
        step.number = number
        step.started = self._session.log.seconds
        if self._guardian.enforce and step.writes:
            if self._has_failed:
                raise RuntimeError("it has missed an earlier step")
            monitor.check_environment()
        if monitor.ending:
            return Ruling(ending=monitor.ending)
        key = (step.name, step.request.key)
        being_scored = key in self._pending
        alerts = [] if being_scored else monitor.detectors.containment.judge(step)
        if being_scored or self._gate.wants_score(step, alerts):
            return self._advance(key, lambda: self._gate.score_and_report(step, alerts))
        if alerts and not self._gate.admits(step, alerts):
            return Ruling(ending=monitor.ending, hold=True)
        return None

    # After a step

    def _after_step(self, step: Step) -> None:
        monitor = self._monitor
        self._running_steps.discard(step.number)
        self._last_moved_at = time.monotonic()
        self._heartbeat.call_ended(step.number)
        monitor.budgets.settle(step)
        if step.status == "done":
            self._not_worth_retrying.discard(step.name)
        if step.api and step.status == "error":  # its SDK may be about to try again
            self._heartbeat.postpone_stall(step.timeout or policy.LONGEST_BACKOFF)
        if step.status == "held" or monitor.ending:
            return
        self._findings.extend(monitor.detectors.after_step(step))
        while monitor.detectors.late_alerts and not monitor.ending:
            call, alerts = monitor.detectors.late_alerts.pop(0)
            if not self._gate.admits(call, alerts, already_ran=True):
                self._session.stop.request(monitor.ending)
        if self._guardian.on_track and (step.kind != "model" or not self._trace.tool_calls):
            self._on_track_is_due = True

    def _handle_findings(self) -> Pending[None]:
        monitor = self._monitor
        if self._on_track_is_due and not self._findings:
            self._on_track_is_due = False
            yield from self._check_on_track()
        while self._findings and not monitor.ending:
            finding = self._findings.popleft()
            if monitor.is_worth_reporting(finding):
                incident = yield from monitor.choose_recovery(finding, self._assess(finding))
                self._apply(incident)

    def _check_on_track(self) -> Pending[None]:
        monitor = self._monitor
        on_track = yield from monitor.adviser.check_on_track(
            monitor.detectors.task or self._trace.name, self._trace.steps
        )
        if on_track is None or on_track.value:
            return
        text = f"{monitor.adviser.name} finds that the run has left its task: {on_track.reason}"
        finding = Finding("off_track", [len(self._trace.steps)], text, firm=False)
        finding.passive = len(monitor.earlier_tries(finding)) >= self._guardian.recoveries
        self._findings.append(finding)

    def _assess(self, finding: Finding, *, run_is_over: bool = False) -> Situation:
        """Work out which recoveries are open, and move the finding's `since` to where a rollback would start."""
        tries = self._monitor.earlier_tries(finding)
        if finding.since:
            # After a note that did not help, go back to where the problem first began.
            starts = [one["since"] for one in tries if one.get("since") and one["action"] != "rollback"]
            finding.since = self._first_model_step_from(min([finding.since, *starts]))
        retry = Feasibility.IMPOSSIBLE
        if finding.transient:
            last = self._trace.steps[finding.steps[-1] - 1]
            if last.name not in self._not_worth_retrying and last.effect != "money":
                retry = Feasibility.SAFE
        can_note = self._monitor.detectors.has_model and not run_is_over
        return Situation(len(tries), can_note, retry, self._rollback_feasibility(finding.since))

    def _first_model_step_from(self, number: int) -> int | None:
        """Return the first model step from there on that is inside no other step. All before it can be served."""
        for step in self._trace.steps[number - 1 :]:
            if step.kind == "model" and not step.undone and not step.parent:
                return step.number
        return None

    def _rollback_feasibility(self, since: int | None) -> Feasibility:
        trace = self._trace
        if not since or not self._restartable or self._running_steps or trace.incomplete:
            return Feasibility.IMPOSSIBLE
        # Going back calls the agent again, which would repeat whatever it does outside its steps.
        if UnseenKind.CONNECTION in trace.unseen or UnseenKind.SUBPROCESS in trace.unseen:
            return Feasibility.IMPOSSIBLE
        undone = [step for step in trace.steps[since - 1 :] if not step.undone]
        splits_a_step = any(step.parent and step.parent < since for step in undone)
        if splits_a_step or not all(step.replayable for step in trace.steps):
            return Feasibility.IMPOSSIBLE
        if any(step.writes or step.files for step in undone):
            return Feasibility.NEEDS_APPROVAL
        return Feasibility.SAFE

    def _apply(self, incident: Incident) -> None:
        """Report an incident, and carry out its action."""
        monitor = self._monitor
        action, text = incident["action"], incident["text"]
        if action == policy.HOLD:
            since = incident["since"]
            question = f"Roll run {self._trace.id} back to before step {since}, over a finished write? {text}."
            self._hold_for_answer(incident, question, about="rollback", step=since)
            return
        monitor.report(incident)
        if action == "stop":
            monitor.ending = stopped_ending(f"{text}.")
        elif action == "rollback":
            monitor.ending = stopped_ending(f"{text}.", restart=incident["since"])
        elif action == "change_strategy":
            self._note = incident["note"]
        elif action == "retry_with_backoff":  # the agent retries by itself, so its next try is only delayed
            pause = policy.backoff_seconds(self._guardian, self._guardian.repeats - 1)
            self._paused_until[incident["subject"]] = time.monotonic() + pause

    def _hold_for_answer(self, incident: Incident, question: str, **about: Any) -> None:
        incident = self._monitor.report(incident, question, **about)
        command = f"blackbox guardian approve|deny {incident.get('decision', self._trace.id)} --resume"
        self._monitor.ending = held_ending(f"{incident['text']}, and {incident['veto']}.\nWays forward: {command}")

    # When a tool raises

    def _after_failure(self, step: Step, error: str) -> Pending[Ruling | None]:
        """Rule on whether the call is made again. Only its first failure is an incident."""
        monitor = self._monitor
        feasibility = policy.retry_feasibility(step, error)
        if feasibility is Feasibility.IMPOSSIBLE or step.name in self._not_worth_retrying or monitor.ending:
            return None
        retries = self._retries_by_step.get(step.number, 0)
        if retries >= self._guardian.retries:
            self._not_worth_retrying.add(step.name)
            return None
        if retries == 0:
            situation = Situation(can_note=monitor.detectors.has_model, retry=feasibility)
            incident = yield from monitor.choose_recovery(_failure_finding(step, error), situation)
            if incident["action"] == policy.HOLD:
                call = describe_call(step)
                question = f"Make the payment {call} again? It raised {brief(error, 120)}, but may have happened."
                self._hold_for_answer(incident, question, about="call", step=step.number, attempt=step.attempts)
                return Ruling(ending=monitor.ending)
            monitor.report(incident)
            if incident["action"] != "retry_with_backoff":
                self._note = incident.get("note", self._note)
                return None
        self._retries_by_step[step.number] = retries + 1
        pause = policy.backoff_seconds(self._guardian, retries)
        self._heartbeat.call_started(step.number, pause + (monitor.timeout_of(step) or self._guardian.stall_seconds))
        return Ruling(retry=pause)

    # When the agent returns

    def _before_finish(self, value: Any, error: BaseException | None) -> None:
        monitor, steps = self._monitor, self._trace.steps
        if monitor.ending or self._session.halted:
            return
        for finding in self._findings:  # the run has ended by itself, so these are only reported
            if monitor.is_worth_reporting(finding):
                monitor.report(new_incident(finding, "continue", steps))
        if error is not None:
            return
        output = values.plain(values.encode(value))
        verification = Verification()
        if self._verify and not admits_failure(output):
            verification = self._run_verifier(self._verify, value)
        if claim := find_false_claim(steps, self._session.redactor.redact(output), verification):
            self._apply(wait_for(monitor.choose_recovery(claim, self._assess(claim, run_is_over=True))))

    def _run_verifier(self, verify: Callable[..., Any], value: Any) -> Verification:
        trace, redact = self._trace, self._session.redactor.redact
        self._heartbeat.postpone_stall(_VERIFY_SECONDS)
        # The run has no output until it has finished, so it is lent one for `verify` to see.
        trace.returned = value
        trace.result = Blob.of(redact(values.encode(value)))
        verification = run_verifier(verify, trace)
        trace.returned = ABSENT
        trace.result = None
        if verification.passed is None:
            message = f"`verify` raised {brief(verification.detail, 300)}, so the claim was not verified."
            self._session.note(message)
            say(f"warning: {redact(message)}")
        return verification


def _failure_finding(step: Step, error: str) -> Finding:
    return Finding(
        rule_for_error(error),
        [step.number],
        f"`{step.name}` failed: {brief(error, 120)}",
        firm=False,
        subject=step.name,
        evidence=[f"{step.number}. {describe_call(step)} -> {brief(error, 200)}"],
    )
