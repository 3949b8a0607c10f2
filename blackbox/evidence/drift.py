"""Noticing an experiment that is run again and again with small tweaks, whose best result may be luck."""

from __future__ import annotations

import itertools
from typing import Any

from blackbox.evidence.decisions import Decision, list_decisions
from blackbox.evidence.gate import Gate
from blackbox.source.project import Ground
from blackbox.store import Store
from blackbox.trace.run import Trace

_DAY_SECONDS = 86_400
# A tweak is small if it changes at most this many functions, values, files and arguments.
_SMALL_TWEAK = 4


def notice_drift(store: Store, trace: Trace, tweaks: int) -> Decision | None:
    """Raise a decision once the last day's runs of this name hold that many small tweaks since the last one."""
    topic = f"drift {trace.name}"
    earlier = [decision for decision in list_decisions(store) if decision.get("topic") == topic]
    if not tweaks or (earlier and not earlier[-1]["answer"]):
        return None
    since = max([trace.started_at - _DAY_SECONDS, *(decision["answer"]["time"] for decision in earlier)])
    runs = store.runs(name=trace.name, forks=False, since=since, limit=10 * tweaks)
    if len(runs) < tweaks:
        return None

    grounds = dict(store.grounds(name=trace.name, limit=len(runs)))
    versions = {run.id: _parts_of(store, run.id, grounds[run.id]) for run in reversed(runs) if run.id in grounds}
    evidence = []
    for (_, before), (run_id, after) in itertools.pairwise(versions.items()):
        changed = sorted(part for part in {*before, *after} if before.get(part) != after.get(part))
        if 0 < len(changed) <= _SMALL_TWEAK:
            evidence.append(f"run {run_id} after a change of {', '.join(changed)}")
    times = len(evidence) + 1
    if times < tweaks:
        return None
    question = f"`{trace.name}` has been run {times} times with small tweaks, so its best result may be luck. Go on?"
    return Gate(store, "drift").ask(question, ["go on", "stop and rethink"], evidence[-10:], topic=topic, about="drift")


def _parts_of(store: Store, run: str, ground: Ground) -> dict[str, Any]:
    """Return what can be tweaked in a run, by a name that a person can read."""
    parts = {
        f"{path}: {unit}": value for path, units in ground["code"].items() for unit, value in units.items() if unit
    }
    parts |= ground["files"]
    for position, word in enumerate(store.opening(run, 0)[1].header("arguments")["args"]):
        # Only numbers count: an agent that is given a new question each time is not being tuned.
        if any(map(str.isdigit, word)) and " " not in word:
            parts[f"argument {position}"] = word
    return parts
