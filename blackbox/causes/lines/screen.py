"""A few trials that say whether a guess is worth a test. They go into no verdict."""

from __future__ import annotations

from blackbox.causes.jobs import Job, Outcome
from blackbox.causes.normalize import facts
from blackbox.causes.trials import Trials

_FAILURES_TO_CLEAR = 2


def count_passes(trials: Trials, job: Job, enough: int) -> int:
    """Run trials until `enough` have passed or two have failed. A first that fails just as the run did is final."""
    passes = failures = 0
    while passes < enough and failures < _FAILURES_TO_CLEAR:
        outcome = trials.outcomes(job, passes + failures + 1)[-1]
        if outcome.passed:
            passes += 1
        elif outcome.exact or (not passes and _fails_alike(trials, outcome)):
            break
        else:
            failures += 1
    return passes


def _fails_alike(trials: Trials, outcome: Outcome) -> bool:
    """Say whether a trial ended as the recording did, or at least with the same figures."""
    if outcome.run is None:
        return False
    recorded, trial = trials.recording, trials.trace(outcome)
    if (trial.error, trial.plain_output) == (recorded.error, recorded.plain_output):
        return True
    return bool(facts(recorded.plain_output)) and facts(trial.plain_output) == facts(recorded.plain_output)
