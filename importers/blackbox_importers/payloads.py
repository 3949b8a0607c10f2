"""Values as exports write them: JSON inside strings, Python's own spelling, wrapped arguments and wrapped results."""

from __future__ import annotations

import ast
import contextlib
import warnings
from typing import Any

import msgspec

from blackbox.trace.content import MAX_DEPTH, dumps, is_too_deep, loads, parsed
from blackbox_importers.files.limits import TOO_DEEP, Broken
from blackbox_importers.spans import mapping

_MAX_REPR = 200_000


def unquoted(value: Any) -> Any:
    """Text that was encoded as JSON once too often."""
    for _ in range(3):
        if not (isinstance(value, str) and value[:1] == '"' == value[-1:]):
            break
        try:
            value = loads(value)
        except ValueError:
            break
    return value


def opened(value: Any) -> Any:
    """What a string holds, as JSON or as Python spells it. Anything else as it is."""
    value = parsed(unquoted(value))
    if isinstance(value, str) and value[:2] in ("{'", "[{", "['") and len(value) < _MAX_REPR:
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            return parsed(dumps(ast.literal_eval(value)).decode())
    return value


def packed(value: Any) -> bytes:
    try:
        data = dumps(value)
    except (TypeError, msgspec.EncodeError):  # a cell of a Parquet file
        data = dumps(str(value))
    if data.count(b"[") + data.count(b"{") > MAX_DEPTH and is_too_deep(value):
        raise Broken(TOO_DEEP)
    return data


def arguments_of(given: Any, asked: Any) -> dict[str, Any]:
    """A tool's arguments by name. What the model `asked` for names those that the span gives only by position."""
    value = opened(given)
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
    return {} if value in ("", None) else {names[0] if len(names) == 1 else "input": value}


def result_of(given: Any) -> Any:
    """A tool's own result, out of the message that a framework wrapped it in."""
    value = parsed(unquoted(given))
    inner = value
    for key in ("output", "kwargs", "data"):
        if key in mapping(inner) and "tool_call_id" not in inner:
            inner = inner[key]
    return parsed(inner["content"]) if mapping(inner).keys() >= {"content", "tool_call_id"} else value


def call_id_in(given: Any) -> str:
    """Some frameworks give a call's id only inside its wrapped arguments or result."""
    value = mapping(parsed(given)) if isinstance(given, dict) or "tool_call_id" in str(given) else {}
    for holder in (value, mapping(value.get("kwargs")), mapping(value.get("data"))):
        if isinstance(found := holder.get("tool_call_id"), str):
            return found
    return ""
