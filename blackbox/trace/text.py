"""Recorded text made safe and short for people to read."""

from __future__ import annotations

import json
import re
from typing import Any

# Terminal controls, direction overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_encode = json.JSONEncoder(ensure_ascii=False).encode


def printable(text: str) -> str:
    """Return the text with an escape for each character that could mislead a terminal."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda match: match.group().encode("unicode_escape").decode(), text)


def replace_surrogates(text: str) -> str:
    """Return the text with a `?` for each lone surrogate, which UTF-8 cannot hold."""
    if text.isascii():
        return text
    return text.encode(errors="replace").decode()


def as_text(value: Any) -> str:
    """Return a JSON value as text. A string stands for itself."""
    if isinstance(value, str):
        return value
    return _encode(value)


def brief(value: Any, width: int = 100) -> str:
    """Return a JSON value on one line of at most `width` characters."""
    text = as_text(value)
    enough = width * 8  # to fill the line even if most of it is white space
    line = " ".join(text[:enough].split())
    if len(line) <= width and len(text) <= enough:
        return line
    return line[: width - 1] + "…"


def signature(name: str, arguments: Any) -> str:
    """Return a call as Python would spell it."""
    if not isinstance(arguments, dict):
        return f"{name}({as_text(arguments)})"
    return f"{name}({', '.join(f'{k}={json.dumps(v, ensure_ascii=False)}' for k, v in arguments.items())})"


def count(number: int, noun: str) -> str:
    """Return a number with its noun, as in `1 step` or `1,200 steps`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
