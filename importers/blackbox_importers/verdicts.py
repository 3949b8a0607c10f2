"""Whether an imported run passed: as the user says, or as a score or a key of the log says."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from blackbox.trace.errors import UsageError
from blackbox_importers.spans import mapping

_WORDS = dict.fromkeys(("true", "yes", "pass", "passed", "success", "correct", "ok", "resolved", "good"), True)
_WORDS |= dict.fromkeys(("false", "no", "fail", "failed", "failure", "incorrect", "wrong", "error", "bad"), False)
# Only a score with a name like these decides unasked. For `toxicity`, 1 is a failure.
_OUTCOME = re.compile(r"(?:is[_ -]|task[_ -])?(?:pass(?:ed)?|success(?:ful)?|correct(?:ness)?|resolved)", re.IGNORECASE)
_RULE = re.compile(r"(?P<key>.+?)\s*(?P<sign>>=|<=|==|=|>|<)\s*(?P<limit>[^<>=]+)")


@dataclass
class Verdicts:
    failed: bool = False
    # `KEY`, `a.b.c`, or a comparison such as `accuracy>=0.8` or `status=done`.
    rule: str | None = None
    decided: int = 0
    # The keys that were seen, for when the rule names none of them.
    seen: dict[str, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.failed and self.rule:
            raise UsageError("Give either --failed or a key that decides, not both.")

    def of(self, values: dict[str, Any], *, scores: bool) -> bool | None:
        if self.failed:
            return False
        if not self.rule:
            named = [_truth(value, exactly=True) for key, value in values.items() if scores and _OUTCOME.fullmatch(key)]
            return all(known) if (known := [truth for truth in named if truth is not None]) else None
        if len(self.seen) < 20:
            self.seen |= {key: None for key, value in values.items() if not isinstance(value, list)}
        rule = None if self.rule in values else _RULE.fullmatch(self.rule)
        value = _find(values, rule["key"] if rule else self.rule)
        passed = None if value is None else _meets(value, rule["sign"], rule["limit"]) if rule else _truth(value)
        self.decided += passed is not None
        return passed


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


def _truth(value: Any, *, exactly: bool = False) -> bool | None:
    if (number := _number(value)) is None:
        return _WORDS.get(str(value).strip().lower())
    return None if exactly and number not in (0, 1) else number >= 0.5


def _meets(value: Any, sign: str, limit: str) -> bool | None:
    left, right = _number(value), _number(limit)
    if left is None or right is None:
        return str(value).lower() == limit.strip().lower() if sign[0] == "=" else None
    return {">": left > right, "<": left < right}.get(sign[0], False) or (sign[-1] == "=" and left == right)
