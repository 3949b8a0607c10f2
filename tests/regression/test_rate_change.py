"""The test for a change in a pin's pass rate, with its error rates worked out over every path."""

from collections import Counter

import pytest

from blackbox.regression.rate_change import RateChangeTest


def chance_of_a_change(test, true_rate):
    going_on = {(0, 0): 1.0}
    changed = 0.0
    while going_on:
        reached = Counter()
        for (passes, failures), chance in going_on.items():
            reached[passes + 1, failures] += chance * true_rate
            reached[passes, failures + 1] += chance * (1 - true_rate)
        changed += sum(chance for counts, chance in reached.items() if test.has_changed(*counts))
        going_on = {counts: chance for counts, chance in reached.items() if test.has_changed(*counts) is None}
    return changed


@pytest.mark.parametrize(
    ("passed", "baseline", "same", "other"), [(True, (27, 30), 0.9, 0.4), (False, (3, 30), 0.1, 0.8)]
)
def test_a_steady_rate_is_rarely_flagged_and_a_real_change_nearly_always(passed, baseline, same, other):
    test = RateChangeTest.of(passed, baseline, alpha=0.01)
    assert chance_of_a_change(test, same) <= 0.01
    assert chance_of_a_change(test, other) >= 0.98
