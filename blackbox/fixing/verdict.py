"""The test of a change to the source. It is a `PairedTest`, with two additions.

Most edits do not help, and while every trial with the change fails, no control could speak for it. So the control waits
for the first trial that does not fail. If there is none, the change is refuted after as many trials as the paired test
would have run with it against a control that always fails. The error rates are the same, for half the model calls.

A verdict from one exact pair is free to repeat, and so it is: a full disk or a lack of memory can fail any one trial.
"""

from __future__ import annotations

import dataclasses

from blackbox.causes import sequential
from blackbox.causes.jobs import Outcome
from blackbox.causes.proof import Arm, Experiment, PairedTest, Proof
from blackbox.causes.sequential import StoppingRule
from blackbox.causes.trials import Trials, TrialsStopped

_STARTED_TOGETHER = 4


def judge_change(trials: Trials, experiment: Experiment, rule: StoppingRule) -> Proof:
    budget = trials.budget
    calls_before, cost_before = budget.calls, budget.cost
    trials.doing = "testing the change against the recorded source"
    with trials.reporting_arms(*experiment.jobs("")):
        proof = _without_control(trials, experiment, rule) or PairedTest(trials, experiment, rule).run()
    if proof.exact and proof.verdict != "inconclusive" and not _repeats(trials, experiment):
        proof.verdict, proof.exact = "inconclusive", False
        proof.p_value, proof.interval = 1.0, (-1.0, 1.0)
        proof.reason = "no live call was made, and yet a second pair of trials ended otherwise than the first"
    proof.live_model_calls = budget.calls - calls_before
    proof.cost = None if budget.cost is None or cost_before is None else round(budget.cost - cost_before, 10)
    return proof


def _without_control(trials: Trials, experiment: Experiment, rule: StoppingRule) -> Proof | None:
    """Return the proof if the trials with the change all fail, or None once the control is needed."""
    job = experiment.jobs("")[0]
    needed = next((count for count in range(1, sequential.MAX_PAIRS) if rule.verdict(count, 0, 0) == "refuted"), None)
    if needed is None:
        return None
    stopped = None
    while all(map(_fails_plainly, outcomes := trials.known(job))):
        if stopped or len(outcomes) >= needed:
            return _proof_of_failures(trials, experiment, rule, outcomes, stopped)
        try:
            # The first may well pass, or be exact.
            trials.outcomes(job, min(len(outcomes) + _STARTED_TOGETHER, needed) if outcomes else 1)
        except TrialsStopped as stop:
            stopped = str(stop)
    return None


def _fails_plainly(outcome: Outcome) -> bool:
    return outcome.passed is False and not (outcome.exact or outcome.refused)


def _proof_of_failures(
    trials: Trials, experiment: Experiment, rule: StoppingRule, outcomes: list[Outcome], stopped: str | None
) -> Proof:
    repaired = Arm()
    for outcome in outcomes:
        repaired.add(outcome)
    proof = Proof(
        run=trials.recording.id,
        steps=[change["step"] for change in experiment.changes],
        changes=list(experiment.changes),
        verdict="refuted",
        reason="every trial with the change failed, so no control was needed",
        repaired=repaired,
        control=Arm(),
        p_value=1.0,
        interval=(-1.0, sequential.interval(0, 0, repaired.trials)[1]),
        alpha=rule.alpha,
        judged_on_intent=any(outcome.held for outcome in outcomes),
        stubs=sorted({name for outcome in outcomes for name in outcome.simulated}),
        judge=trials.judge,
        rests_on=trials.rests_on,
        notes=list(trials.notes),
        check=trials.check,
    )
    return dataclasses.replace(proof, verdict="inconclusive", reason=stopped, finished=False) if stopped else proof


def _repeats(trials: Trials, experiment: Experiment) -> bool:
    try:
        arms = [trials.outcomes(job, 2) for job in experiment.jobs("")]
    except TrialsStopped:
        return False
    return all(first.passed == second.passed for first, second in arms)
