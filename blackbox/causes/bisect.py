"""Noisy bisection for the model step at which the pass rate drops.

Say that a model slipped at its third step of five. Asking it again from step 1, 2 or 3 re-rolls the slip, and mostly
passes. Asking again from step 4 or 5 keeps the slip, and mostly fails. So the slip is the last step from which a retry
passes, never the first. If a tool is at fault, the rate is low from every step, which is the `NO_DROP` hypothesis.

One trial can mislead, so nothing is ruled out as in plain bisection. Each hypothesis has a probability, which every
outcome updates by Bayes' rule, and the next trial goes where it is expected to tell the most.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

# The pass rate before the drop, the rate after it, and how likely that pair is thought to be.
_DROPS = ((0.87, 0.03, 0.4), (0.85, 0.22, 0.35), (0.55, 0.05, 0.25))
# The pass rate from every step if there is no drop, and how likely it is thought to be.
_FLAT_RATES = ((0.03, 0.5), (0.22, 0.5))
_NO_DROP_PRIOR = 0.3
NO_DROP = -1


class _Hypothesis(NamedTuple):
    # The last place from which a retry passes at the high rate.
    place: int
    high: float
    low: float


class Bisection:
    def __init__(self, priors: Sequence[float], costs: Sequence[float]) -> None:
        """Start from how suspect each place is, and what a trial from there costs."""
        self._costs = costs
        self._beliefs = {_Hypothesis(NO_DROP, rate, rate): _NO_DROP_PRIOR * weight for rate, weight in _FLAT_RATES}
        total = sum(priors)
        for place, prior in enumerate(priors):
            for high, low, weight in _DROPS:
                self._beliefs[_Hypothesis(place, high, low)] = (1 - _NO_DROP_PRIOR) * weight * prior / total

    def observe(self, place: int, passed: bool) -> None:
        """Update the beliefs with the outcome of one retry from `place`."""
        for hypothesis in self._beliefs:
            rate = hypothesis.high if place <= hypothesis.place else hypothesis.low
            self._beliefs[hypothesis] *= rate if passed else 1 - rate
        total = sum(self._beliefs.values())
        self._beliefs = {hypothesis: belief / total for hypothesis, belief in self._beliefs.items()}

    def likeliest(self) -> tuple[int, float]:
        """Return the likeliest place of the drop, or `NO_DROP`, and its probability."""
        chances: dict[int, float] = defaultdict(float)
        for hypothesis, belief in self._beliefs.items():
            chances[hypothesis.place] += belief
        return max(chances.items(), key=lambda item: item[1])

    def next_place(self) -> int:
        """Return the place where a trial gives the most information for its cost."""
        by_place: dict[int, list[tuple[_Hypothesis, float]]] = defaultdict(list)
        for hypothesis, belief in self._beliefs.items():
            by_place[hypothesis.place].append((hypothesis, belief))
        # The chance of a pass and the noise in it, updated as the trial's place moves past each possible drop.
        rate = sum(belief * one.high for one, belief in self._beliefs.items())
        noise = sum(belief * _entropy(one.high) for one, belief in self._beliefs.items())
        worth = []
        for place, cost in enumerate(self._costs):
            worth.append((_entropy(rate) - noise) / math.sqrt(cost))
            rate += sum(belief * (one.low - one.high) for one, belief in by_place[place])
            noise += sum(belief * (_entropy(one.low) - _entropy(one.high)) for one, belief in by_place[place])
        return worth.index(max(worth))


def _entropy(rate: float) -> float:
    return -sum(p * math.log(p) for p in (rate, 1 - rate) if p > 0)
