"""A run as a model gets to read it: short, and without its verdict, its check or its expected answer."""

from __future__ import annotations

from typing import Any

from blackbox.trace import values
from blackbox.trace.run import Trace
from blackbox.trace.text import as_text
from blackbox.trace.transcript import new_messages

_ROOM = 60_000


def digest(trace: Trace, whole: int | None = None) -> dict[str, Any]:
    """Long values are cut, except the output of the step `whole`."""
    room = max(120, _ROOM // (2 * len(trace.steps) + 2))

    def fit(value: Any) -> Any:
        text = as_text(value)
        return value if len(text) <= room else f"{text[: room * 2 // 3]} […] {text[-room // 3 :]}"

    fresh, steps = new_messages(trace.steps), []
    for step in trace.steps:
        given: Any = step.plain_input if step.kind != "model" else None
        if step.kind == "model":
            shown = [m for m in fresh[step.number] if not step.uses or m.role not in ("assistant", "tool")]
            given = [{"role": message.role, "text": message.text} for message in shown]
        output = step.plain_output if step.number == whole else fit(step.plain_output)
        entry = {"step": step.number, "kind": step.kind, "name": step.name, "input": fit(given), "output": output}
        steps.append(entry | ({"held": "attempted, not carried out"} if step.status == "held" else {}))
    ending = {"error": trace.error} if trace.status == "error" else {"final_output": fit(trace.plain_output)}
    return {"task": fit(values.plain(trace.header("arguments"))), "steps": steps} | ending
