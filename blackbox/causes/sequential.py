"""The sequential test, which reaches the verdict on a repair from as few trials as it can.

Trials come in pairs: one with the repair, and one control without it. The test looks at the counts after every pair and
stops as soon as they settle the question.

Looking after every pair is what makes this hard. An ordinary test with an error rate of 1% is wrong far more often than
that if it may stop at whichever of forty looks happens to be lucky. So the error rate is worked out for the whole walk:

1. `lead` says how far the repaired arm is ahead after some pairs, in standard errors.
2. `crossing_chance` counts every sequence of outcomes, up to `MAX_PAIRS` pairs, in which the lead ever reaches a level.
   That gives the exact chance that a useless repair gets that far by luck, at the worst pass rate for it.
3. A repair is proven when that chance, for the lead that it has, is within the error rate.

For example, a repair that always passes against a control that always fails has a lead of 2.83 after four pairs. Luck
reaches that a little too often, so the test goes on. After five pairs the lead is 3.16, and the repair is proven.

The invariant: whatever the agent's pass rate, a repair that changes nothing is proven with a chance of at most `alpha`.

Giving up is a separate question, with a looser bound, because a missed repair costs less than a false proof. A repair
is refuted when its counts fall too far short of a gain of `min_gain` (`shortfall`).
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import ClassVar

MAX_PAIRS = 40
# At this shortfall, a repair whose gain is really `min_gain` is refuted less than once in twenty.
REFUTED_AT = 2.65
_FEWEST_PAIRS_TO_REFUTE = 8
_NEARLY_ALWAYS = 0.8
_PASS_RATES = [index / 50 for index in range(51)]
# A function of the number of pairs, the repaired arm's passes and the control's passes.
Statistic = Callable[[int, int, int], float]


def lead(pairs: int, repaired: int, control: int) -> float:
    """Return how far the repaired arm is ahead of the control, in standard errors."""
    passes = repaired + control
    variance = passes * (2 * pairs - passes) / (2 * pairs)
    if not variance:
        return 0.0
    return (repaired - control) / math.sqrt(variance)


@functools.lru_cache(maxsize=30_000)
def shortfall(gain: float, pairs: int, repaired: int, control: int) -> float:
    """Return how far the counts fall short of `gain`: the root of twice their log likelihood ratio against it."""
    if (repaired - control) / pairs >= gain:
        return 0.0

    def log_likelihood(passes: int, rate: float) -> float:
        return passes * math.log(max(rate, 1e-12)) + (pairs - passes) * math.log(max(1 - rate, 1e-12))

    control_rates = [rate * (1 - gain) for rate in _PASS_RATES]
    best_with_gain = max(
        log_likelihood(repaired, rate + gain) + log_likelihood(control, rate) for rate in control_rates
    )
    best_of_all = log_likelihood(repaired, repaired / pairs) + log_likelihood(control, control / pairs)
    return math.sqrt(max(0.0, 2 * (best_of_all - best_with_gain)))


def crossing_chance(statistic: Statistic, level: float, opening: int = 0) -> float:
    """Return the greatest chance, at any pass rate that both arms share, of ever reaching `level`.

    With an `opening`, it is the chance given that one of that many first trials of the repaired arm passed.
    """
    # How many sequences of outcomes lead to each count of passes. One that reaches the level stops there.
    going_on = {(0, 0): 1.0}
    stopped: dict[tuple[int, int, int], float] = {}
    for pairs in range(1, MAX_PAIRS + 1):
        reached: dict[tuple[int, int], float] = defaultdict(float)
        for (repaired, control), ways in going_on.items():
            for repaired_passes, control_passes in ((0, 0), (1, 0), (0, 1), (1, 1)):
                reached[repaired + repaired_passes, control + control_passes] += ways
        going_on = {}
        for (repaired, control), ways in reached.items():
            if pairs == opening and not repaired:
                continue
            if statistic(pairs, repaired, control) >= level:
                stopped[pairs, repaired, control] = ways
            else:
                going_on[repaired, control] = ways

    def chance_at(rate: float) -> float:
        chance = sum(
            ways * chance_of(repaired + control, 2 * pairs, rate)
            for (pairs, repaired, control), ways in stopped.items()
        )
        return chance / (1 - (1 - rate) ** opening) if opening else chance

    return max(map(chance_at, _PASS_RATES[1:]))


def chance_of(passes: int, trials: int, rate: float) -> float:
    """Return the chance of one particular sequence of outcomes with this many passes."""
    return rate**passes * (1 - rate) ** (trials - passes)


@functools.lru_cache(maxsize=256)
def _p_value(statistic: Statistic, level: float, opening: int) -> float:
    if level <= 0:
        return 1.0
    return min(1.0, crossing_chance(statistic, level, opening))


class _Level:
    """The level that proves a repair under one rule. A p-value is slow to count, so it is only narrowed as needed."""

    def __init__(self, rule: StoppingRule) -> None:
        self._rule = rule
        self._too_small = rule.too_weak
        self._enough = math.inf

    def is_reached_by(self, strength: float) -> bool:
        if self._too_small < strength < self._enough:
            if self._rule.p_value(strength) <= self._rule.usable_share * self._rule.alpha:
                self._enough = strength
            else:
                self._too_small = strength
        return strength >= self._enough


_level_for = functools.cache(_Level)


@dataclass(frozen=True)
class StoppingRule:
    """When to stop running pairs of trials, and with which verdict."""

    alpha: float = 0.01
    min_gain: float = 0.2

    # The share of `alpha` that the level may use up. The rest is margin, and costs a clean repair nothing.
    usable_share: ClassVar[float] = 2 / 3
    # If not 0, a test is only begun once one of this many first trials of the repaired arm has passed.
    opening: ClassVar[int] = 0
    # How strongly the counts speak for the repair.
    strength = staticmethod(lead)

    @property
    def too_weak(self) -> float:
        """Return a strength up to which no p-value is worth counting."""
        return NormalDist().inv_cdf(1 - self.alpha)  # what a test with a single look would need

    def p_value(self, strength: float) -> float:
        """Return the chance that luck alone ever gives a useless repair this strength."""
        return _p_value(self.strength, strength, self.opening)

    @property
    def span(self) -> tuple[int, int]:
        """Return the fewest and the most trials that a test takes."""
        return 2 * self.pairs_needed(0, 0, 0), 2 * MAX_PAIRS

    def verdict(self, pairs: int, repaired: int, control: int) -> str | None:
        """Return the verdict on these counts of passes, or None if the test has to go on."""
        if pairs and _level_for(self).is_reached_by(self.strength(pairs, repaired, control)):
            return "proven"
        gain_is_small = (
            pairs >= _FEWEST_PAIRS_TO_REFUTE and shortfall(self.min_gain, pairs, repaired, control) >= REFUTED_AT
        )
        if not gain_is_small and pairs < MAX_PAIRS:
            return None
        if control >= _NEARLY_ALWAYS * pairs:
            return "not_reproduced"
        if gain_is_small:
            return "refuted"
        return "inconclusive"

    def pairs_needed(self, pairs: int, repaired: int, control: int) -> int:
        """Return the fewest further pairs that could end the test. All of them can start at once without waste."""
        for more in range(1, MAX_PAIRS):
            if self.verdict(pairs + more, repaired + more, control):
                return more
            if self.verdict(pairs + more, repaired, control + more):
                return more
        return MAX_PAIRS


def interval(repaired: int, control: int, pairs: int) -> tuple[float, float]:
    """Return Newcombe's 95% interval for the gain. It takes no account of stopping early, and decides nothing."""
    if not pairs:
        return -1.0, 1.0
    repaired_rate, control_rate = repaired / pairs, control / pairs
    repaired_low, repaired_high = wilson_interval(repaired_rate, pairs)
    control_low, control_high = wilson_interval(control_rate, pairs)
    gain = repaired_rate - control_rate
    below = math.hypot(repaired_rate - repaired_low, control_high - control_rate)
    above = math.hypot(repaired_high - repaired_rate, control_rate - control_low)
    return round(gain - below, 4), round(gain + above, 4)


def wilson_interval(rate: float, trials: int, z: float = 1.96) -> tuple[float, float]:
    """Return Wilson's interval for a pass rate, `z` standard errors wide on each side."""
    middle = rate + z * z / (2 * trials)
    half_width = z * math.sqrt(rate * (1 - rate) / trials + (z / (2 * trials)) ** 2)
    scale = 1 + z * z / trials
    return (middle - half_width) / scale, (middle + half_width) / scale
