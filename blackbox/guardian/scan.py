"""Running the detectors over a run that has ended, to see what a guardian would have done. No model is asked."""

from __future__ import annotations

from typing import Any

from blackbox.config.catalog import Catalog
from blackbox.guardian import recovery
from blackbox.guardian.adviser import wait_for
from blackbox.guardian.budgets import Budgets
from blackbox.guardian.containment import ladder
from blackbox.guardian.containment.ladder import Alert
from blackbox.guardian.detection.false_claims import Verification, find_false_claim
from blackbox.guardian.detection.findings import Finding
from blackbox.guardian.detectors import Detectors
from blackbox.guardian.incidents import Incident, new_incident
from blackbox.guardian.policy import Feasibility, Situation
from blackbox.guardian.settings import Guardian
from blackbox.trace.run import Trace
from blackbox.trace.step import Step


def scan_run(trace: Trace, guardian: Guardian, catalog: Catalog) -> list[dict[str, Any]]:
    """Return the incidents that the run would have had under these settings, as JSON."""
    scanner = _RunScanner(trace, guardian, catalog)
    for step in trace.steps:
        scanner.read_step(step)
    if trace.status == "done" and (finding := find_false_claim(trace.steps, trace.plain_output, Verification())):
        scanner.add_finding(finding, run_is_over=True)
    return [
        {
            "run": trace.id,
            "name": trace.name,
            **{key: incident[key] for key in ("rule", "steps", "action", "text", "evidence")},
            "level": incident.get("level", 0),
            "matched": incident.get("matched"),
        }
        for incident in scanner.incidents
    ]


class _RunScanner:
    def __init__(self, trace: Trace, guardian: Guardian, catalog: Catalog) -> None:
        self.incidents: list[Incident] = []
        self._trace = trace
        self._guardian = guardian
        self._detectors = Detectors(trace, guardian)
        self._budgets = Budgets(guardian, catalog)
        self._level = ladder.CLEAR
        # By rule and match, the highest level that has been reported.
        self._reported_levels: dict[tuple[str, str], int] = {}
        # The rules and subjects about which all has been said.
        self._closed: set[tuple[str, str]] = set()

    def read_step(self, step: Step) -> None:
        if finding := self._budgets.check(step, step.started):
            self.add_finding(finding)
        self._budgets.reserve(step, step.number)
        self._budgets.settle(step)
        if step.status in ("started", "held") or step.undone:
            self._add_alerts(self._detectors.containment.judge(step))
            return
        for finding in self._detectors.after_step(step):
            self.add_finding(finding)
        for _, alerts in self._detectors.late_alerts:
            self._add_alerts(alerts)
        self._detectors.late_alerts.clear()

    def add_finding(self, finding: Finding, *, run_is_over: bool = False) -> None:
        if (finding.rule, finding.subject) in self._closed:
            return
        situation = Situation(
            tries=len(recovery.earlier_tries(finding, self.incidents, self._detectors.loops.recovered_at)),
            can_note=self._detectors.has_model and not run_is_over,
            retry=Feasibility.SAFE if finding.transient else Feasibility.IMPOSSIBLE,
            rollback=self._rollback_feasibility(finding),
        )
        incident = wait_for(recovery.choose_recovery(finding, situation, self._guardian, self._trace.steps))
        self.incidents.append(incident)
        if finding.passive or incident["action"] == "stop":
            self._closed.add((finding.rule, finding.subject))

    def _rollback_feasibility(self, finding: Finding) -> Feasibility:
        if not finding.since:
            return Feasibility.IMPOSSIBLE
        undone = self._trace.steps[finding.since - 1 : max(finding.steps, default=0)]
        if any(step.kind == "model" for step in undone) and not any(step.writes for step in undone):
            return Feasibility.SAFE
        return Feasibility.IMPOSSIBLE

    def _add_alerts(self, alerts: list[Alert]) -> None:
        call_level = ladder.level_of_call(alerts, run_level=self._level)
        self._level = ladder.level_of_run(self._level, alerts)
        for alert, level in ladder.rank_alerts(alerts, call_level):
            if level > self._reported_levels.get((alert.rule, alert.matched), ladder.CLEAR):
                self._reported_levels[alert.rule, alert.matched] = level
                finding = Finding(alert.rule, list(alert.steps), alert.text)
                action = ladder.action_for(level)
                self.incidents.append(
                    new_incident(finding, action, self._trace.steps, level=level, matched=alert.matched)
                )
