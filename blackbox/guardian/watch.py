"""What the guardian keeps about one live run, however its steps arrive: detectors, budgets, incidents, a heartbeat."""

from __future__ import annotations

import contextlib
import sqlite3
import time
from collections.abc import Callable
from typing import Any

from blackbox.engine.scope import within
from blackbox.engine.session import Session
from blackbox.evidence import decisions
from blackbox.guardian import alerts, environments, incidents, quotas, recovery
from blackbox.guardian.adviser import Adviser, Work
from blackbox.guardian.budgets import Budgets
from blackbox.guardian.detectors import Detectors
from blackbox.guardian.findings import Finding
from blackbox.guardian.heartbeat import Heart
from blackbox.guardian.policy import Situation
from blackbox.guardian.recovery import Incident
from blackbox.guardian.settings import Guardian
from blackbox.trace.errors import StoreError, UsageError, say
from blackbox.trace.events import Finished
from blackbox.trace.step import Step
from blackbox.trace.text import brief

STALL = "stall"


def ending(status: str, why: str, **fields: Any) -> Finished:
    verb = "stopped it" if status == "stopped" else "holds it"
    return Finished(status=status, error=f"The guardian {verb}: {why}", halted=True, guardian=True, **fields)


class Watch:
    def __init__(self, session: Session, guardian: Guardian, adviser: Adviser, channels: list[alerts.Channel]) -> None:
        self.session, self.guardian, self.adviser = session, guardian, adviser
        self.budgets = Budgets(guardian, session.project.catalog)
        self.detectors = Detectors(session.trace, guardian, lambda: session.redactor.known)
        self.heart = Heart(session.project.store, session.trace.id, guardian.stall_seconds, self._facts, self._listen)
        self.heart.pace(guardian.max_seconds)
        self.incidents = session.trace.incidents
        # How the run is to end, once that is decided.
        self.ending: Finished | None = None
        self._channels = channels
        self._others: dict[str, float] | None = None
        self._told = {(one["rule"], one["subject"]) for one in self.incidents if one["passive"]}
        self._cancelled: tuple[str, float] | None = None

    def catch_up(self) -> list[Finding]:
        """Read the steps of a run that is resumed, and give what was found at its very end and never handled."""
        found: list[Finding] = []
        for step in self.session.trace.steps:
            self.budgets.steps += 1
            self.budgets.settle(step)
            if not step.undone and step.response:
                found = self.detectors.ended(step)
            elif not step.undone:
                self.detectors.chain.judge(step)  # it passed the gate before, or a person has let it through
        self.detectors.unjudged.clear()
        handled = max((number for one in self.incidents for number in one["steps"]), default=0)
        return [finding for finding in found if finding.steps[-1] > handled]

    def check_environment(self) -> None:
        with self.session.project.store.open() as connection:
            self._count_others(connection)
            if why := environments.is_stopped(connection, self.guardian.environment):
                self.ending = self.ending or ending("stopped", f"{why}.")

    def _count_others(self, connection: sqlite3.Connection) -> None:
        if (trace := self.session.trace).name in self.guardian.agents:
            self._others = quotas.used(connection, self.guardian, trace.name, but=trace.id)

    def over_quota(self) -> Finding | None:
        """The agent's other runs are counted at each heartbeat."""
        if self._others is None:
            return None
        own = {"max_steps": self.budgets.steps, "max_tokens": self.budgets.tokens, "max_cost": self.budgets.cost}
        why = quotas.spent(
            self.guardian, self.session.trace.name, self._others, own | {"unpriced": self.session.trace.cost is None}
        )
        return Finding("budget", [], why, subject="agent") if why else None

    def tries(self, finding: Finding) -> list[Incident]:
        return recovery.tries(finding, self.incidents, self.detectors.progress.recovered_at)

    def is_news(self, finding: Finding) -> bool:
        return not finding.passive or (finding.rule, finding.subject) not in self._told

    def weigh(self, finding: Finding, now: Situation) -> Work[Incident]:
        trace = self.session.trace
        task = self.detectors.task or brief(trace.header("arguments") or trace.name, 600)
        return recovery.weigh(finding, now, self.guardian, self.adviser, task, trace.steps)

    def keep(self, incident: Incident, question: str | None = None, **about: Any) -> Incident:
        """Store it, with its alerts and any question for a person. If the store fails, it still counts."""
        session, store = self.session, self.session.project.store
        incident = session.redactor.redact(incident | {"after": len(session.trace.steps)})
        try:
            with store.open(write=True) as connection:
                if question:
                    asked = session.redactor.redact({"question": question, "evidence": incident["evidence"]} | about)
                    incident["decision"] = decisions.put(
                        connection, "guardian", options=["approve", "deny"], run=session.trace.id, **asked
                    )["id"]
                incident = incidents.keep(connection, store, session.trace, incident, self._channels)
        except (StoreError, UsageError) as error:
            say(f"warning: an incident of run {session.trace.id} could not be stored: {error}")
            incident |= {"kind": "incident", "time": time.time(), "run": session.trace.id}
        with contextlib.suppress(StoreError):
            if self._channels and alerts.is_due(store, self._channels):
                alerts.dispatch(store, self._channels)
        session.trace.annotate(incident)
        self.incidents.append(incident)
        if incident["passive"]:
            self._told.add((incident["rule"], incident["subject"]))
        return incident

    def timeout(self, step: Step) -> float | None:
        """How long the call may be silent: as set, as its client says, or as its own argument does."""
        if step.kind == "user":
            return 1e9
        seconds: Any = self.guardian.timeouts.get(step.name) or step.timeout
        if not seconds and not step.api and b'"timeout' in step.request.body.data:
            seconds = next((v for k, v in step.request.body.value.items() if k.startswith("timeout")), None)
        return float(seconds) if isinstance(seconds, int | float) else None

    def close(self) -> None:
        with within(None):
            # The row of a stalled run stays for the watcher, which may be going to restart it.
            self.heart.stop(keep=bool(self._cancelled and self._cancelled[0] == STALL))

    def _facts(self) -> dict[str, Any]:
        trace = self.session.trace
        doing = next((step.name for step in reversed(trace.steps[-50:]) if step.status == "started"), None)
        guardian = self.guardian
        return {
            "budgets": self.budgets.to_json(self.session.log.seconds),
            "doing": doing,
            "restarts": guardian.recoveries,
        }

    def _listen(self, connection: sqlite3.Connection, why: str | None) -> Callable[[], None] | None:
        self._count_others(connection)
        reason = why or environments.is_stopped(connection, self.guardian.environment)
        limit = self.guardian.max_seconds
        if (
            not reason
            and limit is not None
            and self.session.log.seconds > limit + self.heart.interval
            and not self.session.closed
        ):
            return self._out_of_time
        return (lambda: self._cancel(reason)) if reason else None

    def _out_of_time(self) -> None:
        told = f"it has run for more than {self.guardian.max_seconds:g} s (max_seconds)"
        with self.session.lock:
            if not self.ending:
                self.keep(recovery.incident(Finding("budget", [], told, subject="max_seconds"), "stop"))
        self._cancel(told)

    def _cancel(self, why: str) -> None:
        """On the heartbeat's thread. The agent is unwound at its next call; if none comes, the run is closed here."""
        session = self.session
        if self._cancelled is None:
            self._cancelled = (why, time.monotonic())
            self.ending = self.ending or ending("stopped", "it stalled." if why == STALL else f"{why}.")
            session.stop.request(self.ending)
        elif time.monotonic() > self._cancelled[1] + 2 and not (session.closed or self.heart.pulse.facts["alone"]):
            session.finish(None, None)
            session.conclude(False)
