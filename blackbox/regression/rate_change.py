"""Whether a pinned input passes less or more often than it did: Wald's sequential test between two pass rates.

The test weighs the rate that the input had against one that would be a real change. Each trial adds its log likelihood
ratio, and the test ends when the sum is high enough for a change or low enough for none.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from blackbox.causes.sequential import wilson_interval

MAX_TRIALS = 100
# A baseline of fewer trials is filled up to this many, at the rate that a passing or failing run usually has.
_LEAST_BASELINE = 10
# The chance of missing a real change.
_MISS_RATE = 0.02


@dataclass(frozen=True)
class RateChangeTest:
    old_rate: float
    changed_rate: float
    alpha: float

    @classmethod
    def of(cls, passed: bool, baseline: tuple[int, int], alpha: float) -> RateChangeTest:
        """Test a passing input against half its rate, or a failing one against passing most of the time."""
        passes, trials = baseline
        assumed = max(0, _LEAST_BASELINE - trials)
        usual_rate = 0.85 if passed else 0.15
        rate = (passes + assumed * usual_rate) / (trials + assumed)
        # The baseline may have been lucky or unlucky, so the old rate is taken one standard error towards a change.
        low, high = wilson_interval(rate, trials + assumed, 1.0)
        if passed:
            old_rate = min(max(low, 0.05), 0.8)
            return cls(old_rate, min(rate / 2, 0.65 * old_rate) or old_rate / 2, alpha)
        old_rate = min(high, 0.8)
        return cls(old_rate, max(0.75, (1 + old_rate) / 2), alpha)

    def has_changed(self, passes: int, failures: int) -> bool | None:
        """Say whether the rate has changed, or return None if the test has to go on."""
        weight = passes * math.log(self.changed_rate / self.old_rate)
        weight += failures * math.log((1 - self.changed_rate) / (1 - self.old_rate))
        if weight >= -math.log(self.alpha):
            return True
        if weight <= math.log(_MISS_RATE) or passes + failures >= MAX_TRIALS:
            return False
        return None

    def trials_needed(self, passes: int, failures: int) -> int:
        """Return the fewest further trials that could end the test."""
        for more in range(1, MAX_TRIALS):
            if self.has_changed(passes + more, failures) is not None:
                return more
            if self.has_changed(passes, failures + more) is not None:
                return more
        return MAX_TRIALS
