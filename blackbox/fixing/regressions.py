"""Whether a change to the source breaks runs that passed.

A run whose calls and output stay the same costs nothing. Any other is tried with the change, and let go after a few
passes. If it fails twice, the change is tested against a control, the other way round from a repair: it is a regression
only if the source without the change is proven to pass more often. So a run that is merely flaky is none.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from blackbox.causes.normalize import facts
from blackbox.causes.proof import Arm, Experiment, PairedTest
from blackbox.causes.trials import Trials, TrialsStopped
from blackbox.causes.version_hosts import BrokenSource, SourceLost
from blackbox.fixing.comparing import Comparison, SharedTrials
from blackbox.fixing.verification import PassingRun, Standing
from blackbox.regression.live import in_scratch_store
from blackbox.regression.pins import Pin
from blackbox.regression.suite import FOLDER, project_root
from blackbox.runner import old_runs
from blackbox.runner.criteria import Criteria
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.spec import RerunSpec
from blackbox.source.patch import SourcePatch
from blackbox.source.recovery import RecordedSource
from blackbox.store import Store
from blackbox.trace.errors import BlackboxError
from blackbox.trace.run import Trace

_RUNS_LOOKED_AT = 200
MAX_CHECKED = 50
# A run is let go after this many passes, and as many again if it has failed once.
PASSES_WANTED = 2
# A smaller loss takes too many trials to tell from noise.
_LEAST_LOSS = 0.5


@dataclass(frozen=True)
class Candidate:
    trace: Trace
    pin: Pin | None = None

    def result(self, status: Standing, reason: str, *arms: Arm) -> PassingRun:
        return PassingRun(self.trace.id, os.path.relpath(self.pin.path) if self.pin else None, status, reason, *arms)


def passing_runs_and_pins(failed: list[Trace], root: Path, notes: list[str]) -> list[Candidate]:
    """Return the pins of these runs' agents that pass, and then their latest passing run for each input."""
    names = {trace.name for trace in failed}
    store = Store(failed[0].store)
    found = [Candidate(pin.trace, pin) for pin in _pins(root, notes) if pin.trace.name in names and pin.trace.passed]
    for name in sorted(names):
        for summary in store.runs(passing=True, name=name, forks=False, limit=_RUNS_LOOKED_AT):
            with contextlib.suppress(BlackboxError):
                if not summary.imported:
                    found.append(Candidate(store.load(summary.id)))
    chosen = []
    seen: set[object] = {trace.id for trace in failed}
    for candidate in found:
        keys = {candidate.trace.id, _input_of(candidate.trace)}
        if seen.isdisjoint(keys):
            chosen.append(candidate)
        seen |= keys
    return chosen


def _pins(root: Path, notes: list[str]) -> Iterator[Pin]:
    for folder in dict.fromkeys(place.resolve() / FOLDER for place in (Path.cwd(), root, project_root(root))):
        for path in sorted(folder.glob("**/*.json")):
            try:
                yield Pin.read(path)
            except BlackboxError as error:
                notes.append(str(error))


def _input_of(trace: Trace) -> object:
    """Return a key for what the run was given. A command may read that anywhere, so its first request counts too."""
    arguments = trace.head.refs.get("arguments")
    first = trace.steps[0].request.key if trace.steps else None
    return trace.name, arguments and arguments.hash, first


class RegressionCheck:
    def __init__(self, failed: Comparison, proposed: SourcePatch, given: RerunSpec, shared: SharedTrials) -> None:
        self._failed = failed
        self._proposed = proposed
        self._given = given
        self._shared = shared
        # Whether a limit has left a run unchecked, which a later call could go on with.
        self.is_cut_short = False

    def check(self, candidates: list[Candidate], *, live: bool) -> list[PassingRun]:
        """Say how each run fares. Without `live`, no model is asked."""
        results = [self._check_one(candidate, live) for candidate in candidates[:MAX_CHECKED]]
        why = f"only the first {MAX_CHECKED} are checked"
        return results + [candidate.result(Standing.UNCHECKED, why) for candidate in candidates[MAX_CHECKED:]]

    def _check_one(self, candidate: Candidate, live: bool) -> PassingRun:
        try:
            with in_scratch_store(candidate.trace) if candidate.pin else contextlib.nullcontext():
                comparison = self._comparison_for(candidate)
                if not comparison.changed:
                    return candidate.result(Standing.SAME, "it was recorded with this very source")
                result = self._run(candidate, comparison, live)
                if _is_masked(candidate, result):
                    # The bug broke this run too, so only the source that it passed on shows what the change does.
                    again = self._run(candidate, self._against_own_source(candidate), live)
                    if again.status in (Standing.REGRESSED, Standing.UNCHECKED):
                        return again
                return result
        except BrokenSource as error:
            self.is_cut_short |= isinstance(error, SourceLost)
            return candidate.result(Standing.UNCHECKED, f"it cannot be run with the change: {error}")
        except BlackboxError as error:
            return candidate.result(Standing.UNCHECKED, str(error).partition("\n")[0].rstrip("."))

    def _run(self, candidate: Candidate, comparison: Comparison, live: bool) -> PassingRun:
        def judge(trials: Trials) -> PassingRun:
            trials.doing = f"checking the passing run {candidate.trace.id}"
            return self._judge(candidate, comparison, trials, live)

        return self._shared.run(comparison, judge, kept=candidate.pin is None)

    def _against_own_source(self, candidate: Candidate) -> Comparison:
        prepared = PreparedRerun(candidate.trace, self._spec_for(candidate))
        own = old_runs.recorded_source(candidate.trace, prepared.project, prepared.spec)
        return Comparison.of(prepared, own, self._proposed)

    def _comparison_for(self, candidate: Candidate) -> Comparison:
        """Return the run between the failed run's source and the change, so that only the change can be to blame."""
        trace, failed = candidate.trace, self._failed.prepared
        prepared = PreparedRerun(trace, self._spec_for(candidate))
        own = RecordedSource()
        if not (candidate.pin or old_runs.came_from_elsewhere(trace)):
            with contextlib.suppress(old_runs.NoRecordedSource):
                own = old_runs.recorded_source(trace, prepared.project, prepared.spec)
                # The failed run's source may not know of a later run's input or check.
                if trace.started_at > failed.recording.started_at or not own.changed:
                    return Comparison.of(prepared, own, self._proposed)
        # Files that the failed run never used come from this run's own source.
        known = failed.recording.source.files if failed.recording.source else {}
        others = SourcePatch({path: text for path, text in own.patch.files.items() if path not in known})
        before = RecordedSource(others.then(failed.source.patch), self._failed.lost)
        return Comparison.of(prepared, before, self._proposed)

    def _spec_for(self, candidate: Candidate) -> RerunSpec:
        """Return the user's options without those that are about the failed run: its answer, and its allowed writes."""
        given, trace = self._given, candidate.trace
        has_own_check = (trace.header("origin") or {}).get("check") or Criteria.from_json(
            trace.header("criteria") or {}
        )
        spec = RerunSpec(
            criteria=Criteria(None if has_own_check else given.criteria.check),
            check_text=None if has_own_check else given.check_text,
            agent=given.agent or (candidate.pin.agent if candidate.pin else None),
            sandbox=given.sandbox,
            root=self._failed.prepared.source.root,
        )
        return spec.with_rules(permissions=dataclasses.replace(given.rules.permissions, allow=frozenset()))

    def _judge(self, candidate: Candidate, comparison: Comparison, trials: Trials, live: bool) -> PassingRun:
        parting = comparison.parting(trials)
        if parting is None:
            return candidate.result(Standing.SAME, "it makes the same calls, and gives the same output")
        where = f"at step {parting.step}, {parting.reason}"
        if not live and any(step.kind == "model" for step in trials.recording.steps[parting.step - 1 :]):
            return candidate.result(Standing.UNCHECKED, f"{where}. No model is asked about a fix that is not proven")
        experiment = comparison.experiment(trials, parting)
        arm = Arm()
        try:
            while not _is_screened(arm):
                outcome = trials.outcomes(experiment.repaired, arm.trials + 1)[-1]
                arm.add(outcome)
                if outcome.exact:
                    break
        except TrialsStopped as stop:
            self.is_cut_short = True
            return candidate.result(Standing.UNCHECKED, f"{where}, and {stop}", arm)
        if outcome.passed:
            return candidate.result(Standing.STILL_PASSES, where, arm)
        if arm.unjudged == arm.trials - arm.passed:
            return candidate.result(Standing.UNCHECKED, f"{where}, and then {outcome.problem}", arm)
        return self._against_control(candidate, trials, experiment, where)

    def _against_control(self, candidate: Candidate, trials: Trials, experiment: Experiment, where: str) -> PassingRun:
        undoing = Experiment(experiment.control, experiment.repaired, experiment.changes)
        rule = dataclasses.replace(self._shared.limits.rule, min_gain=_LEAST_LOSS)
        proof = PairedTest(trials, undoing, rule).run()
        self.is_cut_short |= not proof.finished
        arms = (proof.control, proof.repaired)
        if proof.verdict == "proven":
            return candidate.result(Standing.REGRESSED, where, *arms)
        if proof.verdict == "inconclusive":
            return candidate.result(Standing.UNCHECKED, f"{where}, and {proof.reason}", *arms)
        return candidate.result(Standing.NO_WORSE, where, *arms)


def _is_masked(candidate: Candidate, result: PassingRun) -> bool:
    """Say whether a run of this store fails without the change too, but in another way than with it."""
    trace = candidate.trace
    if result.status is not Standing.NO_WORSE or candidate.pin or trace.imported or trace.source is None:
        return False
    store = Store(trace.store)
    changed, control = (
        {(run.error, frozenset(facts(run.plain_output))) for run in map(store.load, arm.runs) if not run.passed}
        for arm in (result.repaired, result.control)
    )
    return bool(control) and changed.isdisjoint(control)


def _is_screened(arm: Arm) -> bool:
    """Say whether the trials so far let the run go, or call for a control."""
    failures = arm.trials - arm.passed
    return failures >= 2 or arm.passed >= PASSES_WANTED * (1 + failures)
