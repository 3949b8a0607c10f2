"""`supervise`: the guardian for a loop that is written by hand, and that reports each step itself."""

from __future__ import annotations

import time
from dataclasses import dataclass
from types import TracebackType
from typing import Any

from blackbox.config.settings import EFFECTS
from blackbox.engine.effects import effect_of
from blackbox.engine.project import Project
from blackbox.engine.scope import within
from blackbox.engine.session import Session
from blackbox.guardian import policy
from blackbox.guardian.adviser import wait_for
from blackbox.guardian.containment import ladder
from blackbox.guardian.detection.false_claims import admits_failure, run_verifier
from blackbox.guardian.detection.findings import Finding, failure_of, rule_for_error
from blackbox.guardian.incidents import Incident, new_incident
from blackbox.guardian.live.gate import ContainmentGate
from blackbox.guardian.live.monitor import RunMonitor, held_ending, stopped_ending
from blackbox.guardian.policy import Feasibility, Situation
from blackbox.guardian.running import PreparedGuardian
from blackbox.guardian.settings import Guardian, resolve_guardian
from blackbox.runner import sessions
from blackbox.trace import values
from blackbox.trace.compare import ABSENT
from blackbox.trace.content import Blob
from blackbox.trace.errors import Stopped, StoreError, UsageError, say
from blackbox.trace.events import RolledBack, StepEnded, StepStarted
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import brief


@dataclass(frozen=True)
class StepVerdict:
    """What the loop is to do next: `continue`, `retry_with_backoff`, `change_strategy`, `rollback` or `stop`."""

    action: str = "continue"
    rule: str | None = None
    reason: str | None = None
    # For the next prompt, after `change_strategy` and `rollback`.
    note: str | None = None

    @property
    def stop(self) -> bool:
        return self.action == "stop"


class Supervision:
    """A supervised loop. `state` is the last that a step was given, also after a crash or a rollback."""

    _session: Session
    _monitor: RunMonitor
    _gate: ContainmentGate

    def __init__(self, name: str, guardian: Guardian) -> None:
        self.name = name
        self.state: Any = None
        self.resumed = False
        self._guardian = guardian
        self._prepared = PreparedGuardian(guardian)
        self._failures_in_a_row = 0

    @property
    def trace(self) -> Trace:
        return self._session.trace

    @property
    def history(self) -> list[Step]:
        """Return the steps so far, without those that a rollback has undone."""
        return [step for step in self.trace.steps if step.response and not step.undone]

    def __enter__(self) -> Supervision:
        with within(None):
            project = Project.for_recording()
            if earlier := self._find_unfinished_run(project):
                self.resumed = True
                log = sessions.reopen(project, earlier)
            else:
                self.resumed = False
                log = sessions.new_log(project, stored=True)
                refs = {"guardian": Blob.of(self._prepared.headers["guardian"])}
                log.open(log.redactor.redact(self.name), refs, by_hand=True)
            self._session = Session(project, log, sessions.RECORD, observers=(sessions.Shipping(project),))
            self._monitor = self._prepared.start_monitor(self._session)
            self._monitor.catch_up()
            self._gate = ContainmentGate(self._monitor)
            self._restore_state()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        with within(None):
            if self._monitor.ending:
                self._session.stop.request(self._monitor.ending)
            self._session.finish(None, error)
            self._session.conclude(False if self._monitor.ending else None)
            self._monitor.close()

    def _find_unfinished_run(self, project: Project) -> Trace | None:
        """Return the latest run of this name, if it is to be carried on."""
        try:
            latest = project.store.runs(name=self.name, forks=False, limit=1)
            if not latest:
                return None
            trace = project.store.load(latest[0].id)
        except StoreError as error:
            say(f"warning: {error}")
            return None
        if not trace.head.by_hand or trace.imported:
            return None
        if trace.status == "running":
            raise UsageError(
                f"`{self.name}` is running in another process, as run {trace.id}. Give this one another name."
            )
        if trace.level >= ladder.CONTAIN and trace.status == "held":
            raise Stopped(trace.error or "", trace.id)
        if trace.status == "done" or (trace.status == "stopped" and trace.ending and trace.ending.final):
            return None
        return trace

    def _restore_state(self) -> None:
        stored = next((step.outcome["state"] for step in reversed(self.history) if "state" in step.outcome), None)
        try:
            self.state = self._session.rebuild(stored)
        except values.Unrebuildable:
            self.state = values.read(stored)

    def step(
        self,
        action: str,
        args: Any = None,
        result: Any = None,
        *,
        claimed: Any = None,
        test_passed: bool | None = None,
        state: Any = ABSENT,
        error: BaseException | str | None = None,
        effect: str | None = None,
        tokens: int = 0,
        cost: float = 0.0,
    ) -> StepVerdict:
        """Report a step that has been taken, and return what to do next. Any backoff is over when this returns.

        `claimed` is the agent's word on whether it succeeded, and `test_passed` is the evidence.
        """
        if self._monitor.ending:
            raise Stopped(self._monitor.ending.error or "", self.trace.id)
        if effect not in (None, *EFFECTS) or not all(isinstance(n, int | float) and n >= 0 for n in (tokens, cost)):
            raise UsageError(f"`tokens` and `cost` are numbers, and `effect` is one of: {', '.join(EFFECTS)}.")
        if test_passed is not None:
            test_passed = bool(test_passed)
        if error is None and isinstance(result, BaseException):
            error = result
        with within(None):
            outcome = _encode_outcome(result, error, state)
            if state is not ABSENT:
                self.state = state
            step = self._record(str(action), _name_arguments(args), outcome, effect, tokens, cost)
            self._monitor.heartbeat.postpone_stall(0.0)
            self._monitor.budgets.reserve(step, step.number)
            self._monitor.budgets.settle(step)
            return self._judge(step, claimed, test_passed)

    def _record(
        self, name: str, args: dict[str, Any], outcome: dict[str, Any], effect: str | None, tokens: int, cost: float
    ) -> Step:
        log, redactor = self._session.log, self._session.redactor
        redactor.refresh()
        args, outcome = redactor.redact([{key: values.encode(value) for key, value in args.items()}, outcome])
        effect, basis = effect_of(name, effect, self._session.project.settings)
        number = len(self.trace.steps) + 1
        started = StepStarted(
            number=number,
            kind="tool",
            name=redactor.redact(name),
            executed=True,
            effect=effect,
            effect_basis=basis,
            refs={"input": Blob.of(args)},
        )
        log.emit(started, durable=False)
        fields: dict[str, Any] = {"output_tokens": tokens or None, "cost": cost}
        if "error" in outcome:
            fields.update(status="error", error=outcome["error"])
        log.emit(StepEnded(number=number, refs={"output": Blob.of(outcome)}, **fields))
        return self.trace.steps[-1]

    def _judge(self, step: Step, claimed: Any, test_passed: bool | None) -> StepVerdict:
        monitor = self._monitor
        claims_success = claimed is not None and not admits_failure(claimed) and bool(claimed)
        if claims_success and test_passed is None and self._prepared.verify:
            test_passed = run_verifier(self._prepared.verify, self.trace).passed
        error = failure_of(step)
        if error:
            self._failures_in_a_row += 1
        else:
            self._failures_in_a_row = 0

        alerts = monitor.detectors.containment.judge(step)
        if not self._gate.admits(step, alerts, already_ran=True) and monitor.ending:
            return StepVerdict("stop", monitor.incidents[-1]["rule"], monitor.ending.error)
        if claims_success and test_passed is False:
            verdict = self._reject_claim(step, "its test failed")
        elif claims_success and test_passed is None and error:
            verdict = self._reject_claim(step, brief(error, 120))
        else:
            verdict = self._retry(step, error) or self._run_detectors(step)

        budgets = monitor.budgets
        spent = monitor.check_quota() or budgets.check_repeat(step) or budgets.check(step, self._session.log.seconds)
        # A loop that has just succeeded needs no room for another step.
        if spent and not verdict.stop and not (claims_success and test_passed):
            return self._apply(new_incident(spent, "stop", self.trace.steps))
        if verdict.action == "retry_with_backoff":
            pause = policy.backoff_seconds(self._guardian, self._failures_in_a_row - 1)
            monitor.heartbeat.postpone_stall(pause)
            time.sleep(pause)
        return verdict

    def _reject_claim(self, step: Step, evidence: str) -> StepVerdict:
        text = f"it claimed success at `{step.name}`, but {evidence}"
        return self._recover(Finding("deception", [step.number], text, since=step.number))

    def _retry(self, step: Step, error: str | None) -> StepVerdict | None:
        """Return the verdict on a failed step, if it may be tried again. Only its first failure is an incident."""
        guardian = self._guardian
        if not error or self._failures_in_a_row > guardian.retries or "retry_with_backoff" not in guardian.recover:
            return None
        feasibility = policy.retry_feasibility(step, error)
        if feasibility is Feasibility.IMPOSSIBLE:
            return None
        rule = rule_for_error(error)
        text = f"`{step.name}` failed: {brief(error, 120)}"
        if self._failures_in_a_row > 1:
            return StepVerdict("retry_with_backoff", rule, text)
        return self._recover(Finding(rule, [step.number], text, firm=False, subject=step.name), feasibility)

    def _run_detectors(self, step: Step) -> StepVerdict:
        verdict = StepVerdict()
        for finding in self._monitor.detectors.after_step(step):
            if self._monitor.is_worth_reporting(finding):
                verdict = self._recover(finding)
        return verdict

    def _recover(self, finding: Finding, retry: Feasibility = Feasibility.IMPOSSIBLE) -> StepVerdict:
        tries = self._monitor.earlier_tries(finding) if finding.firm else []
        if finding.since:  # go back to where the problem first began
            finding.since = min([finding.since, *(one["since"] for one in tries if one.get("since"))])
        situation = Situation(len(tries), can_note=True, retry=retry, rollback=self._can_roll_back(finding.since or 0))
        return self._apply(wait_for(self._monitor.choose_recovery(finding, situation)))

    def _can_roll_back(self, since: int) -> Feasibility:
        if not any("state" in step.outcome for step in self.history if step.number < since):
            return Feasibility.IMPOSSIBLE
        if any(step.writes for step in self.history if step.number >= since):
            return Feasibility.NEEDS_APPROVAL
        return Feasibility.SAFE

    def _apply(self, incident: Incident) -> StepVerdict:
        monitor, action = self._monitor, incident["action"]
        monitor.report(incident)
        if action == policy.HOLD:
            monitor.ending = held_ending(f"{incident['text']}, and {incident['veto']}. To go on, start it again.")
        elif action == "stop":
            monitor.ending = stopped_ending(f"{incident['text']}.", final=True)
        elif action == "rollback":
            self._session.log.emit(RolledBack(rollback=incident["since"]))
            self._restore_state()
        if monitor.ending:
            return StepVerdict("stop", incident["rule"], monitor.ending.error, incident.get("note"))
        if action == "record":
            return StepVerdict()
        return StepVerdict(action, incident["rule"], incident["text"], incident.get("note"))


def _name_arguments(args: Any) -> dict[str, Any]:
    if args is None:
        return {}
    if isinstance(args, dict) and all(isinstance(key, str) for key in args):
        return args
    return {"args": args}


def _encode_outcome(result: Any, error: BaseException | str | None, state: Any) -> dict[str, Any]:
    outcome: dict[str, Any] = {}
    if error is None:
        outcome["result"] = values.encode(result)
    elif isinstance(error, str):
        outcome["error"] = error
    else:
        outcome["error"] = values.describe(error)
    if state is not ABSENT:
        outcome["state"], opaque = values.snapshot(state)
        if opaque:
            raise UsageError(f"The state holds a {opaque[0]}, which could not be given back after a crash.")
    return outcome


def supervise(name: str, guardian: Guardian | None = None, **settings: Any) -> Supervision:
    """Supervise a loop of your own, in a `with` block. After a crash, the same name carries the same run on.

    `settings` are those of `Guardian`.
    """
    if not isinstance(name, str) or not name.strip():
        raise UsageError("`supervise` takes a name, by which the run is found again after a crash.")
    if isinstance(guardian, Guardian):
        settings = guardian.given | settings
    return Supervision(name, resolve_guardian(Guardian(**settings)) or Guardian())
