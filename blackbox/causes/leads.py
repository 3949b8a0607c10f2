"""Trying repairs of steps, and keeping what the report and later repairs need of their trials."""

from __future__ import annotations

from collections.abc import Mapping

from blackbox.causes.confirm import Confirmer
from blackbox.causes.jobs import Job, Outcome
from blackbox.causes.proof import Experiment, Proof
from blackbox.causes.ranking import Suspect
from blackbox.causes.repairs import Basis, Repair, Repairs, retry_of
from blackbox.causes.trials import Trials
from blackbox.engine.edits import Edit
from blackbox.trace import values
from blackbox.trace.links import json_leaves
from blackbox.trace.run import Trace

# Repairs of different steps that are tried together, in the order of their steps.
Candidate = tuple[Repair, ...]
Found = tuple[Candidate, Proof]
_MAX_PASSED_TRIALS = 8
# A screen ends when passes are this far ahead of failures, or behind them.
_SCREEN_MARGIN = 2
_LONGEST_SCREEN = 8


class Leads:
    def __init__(self, trials: Trials, confirmer: Confirmer, repairs: Repairs, suspects: Mapping[int, Suspect]) -> None:
        self._trials = trials
        self._confirmer = confirmer
        self._repairs = repairs
        self._suspects = suspects
        # By the key of a repair's job, its place in the `tried` of its suspect.
        self._noted: dict[str, int] = {}
        # Trials that passed after a model was repaired. They may show what an earlier tool should have said.
        self.passed_trials: dict[str, Trace] = {}
        # Tools at which a trial was held that the check could then not judge.
        self.dead_ends: set[str] = set()
        self.problems: list[str] = []
        # The keys of repairs that only put a model's last reply in its mouth.
        self._final_answers: set[str] = set()

    def is_rejected(self, candidate: Candidate) -> bool:
        experiment = self._experiment(candidate)
        return experiment.repaired.key in self._final_answers or self._confirmer.has_rejected(experiment)

    def first_pass(self, candidate: Candidate) -> Outcome | None:
        """Return the first of the candidate's opening trials that passes. A confirmation goes on from them."""
        if self._confirmer.is_spent or self.is_rejected(candidate):
            return None
        self._trials.doing = "trying step " + ", ".join(str(repair.step.number) for repair in candidate)
        outcomes = self._confirmer.opening(self._experiment(candidate))
        self._learn_from(candidate, outcomes)
        self._note(candidate, sum(outcome.passed is True for outcome in outcomes), len(outcomes))
        return outcomes[-1] if outcomes[-1].passed else None

    def works(self, candidate: Candidate) -> bool:
        """Say whether the candidate is worth a share of the error rate."""
        passed = self.first_pass(candidate)
        if passed is None:
            return False
        if any(repair.basis is Basis.WRITTEN and self.is_final_answer(repair, passed) for repair in candidate):
            return False
        # A lead that passed has been a false one already, so this run may pass whatever is done to it.
        return not self._confirmer.proofs or self._confirmer.is_promising(self._experiment(candidate))

    def prove(self, candidate: Candidate) -> Found | None:
        if not self.works(candidate):
            return None
        first, passed = candidate[0], self.first_pass(candidate)
        if len(candidate) == 1 and first.step.kind == "model" and passed and self.is_final_answer(first, passed):
            # Putting in a good last reply proves nothing. That the model gives one when asked again does.
            self._final_answers.add(self._experiment(candidate).repaired.key)
            retry = (retry_of(first.step),)
            proof = self._confirmer.confirm_rare(self._experiment(retry))
            return (retry, proof) if proof else None
        proof = self._confirmer.confirm(self._experiment(candidate))
        tested = (proof or self._confirmer.proofs[-1]).repaired
        self._note(candidate, tested.passed, tested.trials)
        return (candidate, proof) if proof else None

    def screen(self, candidate: Candidate, count: int) -> Outcome:
        """Return the candidate's trial with this number, from 1, among those that go into no verdict."""
        repaired, _ = self._experiment(candidate).jobs("screen")
        outcomes = self._trials.outcomes(repaired, count)
        self._learn_from(candidate, outcomes)
        return outcomes[-1]

    def minimize(self, candidate: Candidate) -> Candidate:
        """Leave out each repair that the rest can do without, the latest first."""
        for repair in reversed(candidate):
            rest = tuple(other for other in candidate if other is not repair)
            if rest and self.works(rest) and self._mostly_passes(rest):
                candidate = rest
        return candidate

    def is_final_answer(self, repair: Repair, outcome: Outcome) -> bool:
        """Say whether the trial's output is only what the repair wrote, with no model call after it."""
        if outcome.live_model_calls or not outcome.run:
            return False
        written = values.plain(repair.edit.tree)
        if repair.step.kind == "model" and not written.get("tool_calls"):
            return True
        output = self._trials.trace(outcome).plain_output
        return set(map(str, json_leaves(output))) <= set(map(str, json_leaves(written)))

    def _experiment(self, candidate: Candidate) -> Experiment:
        """Return the candidate's two arms. In both, a flaky later call goes as recorded unless it is repaired.

        If it were made anew, its better luck would be put down to the candidate.
        """
        plain = Experiment.of_edits(tuple(repair.edit for repair in candidate))
        repaired_steps = [repair.step for repair in candidate]
        flaky = [step for step in self._repairs.flaky_after(candidate[0].step) if step.replayable]
        kept = [Edit.like(step, step) for step in flaky]
        edits = [*plain.repaired.edits, *(edit for edit in kept if edit.step not in repaired_steps)]
        repaired = Job(tuple(sorted(edits, key=lambda edit: edit.step.number)))
        return Experiment(repaired, Job((*plain.control.edits, *kept)), plain.changes)

    def _mostly_passes(self, candidate: Candidate) -> bool:
        ahead = 0
        for count in range(1, _LONGEST_SCREEN + 1):
            ahead += 1 if self.screen(candidate, count).passed else -1
            if abs(ahead) == _SCREEN_MARGIN:
                break
        return ahead > 0

    def _learn_from(self, candidate: Candidate, outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            if outcome.problem and outcome.problem not in self.problems:
                self.problems.append(outcome.problem)
            if outcome.held and outcome.passed is None:
                self.dead_ends.add(outcome.held)
            has_room = len(self.passed_trials) < _MAX_PASSED_TRIALS
            if outcome.passed and outcome.run and candidate[0].step.kind == "model" and has_room:
                self.passed_trials[outcome.run] = self._trials.trace(outcome)

    def _note(self, candidate: Candidate, passes: int, trials: int) -> None:
        """Say in the step's suspect how a repair of that step alone has done."""
        first, *others = candidate
        if others or first.step.number not in self._suspects:
            return
        tried = self._suspects[first.step.number].tried
        place = self._noted.setdefault(self._experiment(candidate).repaired.key, len(tried))
        tried[place : place + 1] = [f"{first.how}: passed {passes} of {trials}"]


def with_repair(repair: Repair, base: Candidate) -> Candidate:
    """Return the repair on top of `base`.

    A retry keeps only the repairs of later steps. An earlier one would start the fork, and re-roll the step anyway.
    """
    others = [other for other in base if other.step is not repair.step]
    if repair.is_retry:
        others = [other for other in others if other.step.number > repair.step.number]
    return tuple(sorted([repair, *others], key=lambda one: one.step.number))
