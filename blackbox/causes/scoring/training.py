"""Training the ranker and the checker on runs whose causes are known, and measuring them on held-out tasks."""

from __future__ import annotations

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from blackbox.causes.scoring.checker import checker_features, has_clear_sign, read_steps
from blackbox.causes.scoring.evidence import SIGNS, Evidence, weigh
from blackbox.causes.scoring.features import gather_evidence
from blackbox.causes.scoring.fitting import Choice, fit, logistic
from blackbox.causes.scoring.weights import Weights
from blackbox.trace.run import Trace

# What is believed before any training: each sign counts at its own strength, and about one step in 50 is a cause.
UNTRAINED = Weights(threshold=0.3, ranker={SIGNS: 2.0}, checker={SIGNS: 2.0, "any": -4.0})
_FOLDS = 5
# How far a weight is expected to move from its start.
_SPREAD = 0.7
# The share of passing runs in which the checker may flag a step.
_FALSE_ALARMS = 0.02


@dataclass
class Example:
    """A run to learn from. One with no causes has passed."""

    # Examples of one task are held out together.
    task: str
    causes: list[int]
    # By step number: all the evidence, and what there was of it when the step was recorded.
    in_hindsight: dict[int, Evidence]
    at_the_time: dict[int, Evidence]
    weight: float = 1.0

    @classmethod
    def of_failure(cls, trace: Trace, task: str, causes: Sequence[int], passing: Sequence[Trace] = ()) -> Example:
        return cls(task, list(causes), gather_evidence(trace, passing), read_steps(trace))

    @classmethod
    def of_pass(cls, trace: Trace, task: str) -> Example:
        return cls(task, [], {}, read_steps(trace))

    def place_of_cause(self, weights: Weights) -> float:
        """Return where the ranker puts the first of the causes, from 1."""
        scores = {number: weigh(found.features(), weights.ranker) for number, found in self.in_hindsight.items()}
        return self._place_in(scores)

    def place_by_checker(self, weights: Weights) -> float:
        """Return where the first of the causes stands among the checker's scores, from 1."""
        return self._place_in({number: _risk(found, weights) for number, found in self.at_the_time.items()})

    def _place_in(self, scores: dict[int, float]) -> float:
        ranked = sorted(scores, key=lambda number: -scores[number])
        return next((place for place, number in enumerate(ranked, 1) if number in self.causes), math.inf)

    def flagged_steps(self, weights: Weights) -> list[int]:
        return [number for number, risk in self.risks(weights).items() if risk > weights.threshold]

    def risks(self, weights: Weights) -> dict[int, float]:
        """Return the checker's score for each step that it could flag."""
        return {number: _risk(found, weights) for number, found in self.at_the_time.items() if has_clear_sign(found)}


def _risk(evidence: Evidence, weights: Weights) -> float:
    return logistic(weigh(checker_features(evidence), weights.checker))


def train(examples: Sequence[Example], start: Weights) -> Weights:
    """Return weights that fit the examples and stay near `start`. The threshold for a flag can only rise."""
    rankings, checks = [], []
    for example in examples:
        right = [at for at, number in enumerate(example.in_hindsight) if number in example.causes]
        if right:
            rankings.append(
                Choice([found.features() for found in example.in_hindsight.values()], right, example.weight)
            )
        for number, found in example.at_the_time.items():
            checks.append(Choice([{}, checker_features(found)], [int(number in example.causes)], example.weight))
    ranker, checker = fit(rankings, start.ranker, _SPREAD), fit(checks, start.checker, _SPREAD)
    threshold = _quiet_threshold(examples, Weights(threshold=0.0, ranker=ranker, checker=checker))
    return Weights(threshold=max(threshold, start.threshold), ranker=ranker, checker=checker)


def _quiet_threshold(examples: Sequence[Example], weights: Weights) -> float:
    """Return the lowest threshold at which few enough passing runs, of each shape, have a flagged step."""
    highest_by_shape = defaultdict(list)
    for example in examples:
        if example.at_the_time and not example.causes:
            shape = example.at_the_time[max(example.at_the_time)].shape
            highest_by_shape[shape].append(max(example.risks(weights).values(), default=0.0))
    threshold = 0.0
    for highest in highest_by_shape.values():
        allowed = int(_FALSE_ALARMS * len(highest))
        threshold = max(threshold, sorted(highest, reverse=True)[allowed])
    return math.ceil(threshold * 1000) / 1000


def assign_folds(tasks: Iterable[str]) -> dict[str, int]:
    """Deal the tasks out evenly to the folds, in an order that depends on nothing but their text."""
    shuffled = sorted(tasks, key=lambda task: hashlib.sha256(task.encode()).digest())
    return {task: at % _FOLDS for at, task in enumerate(shuffled)}


def cross_validate(examples: Sequence[Example], start: Weights, folds: Mapping[str, int]) -> list[Weights]:
    """Return, for each example, the weights that were trained without the fold of its task."""
    without = {
        fold: train([example for example in examples if folds[example.task] != fold], start)
        for fold in set(folds.values())
    }
    return [without[folds[example.task]] for example in examples]
