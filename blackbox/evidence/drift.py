"""Noticing an experiment that is run again and again with small tweaks, whose best result may be luck."""

from __future__ import annotations

import itertools
from typing import Any

from blackbox.evidence import decisions
from blackbox.evidence.gate import Gate
from blackbox.store import Store
from blackbox.trace.run import Trace

_DAY = 86_400
_SMALL = 4


def _parts(ground: dict[str, Any]) -> dict[str, Any]:
    units = {f"{path}: {unit}": found for path, code in ground["code"].items() for unit, found in code.items() if unit}
    return {**units, **ground["files"]}


def notice(store: Store, trace: Trace, tweaks: int) -> decisions.Decision | None:
    """A decision, once the runs of this name in a day hold that many small tweaks since the last one."""
    topic = f"drift {trace.name}"
    earlier = [one for one in decisions.listed(store) if one.get("topic") == topic]
    if not tweaks or (earlier and not earlier[-1]["answer"]):
        return None
    since = max([trace.started_at - _DAY, *(one["answer"]["time"] for one in earlier)])
    runs = store.runs(name=trace.name, forks=False, since=since, limit=10 * tweaks)
    if len(runs) < tweaks:
        return None
    grounds, versions = dict(store.grounds(name=trace.name, limit=len(runs))), []
    for run in (run for run in reversed(runs) if run.id in grounds):
        argv = store.opening(run.id, 0)[1].header("arguments")["args"]
        # An agent that is given a new question each time is not being tuned.
        numbers = {
            f"argument {n}": word for n, word in enumerate(argv) if any(map(str.isdigit, word)) and " " not in word
        }
        versions.append((run, _parts(grounds[run.id]) | numbers))
    lines = []
    for (_, before), (run, after) in itertools.pairwise(versions):
        if 0 < len(moved := sorted(key for key in {*before, *after} if before.get(key) != after.get(key))) <= _SMALL:
            lines.append(f"run {run.id} after a change of {', '.join(moved)}")
    if len(lines) + 1 < tweaks:
        return None
    question = (
        f"`{trace.name}` has been run {len(lines) + 1} times with small tweaks, so its best result may be luck. Go on?"
    )
    return Gate(store, "drift").ask(question, ["go on", "stop and rethink"], lines[-10:], topic=topic, about="drift")
