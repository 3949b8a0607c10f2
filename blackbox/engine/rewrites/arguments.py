"""Giving a tool the values that the agent's code changed on the way to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from blackbox.engine.rewrites.base import Params, Rewrite
from blackbox.trace.asked import likeliest_call, pair_calls
from blackbox.trace.copies import holds, is_altered_number, is_number, leaves_of, missing_from, numbers_in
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
        given = arguments.get(self.name)
        sources = [*(step.plain_output for step in reversed(earlier)), self.inputs]
        original = _original_of(given, sources)
        return arguments if original is None else arguments | {self.name: original}


def _original_of(given: Any, sources: list[Any]) -> Any:
    """Return the value that `given` is an altered copy of, looking no further back than a source which has it."""
    for source in sources:
        if is_number(given):
            numbers = numbers_in(source)
            if given in numbers:
                return None
            originals: list[Any] = [number for number in numbers if is_altered_number(given, number)]
        elif isinstance(given, str) and given.strip():
            texts = [leaf.strip() for leaf in leaves_of(source) if isinstance(leaf, str)]
            if given.strip() in texts:
                return None
            originals = [text for text in texts if _is_altered_text(given.strip(), text)]
        else:
            return None
        if originals:
            return originals[0]
    return None


def _is_altered_text(text: str, original: str) -> bool:
    return original.lower().startswith(text.lower()) or (original.endswith(text) and 2 * len(text) > len(original))
