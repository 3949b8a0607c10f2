"""What the guardian keeps about one live run: its detectors, budgets, incidents and heartbeat.

A recorded agent (`supervisor`) and a loop written by hand (`supervise`) each have one of these.
"""

from __future__ import annotations

import functools
import sqlite3
import time
from collections.abc import Callable
from typing import Any

from blackbox.engine.scope import within
from blackbox.engine.session import Session
from blackbox.evidence import decisions
from blackbox.guardian import alerts, recovery
from blackbox.guardian.adviser import GuardianAdviser, Pending
from blackbox.guardian.budgets import Budgets, QuotaUsage, read_quota_usage, why_over_quota
from blackbox.guardian.containment import environments
from blackbox.guardian.detection.findings import Finding
from blackbox.guardian.detectors import Detectors
from blackbox.guardian.incidents import Incident, new_incident, store_incident
from blackbox.guardian.live.heartbeat import HeartbeatSender
from blackbox.guardian.policy import Situation
from blackbox.guardian.settings import Guardian
from blackbox.store import backlog
from blackbox.store.shared import shared_store
from blackbox.trace.errors import StoreError, UsageError
from blackbox.trace.events import Finished
from blackbox.trace.step import Step
from blackbox.trace.text import brief

# The rule, and the stored reason of a cancel, for a run that has stalled.
STALL = "stall"
_FOREVER = 1e9
# How long a cancelled agent has to make a call, at which it is unwound.
_UNWIND_SECONDS = 2


def stopped_ending(why: str, **fields: Any) -> Finished:
    return Finished(status="stopped", error=f"The guardian stopped it: {why}", halted=True, guardian=True, **fields)


def held_ending(why: str) -> Finished:
    return Finished(status="held", error=f"The guardian holds it: {why}", halted=True, guardian=True)


def cancelled_ending(reason: str) -> Finished:
    if reason == STALL:
        reason = "it stalled"
    return stopped_ending(f"{reason}.")


class RunMonitor:
    """The guardian's state for one run, however its steps arrive."""

    def __init__(
        self, session: Session, guardian: Guardian, adviser: GuardianAdviser, channels: list[alerts.Channel]
    ) -> None:
        self.session = session
        self.guardian = guardian
        self.adviser = adviser
        self.budgets = Budgets(guardian, session.project.catalog)
        self.detectors = Detectors(session.trace, guardian, lambda: session.redactor.known)
        self.heartbeat = HeartbeatSender(
            session.project.store,
            session.trace.id,
            guardian.stall_seconds,
            guardian.max_seconds,
            self._heartbeat_facts,
            self._on_beat,
        )
        self.incidents = session.trace.incidents
        # How the run is to end, once that is decided.
        self.ending: Finished | None = None
        self._channels = channels
        # What the agent's other runs have used, if it has a quota. It is read again at each beat.
        self._used_by_other_runs: QuotaUsage | None = None
        self._passive_reported = {(one["rule"], one["subject"]) for one in self.incidents if one["passive"]}
        self._cancel_reason: str | None = None
        self._cancelled_at = 0.0

    def catch_up(self) -> list[Finding]:
        """Read the steps of a run that is resumed, and return what was found at its very end and never handled."""
        findings: list[Finding] = []
        for step in self.session.trace.steps:
            self.budgets.steps += 1
            self.budgets.settle(step)
            if step.undone:
                continue
            if step.response:
                findings = self.detectors.after_step(step)
            else:
                self.detectors.containment.judge(step)  # it passed the gate before, or a person has let it through
        self.detectors.late_alerts.clear()
        last_handled = max((number for incident in self.incidents for number in incident["steps"]), default=0)
        return [finding for finding in findings if finding.steps[-1] > last_handled]

    def check_environment(self) -> None:
        """End the run if its environment is stopped."""
        with self.session.project.store.glance() as connection:
            self._read_other_runs(connection)
            why = environments.why_stopped(connection, self.guardian.environment)
        if why and not self.ending:
            self.ending = stopped_ending(f"{why}.")

    def check_quota(self) -> Finding | None:
        if self._used_by_other_runs is None:
            return None
        trace, budgets = self.session.trace, self.budgets
        own = QuotaUsage(budgets.steps, budgets.tokens, budgets.cost, unpriced=trace.cost is None)
        if why := why_over_quota(self.guardian, trace.name, self._used_by_other_runs.plus(own)):
            return Finding("budget", [], why, subject="agent")
        return None

    def _read_other_runs(self, connection: sqlite3.Connection) -> None:
        trace = self.session.trace
        if trace.name in self.guardian.agents:
            self._used_by_other_runs = read_quota_usage(connection, self.guardian, trace.name, without=trace.id)

    def timeout_of(self, step: Step) -> float | None:
        """Return how long a call may be silent: as the settings say, or its client, or its own `timeout` argument."""
        if step.kind == "user":
            return _FOREVER
        seconds: Any = self.guardian.timeouts.get(step.name) or step.timeout
        if not seconds and not step.api and b'"timeout' in step.request.body.data:
            arguments = step.request.body.value
            seconds = next((value for name, value in arguments.items() if name.startswith("timeout")), None)
        if isinstance(seconds, int | float):
            return float(seconds)
        return None

    def close(self) -> None:
        with within(None):
            # The row of a stalled run stays for the watcher, which may be going to restart it.
            self.heartbeat.stop(keep_row=self._cancel_reason == STALL)

    # Findings and incidents

    def earlier_tries(self, finding: Finding) -> list[Incident]:
        return recovery.earlier_tries(finding, self.incidents, self.detectors.loops.recovered_at)

    def is_worth_reporting(self, finding: Finding) -> bool:
        """Say whether a finding is to be handled. A passive one is reported only once."""
        return not finding.passive or (finding.rule, finding.subject) not in self._passive_reported

    def choose_recovery(self, finding: Finding, situation: Situation) -> Pending[Incident]:
        trace = self.session.trace
        task = self.detectors.task or brief(trace.header("arguments") or trace.name, 600)
        return recovery.choose_recovery(finding, situation, self.guardian, trace.steps, self.adviser, task)

    def report(self, incident: Incident, question: str | None = None, **about: Any) -> Incident:
        """Store an incident with its alerts and any question for a person. If the store fails, it still counts."""
        trace, store = self.session.trace, self.session.project.store
        redact = self.session.redactor.redact
        stamp = {"kind": "incident", "time": time.time(), "run": trace.id, "alerted": bool(self._channels)}
        incident = dict(redact(stamp | incident | {"after": len(trace.steps)}))

        def write(connection: sqlite3.Connection) -> None:
            # If this was put off, a secret in it may have become known meanwhile.
            store_incident(connection, store, trace, redact(incident), self._channels)

        try:
            if question:  # the run is held until a person answers, so this is worth waiting for the lock
                with store.open(write=True) as connection:
                    fields = redact({"question": question, "evidence": incident["evidence"]} | about)
                    fields.update(options=["approve", "deny"], run=trace.id)
                    incident["decision"] = decisions.add_decision(connection, "guardian", **fields)["id"]
                    write(connection)
            else:
                shared_store(store.folder).soon(write)
            if self._channels:
                shared_store(store.folder).soon(self._send_alerts)
        except (StoreError, UsageError) as error:
            backlog.warn(store.folder, f"an incident of run {trace.id} could not be stored: {error}", topic="incidents")
        trace.annotate(incident)
        self.incidents.append(incident)
        if incident["passive"]:
            self._passive_reported.add((incident["rule"], incident["subject"]))
        return incident

    def _send_alerts(self, connection: sqlite3.Connection) -> None:
        if alerts.are_any_due(connection, self._channels):
            alerts.start_courier(self.session.project.store, self._channels)

    # These run on the heartbeat's thread.

    def _heartbeat_facts(self) -> dict[str, Any]:
        recent = self.session.trace.steps[-50:]
        return {
            "budgets": self.budgets.to_json(self.session.log.seconds),
            "doing": next((step.name for step in reversed(recent) if step.status == "started"), None),
            "restarts": self.guardian.recoveries,
        }

    def _on_beat(self, connection: sqlite3.Connection, cancel_reason: str | None) -> Callable[[], None] | None:
        self._read_other_runs(connection)
        if reason := cancel_reason or environments.why_stopped(connection, self.guardian.environment):
            return functools.partial(self._cancel, reason)
        limit = self.guardian.max_seconds
        # An agent that still makes calls is stopped at the next one, so it gets one more beat for that.
        if limit is not None and self.session.log.seconds > limit + self.heartbeat.interval and not self.session.closed:
            return self._stop_for_time
        return None

    def _stop_for_time(self) -> None:
        text = f"it has run for more than {self.guardian.max_seconds:g} s (max_seconds)"
        with self.session.lock:
            if not self.ending:
                self.report(new_incident(Finding("budget", [], text, subject="max_seconds"), "stop"))
        self._cancel(text)

    def _cancel(self, reason: str) -> None:
        """Have the agent unwound at its next call. If none comes, and the watcher may not kill it, close the run."""
        session = self.session
        if self._cancel_reason is None:
            self._cancel_reason = reason
            self._cancelled_at = time.monotonic()
            self.ending = self.ending or cancelled_ending(reason)
            session.stop.request(self.ending)
            return
        overdue = time.monotonic() > self._cancelled_at + _UNWIND_SECONDS
        if overdue and not session.closed and not self.heartbeat.pulse.facts["alone"]:
            session.finish(None, None)
            session.conclude(False)
