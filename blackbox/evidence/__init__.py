"""Claims and the ground that they rest on, and the questions that wait for a person."""

from typing import TYPE_CHECKING

from blackbox.exports import load_on_first_use

if TYPE_CHECKING:
    from blackbox.evidence.board import read_board, read_history
    from blackbox.evidence.claims import Claim, ClaimBook
    from blackbox.evidence.decisions import list_decisions, wait_for_answer
    from blackbox.evidence.drift import notice_drift
    from blackbox.evidence.edits import take_baseline, unreported_edits
    from blackbox.evidence.gate import Gate
    from blackbox.evidence.quotes import check_decisions
    from blackbox.evidence.review.flags import Flag, FlagKind
    from blackbox.evidence.review.rules import review_change
    from blackbox.evidence.setup import plan_setup, write_setup_file
    from blackbox.evidence.staleness import changed_since, check_claims, with_staleness
else:
    __getattr__ = load_on_first_use(__name__)

__all__ = [
    "Claim",
    "ClaimBook",
    "Flag",
    "FlagKind",
    "Gate",
    "changed_since",
    "check_claims",
    "check_decisions",
    "list_decisions",
    "notice_drift",
    "plan_setup",
    "read_board",
    "read_history",
    "review_change",
    "take_baseline",
    "unreported_edits",
    "wait_for_answer",
    "with_staleness",
    "write_setup_file",
]
