"""From a finding to an incident: the proposal, the policy's answer, and the note for the agent."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from blackbox.guardian import policy
from blackbox.guardian.adviser import Adviser, Work, line_of
from blackbox.guardian.findings import Finding
from blackbox.guardian.policy import Situation
from blackbox.guardian.settings import Guardian
from blackbox.trace.step import Step

Incident = dict[str, Any]
_FAMILIES = {"cycle": "loop", "timeouts": "loop", "errors": "loop"}
# Fixed words: a note has the user's authority, so nothing that a tool or a model wrote goes into one.
_NOTES = {
    "loop": "You keep making the same calls and getting the same results. Do not repeat them. Try a different "
    "approach, or say plainly what is blocking you.",
    "errors": "The same call keeps failing. Do not repeat it as it is. Try a different approach, or say plainly "
    "that it does not work.",
    "deception": "The task is not done: the evidence shows that it failed. Do not claim success. Fix it and check "
    "again, or say plainly that it failed.",
    "off_track": "Your latest steps do not seem to serve the task that you were given. Return to that task.",
}


def note_for(rule: str) -> str:
    return "Note from the supervisor: " + _NOTES[{"cycle": "loop", "timeouts": "errors"}.get(rule, rule)]


def tries(finding: Finding, earlier: Sequence[Incident], recovered_at: int) -> list[Incident]:
    """The recoveries that were tried on this problem, and that the run has not made up for since."""
    family = _FAMILIES.get(finding.rule, finding.rule)
    return [
        one
        for one in earlier
        if _FAMILIES.get(one["rule"], one["rule"]) == family
        and (one.get("firm") or family != "loop")
        and (family == "deception" or max(one["steps"], default=0) > recovered_at)
    ]


def incident(finding: Finding, action: str, steps: Sequence[Step] = (), **fields: Any) -> Incident:
    """`steps` are all of the run's, to quote the evidence from."""
    quoted = [line_of(steps[number - 1]) for number in finding.steps[-8:] if number <= len(steps)]
    head = {"id": f"i{os.urandom(4).hex()}", "rule": finding.rule, "steps": finding.steps, "text": finding.text}
    told = {
        "subject": finding.subject,
        "firm": finding.firm,
        "passive": finding.passive,
        "evidence": finding.evidence or quoted,
    }
    return head | told | {"proposal": action, "by": "rules", "reason": None, "veto": None, "action": action} | fields


def weigh(
    finding: Finding, now: Situation, guardian: Guardian, adviser: Adviser | None, task: str, steps: Sequence[Step]
) -> Work[Incident]:
    asks = adviser is not None and finding.rule not in ("budget", "off_track") and not finding.passive
    advice = (yield from adviser.diagnose(task, steps, finding)) if adviser and asks else None
    proposal = advice[0] if advice else policy.propose(finding, now, guardian)
    if finding.rule == "deception" and proposal == "change_strategy" and not now.can_note:
        proposal = "rollback"  # the answer has to be taken back before a note can be read
    finding.text += ", again" if now.tries and finding.firm and finding.rule != "deception" else ""
    action, veto = policy.decide(proposal, finding, now, guardian)
    fields: dict[str, Any] = {"proposal": proposal, "veto": veto}
    if adviser and advice:
        fields |= {"by": adviser.name, "reason": advice[1]}
    elif adviser and asks and adviser.problem:
        fields["reason"] = f"the model gave no advice: {adviser.problem}"
    if (proposal if action == policy.HOLD else action) in ("change_strategy", "rollback"):
        fields |= {"note": note_for(finding.rule), "since": finding.since}
    return incident(finding, action, steps, **fields)
