"""Whether passing runs need a sentence. Leaving such a sentence out only trades one failure for others."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence

from blackbox.causes.estimate import TrialLimits, missing_check_message, open_trials
from blackbox.causes.jobs import Job
from blackbox.causes.lines.lead import changeable_steps, job_from
from blackbox.causes.signals import same_input
from blackbox.causes.trials import Trials
from blackbox.engine.rewrites import AnyRewrite
from blackbox.runner.criteria import Criteria
from blackbox.runner.host import Host
from blackbox.runner.prepare import PreparedRerun
from blackbox.trace.errors import BlackboxError
from blackbox.trace.providers import WRITABLE
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

_RUNS = 3
_TRIALS = 3


class PassingRuns:
    def __init__(self, prepared: PreparedRerun, limits: TrialLimits, trials: Trials, runs: Sequence[Trace]) -> None:
        # Each is judged as it was recorded. The user's criteria are about the failure.
        self._spec = dataclasses.replace(prepared.spec, criteria=Criteria(), check_text=None)
        self._limits = dataclasses.replace(limits, progress=lambda _: trials.report_progress())
        self._trials = trials
        self._runs = [run for run in runs if not (run.imported or same_input(run, trials.recording))]

    def broken_by(self, rewrite: AnyRewrite) -> Trace | None:
        """Return a run with another input that fails every time with the rewrite, and mostly passes without it."""
        self._trials.doing = "checking that passing runs can do without it"
        starts = [(run, start) for run in self._runs if (start := _first_rewritten(run, rewrite))]
        for run, start in starts[:_RUNS]:
            with contextlib.suppress(BlackboxError):  # today's code may not be able to follow it
                if self._breaks(PreparedRerun(run, self._spec), start, rewrite):
                    return run
        return None

    def _breaks(self, prepared: PreparedRerun, start: Step, rewrite: AnyRewrite) -> bool:
        def run_trials(host: Host) -> bool:
            if missing_check_message(prepared.recording, host):
                return False
            with open_trials(prepared, host, self._limits, self._trials.budget, rewrite.to_json()) as trials:
                trials.follow_recording(up_to=start)
                return _always_fails(trials, job_from(start, [rewrite])) and _mostly_passes(trials, job_from(start))

        return prepared.with_host(run_trials)


def _first_rewritten(run: Trace, rewrite: AnyRewrite) -> Step | None:
    for step in changeable_steps(run, "model"):
        params = step.request.params()
        if step.api in WRITABLE and rewrite.request(step.api, params, ()) != params:
            return step
    return None


def _always_fails(trials: Trials, job: Job) -> bool:
    return all(trials.outcomes(job, count)[-1].passed is False for count in range(1, _TRIALS + 1))


def _mostly_passes(trials: Trials, job: Job) -> bool:
    return 2 * sum(outcome.passed is True for outcome in trials.outcomes(job, _TRIALS)) > _TRIALS
