"""What a sign against a step is, and the checks of one step that ranking and repairing share."""

from __future__ import annotations

import bisect
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from blackbox.causes.normalize import Fact, facts, fields, is_tool_like, sampled_result
from blackbox.trace.copies import is_number
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import brief

_ERROR = re.compile(r"\W*(?:\w*(?:error|exception)\b|traceback|failed\b|not found|timed out|unable to|could not)", re.I)
ADMITS_FAILURE = re.compile(
    r"sorry|apolog|unable|cannot|can't|couldn't|could not|error|fail|unfortunately|problem|issue", re.I
)
# Among more numbers than this, nearly any other is the sum or the product of two.
_MAX_OPERANDS = 60
# An integer this large may not fit into a float, so no arithmetic is tried on it.
HUGE = 1e300


@dataclass(frozen=True)
class Sign:
    """One reason to suspect a step. Weights run from 0.3, for a mere link, to 4, for a certain mistake."""

    step: int
    weight: float
    text: str
    # It is the step's own output that looks wrong, whatever was asked of it.
    odd: bool = False
    # The feature whose trained weight says how much more or less than `weight` such a sign counts.
    feature: str = "other"


def failure_in(step: Step) -> str | None:
    """Return a step's error in brief, whether it was raised or returned."""
    result = sampled_result(step) if is_tool_like(step) else None
    if isinstance(result, dict) and (result.get("error") or result.get("status") in ("error", "failed")):
        return brief(result, 100)
    if step.error:
        return brief(step.error, 100)
    if isinstance(result, str) and _ERROR.match(result):
        return brief(result, 100)
    return None


def disagreements(step: Step, others: Sequence[Step]) -> Iterator[tuple[Any, Any, Step]]:
    """Yield each field to which another call about the same thing gave another number, that number, and the call."""
    subject = _subject_of(step)
    mine = _top_fields(step)
    if not (mine and subject):
        return
    for other in others:
        if other.kind == "model" or other is step or other.writes or _subject_of(other) != subject:
            continue
        for name, value in _top_fields(other).items():
            if name in mine and is_number(value) and value != mine[name]:
                yield name, value, other


def _subject_of(step: Step) -> set[str]:
    return {value for _, value in fields(step.sampled_input) if isinstance(value, str)}


def _top_fields(step: Step) -> dict[Any, Any]:
    return {path[0]: value for path, value in fields(sampled_result(step)) if len(path) == 1}


def invented_facts(value: Any, known: set[Fact]) -> list[Fact]:
    """Return the facts that are not known, leaving out small counts and what one operation on known numbers gives."""
    new = [fact for fact in facts(value) - known if isinstance(fact, str) or fact > 10 or fact % 1]
    if any(not isinstance(fact, str) for fact in new):
        all_numbers = (fact for fact in known if not isinstance(fact, str) and 0 < fact < HUGE)
        numbers = sorted(itertools.islice(all_numbers, _MAX_OPERANDS + 1))
        if len(numbers) <= _MAX_OPERANDS:
            new = [fact for fact in new if isinstance(fact, str) or not _is_derived(fact, numbers)]
    return sorted(new, key=lambda fact: (not isinstance(fact, str), str(fact)))


def _is_derived(result: float, numbers: list[float]) -> bool:
    """Say whether the result is the sum, difference, product or quotient of two of the sorted, positive numbers."""
    if result >= HUGE:
        return False
    for a in numbers:
        for wanted in (result - a, a - result, result / a, a / result):
            at = bisect.bisect(numbers, wanted)
            for b in numbers[max(at - 1, 0) : at + 1]:
                if any(round(value, 2) == result for value in (a + b, a - b, a * b, a / b)):
                    return True
    return False


def same_input(one: Trace, other: Trace) -> bool:
    return bool(one.header("arguments") == other.header("arguments"))
