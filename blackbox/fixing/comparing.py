"""One recorded run between two versions of the source, and the trials of many such runs under one budget."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from blackbox.causes.checkpoint import Checkpoint
from blackbox.causes.estimate import Estimate, TrialLimits, open_trials, require_check
from blackbox.causes.proof import Experiment
from blackbox.causes.trials import Progress, Trials
from blackbox.causes.versions import Parting, experiment_from, find_parting, survey, tools_that_read
from blackbox.engine.budget import Budget
from blackbox.runner import old_runs
from blackbox.runner.criteria import Criteria
from blackbox.runner.host import Host
from blackbox.runner.prepare import PreparedRerun
from blackbox.source.patch import SourcePatch, Tree, is_same_text
from blackbox.source.project import hash_file
from blackbox.source.recovery import RecordedSource
from blackbox.trace.run import Trace
from blackbox.trace.source import is_project_path

T = TypeVar("T")


@dataclass(frozen=True)
class Comparison:
    # The run on the source without the change, and what takes that source to the one with it.
    prepared: PreparedRerun
    patch: SourcePatch
    # By path, why a data file that has changed cannot be had as it was. Both arms have today's.
    lost: dict[str, str]

    @classmethod
    def of(cls, prepared: PreparedRerun, before: RecordedSource, proposed: SourcePatch) -> Comparison:
        """Compare the source `before` with the working tree, over which `proposed` is laid."""
        prepared.require_versions()
        spec = old_runs.on_recorded_source(prepared.recording, prepared.spec, before)
        if before.lost and not (spec.judges_anew or _has_check_in_code(prepared.recording)):
            spec = dataclasses.replace(spec, criteria=_recorded_criteria(prepared.recording))
        prepared = prepared.with_spec(dataclasses.replace(spec, notes=prepared.spec.notes))
        old, new = prepared.source, Tree(prepared.source.root, proposed)
        texts = {path: new.text(path) for path in {*before.patch.files, *proposed.files}}
        patch = SourcePatch({path: text for path, text in texts.items() if not is_same_text(text, old.text(path))})
        return cls(prepared, patch, before.lost)

    @property
    def changed(self) -> list[str]:
        return sorted({*self.patch.files, *self.lost})

    def parting(self, trials: Trials) -> Parting | None:
        """Return where the change parts from the recording. Raises `BrokenSource`."""
        return find_parting(trials, self.patch, self._readers_of_lost(trials))

    def experiment(self, trials: Trials, parting: Parting) -> Experiment:
        experiment = experiment_from(trials, self.patch, parting)
        # What such a tool gave when it was recorded is all that is left of the old file.
        control = dataclasses.replace(experiment.control, stale=parting.stale - self._readers_of_lost(trials))
        return dataclasses.replace(experiment, control=control)

    def added_files(self, trials: Trials) -> dict[str, str | None]:
        """Return the hash of each file that the change brings in, such as a new module. No patch holds those."""
        added = _files_of(survey(trials, self.patch)) - _files_of(trials.recording) - set(self.patch.files)
        return {path: hash_file(str(trials.source.root / path)) for path in sorted(added)}

    def files_the_check_may_read(self, trials: Trials) -> list[str]:
        """Return the lost files that no tool has read, if the run's check is code that may take answers from them."""
        if self.prepared.spec.judges_anew or not _has_check_in_code(trials.recording):
            return []
        return [path for path in self.lost if not tools_that_read(trials, [path])]

    def _readers_of_lost(self, trials: Trials) -> frozenset[str]:
        return frozenset(tools_that_read(trials, self.lost))


def _files_of(run: Trace) -> set[str]:
    ground = run.ground or {}
    return set(filter(is_project_path, [*ground.get("code", ()), *ground.get("files", ())]))


def _has_check_in_code(recording: Trace) -> bool:
    return bool((recording.header("origin") or {}).get("check")) and not recording.marked_criteria


def _recorded_criteria(recording: Trace) -> Criteria:
    """Return the expected value as the run has it, since its script may take today's from a file that was not kept."""
    return Criteria.from_json(recording.marked_criteria or recording.header("criteria") or {})


class SharedTrials:
    """Opens the trials of one run after another. It counts them together, and keeps them together if cut short."""

    def __init__(self, limits: TrialLimits, budget: Budget, *, has_estimate: bool) -> None:
        # The user hears of no progress before the estimate.
        self.has_estimate = has_estimate
        self.limits = limits
        self.budget = budget
        self._count = 0
        # The change's own arms stay in view while the passing runs are checked.
        self._arms: dict[str, dict[str, int]] | None = None
        self._checkpoints: list[Checkpoint] = []

    def run(self, comparison: Comparison, action: Callable[[Trials], T], *, kept: bool = True) -> T:
        """Call `action` with the run's trials. Unless they are `kept`, a later call does not continue from them."""
        prepared = comparison.prepared
        limits = dataclasses.replace(self.limits, progress=self.report)
        lost = [hash_file(str(prepared.source.root / path)) for path in sorted(comparison.lost)]

        def in_host(host: Host) -> T:
            require_check(prepared.recording, host)
            with open_trials(prepared, host, limits, self.budget, ["verify", comparison.patch.key, lost]) as trials:
                trials.checkpoint.rest_on(comparison.added_files(trials) or None)
                result = action(trials)
            self._count += trials.count
            if kept:
                self._checkpoints.append(trials.checkpoint)
            return result

        prepared.preload_sdks()
        return prepared.with_host(in_host)

    def report(self, update: Estimate | Progress) -> None:
        if isinstance(update, Estimate):
            self.has_estimate = True
            self.limits.report(update)
        elif self.has_estimate:
            self._arms = update.arms or self._arms
            self.limits.report(dataclasses.replace(update, trials=self._count + update.trials, arms=self._arms))

    def close(self, *, finished: bool) -> None:
        for checkpoint in self._checkpoints:
            if finished:
                checkpoint.clear()
            else:
                checkpoint.save()
