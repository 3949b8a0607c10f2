"""Confirming the leads of one diagnosis on fresh trials, so that all of them together keep to one error rate."""

from __future__ import annotations

import dataclasses

from blackbox.causes.proof import Experiment, PairedTest, Proof
from blackbox.causes.sequential import StoppingRule
from blackbox.causes.trials import Trials, TrialsStopped

# The share of the error rate that each confirmation gets. They add up to all of it.
_ALPHA_SHARES = (0.5, 0.25, 0.125, 0.0625, 0.0625)


class Confirmer:
    def __init__(self, trials: Trials, rule: StoppingRule) -> None:
        self._trials = trials
        self._rule = rule
        self._rejected: set[str] = set()
        self.proofs: list[Proof] = []

    @property
    def is_spent(self) -> bool:
        """Say whether the error rate is used up, so that no further lead can be proven."""
        return len(self.proofs) >= len(_ALPHA_SHARES)

    def has_rejected(self, experiment: Experiment) -> bool:
        return experiment.repaired.key in self._rejected

    def confirm(self, experiment: Experiment) -> Proof | None:
        """Return the proof of the experiment, or None if it is not proven. Raises `TrialsStopped` if cut short."""
        if self.is_spent or self.has_rejected(experiment):
            return None
        attempt = len(self.proofs)
        rule = dataclasses.replace(self._rule, alpha=self._rule.alpha * _ALPHA_SHARES[attempt])
        proof = PairedTest(self._trials, experiment, rule, str(attempt)).run()
        self.proofs.append(proof)
        if not proof.finished:
            raise TrialsStopped(proof.reason)
        if proof.verdict != "proven":
            self._rejected.add(experiment.repaired.key)
            return None
        return proof
