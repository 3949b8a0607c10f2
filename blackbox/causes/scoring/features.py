"""All the evidence against each step of a run that has ended, which the ranker weighs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from blackbox.causes.normalize import is_tool_like
from blackbox.causes.scoring.evidence import Evidence, shape_of
from blackbox.causes.scoring.run_signs import RunSigns
from blackbox.causes.scoring.step_signs import StepSigns
from blackbox.causes.scoring.turns import TurnReader, add_hindsight, find_lead
from blackbox.causes.signals import Sign
from blackbox.trace.run import Trace
from blackbox.trace.transcript import new_messages


def gather_evidence(trace: Trace, passing: Sequence[Trace], more_signs: Iterable[Sign] = ()) -> dict[int, Evidence]:
    """Return the evidence by step number, for each step that a repair could change."""
    steps = trace.steps
    if not steps:
        return {}
    messages = new_messages(steps)
    step_signs, turn_reader = StepSigns(trace), TurnReader()
    evidence, turns = [], []
    for step in steps:
        found = Evidence(step_signs.read(step, messages.get(step.number, ())))
        evidence.append(found)
        if turn := turn_reader.read(step, found):
            turns.append(turn)
    add_hindsight(steps, turns, evidence)
    has_user = any(step.kind == "user" for step in steps)
    shape = shape_of(len(steps), sum(map(is_tool_like, steps)), has_user, has_lead=find_lead(turns) is not None)
    for found in evidence:
        found.shape = shape
    for sign in (*RunSigns(trace, passing).signs(), *more_signs):
        evidence[sign.step - 1].signs.append(sign)
    return {step.number: evidence[step.number - 1] for step in steps if not (step.undone or step.rebuilt)}
