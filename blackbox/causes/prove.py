"""Testing one named repair."""

from __future__ import annotations

from blackbox.causes.estimate import TrialLimits, estimate, trials_for, without_check
from blackbox.causes.proof import Contest, Proof, ground_of
from blackbox.engine.budget import Budget
from blackbox.runner.checks import Command
from blackbox.runner.criteria import NoVerdict
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.rerun import Executor
from blackbox.trace.change import Change
from blackbox.trace.errors import UsageError


def prove(prepared: PreparedRerun, step: int, change: Change, limits: TrialLimits) -> Proof:
    recording, project = prepared.recording, prepared.project
    (edit,) = prepared.with_change(step, change).rules.edits
    budget = Budget(project.catalog, recording, limits.max_calls, limits.max_cost)
    if edit.kind == "model":
        budget.require_price(edit.tree)

    def with_executor(executor: Executor) -> Proof:
        if advice := without_check(recording, executor):
            raise UsageError(f"{advice}.")
        if isinstance(check := executor.target.criteria.check, Command) and not recording.workspace:
            try:
                check(recording)
            except NoVerdict as error:
                raise UsageError(f"{error}. Fix the check.") from None
        with trials_for(prepared, executor, limits, budget, edit.to_json()) as trials:
            span = limits.rule.span
            limits.tell(estimate(prepared, step + (edit.kind == "output"), span, budget, trials.ledger.resumed))
            trials.recheck(edit.step)
            proof = Contest(trials, (edit,), limits.rule).run()
            (trials.ledger.clear if proof.finished else trials.ledger.keep)()
        proof.live_model_calls, proof.cost = budget.calls, budget.cost
        project.store.annotate(
            recording, "proof", proof=proof.to_json(), ground=ground_of(project.store, recording, proof)
        )
        return proof

    return prepared.with_executor(with_executor)
