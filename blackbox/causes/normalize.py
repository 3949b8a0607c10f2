"""Steps and values in forms that can be compared: without ids and formatting, or as the facts that they hold."""

from __future__ import annotations

import functools
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from blackbox.trace.content import parse_if_json
from blackbox.trace.copies import is_number
from blackbox.trace.links import json_leaves
from blackbox.trace.step import Step

_NUMBER = re.compile(r"(?<![\w.-])-?\d[\d,]*(?:\.\d+)?(?!\w|-\d)")
_IDENTIFIER = re.compile(r"(?<![\w@.])(?!\d+-[a-z]+\b)(?=[\w.@-]*[\d@])(?=[\w.@-]*[A-Za-z])\w[\w.@-]*\w")
_MAX_TEXT = 50_000
_MAX_ITEMS = 200
# A number or an identifier. It cannot be reworded, so it has to come from somewhere.
Fact = float | str
# The keys and indexes that lead to a value inside JSON.
FieldPath = tuple[Any, ...]


def canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def normalize_output(output: dict[str, Any] | None) -> str:
    """Return a key for comparing outputs. Text beside a tool call is ignored."""
    if not output or "tool_calls" not in output:
        return canonical(output)
    if output["tool_calls"]:
        return canonical(output["tool_calls"])
    return " ".join((output.get("text") or "").split())


def normalize_step(step: Step) -> tuple[str, ...]:
    """Return a key for comparing steps: a model's output, or a tool's call and its output."""
    output = normalize_output(step.plain_output)
    if step.kind == "model":
        return step.kind, output
    return step.kind, step.name, canonical(step.plain_input), output


def is_tool_like(step: Step) -> bool:
    """Say whether the step is a call of a tool or a service, and not a turn of a model or a person."""
    return step.kind not in ("model", "user")


def result_of(step: Step) -> Any:
    """Return a tool's result, parsed if it is JSON in a string."""
    return parse_if_json((step.plain_output or {}).get("result"))


def sampled_result(step: Step) -> Any:
    """Return `result_of` the step, but only a sample of a large one."""
    return parse_if_json((step.sampled_output or {}).get("result"))


def fields(value: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    """Yield each string, number, boolean and null in a JSON value, with the path to it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from fields(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value[:_MAX_ITEMS]):
            yield from fields(item, (*path, index))
    else:
        yield path, value


def facts(value: Any) -> set[Fact]:
    """Return the numbers and identifiers in a value."""
    found: set[Fact] = set()
    for leaf in json_leaves(value):
        if is_number(leaf):
            found.add(round(abs(leaf), 2))
        elif isinstance(leaf, str):
            found |= _facts_in_text(leaf[:_MAX_TEXT])
    return found


# A tool's result is read again at once, in the next request.
@functools.lru_cache(maxsize=16)
def _facts_in_text(text: str) -> frozenset[Fact]:
    # A plain word holds no fact, and most of a text is those.
    text = " ".join(itertools.filterfalse(str.isalpha, text.split()))
    numbers = (round(abs(float(number.replace(",", ""))), 2) for number in _NUMBER.findall(text))
    return frozenset([*numbers, *(name.lower() for name in _IDENTIFIER.findall(text))])


def format_fact(fact: Fact) -> str:
    if isinstance(fact, str) or abs(fact) > 1e300:
        return str(fact)
    return f"{fact:.2f}".rstrip("0").rstrip(".")
