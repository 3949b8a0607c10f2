"""What an import could not place, with where in the file it was."""

from __future__ import annotations

import re
from typing import Any

from blackbox.trace.text import brief, replace_surrogates
from blackbox_importers.payloads import to_json

_PLACES_NAMED = 3
_KINDS_NAMED = 6
_MAX_WORDS_LENGTH = 160
# A key that a call or a result has in some format, with a value.
_CALL_KEY = re.compile(
    rb'"(?:tool_?(?:use|call|result)s?(?:_?ids?|_metadata)?|call_?id|function_?(?:call|response))":'
    rb'(?:"[^"]|\[[^]]|{[^}])',
    re.IGNORECASE,
)
_REPLY_OR_CALL = re.compile(rb'"role":"(?:assistant|tool)"|"type":"\w{1,40}_call"')


class LeftOut:
    """A tally, which reads like: `a tool result whose call is not in the log (line 5, line 9)`."""

    def __init__(self) -> None:
        self._places: dict[str, list[str]] = {}

    def __bool__(self) -> bool:
        return bool(self._places)

    def add(self, what: str, place: str = "") -> None:
        self._places.setdefault(what, []).append(place)

    def take_from(self, other: LeftOut) -> None:
        for what, places in other._places.items():
            self._places.setdefault(what, []).extend(places)
        other._places = {}

    def describe(self) -> list[str]:
        lines = [_describe(what, places) for what, places in list(self._places.items())[:_KINDS_NAMED]]
        if others := len(self._places) - len(lines):
            lines.append(f"{others:,} more of other kinds")
        return lines


def _describe(what: str, places: list[str]) -> str:
    named = [brief(place, _MAX_WORDS_LENGTH) for place in dict.fromkeys(places) if place][:_PLACES_NAMED]
    where = ", ".join(named)
    if len(places) > max(len(named), 1):
        where = f"{len(places):,} times: {where}".removesuffix(": ")
    what = brief(what, _MAX_WORDS_LENGTH)
    return replace_surrogates(f"{what} ({where})" if where else what)


def may_hold_call(value: Any) -> bool:
    """Say whether something that no reader understands looks like a model's reply, a tool call or a result."""
    return has_call_key(value) or _REPLY_OR_CALL.search(to_json(value)) is not None


def has_call_key(value: Any) -> bool:
    return _CALL_KEY.search(to_json(value)) is not None
