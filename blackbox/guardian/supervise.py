"""`supervise`: the guardian for a loop that is written by hand, and tells of each step itself."""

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
from blackbox.guardian import false_claims, recovery
from blackbox.guardian.adviser import wait_for
from blackbox.guardian.containment.gate import Gate
from blackbox.guardian.findings import Finding, error_rule, failure_of
from blackbox.guardian.policy import HOLD, Means, Situation
from blackbox.guardian.recovery import Incident
from blackbox.guardian.running import Post
from blackbox.guardian.settings import Guardian, resolve
from blackbox.guardian.supervisor import retry_means
from blackbox.guardian.watch import Watch, ending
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
class Verdict:
    """`action` is `continue`, `retry_with_backoff`, `change_strategy`, `rollback` or `stop`."""

    action: str = "continue"
    rule: str | None = None
    reason: str | None = None
    # For the next prompt, after `change_strategy` and `rollback`.
    note: str | None = None

    @property
    def stop(self) -> bool:
        return self.action == "stop"


class Supervision:
    """`state` is the last that a step was given, also after a crash or a rollback. `history` has the steps so far."""

    _session: Session
    _watch: Watch
    _gate: Gate

    def __init__(self, name: str, guardian: Guardian) -> None:
        self.name = name
        self.state: Any = None
        self.resumed = False
        self._post = Post(guardian)
        self._failures = 0

    @property
    def trace(self) -> Trace:
        return self._session.trace

    @property
    def history(self) -> list[Step]:
        return [step for step in self.trace.steps if step.response and not step.undone]

    def __enter__(self) -> Supervision:
        with within(None):
            project = Project.for_recording()
            earlier = self._earlier(project)
            self.resumed = earlier is not None
            log = sessions.reopen(project, earlier) if earlier else sessions.new_log(project, stored=True)
            if earlier is None:
                refs = {"guardian": Blob.of(self._post.headers["guardian"])}
                log.open(log.redactor.redact(self.name), refs, by_hand=True)
            self._session = Session(project, log, sessions.RECORD, observers=(sessions.Shipping(project),))
            self._watch = self._post.watch(self._session)
            self._watch.catch_up()
            self._gate = Gate(self._watch)
            self._restore()
        return self

    def _earlier(self, project: Project) -> Trace | None:
        try:
            found = [project.store.load(run.id) for run in project.store.runs(name=self.name, forks=False, limit=1)]
        except StoreError as error:
            say(f"warning: {error}")
            return None
        if not (found and found[0].head.by_hand) or found[0].imported:
            return None
        trace = found[0]
        if trace.status == "running":
            raise UsageError(
                f"`{self.name}` is running in another process, as run {trace.id}. Give this one another name."
            )
        if trace.level >= 4 and trace.status == "held":
            raise Stopped(trace.error or "", trace.id)
        over = trace.status == "done" or (trace.status == "stopped" and trace.ending and trace.ending.final)
        return None if over else trace

    def _restore(self) -> None:
        kept = next((step.outcome["state"] for step in reversed(self.history) if "state" in step.outcome), None)
        try:
            self.state = self._session.rebuild(kept)
        except values.Unrebuildable:
            self.state = values.read(kept)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        with within(None):
            if self._watch.ending:
                self._session.stop.request(self._watch.ending)
            self._session.finish(None, error)
            self._session.conclude(False if self._watch.ending else None)
            self._watch.close()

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
    ) -> Verdict:
        """Tell of a step that has been taken, and hear what to do next. A backoff has been waited for on return.

        `claimed` is the agent's word on whether it succeeded, and `test_passed` the evidence.
        """
        if self._watch.ending:
            raise Stopped(self._watch.ending.error or "", self.trace.id)
        if effect not in (None, *EFFECTS) or not all(isinstance(n, int | float) and n >= 0 for n in (tokens, cost)):
            raise UsageError(f"`tokens` and `cost` are numbers, and `effect` is one of: {', '.join(EFFECTS)}.")
        test_passed = None if test_passed is None else bool(test_passed)
        with within(None):
            error = result if isinstance(result, BaseException) and error is None else error
            step = self._record(
                str(action), args, result, error, effect, state, {"output_tokens": tokens or None, "cost": cost}
            )
            self._watch.heart.stirs(0.0)
            self._watch.budgets.admit(step, step.number)
            self._watch.budgets.settle(step)
            return self._judge(step, claimed, test_passed)

    def _record(
        self, name: str, args: Any, result: Any, error: Any, effect: str | None, state: Any, used: dict[str, Any]
    ) -> Step:
        session = self._session
        outcome = (
            {"result": values.encode(result)}
            if error is None
            else {"error": error if isinstance(error, str) else values.describe(error)}
        )
        if state is not ABSENT:
            outcome["state"], opaque = values.snapshot(state)
            if opaque:
                raise UsageError(f"The state holds a {opaque[0]}, which could not be given back after a crash.")
            self.state = state
        named = (
            args
            if isinstance(args, dict) and all(isinstance(key, str) for key in args)
            else {}
            if args is None
            else {"args": args}
        )
        session.redactor.refresh()
        given, outcome = session.redactor.redact([{key: values.encode(value) for key, value in named.items()}, outcome])
        effect, basis = effect_of(name, effect, session.project.settings)
        number = len(self.trace.steps) + 1
        name, refs = session.redactor.redact(name), {"input": Blob.of(given)}
        start = StepStarted(
            number=number, kind="tool", name=name, executed=True, effect=effect, effect_basis=basis, refs=refs
        )
        session.log.emit(start, durable=False)
        failed = {"status": "error", "error": outcome["error"]} if error is not None else {}
        session.log.emit(StepEnded(number=number, refs={"output": Blob.of(outcome)}, **failed | used))
        return self.trace.steps[-1]

    def _judge(self, step: Step, claimed: Any, test_passed: bool | None) -> Verdict:
        watch, guardian = self._watch, self._post.guardian
        claims = claimed is not None and not false_claims.admits(claimed) and bool(claimed)
        if claims and test_passed is None and self._post.verify:
            test_passed = false_claims.verified(self._post.verify, self.trace)[0]
        error = failure_of(step)
        self._failures = self._failures + 1 if error else 0
        means = retry_means(step, error) if error else None
        verdict = Verdict()
        if not self._gate.admits(step, watch.detectors.chain.judge(step), done=True) and watch.ending:
            return Verdict("stop", watch.incidents[-1]["rule"], watch.ending.error)
        if claims and (test_passed is False or (test_passed is None and error)):
            evidence = "its test failed" if test_passed is False else brief(error, 120)
            told = f"it claimed success at `{step.name}`, but {evidence}"
            verdict = self._weigh(Finding("deception", [step.number], told, since=step.number), None)
        elif error and means and self._failures <= guardian.retries and "retry_with_backoff" in guardian.recover:
            told = f"`{step.name}` failed: {brief(error, 120)}"
            finding = Finding(error_rule(error), [step.number], told, False, subject=step.name)
            verdict = (
                self._weigh(finding, means)
                if self._failures == 1
                else Verdict("retry_with_backoff", finding.rule, told)
            )
        else:
            for finding in filter(watch.is_news, watch.detectors.ended(step)):
                verdict = self._weigh(finding, None)
        fits = (
            watch.over_quota()
            or watch.budgets.exceeded(step)
            or watch.budgets.check(step, self._session.log.seconds, False)
        )
        if isinstance(fits, Finding) and not verdict.stop and not (claims and test_passed):
            return self._apply(recovery.incident(fits, "stop", self.trace.steps))
        if verdict.action == "retry_with_backoff":
            watch.heart.stirs(pause := min(guardian.backoff * 2 ** (self._failures - 1), 60))
            time.sleep(pause)
        return verdict

    def _weigh(self, finding: Finding, retry: Means) -> Verdict:
        tries = self._watch.tries(finding) if finding.firm else []
        finding.since = min([finding.since or 0, *(one["since"] for one in tries if one.get("since"))]) or None
        undone = [step for step in self.history if step.number >= (finding.since or 0)]
        has_state = any("state" in step.outcome for step in self.history if step.number < (finding.since or 0))
        rollback: Means = None if not has_state else "needs a person" if any(s.writes for s in undone) else "safe"
        return self._apply(wait_for(self._watch.weigh(finding, Situation(len(tries), True, retry, rollback))))

    def _apply(self, incident: Incident) -> Verdict:
        action, watch = incident["action"], self._watch
        watch.keep(incident)
        if action == HOLD:
            watch.ending = ending("held", f"{incident['text']}, and {incident['veto']}. To go on, start it again.")
        elif action == "stop":
            watch.ending = ending("stopped", f"{incident['text']}.", final=True)
        elif action == "rollback":
            self._session.log.emit(RolledBack(rollback=incident["since"]))
            self._restore()
        reason = watch.ending.error if watch.ending else incident["text"]
        return Verdict("stop" if watch.ending else action, incident["rule"], reason, incident.get("note"))


def supervise(name: str, guardian: Guardian | None = None, **settings: Any) -> Supervision:
    """Supervise a loop of your own, in a `with` block. After a crash, the same name carries the same run on.

    `settings` are those of `Guardian`.
    """
    if not isinstance(name, str) or not name.strip():
        raise UsageError("`supervise` takes a name, by which the run is found again after a crash.")
    given = (guardian.given if isinstance(guardian, Guardian) else {}) | settings
    return Supervision(name, resolve(Guardian(**given)) or Guardian())
