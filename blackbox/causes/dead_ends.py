"""Finding out early that the trials of an import can only be held, since the loop cannot run the tools they call.

A proof needs a control that can be judged, and a control asks every later model step afresh. So if the model, asked
again for its last reply, always calls such a tool, no earlier step can be proven either. A few probes show that.
"""

from __future__ import annotations

from blackbox.causes.jobs import Job
from blackbox.causes.probes import Probes
from blackbox.causes.trials import OnlyHeld, Trials
from blackbox.engine.edits import Edit
from blackbox.runner.tool_loop.layout import answers_user, is_chat
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

_PROBES_TO_GIVE_UP = 3


def require_way_through(trials: Trials, probes: Probes) -> None:
    """Raise `OnlyHeld` if the model is held at every place where a trial could end."""
    endings = _last_replies(trials.recording)
    if trials.rests_on != "loop" or not endings:
        return
    trials.doing = "seeing whether a trial can end without tools"
    if all(is_dead_end(trials, probes, step, _PROBES_TO_GIVE_UP) for step in reversed(endings)):
        raise OnlyHeld(trials.holds.advice())


def is_dead_end(trials: Trials, probes: Probes, step: Step, samples: int) -> bool:
    """Say whether so many fresh replies of the step are all held, at a call that the check cannot judge."""
    for count in range(1, samples + 1):
        replies = probes.ask(step, count)
        if len(replies) < count or not probes.outcomes(step, count)[-1].held:
            return False
        # With the reply put in, the trial is held before it asks any model, so it is free.
        (outcome,) = trials.outcomes(Job((Edit.like(step, replies[-1]),), purpose="dead end"), 1)
        if not outcome.is_held_unjudged:
            return False
        trials.holds.note(outcome)
    return True


def _last_replies(recording: Trace) -> list[Step]:
    """Return the last model step before each turn of the user, where a trial stops too, and the last of all."""
    by_turn: dict[int, Step] = {}
    turn = 0
    for step in recording.steps:
        if step.kind == "user" or answers_user(step):
            turn += 1
        if is_chat(step) and step.parent is None:
            by_turn[turn] = step
    return list(by_turn.values())
