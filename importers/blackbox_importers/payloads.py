"""Values as exports write them: JSON inside strings, Python's own spelling, wrapped arguments and wrapped results."""

from __future__ import annotations

import ast
import contextlib
import warnings
from typing import Any

import msgspec

from blackbox.trace.content import MAX_DEPTH, dumps, is_too_deep, loads, parse_if_json
from blackbox_importers.files.limits import TOO_DEEP, BrokenInput
from blackbox_importers.spans import mapping

_MAX_REPR = 200_000
_MAX_QUOTINGS = 3


def unquote(value: Any) -> Any:
    """Decode text that was encoded as JSON once too often. Return anything else as it is."""
    for _ in range(_MAX_QUOTINGS):
        if not (isinstance(value, str) and value[:1] == '"' == value[-1:]):
            break
        try:
            value = loads(value)
        except ValueError:
            break
    return value


def parse_loosely(value: Any) -> Any:
    """Return the object or list that a string holds, as JSON or as Python spells it. Return anything else as it is."""
    if not isinstance(value, str):
        return value
    value = parse_if_json(unquote(value) if value.startswith('"') else value)
    if isinstance(value, str) and value[:2] in ("{'", "[{", "['") and len(value) < _MAX_REPR:
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            return parse_if_json(dumps(ast.literal_eval(value)).decode())
    return value


def to_json(value: Any) -> bytes:
    """Return the value as JSON, and refuse one that is nested too deeply."""
    try:
        data = dumps(value)
    except (TypeError, msgspec.EncodeError):  # a cell of a Parquet file
        data = dumps(str(value))
    if isinstance(value, str) or len(data) <= 2 * MAX_DEPTH:
        return data
    if data.count(b"[") + data.count(b"{") > MAX_DEPTH and is_too_deep(value):
        raise BrokenInput(TOO_DEEP)
    return data


def arguments_of(given: Any, asked: Any) -> dict[str, Any]:
    """Return a tool's arguments by name. What the model `asked` for names those that a span has only by position."""
    value = parse_loosely(given)
    names = list(asked) if isinstance(asked, dict) else []
    if isinstance(value, dict) and value.keys() != set(names):
        if "inputs" in value and value.keys() & {"input_str", "kwargs", "metadata"}:
            return arguments_of(value["inputs"] or value.get("input_str"), asked)
        if isinstance(value.get("args"), list) and isinstance(value.get("kwargs"), dict):
            positional = [*names, *(f"arg{index}" for index in range(len(names), len(value["args"])))]
            return dict(zip(positional, value["args"], strict=False)) | dict(value["kwargs"])
        if value.get("type") == "tool_call" and isinstance(value.get("args"), dict):
            return dict(value["args"])
    if isinstance(value, dict):
        return value
    if value in ("", None):
        return {}
    if len(names) == 1:
        return {names[0]: value}
    return {"input": value}


def result_of(given: Any) -> Any:
    """Return a tool's own result, out of the message that a framework wrapped it in."""
    value = parse_if_json(unquote(given))
    inner = value
    for key in ("output", "kwargs", "data"):
        if key in mapping(inner) and "tool_call_id" not in inner:
            inner = inner[key]
    if mapping(inner).keys() >= {"content", "tool_call_id"}:
        return parse_if_json(inner["content"])
    return value


def call_id_in(given: Any) -> str:
    """Return the call's id that some frameworks give only inside its wrapped arguments or result."""
    if not isinstance(given, dict) and "tool_call_id" not in str(given):
        return ""
    value = mapping(parse_if_json(given))
    for holder in (value, mapping(value.get("kwargs")), mapping(value.get("data"))):
        if isinstance(found := holder.get("tool_call_id"), str):
            return found
    return ""
