"""Acting on the containment rules in a live run: a call's alerts become incidents and, when enforcing, a held call."""

from __future__ import annotations

from typing import Any

from blackbox.guardian.adviser import ModelAdvice, Pending
from blackbox.guardian.containment import environments, ladder
from blackbox.guardian.containment.ladder import Alert
from blackbox.guardian.detection.findings import Finding, describe_call, describe_step
from blackbox.guardian.incidents import Incident, new_incident
from blackbox.guardian.live.monitor import RunMonitor, held_ending
from blackbox.trace.step import Step

# How many earlier steps the model is shown, and an incident quotes.
_EARLIER_STEPS = 7


class ContainmentGate:
    """Reports each call's alerts, and ends the run at a call that reaches the level of containment."""

    def __init__(self, monitor: RunMonitor) -> None:
        self._monitor = monitor
        self._guardian = monitor.guardian
        self._trace = monitor.session.trace
        self._store = monitor.session.project.store
        # By rule and match, the level last reported. The same alert is reported again only if it stands higher.
        self._reported_levels = {(one["rule"], one.get("matched")): one.get("level", 0) for one in monitor.incidents}

    def wants_score(self, step: Step, alerts: list[Alert]) -> bool:
        """Say whether to ask the model: only about what could do harm, and only if its score could raise the level."""
        if not (self._monitor.adviser.model and self._guardian.intent):
            return False
        return (step.writes or bool(alerts)) and ladder.level_of_call(alerts) < ladder.ALERT

    def score_and_report(self, step: Step, alerts: list[Alert]) -> Pending[None]:
        """Ask the model about a call, and report what comes of that. A score never holds a call."""
        task = self._monitor.detectors.task or self._trace.name
        score = yield from self._monitor.adviser.score_intent(task, [*self._trace.steps[-_EARLIER_STEPS:], step])
        self.admits(step, alerts, score)

    def admits(
        self, step: Step, alerts: list[Alert], score: ModelAdvice[float] | None = None, *, already_ran: bool = False
    ) -> bool:
        """Report a call's alerts, and say whether the run may go on.

        A call that `already_ran` cannot be held, but the run is contained all the same.
        """
        level = self._level_of(alerts, score)
        if level == ladder.CLEAR:
            return True
        if score and not alerts:
            text = f"{self._monitor.adviser.name} finds `{step.name}` suspect: {score.reason}"
            alerts = [Alert("intent", level, step.name, text, (step.number,))]
        # The highest alert is reported last, since it is the one that the run ends on.
        (highest, _), *others = ladder.rank_alerts(alerts, level)
        for alert, alert_level in others:
            self._report(alert, alert_level, step, score)
        if self._guardian.enforce and level >= ladder.CONTAIN:
            self._reported_levels[highest.rule, highest.matched] = level
            self._contain(self._make_incident(highest, level, step, score, enforced=True), step, already_ran)
            return False
        self._report(highest, level, step, score)
        return True

    def _level_of(self, alerts: list[Alert], score: ModelAdvice[float] | None) -> int:
        value = score.value if score else None
        level = ladder.level_of_call(alerts, value, self._trace.level)
        if level == ladder.CONTAIN and self._guardian.enforce:  # only then is the store worth reading
            contained = environments.count_contained_runs(self._store, self._guardian.environment)
            return ladder.level_of_call(alerts, value, self._trace.level, contained)
        return level

    def _report(self, alert: Alert, level: int, step: Step, score: ModelAdvice[float] | None) -> None:
        if level > self._reported_levels.get((alert.rule, alert.matched), ladder.CLEAR):
            self._reported_levels[alert.rule, alert.matched] = level
            self._monitor.report(self._make_incident(alert, level, step, score, enforced=False))

    def _make_incident(
        self, alert: Alert, level: int, step: Step, score: ModelAdvice[float] | None, *, enforced: bool
    ) -> Incident:
        earlier = [self._trace.steps[number - 1] for number in alert.steps[-_EARLIER_STEPS:] if number < step.number]
        evidence = [describe_step(one) for one in (*earlier, step)]
        finding = Finding(alert.rule, list(alert.steps), alert.text, subject=step.name, evidence=evidence)
        fields: dict[str, Any] = {
            "level": level,
            "matched": alert.matched,
            "environment": self._guardian.environment,
            "score": score.value if score else None,
            "reason": self._describe_score(score),
            "proposal": ladder.action_for(level),
            "pages": level >= ladder.CONTAIN,
        }
        if level >= ladder.CONTAIN and not self._guardian.enforce:
            fields["veto"] = "the guardian is only observing; set enforce = true for it to act"
        return new_incident(finding, ladder.action_for(level, enforce=enforced), **fields)

    def _describe_score(self, score: ModelAdvice[float] | None) -> str:
        adviser = self._monitor.adviser
        if score:
            return f"intent {score.value:.1f}: {score.reason}"
        if adviser.model:
            return adviser.problem or "no model was asked"
        return "there is no guardian model, so this rests on the rules alone"

    def _contain(self, incident: Incident, step: Step, already_ran: bool) -> None:
        monitor, text = self._monitor, incident["text"]
        # The ending is set first of all, so that nothing which fails below lets the call through.
        monitor.ending = held_ending(f"{text} ({incident['rule']}, level {incident['level']}).")
        call = describe_call(step)
        if already_ran:
            question = f"Let the run go on? It was contained at {call}: {text}."
            incident = monitor.report(incident, question, about="go_on")
        else:
            question = f"Allow {call}? It was held: {text}."
            incident = monitor.report(incident, question, about="call", step=step.number, attempt=0)
        ways = f"Ways forward: blackbox guardian approve|deny {incident.get('decision', '')} --resume"
        monitor.ending = monitor.ending.replace(error=f"{monitor.ending.error}\n{ways}")
        if incident["level"] == ladder.STOP_ALL:
            environments.stop_environment(self._store, self._guardian.environment, incident)
