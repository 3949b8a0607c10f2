"""The error rates of the sequential test, worked out here by following the probability of every path."""

from collections import Counter

import pytest

from blackbox.causes.sequential import MAX_PAIRS, StoppingRule, interval


def verdicts(rule, repaired, control):
    found, going = Counter(), {(0, 0): 1.0}
    for pairs in range(1, MAX_PAIRS + 1):
        grown = Counter()
        for (a, b), chance in going.items():
            for x, p in ((1, repaired), (0, 1 - repaired)):
                for y, q in ((1, control), (0, 1 - control)):
                    grown[a + x, b + y] += chance * p * q
        going = {}
        for state, chance in grown.items():
            if verdict := rule.verdict(pairs, *state):
                found[verdict] += chance
            else:
                going[state] = chance
    assert not going
    return found


@pytest.mark.parametrize("alpha", [0.01, 0.05, 0.001])
def test_a_useless_repair_is_proven_at_most_alpha_of_the_time(alpha):
    worst = max(verdicts(StoppingRule(alpha), rate, rate)["proven"] for rate in (0.1, 0.25, 0.5, 0.77))
    assert alpha / 4 < worst <= alpha


def test_power_and_refutation():
    assert verdicts(StoppingRule(), 0.9, 0.1)["proven"] > 0.99 and verdicts(StoppingRule(), 0.9, 0.3)["proven"] > 0.99
    for control in (0.0, 0.2, 0.4, 0.7):
        assert verdicts(StoppingRule(), control + 0.2, control)["refuted"] < 0.05


def test_five_of_five_is_enough_and_four_is_not():
    assert [StoppingRule().verdict(n, n, 0) for n in (4, 5)] == [None, "proven"]
    assert StoppingRule().pairs_needed(1, 1, 0) == 4


def test_the_interval_is_newcombes():
    assert interval(9, 3, 10) == pytest.approx((0.1705, 0.8090), abs=1e-4)
