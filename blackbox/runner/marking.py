"""A person's verdict on a run. Marks are only ever added: a later one changes or undoes those before it.

Every mark says in `passed` how the run stands from then on, so the runs table, a bundle and Kafka need to know of no
other kind. A person's mark also has the run's `own` verdict, since an import's verdict is itself kept as a mark.
"""

from __future__ import annotations

import math
import time
from typing import Any

from blackbox.runner.criteria import Criteria
from blackbox.store.store import Store
from blackbox.trace.run import Trace


def mark_run(store: Store, trace: Trace, passed: bool, criteria: Criteria) -> None:
    """Say whether a run passed. Without criteria, those of an earlier mark go on judging its re-runs."""
    stated = criteria.to_json()
    if is_marked(trace) and trace.passed == passed and stated in ({}, trace.marked_criteria):
        return
    _add_mark(store, trace, passed=passed, criteria=stated, own=own_verdict(trace))


def undo_mark(store: Store, trace: Trace) -> None:
    """Give a run its own verdict and its own check again, if a person has marked it."""
    if is_marked(trace):
        _add_mark(store, trace, passed=own_verdict(trace), criteria={}, undone=True)


def is_marked(trace: Trace) -> bool:
    """Say whether a person's mark is in force."""
    return any(not _is_from_import(trace, mark) for mark in trace.marks)


def own_verdict(trace: Trace) -> bool | None:
    """Return the verdict that the run's check or its import gave it, whatever a person has marked since."""
    if not trace.fidelity or trace.parent:
        return trace.recorded_verdict
    if not is_marked(trace):
        return trace.passed
    for mark in reversed(trace.marks):
        if "own" in mark or _is_from_import(trace, mark):
            verdict = mark.get("own", mark["passed"])
            return verdict if isinstance(verdict, bool) else None
    return trace.recorded_verdict


def _is_from_import(trace: Trace, mark: dict[str, Any]) -> bool:
    return bool(trace.fidelity) and not trace.parent and "own" not in mark and not mark.get("criteria")


def _add_mark(store: Store, trace: Trace, **fields: Any) -> None:
    """Add a mark that comes after all the others, even one from a host whose clock is ahead."""
    times = [note.get("time", 0) for note in trace.annotations if note["kind"] == "mark"]
    store.annotate(trace, "mark", time=max(time.time(), math.nextafter(max(times, default=0), math.inf)), **fields)
