"""A run as a model gets to read it: short, and without its verdict, its check or its expected answer."""

from __future__ import annotations

from typing import Any

from blackbox.trace import values
from blackbox.trace.providers import Message
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import as_text
from blackbox.trace.transcript import new_messages

# The characters that the whole run may take, and the fewest that one value is cut to.
_TOTAL_LENGTH = 60_000
_SHORTEST_VALUE = 120


def digest(trace: Trace, whole: int | None = None) -> dict[str, Any]:
    """Return the run's task, steps and ending. Long values are cut, except the output of the step `whole`."""
    # Each step has an input and an output, and so has the run.
    room = max(_SHORTEST_VALUE, _TOTAL_LENGTH // (2 * len(trace.steps) + 2))
    messages = new_messages(trace.steps)
    steps = []
    for step in trace.steps:
        entry: dict[str, Any] = {"step": step.number, "kind": step.kind, "name": step.name}
        entry["input"] = _shorten(_step_input(step, messages), room)
        entry["output"] = step.plain_output
        if step.number != whole:
            entry["output"] = _shorten(entry["output"], room)
        if step.status == "held":
            entry["held"] = "attempted, not carried out"
        steps.append(entry)
    run = {"task": _shorten(values.plain(trace.header("arguments")), room), "steps": steps}
    if trace.status == "error":
        return run | {"error": trace.error}
    return run | {"final_output": _shorten(trace.plain_output, room)}


def _step_input(step: Step, messages: dict[int, list[Message]]) -> Any:
    if step.kind != "model":
        return step.plain_input
    shown = messages[step.number]
    if step.uses:  # replies and results are shown already, as the outputs of earlier steps
        shown = [message for message in shown if message.role not in ("assistant", "tool")]
    return [{"role": message.role, "text": message.text} for message in shown]


def _shorten(value: Any, room: int) -> Any:
    text = as_text(value)
    if len(text) <= room:
        return value
    return f"{text[: room * 2 // 3]} […] {text[-room // 3 :]}"
