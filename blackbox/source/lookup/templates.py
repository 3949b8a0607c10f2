"""Matching a sentence to a written text, whatever its whitespace, and with values where the text has holes.

A `Reading` is a text with its placeholders masked, character for character, so that positions stay true. Say the file
has `Quote in {currency} only. Be kind.` Its reading is `Quote in ◦········· only. Be kind.` Each stretch of it that
may be a sentence and has a hole becomes a `Pattern`, here with the fixed parts `Quotein` and `only.`
"""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from blackbox.source.lookup.written import HOLE, MARKUP, REST_OF_HOLE, Written

_BLANK = re.compile(f"[\\s\ufeff{REST_OF_HOLE}{MARKUP}]+")
_VISIBLE = re.compile(f"[^\\s\ufeff{REST_OF_HOLE}{MARKUP}]")
_JINJA_COMMENT = re.compile(r"\{#.*?#\}", re.DOTALL)
POSITIONAL = r"\{(?:![rsa])?(?::[^{}\s]*)?\}|%[-+0#]?\d*(?:\.\d+)?[sdifr]"
_PLACEHOLDER = re.compile(
    r"(?P<markup>\{%.*?%\}|\{\{[#/][^{}]*\}\})|\{\{-?\s*[A-Za-z_$][^{}\n]*\}\}|(?P<doubled>\{\{|\}\}|%%|\$\$)"
    r"|\$?\{\w[\w.\[\]]*(?:![rsa])?(?::[^{}\s]*)?\}|\$[A-Za-z_]\w*|%\(\w+\)[-+0#]?\d*(?:\.\d+)?[sdifr]|" + POSITIONAL,
    re.DOTALL,
)
_INLINE_BLOCK = re.compile(r"\{%-?\s*(if|for)\b[^\n]*?\{%-?\s*end\1\s*-?%\}")
# After each of these, a sentence may have ended.
_BREAK = re.compile(
    f"[.!?:;][\"')\\]*]*(?=[\\s{MARKUP}{HOLE}])|[\u3002\uff01\uff1f\n]|^\\s*(?:[-*•#>]+|\\d+\\))\\s|{MARKUP}+", re.M
)
_WHOLE_HOLE = re.compile(f"{HOLE}{REST_OF_HOLE}*")
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_]+")
# A sentence with a hole is looked for over this many breaks.
_MAX_BREAKS = 10


def squeeze(text: str) -> str:
    return _BLANK.sub("", text)


def count_words(text: str) -> int:
    return len(_WORD.findall(text))


class Match(NamedTuple):
    reading: Reading
    # The range of the written text.
    start: int
    end: int
    # How many of the sentence's characters are written there.
    fixed: int
    # It starts and ends where a sentence can.
    is_whole: bool


class Pattern(NamedTuple):
    start: int
    end: int
    # Without whitespace. There is a hole between each two.
    parts: list[str]
    longest: str


class Reading:
    def __init__(self, written: Written, text: str) -> None:
        self.written = written
        self.text = text
        self.squeezed = squeeze(text)

    @cached_property
    def _positions(self) -> list[int]:
        """Return where in the text each character of the squeezed text stands."""
        return [match.start() for match in _VISIBLE.finditer(self.text)]

    @cached_property
    def _breaks(self) -> list[int]:
        """Return the places in the squeezed text at which one sentence may end and another begin."""
        places = [match.end() for match in _BREAK.finditer(self.text)]
        places += [place for hole in _WHOLE_HOLE.finditer(self.text) for place in hole.span()]
        return sorted({0, len(self.squeezed), *(bisect.bisect_left(self._positions, place) for place in places)})

    def _range(self, start: int, end: int) -> tuple[int, int]:
        """Return the range of the text for one of the squeezed text."""
        last = self._positions[end - 1] + 1
        while self.text.startswith(REST_OF_HOLE, last):
            last += 1
        return self._positions[start], last

    def _is_inside_word(self, position: int) -> bool:
        pair = self.text[position - 1 : position + 1] if position else ""
        return len(pair) == 2 and pair.isalnum() and count_words(pair) == 1

    def exact_matches(self, squeezed: str) -> Iterator[Match]:
        at = self.squeezed.find(squeezed)
        while at >= 0:
            start, end = self._range(at, at + len(squeezed))
            if not self._is_inside_word(start) and not self._is_inside_word(end):
                yield Match(self, start, end, len(squeezed), {at, at + len(squeezed)}.issubset(self._breaks))
            at = self.squeezed.find(squeezed, at + 1)

    @cached_property
    def patterns(self) -> list[Pattern]:
        if HOLE not in self.squeezed:
            return []
        patterns = []
        for index, start in enumerate(self._breaks):
            for end in self._breaks[index + 1 : index + 1 + _MAX_BREAKS]:
                parts = self.squeezed[start:end].split(HOLE)
                if len(parts) > 1 and len(longest := max(parts, key=len)) > 2:
                    patterns.append(Pattern(start, end, parts, longest))
        return patterns

    def match(self, pattern: Pattern, sentence: str, squeezed: str) -> Match | None:
        """Return a match if the sentence is the pattern with values in its holes, and is mostly the pattern."""
        values = _values_between(pattern.parts, squeezed)
        if values is None:
            return None
        start, end = self._range(pattern.start, pattern.end)
        fixed = len(squeezed) - sum(map(len, values))
        words = count_words(self.text[start:end])
        share = fixed / len(squeezed)
        # A value of one word, such as a date or a name, is no text of its own, however long it is.
        has_short_values = len(sentence.split()) <= len(self.text[start:end].split()) + 1
        if (words >= 2 and has_short_values) or (words >= 3 and share >= 0.5) or (words >= 5 and share >= 0.25):
            return Match(self, start, end, fixed, True)
        return None


def _values_between(parts: list[str], squeezed: str) -> list[str] | None:
    """Return what a text has between the parts, or None if it is not made of them. A value at an end is not empty."""
    first, *middle, last = parts
    position, stop = len(first), len(squeezed) - len(last)
    if position > stop or not squeezed.startswith(first) or not squeezed.endswith(last):
        return None
    values = []
    for part in middle:
        found = squeezed.find(part, position, stop)
        if found < 0:
            return None
        values.append(squeezed[position:found])
        position = found + len(part)
    values.append(squeezed[position:stop])
    if (not first and not values[0]) or (not last and not values[-1]):
        return None
    return values


def _as_hole(match: re.Match[str]) -> str:
    return HOLE.ljust(len(match.group()), REST_OF_HOLE)


def _as_markup(match: re.Match[str]) -> str:
    return MARKUP * len(match.group())


def _mask(match: re.Match[str]) -> str:
    if match["doubled"]:
        return match.group()[0] + REST_OF_HOLE
    return _as_markup(match) if match["markup"] else _as_hole(match)


def readings_of(written: Written) -> list[Reading]:
    """Return the ways to read a text: as it stands, as a template, and with a choice within a line as one hole."""
    plain = _JINJA_COMMENT.sub(_as_markup, written.text)
    texts = (plain, _PLACEHOLDER.sub(_mask, plain), _PLACEHOLDER.sub(_mask, _INLINE_BLOCK.sub(_as_hole, plain)))
    return [Reading(written, text) for text in dict.fromkeys(texts)]
