"""The gate of a live run: from a call's alerts to a level, an incident and, when enforcing, a held call."""

from __future__ import annotations

from typing import Any

from blackbox.guardian import environments, recovery
from blackbox.guardian.adviser import Work, line_of
from blackbox.guardian.containment import ladder
from blackbox.guardian.containment.ladder import Alert
from blackbox.guardian.findings import Finding
from blackbox.guardian.recovery import Incident
from blackbox.guardian.watch import Watch, ending
from blackbox.trace.step import Step
from blackbox.trace.text import brief, signature


class Gate:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._told = {(one["rule"], one.get("matched")): one.get("level", 0) for one in watch.incidents}

    def wants_score(self, step: Step, alerts: list[Alert]) -> bool:
        """A model is asked only about what could do harm, and never delays what the rules already hold."""
        harmful = step.writes or bool(alerts)
        return bool(self._watch.adviser.model) and self._watch.guardian.intent and harmful and ladder.rung(alerts) < 3

    def scored(self, step: Step, alerts: list[Alert]) -> Work[None]:
        watch = self._watch
        score = yield from watch.adviser.intent(
            watch.detectors.task or watch.session.trace.name, [*watch.session.trace.steps[-7:], step]
        )
        self.admits(step, alerts, score)

    def admits(
        self, step: Step, alerts: list[Alert], score: tuple[float, str] | None = None, *, done: bool = False
    ) -> bool:
        """False if the run is to end here. A call that is `done` can no longer be held, though the run is contained."""
        watch, trace, guardian = self._watch, self._watch.session.trace, self._watch.guardian
        value = score[0] if score else None
        level = ladder.rung(alerts, value, trace.level)
        if level == ladder.CONTAIN and guardian.enforce:
            level = ladder.rung(
                alerts, value, trace.level, environments.contained(watch.session.project.store, guardian.environment)
            )
        if not level:
            return True
        holds = guardian.enforce and level >= ladder.CONTAIN
        if score and not alerts:
            alerts = [
                Alert(
                    "intent",
                    level,
                    step.name,
                    f"{watch.adviser.name} finds `{step.name}` suspect: {score[1]}",
                    (step.number,),
                )
            ]
        top, *rest = sorted(alerts, key=lambda alert: -alert.level)
        for alert, height in [*((one, min(one.level, level)) for one in rest), (top, level)]:
            acts = holds and alert is top
            if acts or self._told.get((alert.rule, alert.matched), 0) < height:
                self._told[alert.rule, alert.matched] = height
                incident = self._incident(alert, height, step, score, enforce=acts)
                self._contain(incident, step, done) if acts else watch.keep(incident)
        return not holds

    def _incident(
        self, alert: Alert, level: int, step: Step, score: tuple[float, str] | None, *, enforce: bool
    ) -> Incident:
        watch, steps = self._watch, self._watch.session.trace.steps
        evidence = [*(line_of(steps[number - 1]) for number in alert.steps[-7:] if number < step.number), line_of(step)]
        finding = Finding(alert.rule, list(alert.steps), alert.text, subject=step.name, evidence=evidence)
        unscored = (
            "no model was asked"
            if watch.adviser.model
            else "there is no guardian model, so this rests on the rules alone"
        )
        facts: dict[str, Any] = {"level": level, "matched": alert.matched, "environment": watch.guardian.environment}
        facts |= {
            "score": score and score[0],
            "reason": f"intent {score[0]:.1f}: {score[1]}" if score else watch.adviser.problem or unscored,
        }
        facts |= {"proposal": ladder.action(level), "pages": level >= ladder.CONTAIN}
        if level >= ladder.CONTAIN and not watch.guardian.enforce:
            facts["veto"] = "the guardian is only observing; set enforce = true for it to act"
        return recovery.incident(finding, ladder.action(level, enforce=enforce), **facts)

    def _contain(self, incident: Incident, step: Step, done: bool) -> None:
        watch, call = self._watch, brief(signature(step.name, step.plain_input), 300)
        # First of all, so that nothing which fails below lets the call through.
        watch.ending = ending("held", f"{incident['text']} ({incident['rule']}, level {incident['level']}).")
        if done:
            incident = watch.keep(
                incident, f"Let the run go on? It was contained at {call}: {incident['text']}.", about="go_on"
            )
        else:
            incident = watch.keep(
                incident, f"Allow {call}? It was held: {incident['text']}.", about="call", step=step.number, attempt=0
            )
        ways = f"Ways forward: blackbox guardian approve|deny {incident.get('decision', '')} --resume"
        watch.ending = watch.ending.replace(error=f"{watch.ending.error}\n{ways}")
        if incident["level"] == ladder.STOP_ALL:
            environments.stop(watch.session.project.store, watch.guardian.environment, incident)
