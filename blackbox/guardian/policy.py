"""What is done about a finding. These are pure functions, and nothing else decides."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from blackbox.guardian.findings import Finding
from blackbox.guardian.settings import Guardian

ACTIONS = ("continue", "retry_with_backoff", "change_strategy", "rollback", "stop")
# The run ends, and waits for a person to approve the proposal.
HOLD = "hold"
Means = Literal["safe", "needs a person"] | None


@dataclass(frozen=True)
class Situation:
    # How many recoveries were tried on this problem.
    tries: int = 0
    can_note: bool = False
    # Whether each can be done at all, and then whether a person has to agree.
    retry: Means = None
    rollback: Means = None


def propose(finding: Finding, now: Situation, guardian: Guardian) -> str:
    """What the rules advise. They never ask for a rollback that would need a person."""
    if finding.passive:
        return "continue"
    if finding.firm and now.tries >= guardian.recoveries:
        return "stop"
    order = ["retry_with_backoff", "change_strategy", "rollback"]
    if finding.firm and now.tries:
        order = ["rollback", "change_strategy", "retry_with_backoff"]
    for action in order:
        if _objection(action, finding, now, guardian) is None and (action != "rollback" or now.rollback == "safe"):
            return action
    return "stop" if _objection("continue", finding, now, guardian) else "continue"


def decide(proposal: str, finding: Finding, now: Situation, guardian: Guardian) -> tuple[str, str | None]:
    """The action, and why the proposal was vetoed if it was."""
    veto = _objection(proposal, finding, now, guardian)
    if veto and finding.firm:
        return "stop", veto
    # Evidence that is not firm stops nothing, whatever is proposed.
    action = propose(finding, now, guardian) if veto else proposal
    if {"retry_with_backoff": now.retry, "rollback": now.rollback}.get(action) == "needs a person":
        why = "retrying a payment" if action == "retry_with_backoff" else "rolling back over a finished write"
        return HOLD, f"{why} needs a person"
    return action, veto


def _objection(action: str, finding: Finding, now: Situation, guardian: Guardian) -> str | None:
    if action == "stop":
        return None if finding.firm else "the evidence is too weak for a stop"
    if action not in ACTIONS:
        return "it is no known action"
    if finding.rule == "budget":
        return "a budget is not negotiable"
    if action == "continue" and not finding.firm:
        return None
    if now.tries >= guardian.recoveries and (finding.firm or action != "retry_with_backoff"):
        return f"the {guardian.recoveries} recoveries that one problem may have are used up"
    if action == "continue":
        return "a false claim cannot stand" if finding.rule == "deception" else None
    if action not in guardian.recover:
        return "the settings do not allow it"
    if action == "retry_with_backoff":
        return None if now.retry else "there is no failed call that is safe to make again"
    if action == "change_strategy":
        return None if now.can_note else "there is no model call to add a note to"
    if not finding.firm:
        return "the evidence is too weak for a rollback"
    return None if now.rollback else "the run cannot be taken back to a good step"
