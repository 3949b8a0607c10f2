"""Noisy bisection, against a simulated agent."""

import random

import pytest

from blackbox.causes.bisect import NO_DROP, Bisection


def search(pass_rates, seed):
    chance = random.Random(seed)
    bisection = Bisection(priors=[1] * len(pass_rates), costs=range(len(pass_rates), 0, -1))
    for _ in range(60):
        place = bisection.next_place()
        bisection.observe(place, chance.random() < pass_rates[place])
    return bisection.likeliest()[0]


@pytest.mark.parametrize("slip", [0, 4, 11])
def test_the_slip_is_the_last_place_from_which_a_retry_passes(slip):
    rates = [0.85 if place <= slip else 0.05 for place in range(12)]
    assert [search(rates, seed) for seed in range(10)] == [slip] * 10


def test_a_rate_that_is_low_everywhere_has_no_drop():
    assert [search([0.05] * 12, seed) for seed in range(10)] == [NO_DROP] * 10
