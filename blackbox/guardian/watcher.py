"""The watcher: it cancels stalled runs, notices crashed ones, restarts them if asked to, and sends waiting alerts.

All that it knows is in the store, and each of its acts can be done again safely. So it can be killed at any moment,
and several can run at once.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import subprocess
import time
from collections.abc import Callable
from typing import Any

from blackbox.engine.project import Project
from blackbox.guardian import alerts, incidents, quotas, recovery
from blackbox.guardian.findings import Finding
from blackbox.guardian.settings import Guardian
from blackbox.guardian.watch import STALL, ending
from blackbox.runner import sessions
from blackbox.sandbox import kill
from blackbox.store import Store, heartbeats, owners, shipping
from blackbox.store.heartbeats import Pulse
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Summary

# Sends the order to cancel a run to its host, with whether to resume it, and says if that worked.
Publish = Callable[[Pulse, bool], bool]
_CRASH = "crash"
_RESUME = "import os, sys, blackbox; blackbox.resume(sys.argv[1]); sys.stdout.flush(); os._exit(0)"
# How long a restart has to take the run over.
_RESTART = 60.0


def live(store: Store) -> list[dict[str, Any]]:
    """Each run that is running, with its heartbeat if it is supervised."""
    with store.open() as connection:
        beats = {pulse.run: pulse for pulse in heartbeats.read(connection)}
    found, now = [], time.time()
    for run in (run for run in store.runs(running=True, limit=500) if run.status == "running"):
        told: dict[str, Any] = {"state": "unsupervised", "beat": None, "budgets": None, "doing": None}
        if pulse := beats.get(run.id):
            state = (
                "cancelling"
                if pulse.cancel
                else "stalled"
                if pulse.facts.get("now", now) > pulse.deadline
                else "running"
            )
            told = {"state": state, "beat": round(now - pulse.beat, 1)} | {
                k: pulse.facts.get(k) for k in ("budgets", "doing")
            }
        found.append(run.to_json() | told)
    return found


class Watcher:
    def __init__(
        self,
        store: Store,
        channels: list[alerts.Channel],
        *,
        resume: bool = False,
        guardian: Guardian | None = None,
        publish: Publish | None = None,
    ) -> None:
        self._guardian, self._publish = guardian, publish
        self._store, self._channels, self._resume = store, channels, resume
        # By instance: when it was first seen overdue or cancelled, and how it stood then.
        self._since: dict[str, tuple[float, Any]] = {}
        self._dispatched = 0.0

    @property
    def busy(self) -> bool:
        return bool(self._since)

    def tick(self, only: str | None = None) -> list[dict[str, Any]]:
        """Look at every run once, and give the incidents that this made."""
        with self._store.open() as connection:
            beats = heartbeats.read(connection, only)
        before, self._since = self._since, {}
        made = []
        for pulse in beats:
            with contextlib.suppress(UsageError):  # it was removed or resumed meanwhile
                made += self._look(pulse, before.get(pulse.instance))
        if self._channels and time.monotonic() > self._dispatched + 5 and alerts.is_due(self._store, self._channels):
            self._dispatched = time.monotonic()
            alerts.dispatch(self._store, self._channels)
        return made

    def _look(self, pulse: Pulse, seen: tuple[float, Any] | None) -> list[dict[str, Any]]:
        run, (owner, events) = self._store.summary(pulse.run), self._store.owner(pulse.run)
        if not owners.is_local(pulse.facts["process"]):
            return self._afar(run, pulse) if owners.is_remote(owner) else []
        if run.status != "running":
            return self._after(run, pulse)
        if owner != pulse.facts["process"] or not (pulse.cancel or time.time() > pulse.deadline):
            return []
        # Seen twice, with time for a beat in between: the whole machine may have been asleep.
        stood = (pulse.cancel, None if pulse.cancel else (events, pulse.deadline))
        since = self._since[pulse.instance] = seen if seen and seen[1] == stood else (time.monotonic(), stood)
        if time.monotonic() < since[0] + 2 * pulse.facts["interval"] + 1.5 * bool(pulse.cancel):
            return []
        if pulse.cancel:
            self._end(pulse)
            return []
        return cancel(self._store, run, pulse, stall(run, pulse), STALL, self._channels)

    def _afar(self, run: Summary, pulse: Pulse) -> list[dict[str, Any]]:
        """A run on another host, which alone can end it, and whose incident comes back by itself."""
        facts, guardian = pulse.facts, self._guardian
        with self._store.open(write=True) as connection:
            if run.status != "running":
                heartbeats.drop(connection, pulse)
                return []
            # In a ledger that lags, a run that was overdue may long have moved on.
            current = time.time() < (shipping.remembered(connection, "caught up") or 0) + 5
            stalled = current and facts["overdue_since"] and facts["now"] >= facts["overdue_since"] + facts["interval"]
            limited = guardian and run.name in guardian.agents and not run.parent
            why = (
                STALL
                if stalled
                else quotas.spent(guardian, run.name, quotas.used(connection, guardian, run.name))
                if guardian and limited
                else None
            )
            if why and self._publish and heartbeats.cancel(connection, pulse, why):
                pulse.cancel = why
            # Taken before it is sent, so that of several watchers one sends it; given back if that fails.
            due = pulse.cancel and (pulse.restarted is None or 0 < pulse.restarted < time.time() - 15)
            if not (due and self._publish and heartbeats.restarting(connection, pulse, now := time.time())):
                return []
        sent = self._publish(pulse, self._resume)
        with self._store.open(write=True) as connection:
            heartbeats.restarting(connection, dataclasses.replace(pulse, restarted=now), -1.0 if sent else now)
        told = {
            "run": run.id,
            "rule": "order",
            "text": f"its host was told to cancel it: {pulse.cancel}",
            "action": "stop",
        }
        return [told] * sent

    def _end(self, pulse: Pulse) -> None:
        """It has not ended by itself. A process that has other work is left alone: its own thread closes the run."""
        if pulse.facts["body"]:
            kill.end(pulse.facts["body"])
        if pulse.facts["alone"]:
            kill.end_holder(pulse.facts["process"], self._store.folder / f"{pulse.instance}.live")

    def _after(self, run: Summary, pulse: Pulse) -> list[dict[str, Any]]:
        store, made = self._store, []
        if run.status == "crashed":
            if pulse.facts["body"]:
                kill.end(pulse.facts["body"])  # a container outlives the process that started it
            (store.folder / f"{pulse.instance}.live").unlink(missing_ok=True)
            if pulse.cancel is None:
                return cancel(
                    store, run, pulse, Finding(_CRASH, [], "its process died"), _CRASH, self._channels
                ) + self._after(run, dataclasses.replace(pulse, cancel=_CRASH))
            if pulse.cancel != _CRASH and not pulse.restarted:
                trace = store.load(run.id)
                why = "it stalled." if pulse.cancel == STALL else f"{pulse.cancel}."
                sessions.end_stored_run(Project.for_rerun(trace), trace, ending("stopped", why), False)
        if pulse.restarted and time.time() < pulse.restarted + _RESTART and run.status != "held":
            return []
        restarts = sum(one["action"] == "resume" for one in incidents.listed(store, run=run.id))
        wanted = self._resume and pulse.cancel in (STALL, _CRASH) and run.status in ("crashed", "stopped")
        with store.open(write=True) as connection:
            if not (wanted and restarts < pulse.facts["restarts"]):
                heartbeats.drop(connection, pulse)
            elif heartbeats.restarting(connection, pulse, time.time()):
                finding = Finding("restart", [], f"the watcher is resuming it after its {pulse.cancel}")
                made.append(
                    incidents.keep(connection, store, run, recovery.incident(finding, "resume"), self._channels)
                )
                start_resume(store, run.id)
        return made


def start_resume(store: Store, run: str) -> subprocess.Popen[bytes]:
    """In a process that outlives this one."""
    return shipping.start_apart(_RESUME, run, env=os.environ | {"BLACKBOX_DIR": str(store.folder)})


def stall(run: Summary, pulse: Pulse) -> Finding:
    doing = f"in `{pulse.facts['doing']}`" if pulse.facts.get("doing") else "outside any step"
    frozen = ", and its heartbeat has stopped" * (time.time() > pulse.beat + 3 * pulse.facts["interval"])
    return Finding(
        STALL, [run.model_calls + run.tool_calls] if pulse.facts.get("doing") else [], f"it hung {doing}{frozen}"
    )


def cancel(
    store: Store, run: Summary, pulse: Pulse, finding: Finding, why: str, channels: list[alerts.Channel]
) -> list[dict[str, Any]]:
    """The order and its incident are one transaction, so there is exactly one of each."""
    with store.open(write=True) as connection:
        if not heartbeats.cancel(connection, pulse, why):
            return []
        return [incidents.keep(connection, store, run, recovery.incident(finding, "stop"), channels)]


def stop(store: Store, name: str, who: str, publish: Publish | None = None) -> Summary:
    """A person's stop. It waits a few seconds for the run to end."""
    run = store.summary(name)
    with store.open() as connection:
        beats = heartbeats.read(connection, run.id)
    if run.status != "running" or not beats:
        why = (
            "has no guardian, so nothing in it listens" if run.status == "running" else f"is {run.status}, not running"
        )
        raise UsageError(f"Run {run.id} {why}.")
    cancel(store, run, beats[0], Finding("person", [], f"{who} asked for it"), f"{who} asked for it", [])
    watcher, deadline = Watcher(store, [], publish=publish), time.monotonic() + 12
    while store.summary(run.id).status in ("running", "crashed") and time.monotonic() < deadline:
        watcher.tick(run.id)
        time.sleep(0.1)
    return store.summary(run.id)
