"""The runs that have come to a stop without ending, and for each whether a resume would carry it on."""

from __future__ import annotations

import contextlib
import functools
import os
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from blackbox.evidence import decisions
from blackbox.guardian import approvals, incidents, resuming, watcher
from blackbox.guardian.containment import environments, ladder
from blackbox.guardian.settings import resolve_guardian
from blackbox.store import Store, heartbeats, owners
from blackbox.trace.errors import UsageError
from blackbox.trace.origin import relocated
from blackbox.trace.run import Summary

_PAUSED = ("crashed", "stopped", "held", "diverged")
# The parts of an origin that say where the agent is.
_FINDS_AGENT = ("command", "folder", "agent", "instance", "app", "script")
_DIVERGED = (
    "It diverged: the agent no longer follows its recording, and nothing new was done. "
    "It can go on only once its code and input are as they were."
)


class _Obstacle(NamedTuple):
    """Why a resume would not carry a run on."""

    why: str
    # Only a try can tell whether the user has removed it since, and a try does no harm.
    may_retry: bool = False


class _Start(NamedTuple):
    """What the start of a run says about resuming it."""

    origin: dict[str, Any]
    # The stored settings of its guardian, if it has one.
    guardian: dict[str, Any] | None


def list_paused_runs(store: Store) -> list[dict[str, Any]]:
    """List all crashed, stopped, held and diverged original runs as JSON, newest first.

    Each is `resumable`, or says `why_not`. It `may_retry` if that reason may have gone without the store knowing.
    `answered` has the calls that a person has decided about, each with whether it `is_made` by the next resume.
    """
    unfinished = store.runs(unfinished=True, forks=False)
    finder = _ObstacleFinder(store)
    with store.open() as connection:
        closing = {pulse.run for pulse in heartbeats.read(connection) if watcher.is_being_stopped(pulse)}
        # One query for all, since the viewer asks every second.
        rows = connection.execute("SELECT id, owner, events FROM runs WHERE status != 'done' AND NOT imported")
        writers = {run: (owner, events) for run, owner, events in rows}
    listed = []
    for run in unfinished:
        if run.status not in _PAUSED or run.id not in writers or (run.status == "crashed" and run.id in closing):
            continue
        owner, events = writers[run.id]
        try:
            obstacle = finder.find(run, owner, events)
            answered = finder.answered_calls(run, events)
            resumes = watcher.count_resumes_at(store.folder, run.id, owner, events)
        except UsageError:  # it was removed meanwhile
            continue
        facts: dict[str, Any] = {
            "output": None,
            "resumes": resumes,
            "answered": answered,
            "resumable": True,
            "why_not": None,
            "may_retry": False,
        }
        if obstacle:
            facts |= {"resumable": False, "why_not": obstacle.why, "may_retry": obstacle.may_retry}
        listed.append(run.to_json() | facts)
    return listed


class _ObstacleFinder:
    """Finds what would keep each of a store's runs from going on, without running any of the user's code."""

    def __init__(self, store: Store) -> None:
        self._store = store
        asked = decisions.list_decisions(store)
        waiting = [decision for decision in asked if not decision["answer"]]
        self._answer_counts = Counter(one.get("run") for one in asked if one["answer"] and one.get("about") == "call")
        self._waiting_runs = {decision.get("run") for decision in waiting}
        self._stopped = environments.stopped_by(waiting)

    def find(self, run: Summary, owner: str, events: int) -> _Obstacle | None:
        start = _read_start(self._store.folder, run.id)
        if not owners.is_local(owner):
            return _Obstacle(f"It belongs to {owners.host_of(owner)}. Resume it there.")
        if why := _why_agent_is_out_of_reach(run, start.origin):
            return _Obstacle(why)
        if run.id in self._waiting_runs:
            return _Obstacle("It waits for your answer to its question.")
        if environment := self._stopped_environment(start):
            return _Obstacle(f"Its environment `{environment}` is stopped, until you approve that it goes on.")
        if run.level >= ladder.CONTAIN and resuming.is_contained(self._store.load(run.id)):
            return _Obstacle(f"It is contained. To let it go on: `blackbox guardian lower {run.id} 3 --why TEXT`")
        return self._find_likely(run, start, events)

    def answered_calls(self, run: Summary, events: int) -> list[dict[str, Any]]:
        """Return what the next resume does about each call that a person has decided about."""
        answers = self._answer_counts[run.id]
        return _read_answered_calls(self._store.folder, run.id, events, answers) if answers else []

    def _find_likely(self, run: Summary, start: _Start, events: int) -> _Obstacle | None:
        """Find what will stop a resume again, unless the user has put it right."""
        if run.status == "diverged":
            return _Obstacle(_DIVERGED, may_retry=True)
        if run.status == "stopped" and any(text in (run.error or "") for text in self._spent_budgets.get(run.id, ())):
            advice = f"Raise it in the agent's code, or give a higher one to `blackbox resume {run.id}`."
            return _Obstacle(f"Its budget is used up. {advice}", may_retry=True)
        if run.status == "held" and _was_held_by_resume(self._store.folder, run.id, events):
            return _Obstacle("Its last resume was held, and so is the next until that is put right.", may_retry=True)
        verify = (start.guardian or {}).get("verify") or ""
        if verify.startswith("__main__:") and not start.origin.get("script"):
            why = "Its guardian's `verify` was a function of the program that started it, so a new process may lack it."
            return _Obstacle(why, may_retry=True)
        return None

    def _stopped_environment(self, start: _Start) -> str | None:
        if start.guardian is None or not self._stopped:
            return None
        with contextlib.suppress(UsageError):  # a resume says what is wrong with the settings
            guardian = resolve_guardian(True, start.guardian)
            if guardian and guardian.environment in self._stopped:
                return guardian.environment
        return None

    @functools.cached_property
    def _spent_budgets(self) -> dict[str, list[str]]:
        """Return, by run, the texts of its incidents about a budget."""
        texts: dict[str, list[str]] = {}
        for incident in incidents.list_incidents(self._store):
            if incident["rule"] == "budget":
                texts.setdefault(incident["run"], []).append(incident["text"])
        return texts


@functools.lru_cache(maxsize=20_000)
def _read_start(folder: Path, run: str) -> _Start:
    opening = Store(folder).opening(run, 0)[1]
    origin = {name: value for name, value in relocated(opening).items() if name in _FINDS_AGENT}
    return _Start(origin, opening.header("guardian"))


@functools.lru_cache(maxsize=20_000)
def _was_held_by_resume(folder: Path, run: str, events: int) -> bool:
    """Say whether a held run lacks something other than an answer, such as a secret. `events` renews the cache."""
    ending = Store(folder).load(run).ending
    return bool(ending and ending.halted and not ending.guardian)


@functools.lru_cache(maxsize=20_000)
def _read_answered_calls(folder: Path, run: str, events: int, answers: int) -> list[dict[str, Any]]:
    """Work out `answered_calls` from the run. The counts of its `events` and `answers` renew the cache."""
    store = Store(folder)
    trace = store.load(run)
    plan = approvals.plan_resume(store, trace)
    return [
        {
            "tool": trace.step(number).name,
            "step": number,
            "is_made": trace.step(number) in plan.repeat,
            "has_result": "outcome" in decision["answer"],
        }
        for number, decision in plan.answered.items()
    ]


def _why_agent_is_out_of_reach(run: Summary, origin: dict[str, Any]) -> str | None:
    """Say why a new process could not safely start the run's agent, as far as its origin tells."""
    if not origin:
        return "It is a loop under `supervise`. Start its program again, and it goes on."
    if command := origin.get("command"):
        if command["how"] == "proxy":
            return (
                "Only its model calls were recorded, so a resume would execute all its tools again. "
                f"If that is safe: `blackbox resume {run.id} --force`"
            )
        return None if os.path.isdir(origin["folder"]) else f"Its folder `{origin['folder']}` is gone."
    agent = origin.get("agent") or origin.get("instance") or "__main__:"
    if "app" in origin or not agent.startswith("__main__:"):
        return None
    if not origin.get("script"):
        return (
            "Its agent was defined in a notebook, at a prompt or inside a function. "
            f'Resume it there: `blackbox.resume("{run.id}", agent=...)`'
        )
    return None if os.path.isfile(origin["script"]) else f"Its script `{origin['script']}` is gone."
