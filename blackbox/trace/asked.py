"""Which call of a model each tool step answers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from blackbox.trace.providers import ToolCall
from blackbox.trace.step import Step


class Pairing(NamedTuple):
    answered: dict[Step, ToolCall]
    # The calls that no step has answered yet, oldest first.
    waiting: list[ToolCall]


def pair_calls(steps: Sequence[Step]) -> Pairing:
    pairing = Pairing({}, [])
    for step in steps:
        if step.kind == "model" and step.status == "done":
            pairing.waiting.extend(_calls_of(step))
        elif step.kind == "tool" and (call := likeliest_call(pairing.waiting, step.name, step.plain_input)):
            pairing.waiting.remove(call)
            pairing.answered[step] = call
    return pairing


@functools.lru_cache(maxsize=512)
def _calls_of(step: Step) -> list[ToolCall]:
    return step.reply.tool_calls


def likeliest_call(waiting: list[ToolCall], tool: str, arguments: dict[str, Any]) -> ToolCall | None:
    """Return the oldest of the tool's waiting calls that agrees best with these arguments."""
    calls = [call for call in waiting if call.name == tool]
    return max(calls, key=lambda call: agreement(call.arguments, arguments), default=None)


def agreement(requested: Any, arguments: dict[str, Any]) -> int:
    """Count the requested arguments that the call has, less those that it has not."""
    if not isinstance(requested, dict):
        return 0
    return sum(1 if arguments.get(name) == value else -1 for name, value in requested.items())
