"""Recorded values as text for the page, since JavaScript would round their large numbers."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any

from blackbox.trace import Difference

# Scripts that put no spaces between words are left out, so that 14 is found in "14日".
_LETTER = r"[0-9A-Za-z_\u00c0-\u052f]"
_THOUSANDS = r"\d{3}(?!\d)"
# What must not hold at the start and at the end of a whole value. 19 is whole in "19 days", "19.0" and "/orders/19",
# but not in "1988", "19.5", "19,000", "-19", "A-19", "10:19" or "2026-05-19". The page uses these patterns too.
VALUE_EDGES = (
    rf"(?!(?<={_LETTER}){_LETTER}|(?<={_LETTER}\.){_LETTER}|(?<=[.-])\d|(?<=\d[:/])\d|(?<=\d,){_THOUSANDS})",
    rf"(?!(?<={_LETTER}){_LETTER}|(?<=\d)(?:\.\d*[1-9]|[-:/]\d|,{_THOUSANDS}))",
)


def has_whole(text: str, value: str) -> bool:
    """Say whether a text holds a value as a whole, and not only as a part of a longer one."""
    start = text.find(value)
    return start >= 0 and bool(re.compile(re.escape(value).join(VALUE_EDGES)).search(text, start))


def indented_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}…"


def difference_rows(differences: Iterable[Difference]) -> list[list[str]]:
    """Return each difference as its field, its old side and its new side."""
    places = (place for difference in differences for place in difference.places()[:20])
    return [[place.field, *place.excerpts(300)] for place in places]
