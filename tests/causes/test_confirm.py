"""The error rate of a whole diagnosis, and what confirming its leads costs."""

import random
from collections import Counter, defaultdict
from types import SimpleNamespace

import pytest

from blackbox.causes.confirm import Confirmer, ConfirmingRule, alpha_share
from blackbox.causes.jobs import Job, Outcome
from blackbox.causes.proof import Experiment
from blackbox.causes.sequential import MAX_PAIRS, StoppingRule
from blackbox.causes.trials import Trials


def chance_of_proof(rule, repaired, control):
    """Follow the probability of every path, given that one of the three opening trials passes."""
    proven, going = 0.0, {(0, 0): 1.0}
    for pairs in range(1, MAX_PAIRS + 1):
        grown = Counter()
        for (a, b), chance in going.items():
            for x, p in ((1, repaired), (0, 1 - repaired)):
                for y, q in ((1, control), (0, 1 - control)):
                    grown[a + x, b + y] += chance * p * q
        verdicts = {state: rule.verdict(pairs, *state) for state in grown if pairs != 3 or state[0]}
        proven += sum(grown[state] for state, verdict in verdicts.items() if verdict == "proven")
        going = {state: grown[state] for state, verdict in verdicts.items() if verdict is None}
    return proven / (1 - (1 - repaired) ** 3)


class Coins(Trials):
    """Trials that pass at the rate which their job's `fix` names."""

    def __init__(self, seed):
        self.luck, self.results = random.Random(seed), defaultdict(list)
        self.budget = SimpleNamespace(calls=0, cost=0.0)
        self.recording = SimpleNamespace(id="run", steps=[])
        self.notes, self.judge, self.rests_on, self.check = [], None, None, None

    def run(self, wanted):
        for job, index in wanted:
            if index == len(self.results[job.key]):
                self.results[job.key].append(Outcome(passed=self.luck.random() < float(job.fix["rate"])))
                self.budget.calls += 1

    def known(self, job):
        return self.results[job.key]


def lead(name, repaired, control):
    arms = Job((), fix={"name": str(name), "rate": str(repaired)}), Job((), fix={"rate": str(control)})
    return Experiment(*arms, changes=({"step": 1},))


@pytest.mark.slow
@pytest.mark.parametrize("test", [0, 1, 11])
def test_a_useless_lead_is_proven_within_its_share(test):
    rule = ConfirmingRule(0.01 * alpha_share(test))
    worst = max(chance_of_proof(rule, rate, rate) for rate in (0.05, 0.25, 0.41, 0.47, 0.53, 0.77))
    assert rule.alpha / 4 < worst <= rule.alpha
    assert chance_of_proof(rule, 0.9, 0.05) > 0.99


def test_the_shares_stay_within_the_error_rate():
    assert 0.99 < sum(map(alpha_share, range(1000))) < 1


@pytest.mark.slow
def test_many_useless_leads_with_one_control_keep_to_the_error_rate():
    def proves_one(seed):
        confirmer = Confirmer(Coins(seed), StoppingRule(alpha=0.1))
        return any(confirmer.confirm(lead(name, 0.45, 0.45)) for name in range(4))

    assert 0 < sum(map(proves_one, range(200))) <= 20


@pytest.mark.slow
def test_a_dead_lead_costs_three_trials_and_none_of_the_error_rate():
    trials = Coins(0)
    confirmer = Confirmer(trials, StoppingRule())
    assert not any(confirmer.confirm(lead(name, 0, 0)) for name in range(30))
    assert (trials.budget.calls, confirmer.proofs) == (90, [])
    assert confirmer.is_promising(lead("true", 1, 0)) and not confirmer.is_promising(lead("idle", 1, 1))
    proof = confirmer.confirm(lead("true", 1, 0))
    assert (str(proof.repaired), str(proof.control), proof.alpha) == ("4 of 4", "0 of 4", 0.008)
    assert proof.p_value <= proof.alpha


@pytest.mark.slow
def test_leads_share_a_control_until_one_is_proven():
    trials = Coins(0)
    confirmer = Confirmer(trials, StoppingRule())
    for name in "ab":
        assert confirmer.confirm(lead(name, 1, 1)) is None
    assert trials.budget.calls == 3 * confirmer.proofs[0].control.trials
    for name in "cd":
        before = trials.budget.calls
        proof = confirmer.confirm(lead(name, 1, 0))
        assert trials.budget.calls - before == 2 * proof.control.trials
    assert [proof.alpha for proof in confirmer.proofs] == pytest.approx([0.008, 0.001, 0.001 / 3, 0.001 / 6])
