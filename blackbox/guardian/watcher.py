"""The watcher: it cancels stalled runs, notices crashed ones, restarts them if asked to, and sends waiting alerts.

It works from each supervised run's heartbeat, a row in the store. A stalled run goes through these states, at most one
a tick: overdue, ordered to cancel, killed if it has not obeyed, closed, and then restarted or forgotten.

All that it knows is in the store, and each of its acts can be done again safely. So it can be killed at any moment,
and several can run at once.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import sqlite3
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from blackbox.engine.project import Project
from blackbox.guardian import alerts, budgets, incidents
from blackbox.guardian.detection.findings import Finding
from blackbox.guardian.incidents import Incident, new_incident, store_incident
from blackbox.guardian.live.monitor import STALL, cancelled_ending
from blackbox.guardian.settings import Guardian
from blackbox.runner import sessions
from blackbox.sandbox import kill
from blackbox.store import Store, heartbeats, owners, shipping
from blackbox.store.events import read_events
from blackbox.store.heartbeats import Pulse
from blackbox.trace.errors import UsageError
from blackbox.trace.events import Resumed
from blackbox.trace.run import Summary

# Sends the order to cancel a run to its host, with whether to resume it, and says if that worked.
Publish = Callable[[Pulse, bool], bool]
_CRASH = "crash"
_RESUME = "import os, sys, blackbox; blackbox.resume(sys.argv[1]); sys.stdout.flush(); os._exit(0)"
# How long a run has to obey a cancel, on top of two beats, and how long a restart has to take the run over.
_OBEY_SECONDS = 1.5
_RESTART_SECONDS = 60.0
_STOP_WAIT_SECONDS = 12
_COURIER_INTERVAL = 5
# A ledger that is further behind than this cannot tell a stall.
_MAX_LEDGER_LAG = 5
# For a run on another host, `Pulse.restarted` is the time when a watcher began to send the order, or this once sent.
_ORDER_SENT = -1.0
_ORDER_RETRY_SECONDS = 15


class _Sighting(NamedTuple):
    """When a run was first seen overdue or cancelled, and how it stood then."""

    time: float
    state: object


def list_live_runs(store: Store) -> list[dict[str, Any]]:
    """List the runs that are running as JSON, each with its count of `resumes`, and its heartbeat if it has one."""
    with store.open() as connection:
        pulses = {pulse.run: pulse for pulse in heartbeats.read(connection)}
    listed = []
    for run in store.runs(running=True):
        if run.status == "running":
            with contextlib.suppress(UsageError):  # it was removed meanwhile
                resumes = count_resumes(store, run.id)
                listed.append(run.to_json() | _describe_pulse(pulses.get(run.id)) | {"resumes": resumes})
    return listed


def count_resumes(store: Store, run: str) -> int:
    """Count how often a run has been taken up again. An order that gives this number is not for a later start."""
    return count_resumes_at(store.folder, run, *store.owner(run))


@functools.lru_cache(maxsize=20_000)
def count_resumes_at(folder: Path, run: str, owner: str, events: int) -> int:
    """Count a run's resumes. Its events are read again only when its `owner` or their number has changed."""
    store = Store(folder)
    with store.open() as connection:
        return sum(isinstance(event, Resumed) for event in read_events(connection, store.find(connection, run)[0]))


def _describe_pulse(pulse: Pulse | None) -> dict[str, Any]:
    if pulse is None:
        return {"state": "unsupervised", "beat": None, "budgets": None, "doing": None}
    now = time.time()
    if pulse.cancel:
        state = "cancelling"
    elif pulse.facts.get("now", now) > pulse.deadline:  # a run on another host goes by that host's clock
        state = "stalled"
    else:
        state = "running"
    return {
        "state": state,
        "beat": round(now - pulse.beat, 1),
        "budgets": pulse.facts.get("budgets"),
        "doing": pulse.facts.get("doing"),
    }


class Watcher:
    """Watches the supervised runs of one store, from outside their processes."""

    def __init__(
        self,
        store: Store,
        channels: list[alerts.Channel],
        *,
        resume: bool = False,
        guardian: Guardian | None = None,
        publish: Publish | None = None,
    ) -> None:
        self._store = store
        self._channels = channels
        self._resume = resume
        self._guardian = guardian
        self._publish = publish
        # By instance.
        self._sightings: dict[str, _Sighting] = {}
        self._courier_started_at = 0.0

    @property
    def busy(self) -> bool:
        """Say whether some run is overdue or cancelled, so that further ticks have work to do."""
        return bool(self._sightings)

    def tick(self, only: str | None = None) -> list[Incident]:
        """Look once at every run, or at `only` that one, and return the incidents that this made."""
        with self._store.open() as connection:
            pulses = heartbeats.read(connection, only)
        earlier = self._sightings
        self._sightings = {}
        made = []
        for pulse in pulses:
            with contextlib.suppress(UsageError):  # it was removed or resumed meanwhile
                made += self._check_run(pulse, earlier.get(pulse.instance))
        may_send = time.monotonic() > self._courier_started_at + _COURIER_INTERVAL
        if may_send and alerts.has_due_alerts(self._store, self._channels):
            self._courier_started_at = time.monotonic()
            alerts.start_courier(self._store, self._channels)
        return made

    def _check_run(self, pulse: Pulse, sighting: _Sighting | None) -> list[Incident]:
        run = self._store.summary(pulse.run)
        owner, events = self._store.owner(pulse.run)
        if not owners.is_local(pulse.facts["process"]):
            if owners.is_remote(owner):
                return self._check_remote_run(run, pulse)
            return []
        if run.status != "running":
            return self._check_ended_run(run, pulse)
        if owner != pulse.facts["process"] or not (pulse.cancel or time.time() > pulse.deadline):
            return []

        # It must stand the same way twice, with time for a beat in between: the whole machine may have been asleep.
        state = pulse.cancel or (events, pulse.deadline)
        if sighting is None or sighting.state != state:
            sighting = _Sighting(time.monotonic(), state)
        self._sightings[pulse.instance] = sighting
        grace = 2 * pulse.facts["interval"]
        if pulse.cancel:
            grace += _OBEY_SECONDS
        if time.monotonic() < sighting.time + grace:
            return []
        if pulse.cancel:
            self._kill(pulse)
            return []
        return cancel_run(self._store, run, pulse, stall_finding(run, pulse), STALL, self._channels)

    def _kill(self, pulse: Pulse) -> None:
        """End a run that has not obeyed. A process with other work is left alone: its own thread closes the run."""
        if pulse.facts["body"]:
            kill.end_body(pulse.facts["body"])
        if pulse.facts["alone"]:
            kill.end_holder(pulse.facts["process"], self._label_path(pulse))

    def _label_path(self, pulse: Pulse) -> Path:
        return self._store.folder / f"{pulse.instance}.live"

    # A run that is over, and whose heartbeat is still there

    def _check_ended_run(self, run: Summary, pulse: Pulse) -> list[Incident]:
        made = []
        if run.status == "crashed":
            if pulse.facts["body"]:
                kill.end_body(pulse.facts["body"])  # a container outlives the process that started it
            self._label_path(pulse).unlink(missing_ok=True)
            if pulse.cancel is None:
                finding = Finding(_CRASH, [], "its process died")
                made = cancel_run(self._store, run, pulse, finding, _CRASH, self._channels)
                pulse = dataclasses.replace(pulse, cancel=_CRASH)
            elif pulse.cancel != _CRASH and not pulse.restarted:  # it was killed on an order, which is no crash
                trace = self._store.load(run.id)
                sessions.end_stored_run(Project.for_rerun(trace), trace, cancelled_ending(pulse.cancel), False)
        return made + self._restart_or_forget(run, pulse)

    def _restart_or_forget(self, run: Summary, pulse: Pulse) -> list[Incident]:
        store = self._store
        if pulse.restarted and time.time() < pulse.restarted + _RESTART_SECONDS and run.status != "held":
            return []
        restarts = sum(incident["action"] == "resume" for incident in incidents.list_incidents(store, run=run.id))
        wanted = self._resume and pulse.cancel in (STALL, _CRASH) and run.status in ("crashed", "stopped")
        with store.open(write=True) as connection:
            if not wanted or restarts >= pulse.facts["restarts"]:
                heartbeats.drop(connection, pulse)
                return []
            if not heartbeats.restarting(connection, pulse, time.time()):  # another watcher was first
                return []
            finding = Finding("restart", [], f"the watcher is resuming it after its {pulse.cancel}")
            incident = store_incident(connection, store, run, new_incident(finding, "resume"), self._channels)
            start_resume(store, run.id)
        return [incident]

    # A run on another host. Only that host can end it, and its incident comes back by itself.

    def _check_remote_run(self, run: Summary, pulse: Pulse) -> list[Incident]:
        with self._store.open(write=True) as connection:
            if run.status not in ("running", "lost"):  # a host that went silent may come back
                heartbeats.drop(connection, pulse)
                return []
            if self._publish is None:
                return []
            reason = self._reason_to_cancel(connection, run, pulse)
            if reason and heartbeats.cancel(connection, pulse, reason):
                pulse.cancel = reason
            # The order is claimed before it is sent, so that of several watchers only one sends it.
            now = time.time()
            unclaimed = pulse.restarted is None or 0 < pulse.restarted < now - _ORDER_RETRY_SECONDS
            if not (pulse.cancel and unclaimed and heartbeats.restarting(connection, pulse, now)):
                return []
        if not self._publish(pulse, self._resume):
            return []
        with self._store.open(write=True) as connection:
            heartbeats.restarting(connection, dataclasses.replace(pulse, restarted=now), _ORDER_SENT)
        text = f"its host was told to cancel it: {pulse.cancel}"
        return [{"run": run.id, "rule": "order", "text": text, "action": "stop"}]

    def _reason_to_cancel(self, connection: sqlite3.Connection, run: Summary, pulse: Pulse) -> str | None:
        facts, guardian = pulse.facts, self._guardian
        # In a ledger that lags, a run that was overdue may long have moved on.
        is_current = time.time() < (shipping.remembered(connection, "caught up") or 0) + _MAX_LEDGER_LAG
        if is_current and facts["overdue_since"] and facts["now"] >= facts["overdue_since"] + facts["interval"]:
            return STALL
        if guardian and run.name in guardian.agents and not run.parent:
            return budgets.why_over_quota(guardian, run.name, budgets.read_quota_usage(connection, guardian, run.name))
        return None


def start_resume(store: Store, run: str) -> subprocess.Popen[bytes]:
    """Resume a run in a process that outlives this one."""
    return shipping.start_apart(_RESUME, run, env=os.environ | {"BLACKBOX_DIR": str(store.folder)})


def stall_finding(run: Summary, pulse: Pulse) -> Finding:
    if doing := pulse.facts.get("doing"):
        finding = Finding(STALL, [run.model_calls + run.tool_calls], f"it hung in `{doing}`")
    else:
        finding = Finding(STALL, [], "it hung outside any step")
    if time.time() > pulse.beat + 3 * pulse.facts["interval"]:
        finding.text += ", and its heartbeat has stopped"
    return finding


def cancel_run(
    store: Store, run: Summary, pulse: Pulse, finding: Finding, reason: str, channels: list[alerts.Channel]
) -> list[Incident]:
    """Order a run to end. The order and its incident are one transaction, so there is exactly one of each."""
    with store.open(write=True) as connection:
        if not heartbeats.cancel(connection, pulse, reason):
            return []
        return [store_incident(connection, store, run, new_incident(finding, "stop"), channels)]


def is_being_stopped(pulse: Pulse) -> bool:
    """Say whether a run has just been ordered to end, so that the death of its process is no crash."""
    return pulse.cancel not in (None, _CRASH) and time.time() < pulse.beat + _STOP_WAIT_SECONDS


def stop_run(
    store: Store, name: str, who: str, publish: Publish | None = None, *, resumes: int | None = None
) -> Summary:
    """Stop a supervised run because a person asks, and wait a few seconds for it to end.

    A run that is stopped already stays so. With `resumes`, one that was resumed after that count is left running.
    """
    with store.open() as connection:
        run = store.summary_in(connection, name)
        pulses = heartbeats.read(connection, run.id)
    if run.status == "stopped":
        return run
    if not (pulses and is_being_stopped(pulses[0])):
        _require_stoppable(store, run, pulses, resumes)
        reason = f"{who} asked for it"
        cancel_run(store, run, pulses[0], Finding("person", [], reason), reason, [])
    watcher = Watcher(store, [], publish=publish)
    deadline = time.monotonic() + _STOP_WAIT_SECONDS
    while store.summary(run.id).status in ("running", "crashed") and time.monotonic() < deadline:
        watcher.tick(run.id)
        time.sleep(0.1)
    return store.summary(run.id)


def _require_stoppable(store: Store, run: Summary, pulses: list[Pulse], resumes: int | None) -> None:
    if run.status != "running":
        raise UsageError(f"Run {run.id} is {run.status}, not running.")
    # The heartbeat was read before this count, so it is not that of a later start.
    if resumes is not None and resumes != count_resumes(store, run.id):
        raise UsageError(f"Run {run.id} has been resumed since you saw it, so it was not stopped.")
    if not pulses:
        raise UsageError(f"Run {run.id} has no guardian, so nothing in it listens.")
