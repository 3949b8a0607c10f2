"""Finding where runs differ, and which step caused a failure."""

from typing import TYPE_CHECKING

from blackbox.exports import load_on_first_use

if TYPE_CHECKING:
    from blackbox.causes.diagnosis import USUAL_TRIALS, default_call_limit
    from blackbox.causes.diff import Diff, StepPair, aligned_with, compare_runs, compare_steps
    from blackbox.causes.doctor import Gap, find_gaps
    from blackbox.causes.estimate import Estimate, TrialLimits, forecast
    from blackbox.causes.keeping import later_attempt, quotes_of, standing_proofs
    from blackbox.causes.ranking import passing_runs, rank_suspects
    from blackbox.causes.request_diff import MessageChange, RequestDiff, compare_requests
    from blackbox.causes.retraining import Training, retrain
    from blackbox.causes.scoring.checker import StepCheck, check_steps
    from blackbox.causes.scoring.weights import undo_training
    from blackbox.causes.sequential import StoppingRule, wilson_interval
    from blackbox.causes.signals import same_input
    from blackbox.causes.similar import FailureFingerprint, group_failures, look_alikes, proven_repairs
else:
    __getattr__ = load_on_first_use(__name__)

__all__ = [
    "USUAL_TRIALS",
    "Diff",
    "Estimate",
    "FailureFingerprint",
    "Gap",
    "MessageChange",
    "RequestDiff",
    "StepCheck",
    "StepPair",
    "StoppingRule",
    "Training",
    "TrialLimits",
    "aligned_with",
    "check_steps",
    "compare_requests",
    "compare_runs",
    "compare_steps",
    "default_call_limit",
    "find_gaps",
    "forecast",
    "group_failures",
    "later_attempt",
    "look_alikes",
    "passing_runs",
    "proven_repairs",
    "quotes_of",
    "rank_suspects",
    "retrain",
    "same_input",
    "standing_proofs",
    "undo_training",
    "wilson_interval",
]
