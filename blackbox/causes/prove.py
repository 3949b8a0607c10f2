"""Testing one named repair."""

from __future__ import annotations

import functools

from blackbox.causes.estimate import TrialLimits, estimate, open_trials, require_check
from blackbox.causes.proof import Experiment, PairedTest, Proof, ground_of
from blackbox.engine.budget import Budget
from blackbox.runner.checks import Command
from blackbox.runner.criteria import NoVerdict
from blackbox.runner.host import Host
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.rerun import Executor
from blackbox.trace.change import Change
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace


def prove_change(prepared: PreparedRerun, step: int, change: Change, limits: TrialLimits) -> Proof:
    """Run the change against its control, and store the proof beside the run."""
    recording = prepared.recording
    store = prepared.project.store
    edits = prepared.with_change(step, change).rules.edits
    edit = edits[0]
    budget = Budget(prepared.project.catalog, recording, limits.max_calls, limits.max_cost)
    if edit.kind == "model":
        budget.require_price(edit.tree)

    def run_trials(host: Host) -> Proof:
        require_check(recording, host)
        host.call(functools.partial(_require_working_command, recording))
        first_live_step = step + 1 if edit.kind == "output" else step
        with open_trials(prepared, host, limits, budget, edit.to_json()) as trials:
            limits.report(estimate(prepared, first_live_step, limits.rule.span, budget, trials.checkpoint.resumed))
            trials.follow_recording(up_to=edit.step)
            experiment = Experiment.of_edits(edits)
            trials.doing = "testing the change against its control"
            with trials.reporting_arms(*experiment.jobs("")):
                proof = PairedTest(trials, experiment, limits.rule).run()
            if proof.finished:
                trials.checkpoint.clear()
            else:
                trials.checkpoint.save()
        proof.live_model_calls = budget.calls
        proof.cost = budget.cost
        store.annotate(recording, "proof", proof=proof.to_json(), ground=ground_of(store, recording, proof))
        return proof

    return prepared.with_host(run_trials)


def _require_working_command(recording: Trace, executor: Executor) -> None:
    """Try a shell check on the recording, so that one which cannot run costs no trial."""
    check = executor.target.criteria.check
    if isinstance(check, Command) and not recording.workspace:
        try:
            check(recording)
        except NoVerdict as error:
            raise UsageError(f"{error}. Fix the check.") from None
