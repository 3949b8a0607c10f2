"""What a step says, with its ids and formatting left out, and the facts that a value holds."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from blackbox.trace.content import parsed
from blackbox.trace.links import leaves
from blackbox.trace.step import Step

_NUMBER = re.compile(r"(?<![\w.-])-?\d[\d,]*(?:\.\d+)?(?!\w|-\d)")
_NAME = re.compile(r"(?<![\w@.])(?!\d+-[a-z]+\b)(?=[\w.@-]*[\d@])(?=[\w.@-]*[A-Za-z])\w[\w.@-]*\w")
_MAX_TEXT = 50_000


def canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def said(output: dict[str, Any] | None) -> str:
    """An output in a form that is equal when it means the same. Words beside a tool call decide nothing."""
    if output and "tool_calls" in output:
        return canonical(output["tool_calls"]) if output["tool_calls"] else " ".join((output.get("text") or "").split())
    return canonical(output)


def gist(step: Step) -> tuple[str, ...]:
    asked = () if step.kind == "model" else (step.name, canonical(step.plain_input))
    return (step.kind, *asked, said(step.plain_output))


def result_of(step: Step) -> Any:
    return parsed((step.plain_output or {}).get("result"))


def fields(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each string, number, boolean and null in a JSON value, with the way to it."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value[:200]):
            yield from fields(item, (*path, key))
    else:
        yield path, value


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def facts(value: Any) -> set[float | str]:
    """The numbers and ids in a value: what cannot be reworded, and so has to come from somewhere."""
    found: set[float | str] = set()
    for leaf in leaves(value):
        if is_number(leaf):
            found.add(round(abs(leaf), 2))
        elif isinstance(leaf, str):
            text = leaf[:_MAX_TEXT]
            found |= {round(abs(float(number.replace(",", ""))), 2) for number in _NUMBER.findall(text)}
            found |= {name.lower() for name in _NAME.findall(text)}
    return found


def spelled(fact: float | str) -> str:
    return str(fact) if isinstance(fact, str) or abs(fact) > 1e300 else f"{fact:.2f}".rstrip("0").rstrip(".")
