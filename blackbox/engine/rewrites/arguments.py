"""Giving a tool the values that the agent's code changed on the way to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from blackbox.engine.rewrites.base import Params, Rewrite, given_by
from blackbox.trace.asked import likeliest_call, pair_calls
from blackbox.trace.copies import holds, missing_from, original_of
from blackbox.trace.step import Step
from blackbox.trace.text import as_text


class AskedArguments(Rewrite, frozen=True):
    """Calls a tool with an argument as the model wrote it."""

    tool: str
    name: str

    def arguments(self, tool: str, arguments: Params, earlier: Sequence[Step]) -> Params:
        if tool != self.tool:
            return arguments
        call = likeliest_call(pair_calls(earlier).waiting, tool, arguments)
        if call is None or not isinstance(call.arguments, dict) or self.name not in call.arguments:
            return arguments
        asked = call.arguments[self.name]
        # A framework may pack the model's arguments into one object, and parse or complete them.
        given = arguments.get(self.name, arguments)
        if not _differs(asked, given, is_packed=self.name not in arguments):
            return arguments
        return arguments | {self.name: asked}


def _differs(asked: Any, given: Any, *, is_packed: bool) -> bool:
    if is_packed or isinstance(asked, dict | list):
        return bool(missing_from(as_text(given), asked))
    if asked is None or asked == given:
        return False
    if isinstance(asked, str) and isinstance(given, str):
        return not given.startswith(f"{asked}T00:00")  # a date that was parsed
    return not (holds(as_text(given), asked) and holds(as_text(asked), given))


class PipedArguments(Rewrite, frozen=True):
    """Calls a tool that no model asked for with the value that an argument seems to have been made from."""

    tool: str
    name: str
    # What the agent was called with.
    inputs: Any = None

    def arguments(self, tool: str, arguments: Params, earlier: Sequence[Step]) -> Params:
        if tool != self.tool or likeliest_call(pair_calls(earlier).waiting, tool, arguments):
            return arguments
        original = original_of(arguments.get(self.name), self.name, [*given_by(earlier), self.inputs])
        return arguments if original is None else arguments | {self.name: original}
