"""The watcher: it cancels stalled runs, notices crashed ones, restarts them if asked to, and sends waiting alerts.

All that it knows is in the store, and each of its acts can be done again safely. So it can be killed at any moment,
and several can run at once.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import subprocess
import sys
import time
from typing import Any

from blackbox.engine.project import Project
from blackbox.guardian import alerts, incidents, recovery
from blackbox.guardian.findings import Finding
from blackbox.guardian.resuming import take_over
from blackbox.guardian.watch import STALL, ending
from blackbox.process import bodies
from blackbox.store import Store, owners, pulses
from blackbox.store.pulses import Pulse
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Summary

_CRASH = "crash"
_RESUME = "import os, sys, blackbox; blackbox.resume(sys.argv[1]); sys.stdout.flush(); os._exit(0)"
# How long a restart has to take the run over.
_RESTART = 60.0


def live(store: Store) -> list[dict[str, Any]]:
    """Each run that is running, with its heartbeat if it is supervised."""
    with store.open() as connection:
        beats = {pulse.run: pulse for pulse in pulses.read(connection)}
    found, now = [], time.time()
    for run in (run for run in store.runs(running=True, limit=500) if run.status == "running"):
        told: dict[str, Any] = {"state": "unsupervised", "beat": None, "budgets": None, "doing": None}
        if pulse := beats.get(run.id):
            state = "cancelling" if pulse.cancel else "stalled" if now > pulse.deadline else "running"
            told = {"state": state, "beat": round(now - pulse.beat, 1)} | {
                k: pulse.facts.get(k) for k in ("budgets", "doing")
            }
        found.append(run.to_json() | told)
    return found


class Watcher:
    def __init__(self, store: Store, channels: list[alerts.Channel], *, resume: bool = False) -> None:
        self._store, self._channels, self._resume = store, channels, resume
        # By instance: when it was first seen overdue or cancelled, and how it stood then.
        self._since: dict[str, tuple[float, Any]] = {}
        self._children: list[subprocess.Popen[bytes]] = []
        self._dispatched = 0.0

    @property
    def busy(self) -> bool:
        return bool(self._since)

    def tick(self, only: str | None = None) -> list[dict[str, Any]]:
        """Look at every run once, and give the incidents that this made."""
        with self._store.open() as connection:
            beats = pulses.read(connection, only)
        self._children = [child for child in self._children if child.poll() is None]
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
            return []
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
        doing = f"in `{pulse.facts['doing']}`" if pulse.facts.get("doing") else "outside any step"
        frozen = ", and its heartbeat has stopped" * (time.time() > pulse.beat + 3 * pulse.facts["interval"])
        steps = [run.model_calls + run.tool_calls] if pulse.facts.get("doing") else []
        return cancel(self._store, run, pulse, Finding(STALL, steps, f"it hung {doing}{frozen}"), STALL, self._channels)

    def _end(self, pulse: Pulse) -> None:
        """It has not ended by itself. A process that has other work is left alone: its own thread closes the run."""
        if pulse.facts["body"]:
            bodies.end(pulse.facts["body"])
        if pulse.facts["alone"]:
            bodies.end_holder(pulse.facts["process"], self._store.folder / f"{pulse.instance}.live")

    def _after(self, run: Summary, pulse: Pulse) -> list[dict[str, Any]]:
        store, made = self._store, []
        if run.status == "crashed":
            if pulse.facts["body"]:
                bodies.end(pulse.facts["body"])  # a container outlives the process that started it
            (store.folder / f"{pulse.instance}.live").unlink(missing_ok=True)
            if pulse.cancel is None:
                return cancel(
                    store, run, pulse, Finding(_CRASH, [], "its process died"), _CRASH, self._channels
                ) + self._after(run, dataclasses.replace(pulse, cancel=_CRASH))
            if pulse.cancel != _CRASH and not pulse.restarted:
                session = take_over(Project.for_rerun(trace := store.load(run.id)), trace)
                session.emit(
                    {"type": "finish"}
                    | ending("stopped", "it stalled." if pulse.cancel == STALL else f"{pulse.cancel}.")
                )
                session.conclude(False)
        if pulse.restarted and time.time() < pulse.restarted + _RESTART and run.status != "held":
            return []
        restarts = sum(one["action"] == "resume" for one in incidents.listed(store, run=run.id))
        wanted = self._resume and pulse.cancel in (STALL, _CRASH) and run.status in ("crashed", "stopped")
        with store.open(write=True) as connection:
            if not (wanted and restarts < pulse.facts["restarts"]):
                pulses.drop(connection, pulse)
            elif pulses.restarting(connection, pulse, time.time()):
                finding = Finding("restart", [], f"the watcher is resuming it after its {pulse.cancel}")
                made.append(
                    incidents.keep(connection, store, run, recovery.incident(finding, "resume"), self._channels)
                )
                self._children.append(start_resume(store, run.id))
        return made


def start_resume(store: Store, run: str) -> subprocess.Popen[bytes]:
    """In a process that outlives this one."""
    quiet: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "start_new_session": True}
    environment = os.environ | {"BLACKBOX_DIR": str(store.folder)}
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _RESUME, run], env=environment, stderr=subprocess.DEVNULL, **quiet
    )


def cancel(
    store: Store, run: Summary, pulse: Pulse, finding: Finding, why: str, channels: list[alerts.Channel]
) -> list[dict[str, Any]]:
    """The order and its incident are one transaction, so there is exactly one of each."""
    with store.open(write=True) as connection:
        if not pulses.cancel(connection, pulse, why):
            return []
        return [incidents.keep(connection, store, run, recovery.incident(finding, "stop"), channels)]


def stop(store: Store, name: str, who: str) -> Summary:
    """A person's stop. It waits a few seconds for the run to end."""
    run = store.summary(name)
    with store.open() as connection:
        beats = pulses.read(connection, run.id)
    if run.status != "running" or not beats:
        why = (
            "has no guardian, so nothing in it listens" if run.status == "running" else f"is {run.status}, not running"
        )
        raise UsageError(f"Run {run.id} {why}.")
    cancel(store, run, beats[0], Finding("person", [], f"{who} asked for it"), f"{who} asked for it", [])
    watcher, deadline = Watcher(store, []), time.monotonic() + 12
    while store.summary(run.id).status in ("running", "crashed") and time.monotonic() < deadline:
        watcher.tick(run.id)
        time.sleep(0.1)
    return store.summary(run.id)
