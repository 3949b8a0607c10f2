"""Testing a change to the source: the working tree against each failed run's own source, and then the passing runs."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

from blackbox.causes.diagnosis import default_call_limit
from blackbox.causes.estimate import Estimate, TrialLimits, forecast
from blackbox.causes.keeping import keep_attempt, keep_finding
from blackbox.causes.lines.judging import review_patch
from blackbox.causes.proof import Arm, Proof, ground_of
from blackbox.causes.trials import Trials
from blackbox.causes.version_hosts import BrokenSource, SourceLost, SourceRefused
from blackbox.causes.versions import diff_to_show, divergence_of_control
from blackbox.engine.budget import Budget
from blackbox.fixing.comparing import Comparison, SharedTrials
from blackbox.fixing.regressions import MAX_CHECKED, PASSES_WANTED, RegressionCheck, passing_runs_and_pins
from blackbox.fixing.stored import without_source
from blackbox.fixing.verdict import judge_change
from blackbox.fixing.verification import Standing, Verification
from blackbox.runner import old_runs
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.spec import RerunSpec
from blackbox.runner.staging import CannotStage
from blackbox.source.patch import SourcePatch
from blackbox.store.redaction import Redactor
from blackbox.trace.errors import StoreError, UsageError
from blackbox.trace.run import Trace

ANNOTATION = "verification"
_MOST_CALLS_BY_DEFAULT = 4000
_MOST_DIFF_KEPT = 100_000


def verify_runs(
    failed: list[Trace],
    spec: RerunSpec,
    limits: TrialLimits,
    *,
    patch: SourcePatch | None = None,
    budget: Budget | None = None,
) -> Verification:
    """Test whether the working tree fixes these runs, and whether it breaks their agent's passing ones.

    A `patch` is laid over the working tree, in the trials' private files. Its result is not stored beside the runs,
    since it says nothing about the project as it is. A caller that has a `budget` already has made its own estimate.
    """
    return _Verifier(failed, spec, limits, patch, budget).run()


class _Verifier:
    def __init__(
        self,
        failed: list[Trace],
        spec: RerunSpec,
        limits: TrialLimits,
        patch: SourcePatch | None,
        budget: Budget | None,
    ) -> None:
        if not failed:
            raise UsageError("Give the failed run, or several, that the change is to fix.")
        if spec.as_recorded is False:
            raise UsageError("`verify` always runs both today's source and the recorded one. Leave out --today.")
        if limits.make_workers:
            raise CannotStage("A cluster's workers cannot be given another version of the source. Leave out --cluster.")
        self._spec = dataclasses.replace(spec, as_recorded=None, source=None, check_source=None, check_apart=False)
        self._limits = limits
        self._is_on_disk = patch is None
        self._proposed = patch or SourcePatch()
        # Why each of several runs cannot be verified. One such run does not stand in the way of the others.
        self._refused: list[Proof] = []
        self._comparisons = []
        for trace in failed:
            try:
                self._comparisons.append(self._comparison_for(trace))
            except UsageError as error:
                if len(self._refused) == len(failed) - 1:
                    raise
                self._refused.append(self._without_trials(trace, "inconclusive", str(error).rstrip(".")))
        self._first = next((one for one in self._comparisons if one.changed), self._comparisons[0])
        self._notes: list[str] = []
        self._passing = passing_runs_and_pins(failed, self._first.prepared.source.root, self._notes)
        self._shared = SharedTrials(limits, budget or self._new_budget(failed), has_estimate=budget is not None)

    def _comparison_for(self, trace: Trace) -> Comparison:
        if trace.passed and not self._spec.judges_anew:
            raise UsageError(
                f"Run {trace.id} passed, so there is nothing to fix. Give a failed run: blackbox runs --fail"
            )
        prepared = PreparedRerun(trace, self._spec)
        before = old_runs.recorded_source(prepared.recording, prepared.project, prepared.spec)
        if prepared.rests_on == "loop":
            raise UsageError(f"Run {trace.id} does not say which agent it ran. Name it with --agent module:function.")
        return Comparison.of(prepared, before, self._proposed)

    def _new_budget(self, failed: list[Trace]) -> Budget:
        max_calls, prepared = self._limits.max_calls, self._first.prepared
        if max_calls is None and self._limits.max_cost is None:
            max_calls = min(sum(map(default_call_limit, failed)), _MOST_CALLS_BY_DEFAULT)
        return Budget(prepared.project.catalog, prepared.recording, max_calls, self._limits.max_cost)

    def run(self) -> Verification:
        budget = self._shared.budget
        calls_before, cost_before = budget.calls, budget.cost
        found = None
        try:
            found = self._verify()
        finally:
            self._shared.close(finished=found is not None and found.finished)
        found.live_model_calls = budget.calls - calls_before
        found.cost = None if budget.cost is None or cost_before is None else round(budget.cost - cost_before, 10)
        if self._is_on_disk:
            self._store(found)
        return found

    def _verify(self) -> Verification:
        proofs = [self._prove(comparison) for comparison in self._comparisons] + self._refused
        fixed = [proof.run for proof in proofs if proof.verdict == "proven"]
        head = next((proof for proof in proofs if proof.verdict != "proven"), proofs[0])
        found = Verification(**vars(head), proofs=proofs, fixed=fixed)
        found.notes = [*head.notes, *self._notes]
        found.finished = all(proof.finished for proof in proofs)
        found.changed = sorted({path for comparison in self._comparisons for path in comparison.changed})
        if not found.changed:
            return found
        first = self._first
        found.diff = diff_to_show(first.prepared.source, first.patch, first.prepared.project)
        found.flags = _review(first)
        check = RegressionCheck(first, self._proposed, self._spec, self._shared)
        found.passing = check.check(self._passing, live=bool(fixed))
        found.regressions = [one.run for one in found.passing if one.status is Standing.REGRESSED]
        found.unchecked = [one.run for one in found.passing if one.status is Standing.UNCHECKED]
        found.finished &= not check.is_cut_short
        return found

    def _prove(self, comparison: Comparison) -> Proof:
        recording = comparison.prepared.recording
        if not comparison.changed:
            return self._without_trials(recording, "refuted", "nothing that the run rested on has changed since")

        def test(trials: Trials) -> Proof:
            return dataclasses.replace(self._test(comparison, trials), check=trials.check)

        try:
            proof = self._shared.run(comparison, test)
        except SourceLost as error:
            proof = self._without_trials(recording, "inconclusive", f"the source could not be run: {error}")
            proof.finished = False
        except SourceRefused as error:
            proof = self._without_trials(recording, "inconclusive", f"the changed source could not be run: {error}")
        except BrokenSource as error:
            proof = self._without_trials(recording, "refuted", f"the changed source does not load: {error}")
        except UsageError as error:
            if len(self._comparisons) == 1:
                raise
            proof = self._without_trials(recording, "inconclusive", str(error).rstrip("."))
        proof.notes += [f"Both arms have today's {path}, since {why}." for path, why in comparison.lost.items()][:3]
        return proof

    def _test(self, comparison: Comparison, trials: Trials) -> Proof:
        parting = comparison.parting(trials)
        if added := comparison.added_files(trials):
            trials.notes.append(f"With the change, the run also uses {old_runs.name_some(list(added))}.")
        if trials.reaches_check(comparison.patch):
            trials.notes.append("The change reaches the check. Both arms were judged by the check as it was recorded.")
        if parting is None:
            reason = "with the change, the run makes the same calls and gives the same output"
            return dataclasses.replace(self._without_trials(trials.recording, "refuted", reason), notes=trials.notes)
        if drift := divergence_of_control(trials):
            parting = dataclasses.replace(parting, step=min(parting.step, drift.step))
            trials.notes.append(
                f"Even its own source does not follow the recording, from step {drift.step}: {drift.reason} So "
                "something else has changed too, such as a variable, a library or a file that was not kept."
            )
        for path in comparison.files_the_check_may_read(trials):
            reason = (
                f"{path} has changed, and the check may take its answers from there. Put it back, or say what passes "
                "with --expected, --contains or --check"
            )
            return self._without_trials(trials.recording, "inconclusive", reason)
        experiment = comparison.experiment(trials, parting)
        self._report_estimate(trials, parting.step)
        proof = judge_change(trials, experiment, self._limits.rule)
        proof.changes = [change | {"where": parting.reason} for change in proof.changes]
        held = {outcome.held for outcome in trials.known(experiment.jobs("")[0])}
        if proof.verdict == "refuted" and held <= parting.stale:  # no trial got to show what the change does
            tool = min(filter(None, held))
            proof.verdict = "inconclusive"
            proof.reason = f"`{tool}` was held, since it has changed. Give its result with --stub {tool}=JSON"
        return proof

    def _without_trials(self, recording: Trace, verdict: str, reason: str) -> Proof:
        return Proof(recording.id, [], [], verdict, reason, Arm(), Arm(), 1.0, (-1.0, 1.0), self._limits.rule.alpha)

    def _report_estimate(self, trials: Trials, step: int) -> None:
        """Report, once, what all the runs may take if each parts from its recording where this one does."""
        if self._shared.has_estimate:
            return
        permissions, limit = self._spec.rules.permissions, self._shared.budget.max_calls
        runs = [(one.prepared.recording, self._limits.rule.span) for one in self._comparisons if one.changed]
        runs += [(one.trace, (0, PASSES_WANTED)) for one in self._passing[:MAX_CHECKED]]
        parts = [forecast(recording, step, span, permissions, None) for recording, span in runs]
        calls = [sum(part.model_calls[end] for part in parts) for end in (0, 1)]
        fewest, most = (number if limit is None else min(number, limit) for number in calls)
        cost = None
        if all(part.cost for part in parts):
            per_call = sum(part.cost[1] for part in parts if part.cost) / max(calls[1], 1)
            cost = (fewest * per_call, most * per_call)
        span = (sum(part.trials[0] for part in parts), sum(part.trials[1] for part in parts))
        held = sorted({name for part in parts for name in part.likely_held})
        self._shared.report(Estimate(span, (fewest, most), cost, limit, held, trials.checkpoint.resumed))

    def _store(self, found: Verification) -> None:
        """Keep each run's own result beside it. One that was cut short never takes the place of one that ended."""

        def yields_to(present: dict[str, Any]) -> bool:
            return present[ANNOTATION]["finished"] and not found.finished

        for comparison, proof in zip(self._comparisons, found.proofs, strict=False):
            recording, store = comparison.prepared.recording, comparison.prepared.project.store
            own = dataclasses.replace(found, **vars(proof))
            own.changed, own.finished = comparison.changed, found.finished
            own.fixed = [run for run in found.fixed if run == recording.id]
            if len(found.proofs) == 1:
                own.live_model_calls, own.cost = found.live_model_calls, found.cost
            result = without_source(own)
            if not comparison.changed:
                with contextlib.suppress(StoreError):  # finding that needed no trial, so the store may be read-only
                    keep_attempt(store, recording, ANNOTATION, result)
                continue
            diff = diff_to_show(comparison.prepared.source, comparison.patch, comparison.prepared.project)
            quotes, ground = {"diff": diff[:_MOST_DIFF_KEPT], "flags": found.flags}, ground_of(store, recording, proof)
            keep_finding(store, recording, ANNOTATION, result, yields_to=yields_to, quotes=quotes, ground=ground)


def _review(comparison: Comparison) -> list[dict[str, Any]]:
    """Return the edits that make a check easier."""
    with contextlib.suppress(UsageError):  # a file that it cannot read says nothing about the fix
        flags = review_patch(comparison.patch, comparison.prepared)
        return list(Redactor(comparison.prepared.project.dotenv).redact([flag.to_json() for flag in flags]))
    return []
