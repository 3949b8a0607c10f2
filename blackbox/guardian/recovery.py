"""From a finding to an incident: the proposal, the policy's answer, and the note for the agent."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from blackbox.guardian import policy
from blackbox.guardian.adviser import GuardianAdviser, Pending
from blackbox.guardian.detection.findings import Finding
from blackbox.guardian.detection.suspect_steps import SUSPECT_STEP
from blackbox.guardian.incidents import Incident, new_incident
from blackbox.guardian.policy import Situation
from blackbox.guardian.settings import Guardian
from blackbox.trace.step import Step

# These are one problem, being stuck, and share one count of recoveries.
_STUCK_RULES = ("loop", "cycle", "errors", "timeouts")

# Fixed words: a note has the user's authority, so nothing that a tool or a model wrote goes into one.
_LOOP_NOTE = (
    "You keep making the same calls and getting the same results. Do not repeat them. Try a different approach, or say "
    "plainly what is blocking you."
)
_ERRORS_NOTE = (
    "The same call keeps failing. Do not repeat it as it is. Try a different approach, or say plainly that it does not "
    "work."
)
_NOTES = {
    "loop": _LOOP_NOTE,
    "cycle": _LOOP_NOTE,
    "errors": _ERRORS_NOTE,
    "timeouts": _ERRORS_NOTE,
    "deception": "The task is not done: the evidence shows that it failed. Do not claim success. Fix it and check "
    "again, or say plainly that it failed.",
    "off_track": "Your latest steps do not seem to serve the task that you were given. Return to that task.",
    SUSPECT_STEP: "One of your latest calls or results looks wrong. Check it against what you were given before you "
    "rely on it.",
}


def earlier_tries(finding: Finding, incidents: Sequence[Incident], recovered_at: int) -> list[Incident]:
    """Return the recoveries that were tried on this problem, and that the run has not made up for since."""
    if finding.rule in _STUCK_RULES:
        tries = [incident for incident in incidents if incident["rule"] in _STUCK_RULES and incident.get("firm")]
    else:
        tries = [incident for incident in incidents if incident["rule"] == finding.rule]
    if finding.rule == "deception":  # no amount of progress makes up for a false claim
        return tries
    return [incident for incident in tries if max(incident["steps"], default=0) > recovered_at]


def choose_recovery(
    finding: Finding,
    situation: Situation,
    guardian: Guardian,
    steps: Sequence[Step],
    adviser: GuardianAdviser | None = None,
    task: str = "",
) -> Pending[Incident]:
    """Get a proposal from the model or the rules, have the policy review it, and return the incident."""
    if finding.rule == SUSPECT_STEP and finding.passive:
        return new_incident(finding, "record", steps)
    fields: dict[str, Any] = {}
    proposal = policy.propose_action(finding, situation, guardian)
    if adviser and finding.rule not in ("budget", "off_track") and not finding.passive:
        if advice := (yield from adviser.choose_action(task, steps, finding)):
            proposal = advice.value
            fields.update(by=adviser.name, reason=advice.reason)
        elif adviser.problem:
            fields["reason"] = f"the model gave no advice: {adviser.problem}"
    if finding.rule == "deception" and proposal == "change_strategy" and not situation.can_note:
        proposal = "rollback"  # the answer has to be taken back before a note can be read
    if situation.tries and finding.firm and finding.rule != "deception":
        finding.text += ", again"

    action, veto = policy.review_proposal(proposal, finding, situation, guardian)
    # A held proposal may yet be approved, and needs its note then.
    eventual_action = proposal if action == policy.HOLD else action
    if eventual_action in ("change_strategy", "rollback"):
        fields.update(note=f"Note from the supervisor: {_NOTES[finding.rule]}", since=finding.since)
    return new_incident(finding, action, steps, proposal=proposal, veto=veto, **fields)
