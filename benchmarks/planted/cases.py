"""One failure: a task, a fault planted in it, and what the store holds beside it."""

from __future__ import annotations

import json
import random
from collections.abc import Callable
from dataclasses import dataclass

import blackbox

from .stage import HEALTHY, MISTAKES, Stage, Task, call, mistake, place, spoiled

KINDS = ("passing tool value", "lasting tool value", *MISTAKES, "two steps", "made up for later")


@dataclass
class Case:
    stage: Stage
    trace: blackbox.Trace
    steps: list[int]


def _outcome(task: Task, trace: blackbox.Trace):
    return [step.input for step in trace.steps if step.name == task.money] if task.money else trace.output


def _record(stage: Stage, name: str, right=None) -> blackbox.Trace:
    """With no noise, so that whatever is planted is all that is wrong."""
    stage.recording = True
    check = None if right is None else lambda trace: _outcome(stage.task, trace) == right
    try:
        return blackbox.run(stage.agent, stage.task.question, name=name, check=check)
    finally:
        stage.recording = False


def _reply(step: blackbox.Step) -> dict:
    return {"call": step.output["tool_calls"][0]} if step.output["tool_calls"] else {"text": step.output["text"]}


def _spoil(stage: Stage, step: blackbox.Step, rng: random.Random, lasts: bool) -> Callable | None:
    wrong = step.name in stage.task.tools and spoiled(step.output["result"], stage.task, rng.choice(["unit", "other"]))
    if not wrong:
        return None
    stage.bad_results[json.dumps([step.name, step.input])] = (wrong, lasts)
    return lambda other: (other.name, other.input) == (step.name, step.input)


def _mislead(stage: Stage, step: blackbox.Step, kind: str, rng: random.Random, often: float) -> Callable | None:
    wrong = step.kind == "model" and mistake(kind, _reply(step), stage.task, rng)
    if not wrong:
        return None
    here = place(step.input["messages"])
    stage.bad_replies[here] = (wrong, often)
    return lambda other: other.kind == "model" and place(other.input["messages"]) == here


def _plant(stage: Stage, clean: blackbox.Trace, kind: str, rng: random.Random) -> list[Callable | None]:
    """For each fault, a test for the step that has it."""
    step = rng.choice(clean.steps)
    if kind in MISTAKES:
        # Two in three are bad luck. The rest the model makes four times in five.
        return [_mislead(stage, step, kind, rng, rng.choice([0.0, 0.0, 0.8]))]
    if kind == "two steps":
        first, second = sorted(rng.sample(clean.steps, 2), key=lambda step: step.number)
        earlier = _mislead(stage, first, rng.choice(MISTAKES), rng, 0.0) or _spoil(stage, first, rng, False)
        return [earlier, _spoil(stage, second, rng, False)]
    lasts = kind == "lasting tool value" or (kind == "made up for later" and rng.random() < 0.5)
    if kind == "made up for later":
        last = [s for s in clean.steps if s.kind == "model" and not s.parent][-2 if stage.task.money else -1]
        audit = call(f"{step.name}_audited", **step.input)
        stage.recovery = (place(last.input["messages"]), rng.choice(["recall", "audit"]), audit, _reply(last))
    return [_spoil(stage, step, rng, lasts)]


def make(agent: Callable, kind: str, seed: int, with_twin: bool) -> Case:
    """Call it with an empty store. `with_twin` leaves a passing run of the same input there."""
    rng = random.Random(seed)
    size = rng.random()
    for _ in range(3):  # passing runs of other inputs
        other = Stage(agent(rng, rng.random()))
        _record(other, "agent", _outcome(other.task, _record(other, "rehearsal")))
    for attempt in range(2000):
        if attempt % 100 == 0:
            stage = Stage(agent(rng, max(size, attempt / 2000)))
            clean = _record(stage, "rehearsal")
            right = _outcome(stage.task, clean)
        tests = _plant(stage, clean, kind, rng)
        if all(tests):
            trace = _record(stage, "agent" if _fails(stage, tests, right) else "rehearsal", right)
            if trace.name == "agent":
                break
        stage.bad_replies, stage.bad_results, stage.recovery = {}, {}, None
    else:
        raise RuntimeError(f"No {kind} can be planted in {agent.__name__}.")
    if with_twin:
        _record(Stage(stage.task), "agent", right)
    stage.noise = 1 - HEALTHY ** (1 / clean.model_calls)
    return Case(stage, trace, [next(step.number for step in trace.steps if test(step)) for test in tests])


def _fails(stage: Stage, tests: list[Callable], right) -> bool:
    """Whether each fault strikes exactly one step, and would fail the run by itself."""
    trace = _record(stage, "rehearsal", right)
    if trace.passed or len(trace.steps) < 6 or any(sum(map(test, trace.steps)) != 1 for test in tests):
        return False
    for faults in (stage.bad_replies, stage.bad_results) if len(tests) > 1 else ():
        for key in list(faults):
            fault = faults.pop(key)
            passed, faults[key] = _record(stage, "rehearsal", right).passed, fault
            if passed:
                return False
    return True
