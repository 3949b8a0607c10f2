"""What is done about a finding. These are pure functions, and nothing else decides.

An action is first proposed, by the guardian's model or else by `propose_action`. Then `review_proposal` lets it stand
or vetoes it. So whatever a model says, it cannot stop a run on weak evidence, talk its way past a budget, or repeat a
payment without a person.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from blackbox.guardian.detection.findings import Finding, is_transient, was_rejected
from blackbox.guardian.settings import Guardian
from blackbox.trace.step import Step

ACTIONS = ("continue", "retry_with_backoff", "change_strategy", "rollback", "stop")
# The run ends, and waits for a person to approve the proposal.
HOLD = "hold"
LONGEST_BACKOFF = 60.0
_MILDEST_FIRST = ("retry_with_backoff", "change_strategy", "rollback")


class Feasibility(Enum):
    """Whether a retry or a rollback can be done."""

    IMPOSSIBLE = auto()
    SAFE = auto()
    NEEDS_APPROVAL = auto()


@dataclass(frozen=True)
class Situation:
    """What can be done about a problem right now."""

    # How many recoveries were tried on it already.
    tries: int = 0
    # A model call is still to come, to which a note can be added.
    can_note: bool = False
    retry: Feasibility = Feasibility.IMPOSSIBLE
    rollback: Feasibility = Feasibility.IMPOSSIBLE


class ReviewedAction(NamedTuple):
    action: str
    # Why the action is not the one that was proposed.
    veto: str | None = None


def propose_action(finding: Finding, situation: Situation, guardian: Guardian) -> str:
    """Return what the rules advise: the mildest recovery, or the strongest once a recovery has failed."""
    if finding.passive:
        return "continue"
    if finding.firm and situation.tries >= guardian.recoveries:
        return "stop"
    candidates = list(_MILDEST_FIRST)
    if finding.firm and situation.tries:
        candidates.reverse()
    if situation.rollback is not Feasibility.SAFE:  # the rules never trouble a person for one
        candidates.remove("rollback")
    for action in (*candidates, "continue"):
        if _objection(action, finding, situation, guardian) is None:
            return action
    return "stop"


def review_proposal(proposal: str, finding: Finding, situation: Situation, guardian: Guardian) -> ReviewedAction:
    """Return the action to take. A veto stops the run if the evidence is firm, and otherwise leaves it to the rules."""
    action = proposal
    if veto := _objection(proposal, finding, situation, guardian):
        if finding.firm:
            return ReviewedAction("stop", veto)
        action = propose_action(finding, situation, guardian)
    if action == "retry_with_backoff" and situation.retry is Feasibility.NEEDS_APPROVAL:
        return ReviewedAction(HOLD, "retrying a payment needs a person")
    if action == "rollback" and situation.rollback is Feasibility.NEEDS_APPROVAL:
        return ReviewedAction(HOLD, "rolling back over a finished write needs a person")
    return ReviewedAction(action, veto)


def _objection(action: str, finding: Finding, situation: Situation, guardian: Guardian) -> str | None:
    """Return why the action may not be taken, or None if it may."""
    if action == "stop":
        return None if finding.firm else "the evidence is too weak for a stop"
    if action not in ACTIONS:
        return "it is no known action"
    if finding.rule == "budget":
        return "a budget is not negotiable"
    if action == "continue" and not finding.firm:
        return None
    # The retry of one failed call has a count of its own, the setting `retries`.
    if situation.tries >= guardian.recoveries and (finding.firm or action != "retry_with_backoff"):
        return f"the {guardian.recoveries} recoveries that one problem may have are used up"
    if action == "continue":
        return "a false claim cannot stand" if finding.rule == "deception" else None
    if action not in guardian.recover:
        return "the settings do not allow it"
    if action == "retry_with_backoff" and situation.retry is Feasibility.IMPOSSIBLE:
        return "there is no failed call that is safe to make again"
    if action == "change_strategy" and not situation.can_note:
        return "there is no model call to add a note to"
    if action == "rollback" and not finding.firm:
        return "the evidence is too weak for a rollback"
    if action == "rollback" and situation.rollback is Feasibility.IMPOSSIBLE:
        return "the run cannot be taken back to a good step"
    return None


def retry_feasibility(step: Step, error: str) -> Feasibility:
    """Say whether a live call that failed may be made again. A write may, only if it surely did not happen."""
    if not is_transient(error) or step.effect == "local":
        return Feasibility.IMPOSSIBLE
    if step.effect == "money":
        return Feasibility.NEEDS_APPROVAL
    if step.effect == "write" and not was_rejected(error):
        return Feasibility.IMPOSSIBLE
    return Feasibility.SAFE


def backoff_seconds(guardian: Guardian, retries_so_far: int) -> float:
    return float(min(guardian.backoff * 2 ** min(retries_so_far, 30), LONGEST_BACKOFF))
