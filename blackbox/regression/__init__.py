"""Keeping a fixed failure fixed: pins, marked tests, the crash test, and one fix tried on many runs."""

from typing import TYPE_CHECKING

from blackbox.exports import load_on_first_use

if TYPE_CHECKING:
    from blackbox.regression.checking import FAILING_STATUSES, PinResult
    from blackbox.regression.faults import FAULT_KINDS, FaultMaker
    from blackbox.regression.fleet import fleet_trial_span
    from blackbox.regression.pins import Pin
    from blackbox.regression.recheck import recheck_claim
    from blackbox.regression.reports import describe_result, junit_report, markdown_report, markdown_review
    from blackbox.regression.reviewing import Review
    from blackbox.regression.suite import PinSuite
else:
    __getattr__ = load_on_first_use(__name__)

__all__ = [
    "FAILING_STATUSES",
    "FAULT_KINDS",
    "FaultMaker",
    "Pin",
    "PinResult",
    "PinSuite",
    "Review",
    "describe_result",
    "fleet_trial_span",
    "junit_report",
    "markdown_report",
    "markdown_review",
    "recheck_claim",
]
