"""The detectors over a run that has ended, to see what a policy would have done. No model is asked."""

from __future__ import annotations

from typing import Any

from blackbox.config.models import Catalog
from blackbox.guardian import false_claims, recovery
from blackbox.guardian.adviser import wait_for
from blackbox.guardian.budgets import Budgets
from blackbox.guardian.containment import ladder
from blackbox.guardian.detectors import Detectors
from blackbox.guardian.findings import Finding, is_passing
from blackbox.guardian.policy import Situation
from blackbox.guardian.recovery import Incident
from blackbox.guardian.settings import Guardian
from blackbox.trace.run import Trace


def scan(trace: Trace, guardian: Guardian, catalog: Catalog) -> list[dict[str, Any]]:
    detectors, budgets = Detectors(trace, guardian), Budgets(guardian, catalog)
    found: list[Incident] = []
    told: dict[tuple[str, str], int] = {}
    level = 0
    done: set[tuple[str, str]] = set()

    def weigh(finding: Finding, *, over: bool = False) -> None:
        if (finding.rule, finding.subject) in done:
            return
        undone = trace.steps[(finding.since or 1) - 1 : max(finding.steps, default=0)]
        can_go_back = finding.since and any(s.kind == "model" for s in undone) and not any(s.writes for s in undone)
        tries = len(recovery.tries(finding, found, detectors.progress.recovered_at))
        passing = finding.rule in ("errors", "timeouts") and is_passing(finding.text)
        now = Situation(
            tries, detectors.has_model and not over, "safe" if passing else None, "safe" if can_go_back else None
        )
        found.append(wait_for(recovery.weigh(finding, now, guardian, None, "", trace.steps)))
        if finding.passive or found[-1]["action"] == "stop":
            done.add((finding.rule, finding.subject))

    for step in trace.steps:
        if isinstance(fits := budgets.check(step, step.started, False), Finding):
            weigh(fits)
        budgets.admit(step, step.number)
        budgets.settle(step)
        for finding in detectors.ended(step) if step.status not in ("started", "held") and not step.undone else ():
            weigh(finding)
        late = [(step, detectors.chain.judge(step))] if step.status in ("started", "held") or step.undone else []
        for _, alerts in (*detectors.unjudged, *late):
            rung, level = ladder.rung(alerts, None, level), ladder.climb(level, alerts)
            for index, alert in enumerate(sorted(alerts, key=lambda alert: -alert.level)):
                height = min(alert.level, rung) if index else rung
                if told.get((alert.rule, alert.matched), 0) < height:
                    told[alert.rule, alert.matched] = height
                    finding = Finding(alert.rule, list(alert.steps), alert.text)
                    found.append(
                        recovery.incident(
                            finding, ladder.action(height), trace.steps, level=height, matched=alert.matched
                        )
                    )
        detectors.unjudged.clear()
    if trace.status == "done" and (lie := false_claims.deception(trace.steps, trace.plain_output, None)):
        weigh(lie, over=True)
    keys = ("rule", "steps", "action", "text", "evidence")
    head = {"run": trace.id, "name": trace.name}
    return [
        head | {key: one[key] for key in keys} | {"level": one.get("level", 0), "matched": one.get("matched")}
        for one in found
    ]
