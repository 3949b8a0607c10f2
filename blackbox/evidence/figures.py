"""Whether the figures in a claim's words agree with the number that it cites."""

from __future__ import annotations

import re
from typing import Any

# Only decimals and percentages count as figures: a whole number is too often a year, a version or a count.
_FIGURE = re.compile(r"(?<![\w.])(-?\d[\d,]*\.\d+|-?\d+(?= ?%))( ?%)?(?!\.?\w)")


def _ending_in(words: str) -> re.Pattern[str]:
    return re.compile(f"(?:{words}) *[$€£]?$", re.IGNORECASE)


_LOWER_BOUND = _ending_in(r">=?|≥|\b(?:above|over|exceeds?|at least|(?:more|greater|higher) than)")
_UPPER_BOUND = _ending_in(r"<=?|≤|\b(?:below|under|at most|(?:less|fewer|lower) than)")
_LOOSE = _ending_in(r"~|\b(?:than|within|about|around|roughly|nearly|beats?|by|from)")
_NEGATED = re.compile(r"\b(?:not?|never|by)\b|n't", re.IGNORECASE)


def contradicting_figure(text: str, value: Any) -> str | None:
    """Return the first figure in the text if the cited number fits none of them: rounded, in percent, or as a bound."""
    figures = list(_FIGURE.finditer(text))
    if type(value) not in (int, float) or not figures:
        return None
    if re.search(rf"(?<![\d.]){re.escape(str(value))}(?!\.?\d)", text):
        return None
    if any(_fits(value, figure, text[: figure.start()]) for figure in figures):
        return None
    return figures[0][0]


def _fits(value: float, figure: re.Match[str], words_before: str) -> bool:
    digits, percent = figure.groups()
    stated = float(digits.replace(",", ""))
    scaled = value * 100 if percent and abs(value) <= 1 else value
    if _LOWER_BOUND.search(words_before):
        return scaled >= stated or bool(_NEGATED.search(words_before))
    if _UPPER_BOUND.search(words_before):
        return scaled <= stated or bool(_NEGATED.search(words_before))
    if _LOOSE.search(words_before):
        return True
    rounding = 0.5000001 * 10.0 ** -len(digits.partition(".")[2])
    return abs(value - stated) <= rounding or abs(scaled - stated) <= rounding
