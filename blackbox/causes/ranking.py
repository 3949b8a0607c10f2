"""Every step of a run in order of suspicion. It is a prior for the search, never a cut-off."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from blackbox.causes.scoring.evidence import weigh
from blackbox.causes.scoring.features import gather_evidence
from blackbox.causes.scoring.fitting import softmax
from blackbox.causes.scoring.weights import load_weights
from blackbox.causes.signals import Sign, same_input
from blackbox.store import Store
from blackbox.trace.errors import BlackboxError
from blackbox.trace.run import Trace

_RUNS_LOOKED_AT = 60
_RUNS_KEPT = 12
_TOP_SCORE = 6.0


@dataclass
class Suspect:
    step: int
    kind: str
    name: str
    # From 0 to 6. Its square is in proportion to the chance, by the trained ranker, that the step is the cause.
    score: float = 0.0
    # The text of each reason to suspect it, the strongest first.
    signs: list[str] = field(default_factory=list)
    # The repairs that were tried on it, and how each did.
    tried: list[str] = field(default_factory=list)
    # The strength of the signs that its own output is wrong.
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
    weights = load_weights(trace.store).ranker
    evidence = gather_evidence(trace, passing, more_signs)
    chances = softmax([weigh(found.features(), weights) for found in evidence.values()])
    suspects = []
    for chance, number in sorted(zip(chances, evidence, strict=True), key=lambda pair: -pair[0]):
        step, found = trace.step(number), evidence[number]
        score = round(_TOP_SCORE * math.sqrt(chance), 3)
        oddness = sum(sign.weight for sign in found.distinct_signs() if sign.odd)
        name = step.agent if step.kind == "user" and step.agent else step.name
        suspects.append(Suspect(number, step.kind, name, score, found.reasons(weights), oddness=oddness))
    return suspects
