"""Whether a pinned input passes less or more often than it did: Wald's test between two pass rates."""

from __future__ import annotations

import math
from dataclasses import dataclass

from blackbox.causes.sequential import wilson

MAX_TRIALS = 100
# A pin's few trials are weighed with ten imagined ones, at the rate that such a run usually has.
_IMAGINED = 10
_MISSED = 0.02


@dataclass(frozen=True)
class Odds:
    before: float
    after: float
    alpha: float

    @classmethod
    def of(cls, passed: bool, baseline: tuple[int, int], alpha: float) -> Odds:
        """A passing input against half its rate, or a failing one against passing most of the time."""
        extra = max(0, _IMAGINED - baseline[1])
        trials = baseline[1] + extra
        rate = (baseline[0] + extra * (0.85 if passed else 0.15)) / trials
        low, high = wilson(rate, trials, 1.0)
        if passed:
            before = min(max(low, 0.05), 0.8)
            return cls(before, min(rate / 2, 0.65 * before) or before / 2, alpha)
        return cls(min(high, 0.8), max(0.75, (1 + min(high, 0.8)) / 2), alpha)

    def _weight(self, passes: int, failures: int) -> float:
        return passes * math.log(self.after / self.before) + failures * math.log((1 - self.after) / (1 - self.before))

    def moved(self, passes: int, failures: int) -> bool | None:
        """None while the test has to go on."""
        weight = self._weight(passes, failures)
        if weight >= -math.log(self.alpha):
            return True
        return False if weight <= math.log(_MISSED) or passes + failures >= MAX_TRIALS else None

    def needed(self, passes: int, failures: int) -> int:
        """The fewest further trials that could end the test."""
        ends = (
            more
            for more in range(1, MAX_TRIALS + 1)
            if {self.moved(passes + more, failures), self.moved(passes, failures + more)} != {None}
        )
        return next(ends)
