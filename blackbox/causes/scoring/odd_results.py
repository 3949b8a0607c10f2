"""Ways in which a tool's result is unlike the other results of that tool."""

from __future__ import annotations

import itertools
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from blackbox.causes.normalize import FieldPath, canonical, fields, format_fact
from blackbox.causes.signals import HUGE, Sign
from blackbox.trace.copies import is_number
from blackbox.trace.step import Step
from blackbox.trace.text import brief

_SCRATCHPAD = re.compile(r"think|reflect|reason|note", re.I)
_STALE = re.compile(r"\b(?:stale|outdated|expired|deprecated|superseded|truncated)\b", re.I)


class Result:
    """A tool's result, taken apart once however many others it is compared with."""

    def __init__(self, step: Step, value: Any) -> None:
        self.step = step
        self.value = value
        self.is_empty = _is_empty(value)
        self.fields = list(fields(value))
        self.values_by_name: dict[str, list[Any]] = defaultdict(list)
        for path, item in self.fields:
            self.values_by_name[_field_name(path)].append(item)


def odd_result_signs(result: Result, peers: Sequence[Result]) -> Iterator[Sign]:
    """Yield a sign for each way in which a result is unlike its peers, the good results of the same tool."""
    step, value = result.step, result.value

    def sign(weight: float, text: str, feature: str) -> Sign:
        return Sign(step.number, weight, text, odd=True, feature=feature)

    may_be_empty = step.writes or _SCRATCHPAD.match(step.name) or (peers and all(peer.is_empty for peer in peers))
    if result.is_empty and not may_be_empty:
        yield sign(2.5, f"its result is empty: {brief(canonical(value))}", "empty_result")
    if isinstance(value, str) and value.lstrip()[:2] in ('{"', "[{") and not value.rstrip().endswith(("}", "]")):
        yield sign(3.0, "its result is JSON that was cut off", "cut_short")
    if len(peers) >= 2 and all(isinstance(one.value, dict) for one in [result, *peers]):
        missing = set.intersection(*(set(peer.value) for peer in peers)) - value.keys()
        if missing:
            yield sign(2.5, f"its result lacks `{min(missing)}`, which its other results have", "missing_field")
    usual = {
        name: [item for peer in peers for item in peer.values_by_name.get(name, ())] for name in result.values_by_name
    }
    texts = (_odd_field(step, path, item, usual[_field_name(path)]) for path, item in result.fields)
    for text in itertools.islice(filter(None, texts), 2):
        yield sign(2.5, text, "odd_field")


def _odd_field(step: Step, path: FieldPath, value: Any, usual: list[Any]) -> str | None:
    """Return what is odd about one field of a tool's result, given its values in the tool's other results."""
    name = _field_name(path) or "result"
    if value in ("NaN", "Infinity", "-Infinity"):
        return f"`{name}` is {value}"
    if len(path) == 1 and isinstance(value, str) and not step.writes:
        asked = step.sampled_input.get(name)
        if isinstance(asked, str) and value.lower() not in asked.lower() and asked.lower() not in value.lower():
            return f"it was asked about {name} {brief(asked, 40)} and answered about {brief(value, 40)}"
    flag_says_stale = value is True and _STALE.search(name.replace("_", " "))
    text_says_stale = isinstance(value, str) and len(value) < 60 and _STALE.search(value)
    if (flag_says_stale or text_says_stale) and value not in usual:
        return f"it says that it is out of date or cut: `{name}` is {brief(value, 60)}"
    if len(usual) < 2:
        return None
    if all(map(is_number, usual)):
        return _odd_number(name, value, usual)
    if name in ("unit", "units", "currency") and len(set(map(canonical, usual))) == 1 and value != usual[0]:
        return f"`{name}` is {brief(value, 30)} where its other results have {brief(usual[0], 30)}"
    return None


def _odd_number(name: str, value: Any, usual: list[Any]) -> str | None:
    if not is_number(value):
        return f"`{name}` is {brief(canonical(value), 40)} where its other results have a number"
    if max(map(abs, [value, *usual])) >= HUGE:
        return None
    median = statistics.median(map(abs, usual))
    usually_steady = max(usual) < 10 * min(usual)
    twenty_times_off = median and value and abs(math.log10(abs(value)) - math.log10(median)) > 1.3
    if (usually_steady and twenty_times_off) or value < 0 <= min(usual):
        return f"`{name}` is {value}, far from the {format_fact(median)} or so of its other results"
    return None


def _field_name(path: FieldPath) -> str:
    return next((key for key in reversed(path) if isinstance(key, str)), "")


def _is_empty(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_empty, value.values())) or any(value.get(key) == [] for key in ("results", "rows", "items"))
    if isinstance(value, str):
        return not value.strip()
    return value is None or value == []
