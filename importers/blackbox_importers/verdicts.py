"""Whether an imported run passed: as the user says, or as a score or a key of the log says."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from blackbox.trace.errors import UsageError
from blackbox_importers.spans import mapping

_WORDS = dict.fromkeys(("true", "yes", "pass", "passed", "success", "correct", "ok", "resolved", "good"), True)
_WORDS |= dict.fromkeys(("false", "no", "fail", "failed", "failure", "incorrect", "wrong", "error", "bad"), False)
# Only a score with a name like these decides unasked. For `toxicity`, 1 is a failure.
_OUTCOME = re.compile(
    r"(?:is[_ -]|task[_ -])?(?:pass(?:ed)?|success(?:ful)?|correct(?:ness)?|resolved|reward|accuracy|exact[_ -]match)",
    re.IGNORECASE,
)
_RULE = re.compile(r"(?P<key>.+?)\s*(?P<sign>>=|<=|==|=|>|<)\s*(?P<limit>[^<>=]+)")
_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "==": operator.eq,
}
_PASSING_SCORE = 0.5
_MAX_KEYS_SEEN = 20


@dataclass
class Verdicts:
    failed: bool = False
    # `KEY`, `a.b.c`, or a comparison such as `accuracy>=0.8` or `status=done`.
    rule: str | None = None
    decided: int = 0
    # The keys that were seen, for when none of them decides.
    seen: dict[str, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.failed and self.rule:
            raise UsageError("Give either --failed or a key that decides, not both.")

    def decide(self, values: dict[str, Any], *, scores: bool) -> bool | None:
        """Return whether a run passed, by its scores or by the keys of its chat log, or None if nothing says."""
        if self.failed:
            return False
        if not (self.rule or scores):
            return None
        if len(self.seen) < _MAX_KEYS_SEEN:
            self.seen |= {key: None for key, value in values.items() if not isinstance(value, list)}
        passed = _apply_rule(self.rule, values) if self.rule else _decide_unasked(values)
        if passed is not None:
            self.decided += 1
        return passed


def _decide_unasked(scores: dict[str, Any]) -> bool | None:
    """Return whether all the yes-or-no scores that are named like an outcome say yes."""
    if isinstance(verdict := scores.get("passed"), bool):  # a log's own verdict sums up its other scores
        return verdict
    outcomes = [value for name, value in scores.items() if _OUTCOME.fullmatch(name)]
    truths = {_truth(value) for value in outcomes if _number(value) in (None, 0, 1)} - {None}
    return all(truths) if truths else None


def _apply_rule(rule: str, values: dict[str, Any]) -> bool | None:
    comparison = _RULE.fullmatch(rule)
    if rule in values or comparison is None:
        return _truth(_find(values, rule))
    value = _find(values, comparison["key"])
    if value is None:
        return None
    return _meets(value, comparison["sign"], comparison["limit"])


def _find(values: dict[str, Any], key: str) -> Any:
    if key in values:
        return values[key]
    head, _, rest = key.partition(".")
    return _find(mapping(values.get(head)), rest) if rest else None


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _truth(value: Any) -> bool | None:
    number = _number(value)
    if number is None:
        return _WORDS.get(str(value).strip().lower())
    return number >= _PASSING_SCORE


def _meets(value: Any, sign: str, limit: str) -> bool | None:
    left, right = _number(value), _number(limit)
    if left is not None and right is not None:
        return _COMPARISONS[sign](left, right)
    if sign in ("=", "=="):
        return str(value).lower() == limit.strip().lower()
    return None
