"""Recorded text made safe and short for people to read."""

from __future__ import annotations

import json
import re
from typing import Any

# Terminal controls, direction overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return (
        text
        if text.isprintable()
        else _UNPRINTABLE.sub(lambda match: match.group().encode("unicode_escape").decode(), text)
    )


def as_text(value: Any) -> str:
    """A JSON value as text; a string stands for itself."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def brief(value: Any, width: int = 100) -> str:
    """A JSON value on one line of at most `width` characters."""
    text = as_text(value)
    line = " ".join(text[: width * 8].split())
    return line if len(line) <= width and len(text) <= width * 8 else line[: width - 1] + "…"


def signature(name: str, arguments: Any) -> str:
    """A call as Python would spell it."""
    if not isinstance(arguments, dict):
        return f"{name}({as_text(arguments)})"
    return f"{name}({', '.join(f'{k}={json.dumps(v, ensure_ascii=False)}' for k, v in arguments.items())})"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
