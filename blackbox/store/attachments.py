"""Telling base64 from text. Among a million random characters, some look like the start of a key."""

from __future__ import annotations

import re
import string

_STANDARD = string.ascii_letters + string.digits + "+/"
_URL_SAFE = string.ascii_letters + string.digits + "-_"
# How far to look on each side.
_REACH = 600
# No key with a known shape is as long as this.
_LONG_RUN = 256
# With this much base64 around it, a stretch is part of that base64.
_SURROUNDING = 24
_LINE_WIDTHS = (60, 64, 72, 76)
_LINE_BREAK = re.compile(r"(?:\r|\\+r)?(?:\n|\\+n) *")
_ESCAPED_DIGIT = re.compile(r"\\+/|%2[BbFf]|\\+u002[Bb]")


def is_inside_base64(text: str, start: int, end: int) -> bool:
    """Return whether this stretch of the text is only a part of some encoded file or signature."""
    stretch = text[start:end]
    before = _unescaped(text[max(0, start - _REACH) : start])
    after = _unescaped(text[end : end + _REACH])
    for alphabet in (_URL_SAFE, _STANDARD):
        if stretch.strip(alphabet):
            continue
        earlier, later = before.rstrip(alphabet), after.lstrip(alphabet)
        left, right = before[len(earlier) :], after[: len(after) - len(later)]
        run = left + stretch + right
        if len(run) >= _LONG_RUN and (left or len(run) >= 2 * _LONG_RUN) and _looks_encoded(run):
            return True
        in_path = alphabet is _STANDARD and (earlier.endswith((".", ":")) or left.startswith("/"))
        if left and not in_path and len(left + right) >= _SURROUNDING and _looks_encoded(left + right):
            return True
        if _is_wrapped_line(earlier, run, later, alphabet):
            return True
    return False


def _unescaped(text: str) -> str:
    return _ESCAPED_DIGIT.sub("+", _LINE_BREAK.sub("\n", text))


def _looks_encoded(text: str) -> bool:
    """Return whether the text mixes its cases as base64 does, and as words, names and hashes do not."""
    upper, lower = sum(map(str.isupper, text)), sum(map(str.islower, text))
    if len(text) >= _LONG_RUN:  # a file with many zeros is mostly `A`
        return upper >= len(text) / 6
    return min(upper, lower) >= len(text) / 6


def _is_wrapped_line(earlier: str, run: str, later: str, alphabet: str) -> bool:
    """Return whether the run is one line of base64 that goes on above or below it."""
    neighbours = []
    if earlier.endswith("\n"):
        above = earlier[:-1]
        neighbours.append(above[len(above.rstrip(alphabet)) :])
    if later.startswith("\n") and len(run) in _LINE_WIDTHS:
        below = later[1:]
        neighbours.append(below[: len(below) - len(below.lstrip(alphabet))])
    for line in neighbours:
        # In a list of keys, one to a line, all begin alike.
        if len(line) in _LINE_WIDTHS and len(line) >= len(run) and line[:3] != run[:3] and _looks_encoded(line * 5):
            return True
    return False
