"""A text as a program gets it from a file, with the place in the file that each of its characters came from."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from blackbox.source.lookup.passage import Span

# These three stand in a text for a value that is put in later, for the rest of the characters that name that value,
# and for what is never sent and must stay, such as a template's `{% if %}`.
HOLE, REST_OF_HOLE, MARKUP = "\0", "\1", "\2"
_BACKSLASH = r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|N\{[^}]+\}|[0-7]{1,3}|\r\n|.)"
_SURROGATES = re.compile(r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w")
_ESCAPE = re.compile(f"{_SURROGATES.pattern}|{_BACKSLASH}", re.DOTALL)
_SIMPLE_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "f": "\f", "v": "\v", "\n": "", "\r\n": "", "\r": ""}


class Run(NamedTuple):
    """A part of a text, and the range of the file that spells it. If the lengths differ, it cannot be divided."""

    text: str
    start: int
    end: int


@dataclass(eq=False)
class Written:
    file: str
    runs: list[Run]
    # For a docstring, the name of what it describes. It is a comment unless a framework sends it.
    describes: str | None = None
    # What has to stay if all of it is deleted.
    filler: str = ""
    # The arguments that fill its `%s` or `{}` in order, if they stand right behind it.
    arguments: list[Span] = field(default_factory=list)

    @cached_property
    def text(self) -> str:
        return "".join(run.text for run in self.runs)

    def spans(self, start: int, end: int) -> list[Span]:
        """Return the ranges of the file that spell this range of the text."""
        spans = []
        position = 0
        for run in self.runs:
            first, last = max(start - position, 0), min(end - position, len(run.text))
            if first < last and len(run.text) == run.end - run.start:
                spans.append(Span(run.start + first, run.start + last))
            elif first < last or (not run.text and start < position < end):
                spans.append(Span(run.start, run.end))
            position += len(run.text)
        return spans


def verbatim(source: str, start: int, end: int) -> Run:
    return Run(source[start:end], start, end)


def unescaped(source: str, start: int, end: int, *, in_python: bool = False) -> list[Run]:
    """Read a range of a file as the inside of a string with backslash escapes."""
    runs = []
    for match in _ESCAPE.finditer(source, start, end):
        runs += [verbatim(source, start, match.start()), Run(_meaning(match.group(), in_python), *match.span())]
        start = match.end()
    return [*runs, verbatim(source, start, end)]


def _meaning(escape: str, in_python: bool) -> str:
    body = escape[1:]
    try:
        if _SURROGATES.fullmatch(escape):
            return bytes.fromhex(escape.replace("\\u", "")).decode("utf-16-be")
        if body[0] in "xuU" and len(body) > 1:
            return chr(int(body[1:], 16))
        if body.startswith("N{"):
            return unicodedata.lookup(body[2:-1])
        if body.isdigit():
            return chr(int(body, 8))
    except (KeyError, ValueError):
        return escape
    # Python keeps the backslash of an escape that it does not know.
    return _SIMPLE_ESCAPES.get(body, escape if in_python and body not in "\\'\"" else body)
