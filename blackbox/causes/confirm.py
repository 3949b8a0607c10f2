"""Confirming the leads of one diagnosis on fresh trials, so that all of them together keep to one error rate.

A lead's repaired arm runs first. If its opening trials all fail, the lead is dropped, and has cost no control trial
and none of the error rate. Otherwise it takes the next share of the error rate, and is tested against its control. The
opening trials count in that test, so a clean repair takes eight trials in all: four passes against four failures.

Why a whole diagnosis proves a useless repair with a chance of at most `alpha`:

1. A test's level is counted for a repair that has come through its opening. So whichever useless lead gets a share,
   and however many were dropped before it, it is proven with a chance of at most that share.
2. The shares add up to less than `alpha`, and the chance of any false proof is at most their sum.
3. Leads with the same control share its trials. The sum holds for dependent tests too, as long as no lead is chosen
   because its control was unlucky. So a search learns of a control only whether there was a proof, and after a proof
   the trials are fresh again. `is_promising` looks at control trials of its own, which go into no verdict.
"""

from __future__ import annotations

import functools

from blackbox.causes.jobs import Outcome
from blackbox.causes.proof import Experiment, PairedTest, Proof
from blackbox.causes.sequential import MAX_PAIRS, StoppingRule, chance_of, shortfall
from blackbox.causes.trials import Trials, TrialsStopped

_MOST_TESTS = 16
# The first lead to come through its opening is nearly always the cause, so it gets most of the error rate.
_FIRST_SHARE = 0.8
# What the two arms of a true repair may look like: the repaired arm's pass rate, the control's, and a weight.
# They decide how soon each is proven, and have no bearing on the error rate.
_TRUE_REPAIRS = ((0.9, 0.02, 0.6), (0.9, 0.25, 0.25), (0.6, 0.1, 0.1), (0.9, 0.5, 0.05))
# A lead is given up at this shortfall from this gain, since other leads are waiting for the budget.
_WORTHWHILE_GAIN = 0.5
_GIVE_UP_AT = 2.5
_PASSES_AGAINST_KNOWN_CONTROL = 2


@functools.cache
def likelihood_ratio(pairs: int, repaired: int, control: int) -> float:
    """Return how much likelier the counts are for a true repair than for two arms that both pass at its mean rate."""
    ratio = 0.0
    for high, low, weight in _TRUE_REPAIRS:
        if_true = chance_of(repaired, pairs, high) * chance_of(control, pairs, low)
        ratio += weight * if_true / chance_of(repaired + control, 2 * pairs, (high + low) / 2)
    return ratio


class ConfirmingRule(StoppingRule):
    """The rule for a lead. Next to that of `prove`, it is quicker with a clear repair, and less patient with a weak."""

    usable_share = 0.99
    opening = 3
    strength = staticmethod(likelihood_ratio)

    @property
    def too_weak(self) -> float:
        return 0.4 / self.alpha

    def verdict(self, pairs: int, repaired: int, control: int) -> str | None:
        if verdict := super().verdict(pairs, repaired, control):
            return verdict
        if pairs >= self.opening and shortfall(_WORTHWHILE_GAIN, pairs, repaired, control) >= _GIVE_UP_AT:
            return "inconclusive"
        return None


class KnownControlRule(StoppingRule):
    """The rule where the control leaves nothing to chance, and fails. A useless repair could then never pass."""

    def p_value(self, strength: float) -> float:
        return 0.0 if strength > 0 else 1.0

    def verdict(self, pairs: int, repaired: int, control: int) -> str | None:
        if control or pairs >= MAX_PAIRS:
            return "inconclusive"
        return "proven" if repaired >= _PASSES_AGAINST_KNOWN_CONTROL else None

    def pairs_needed(self, pairs: int, repaired: int, control: int) -> int:
        return max(_PASSES_AGAINST_KNOWN_CONTROL - repaired, 1)


def alpha_share(test: int) -> float:
    """Return the share of the error rate for the test with this index. However many there are, they stay under 1."""
    if test == 0:
        return _FIRST_SHARE
    return (1 - _FIRST_SHARE) / (test * (test + 1))


class Confirmer:
    """Every method that runs trials raises `TrialsStopped` if they are cut short."""

    def __init__(self, trials: Trials, rule: StoppingRule) -> None:
        self._trials = trials
        self._rule = rule
        # Trials are shared within a round, and never between two.
        self._round = 0
        # By the key of the repaired arm.
        self._tested: dict[str, Proof] = {}
        self._dropped: set[str] = set()
        self.proofs: list[Proof] = []

    @property
    def is_spent(self) -> bool:
        """Say whether the error rate is used up, so that no further lead can be proven."""
        return len(self.proofs) >= _MOST_TESTS

    def has_rejected(self, experiment: Experiment) -> bool:
        key = experiment.repaired.key
        return key in self._dropped or (key in self._tested and self._tested[key].verdict != "proven")

    def opening(self, experiment: Experiment) -> list[Outcome]:
        """Run the repaired arm's opening trials up to the first that passes. The lead is dropped if none does."""
        repaired, _ = experiment.jobs(f"round {self._round}")
        for count in range(1, ConfirmingRule.opening + 1):
            outcomes = self._trials.outcomes(repaired, count)
            if outcomes[-1].passed:
                return outcomes
            if outcomes[0].exact:
                break
            if self._trials.rests_on == "loop" and sum(outcome.is_held_unjudged for outcome in outcomes) > 1:
                break
        if all(outcome.refused for outcome in outcomes):
            (control,) = self._trials.outcomes(experiment.jobs("screen")[1], 1)
            if control.refused:
                self._trials.stop_for_refusal(control.refused)
        self._dropped.add(experiment.repaired.key)
        return outcomes

    def is_promising(self, experiment: Experiment) -> bool:
        """Say whether the repair can pass and its control mostly fails. That spends none of the error rate.

        It costs a true repair one trial, since `confirm` goes on from the repaired arm's.
        """
        if self.has_rejected(experiment) or not self.opening(experiment)[-1].passed:
            return False
        _, control = experiment.jobs("screen")
        # One pass may be luck, so it takes two in a row.
        return any(not self._trials.outcomes(control, count)[-1].passed for count in (1, 2))

    def confirm(self, experiment: Experiment) -> Proof | None:
        """Return the proof of the experiment, or None if it is not proven."""
        key = experiment.repaired.key
        if self.has_rejected(experiment):
            return None
        if key in self._tested:
            return self._tested[key]
        if self.is_spent or not self.opening(experiment)[-1].passed:
            return None
        rule = ConfirmingRule(round(self._rule.alpha * alpha_share(len(self.proofs)), 15), self._rule.min_gain)
        return self._test(experiment, rule, f"round {self._round}")

    def confirm_rare(self, experiment: Experiment) -> Proof | None:
        """Return the proof of a repair that seldom passes. That is only tried if its control is sure to fail."""
        (control,) = self._trials.outcomes(experiment.jobs("screen")[1], 1)
        if self.is_spent or experiment.repaired.key in self._tested or not (control.exact and control.passed is False):
            return None
        return self._test(experiment, KnownControlRule(self._rule.alpha, self._rule.min_gain), "rare")

    def _test(self, experiment: Experiment, rule: StoppingRule, purpose: str) -> Proof | None:
        with self._trials.reporting_arms(*experiment.jobs(purpose)):
            proof = PairedTest(self._trials, experiment, rule, purpose).run()
        self.proofs.append(proof)
        if not proof.finished:
            raise TrialsStopped(proof.reason)
        self._tested[experiment.repaired.key] = proof
        if proof.verdict != "proven":
            return None
        self._round += 1
        return proof

    def look_again(self) -> None:
        """Give the leads that were dropped in their opening another chance, on fresh trials."""
        self._round += 1
        self._dropped.clear()
