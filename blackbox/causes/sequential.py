"""The sequential test: pairs of trials, one of each arm, looked at after every pair.

A repair is proven when its lead crosses a fixed level. Every path of outcomes up to `MAX_PAIRS` pairs is counted, so
the chance of ever crossing that level by luck is known exactly, whatever the common pass rate, and looking after each
pair costs nothing more. It is refuted when a likelihood ratio tells against a gain of `min_gain`.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

MAX_PAIRS = 40
# The share of `alpha` that the level may use up. The rest is margin, and costs a clean repair nothing.
_SPENT = 2 / 3
# At this level, a repair whose gain is really `min_gain` is refuted less than once in twenty.
REFUTED_AT = 2.65
_FEWEST_TO_GIVE_UP = 8
_NEARLY_ALWAYS = 0.8
_RATES = [index / 50 for index in range(51)]
# Of the number of pairs, and the passes of the repaired arm and of the control.
Statistic = Callable[[int, int, int], float]


def lead(pairs: int, repaired: int, control: int) -> float:
    """How far the repaired arm is ahead, in standard errors."""
    passes = repaired + control
    spread = passes * (2 * pairs - passes) / (2 * pairs)
    return (repaired - control) / math.sqrt(spread) if spread else 0.0


@functools.lru_cache(maxsize=30_000)
def shortfall(gain: float, pairs: int, repaired: int, control: int) -> float:
    """How far the counts fall short of `gain`: the signed root of twice their log likelihood ratio against it."""
    if (repaired - control) / pairs >= gain:
        return 0.0

    def fit(passes: int, rate: float) -> float:
        return sum(n * math.log(max(p, 1e-12)) for n, p in ((passes, rate), (pairs - passes, 1 - rate)))

    at_gain = max(fit(repaired, rate * (1 - gain) + gain) + fit(control, rate * (1 - gain)) for rate in _RATES)
    return math.sqrt(max(0.0, 2 * (fit(repaired, repaired / pairs) + fit(control, control / pairs) - at_gain)))


def crossing(statistic: Statistic, level: float, gain: float) -> float:
    """The greatest chance, over all pass rates of the control, of reaching `level` when the true gain is `gain`."""
    paths, stops = {(0, 0): 1.0}, defaultdict[tuple[int, int, int], float](float)
    for pairs in range(1, MAX_PAIRS + 1):
        grown: dict[tuple[int, int], float] = defaultdict(float)
        for (a, b), ways in paths.items():
            for state in ((a, b), (a + 1, b), (a, b + 1), (a + 1, b + 1)):
                grown[state] += ways
        paths = {}
        for (a, b), ways in grown.items():
            if statistic(pairs, a, b) >= level:
                stops[pairs, a, b] += ways
            else:
                paths[a, b] = ways

    def chance(rate: float) -> float:
        p, q = rate + gain, rate
        return sum(ways * p**a * (1 - p) ** (n - a) * q**b * (1 - q) ** (n - b) for (n, a, b), ways in stops.items())

    return max(chance(rate * (1 - gain)) for rate in _RATES)


# By error rate: a lead known to be too small, and one known to be enough.
_brackets: dict[float, list[float]] = {}


def _proves(ahead: float, alpha: float) -> bool:
    bracket = _brackets.setdefault(alpha, [NormalDist().inv_cdf(1 - alpha), math.inf])
    if bracket[0] < ahead < bracket[1]:
        bracket[p_value(ahead) <= _SPENT * alpha] = ahead
    return ahead >= bracket[1]


@functools.lru_cache(maxsize=256)
def p_value(best_lead: float) -> float:
    """The chance that luck alone ever puts the repaired arm this far ahead."""
    return min(1.0, crossing(lead, best_lead, 0.0)) if best_lead > 0 else 1.0


@dataclass(frozen=True)
class Rule:
    alpha: float = 0.01
    min_gain: float = 0.2

    @property
    def span(self) -> tuple[int, int]:
        """The fewest and the most trials that a test takes."""
        return 2 * self.pairs_needed(0, 0, 0), 2 * MAX_PAIRS

    def verdict(self, pairs: int, repaired: int, control: int) -> str | None:
        """None while the test has to go on."""
        if pairs and _proves(lead(pairs, repaired, control), self.alpha):
            return "proven"
        small = pairs >= _FEWEST_TO_GIVE_UP and shortfall(self.min_gain, pairs, repaired, control) >= REFUTED_AT
        if not small and pairs < MAX_PAIRS:
            return None
        return "not_reproduced" if control >= _NEARLY_ALWAYS * pairs else "refuted" if small else "inconclusive"

    def pairs_needed(self, pairs: int, repaired: int, control: int) -> int:
        """The fewest further pairs that could end the test, all of which can be started at once without waste."""
        return next(
            more
            for more in range(1, MAX_PAIRS + 1)
            if self.verdict(pairs + more, repaired + more, control)
            or self.verdict(pairs + more, repaired, control + more)
        )


def interval(repaired: int, control: int, pairs: int) -> tuple[float, float]:
    """Newcombe's 95% interval for the gain. It takes no account of stopping early, and decides nothing."""
    if not pairs:
        return -1.0, 1.0
    a, b = repaired / pairs, control / pairs
    (a_low, a_high), (b_low, b_high) = wilson(a, pairs), wilson(b, pairs)
    return round(a - b - math.hypot(a - a_low, b_high - b), 4), round(a - b + math.hypot(a_high - a, b - b_low), 4)


def wilson(rate: float, trials: int, z: float = 1.96) -> tuple[float, float]:
    middle, half = rate + z * z / (2 * trials), z * math.sqrt(rate * (1 - rate) / trials + (z / (2 * trials)) ** 2)
    return (middle - half) / (1 + z * z / trials), (middle + half) / (1 + z * z / trials)
