"""Every step of a run in order of suspicion. It is a prior for the search, never a cut-off."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from blackbox.causes.signals import Sign, SignFinder, same_input
from blackbox.store import Store
from blackbox.trace.errors import BlackboxError
from blackbox.trace.run import Trace

_RUNS_LOOKED_AT = 60
_RUNS_KEPT = 12


@dataclass
class Suspect:
    step: int
    kind: str
    name: str
    score: float = 0.0
    # The text of each sign against it, the strongest first.
    signs: list[str] = field(default_factory=list)
    # The repairs that were tried on it, and how each did.
    tried: list[str] = field(default_factory=list)
    # The part of the score that says its own output is wrong.
    oddness: float = 0.0

    @property
    def number(self) -> int:
        return self.step

    @property
    def evidence(self) -> list[str]:
        return self.signs or ["nothing stands out"]

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("step", "number", "kind", "name", "score", "evidence", "tried")}


def passing_runs(trace: Trace) -> list[Trace]:
    """Return recent runs of the same agent that passed by themselves, those with the same input first."""
    store = Store(trace.store)
    found = []
    for summary in store.runs(passing=True, name=trace.name, limit=_RUNS_LOOKED_AT):
        with contextlib.suppress(BlackboxError):
            run = store.load(summary.id)
            if run.id != trace.id and not any(step.altered for step in run.steps):
                found.append(run)
    return sorted(found, key=lambda run: not same_input(run, trace))[:_RUNS_KEPT]


def rank_suspects(trace: Trace, passing: Sequence[Trace], more_signs: Iterable[Sign] = ()) -> list[Suspect]:
    """Return the run's steps, the most suspect first."""
    if not trace.steps:
        return []
    suspects = [Suspect(step.number, step.kind, step.name) for step in trace.steps]
    signs = [*SignFinder(trace, passing).signs(), *more_signs]
    for sign in sorted(signs, key=lambda sign: -sign.weight):
        suspect = suspects[sign.step - 1]
        if sign.text in suspect.signs:
            continue
        suspect.signs.append(sign.text)
        # Several signs are often one fault seen from several sides.
        suspect.score = round(suspect.score + sign.weight / len(suspect.signs), 3)
        if sign.odd:
            suspect.oddness += sign.weight
    unchangeable = {step.number for step in trace.steps if step.undone or step.rebuilt}
    suspects = [suspect for suspect in suspects if suspect.step not in unchangeable]
    return sorted(suspects, key=lambda suspect: (-suspect.score, suspect.step))
