"""Noisy bisection for the model step at which the pass rate drops.

Asking the model again from any step up to a slip re-rolls the slip, and mostly passes; from after it, mostly fails.
So the slip is the last step from which a retry passes, never the first. If a tool is at fault the rate is low from
every step, which is the `flat` hypothesis.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

# The pass rate before the drop, the rate after it, and how likely that pair is thought to be.
_DROPS = ((0.87, 0.03, 0.4), (0.85, 0.22, 0.35), (0.55, 0.05, 0.25))
_FLATS = ((0.03, 0.5), (0.22, 0.5))
_FLAT_PRIOR = 0.3
FLAT = -1


class Drop:
    def __init__(self, priors: Sequence[float], costs: Sequence[float]) -> None:
        """For each place: how suspect it is, and what a trial from there costs."""
        self._costs = costs
        total = sum(priors)
        self._beliefs = {(FLAT, rate, rate): _FLAT_PRIOR * weight for rate, weight in _FLATS}
        for place, prior in enumerate(priors):
            for high, low, weight in _DROPS:
                self._beliefs[place, high, low] = (1 - _FLAT_PRIOR) * weight * prior / total

    def observe(self, place: int, passed: bool) -> None:
        for key in self._beliefs:
            rate = key[1] if place <= key[0] else key[2]
            self._beliefs[key] *= rate if passed else 1 - rate
        total = sum(self._beliefs.values())
        self._beliefs = {key: belief / total for key, belief in self._beliefs.items()}

    def best(self) -> tuple[int, float]:
        """The likeliest place, or `FLAT`, and its probability."""
        chances: dict[int, float] = {}
        for (place, _, _), belief in self._beliefs.items():
            chances[place] = chances.get(place, 0.0) + belief
        return max(chances.items(), key=lambda item: item[1])

    def next_place(self) -> int:
        """Where a trial tells the most for its cost."""
        by_place: dict[int, list[tuple[float, float, float]]] = {}
        for (place, high, low), belief in self._beliefs.items():
            by_place.setdefault(place, []).append((belief, high, low))
        # The chance of a pass and the noise in it, updated as the trial's place moves past each possible drop.
        rate = sum(belief * high for group in by_place.values() for belief, high, _ in group)
        noise = sum(belief * _entropy(high) for group in by_place.values() for belief, high, _ in group)
        worth = []
        for place, cost in enumerate(self._costs):
            worth.append((_entropy(rate) - noise) / math.sqrt(cost))
            rate += sum(belief * (low - high) for belief, high, low in by_place[place])
            noise += sum(belief * (_entropy(low) - _entropy(high)) for belief, high, low in by_place[place])
        return worth.index(max(worth))


def _entropy(rate: float) -> float:
    return -sum(p * math.log(p) for p in (rate, 1 - rate) if p > 0)
