"""Where two JSON values differ, field by field."""

from __future__ import annotations

import functools
import json
import os.path
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, zip_longest
from typing import Any

from blackbox.trace.alignment import changed_stretches, overlap, pair_up, vocabulary
from blackbox.trace.text import count
from blackbox.trace.text_changes import joined, text_changes

CALL_ID_KEYS = ("id", "call_id", "tool_call_id", "tool_use_id", "toolUseId")
_EXCERPT_WIDTH = 110
_PLACE_CONTEXT = 20
_MAX_PLACES_SHOWN = 20
_MIN_LIKENESS = 0.5
_STRETCH = 1 << 14


class _Absent:
    def __repr__(self) -> str:
        return "(absent)"

    def __reduce__(self) -> str:
        """Unpickle as the one `ABSENT` when a worker sends it back."""
        return "ABSENT"


ABSENT: Any = _Absent()


@dataclass(frozen=True)
class Difference:
    field: str
    old: Any
    new: Any

    def excerpts(self, width: int = _EXCERPT_WIDTH) -> tuple[str, str]:
        """Return both sides as text, cut to the place where they part."""
        old, new = _spell(self.old), _spell(self.new)
        start = 0
        if max(len(old), len(new)) > width:
            start = max(0, _shared_length(old, new) - width // 3)
        return _excerpt(old, start, width), _excerpt(new, start, width)

    def places(self) -> list[Difference]:
        """Split a difference between two long texts into one for each place, so that the first hides no other."""
        if not (isinstance(self.old, str) and isinstance(self.new, str)):
            return [self]
        if max(len(_spell(self.old)), len(_spell(self.new))) <= _EXCERPT_WIDTH:
            return [self]
        has_lines = "\n" in self.old or "\n" in self.new
        places = []
        for change in joined(text_changes(self.old, self.new, _PLACE_CONTEXT)):
            field = f"{self.field}, line {change.old_line or change.new_line}" if has_lines else self.field
            old, new = change.old if change.old_line else ABSENT, change.new if change.new_line else ABSENT
            places.append(Difference(field, old, new))
        return places

    def to_json(self) -> dict[str, Any]:
        sides = {"old": self.old, "new": self.new}
        return {"field": self.field} | {name: side for name, side in sides.items() if side is not ABSENT}


def _shared_length(old: str, new: str) -> int:
    """Return the length of the start that two texts share. Megabytes are compared a stretch at a time."""
    start = 0
    while start < len(old) and old[start : start + _STRETCH] == new[start : start + _STRETCH]:
        start += _STRETCH
    left, right = old[start : start + _STRETCH], new[start : start + _STRETCH]
    return min(start + len(os.path.commonprefix([left, right])), len(old), len(new))


def _spell(side: Any) -> str:
    if side is ABSENT:
        return repr(side)
    return json.dumps(side, ensure_ascii=False)


def _excerpt(text: str, start: int, width: int) -> str:
    excerpt = text[start : start + width]
    if start:
        excerpt = "…" + excerpt
    if len(text) > start + width:
        excerpt += "…"
    return excerpt


def differences(old: Any, new: Any, field: str = "") -> Iterator[Difference]:
    """Yield each field that differs. Key order is no difference; `1`, `1.0` and `true` are all different."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            path = f"{field}.{key}" if field else key
            yield from differences(old.get(key, ABSENT), new.get(key, ABSENT), path)
    elif isinstance(old, list) and isinstance(new, list):
        for index, (left, right) in enumerate(zip_longest(old, new, fillvalue=ABSENT)):
            if left is not right:
                yield from differences(left, right, f"{field}[{index}]")
    elif type(old) is not type(new) or old != new:
        yield Difference(field, old, new)


def aligned_differences(old: Any, new: Any, field: str = "") -> Iterator[Difference]:
    """Yield each field that differs, for a person to read: an item that a list lost or gained shifts no other.

    An index counts in the old list, except for an item that only the new one has.
    """
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            path = f"{field}.{key}" if field else key
            yield from aligned_differences(old.get(key, ABSENT), new.get(key, ABSENT), path)
    elif isinstance(old, list) and isinstance(new, list):
        for (in_old, in_new), group in groupby(
            _align(old, new), lambda pair: (pair[0] is not None, pair[1] is not None)
        ):
            lefts, rights = zip(*group, strict=True)
            if in_old and in_new:
                for left, right in zip(lefts, rights, strict=True):
                    yield from aligned_differences(old[left], new[right], f"{field}[{left}]")
            elif in_old:
                place, items = _stretch(old, lefts)
                yield Difference(field + place, items, ABSENT)
            else:
                place, items = _stretch(new, rights)
                yield Difference(field + place, ABSENT, items)
    else:
        yield from differences(old, new, field)


def _stretch(items: list[Any], places: tuple[int, ...]) -> tuple[str, Any]:
    if len(places) == 1:
        return f"[{places[0]}]", items[places[0]]
    return f"[{places[0]}:{places[-1] + 1}]", items[places[0] : places[-1] + 1]


def _align(old: list[Any], new: list[Any]) -> Iterator[tuple[int | None, int | None]]:
    old_keys, new_keys = ([repr(_without_ids(item)) for item in side] for side in (old, new))
    words_of = functools.cache(vocabulary)

    def likeness(left: int, right: int, *, in_place: bool) -> float:
        one, other = old[left], new[right]
        if in_place:
            return 1
        if isinstance(one, dict) and isinstance(other, dict) and one.get("role") != other.get("role"):
            return 0
        shared = overlap(words_of(old_keys[left]), words_of(new_keys[right]))
        return shared if shared >= _MIN_LIKENESS else 0

    left = right = 0
    for gone, come in changed_stretches(old_keys, new_keys):
        yield from zip(range(left, gone.start), range(right, come.start), strict=True)
        yield from pair_up(gone, come, functools.partial(likeness, in_place=len(gone) == len(come)))
        left, right = gone.stop, come.stop
    yield from zip(range(left, len(old)), range(right, len(new)), strict=True)


def _without_ids(value: Any, in_message: bool = False) -> Any:
    """Return a value as it is lined up: with its keys in order, and if it is a message, without the ids of calls."""
    if isinstance(value, list):
        return [_without_ids(item, in_message) for item in value]
    if not isinstance(value, dict):
        return value
    in_message = in_message or "role" in value or "call_id" in value
    keys = [key for key in sorted(value, key=str) if not (in_message and key in CALL_ID_KEYS)]
    return {key: _without_ids(value[key], in_message) for key in keys}


def describe_differences(found: Iterable[Difference], old_label: str, new_label: str) -> list[str]:
    """Return three lines for each place that differs. Past a limit, each field gets a share and the rest is counted."""
    by_field = [difference.places() for difference in found]
    share = max(1, _MAX_PLACES_SHOWN // max(1, len(by_field)))
    if sum(map(len, by_field)) <= _MAX_PLACES_SHOWN:
        share = _MAX_PLACES_SHOWN
    shown = [place for places in by_field[:_MAX_PLACES_SHOWN] for place in places[:share]]
    width = max(len(old_label), len(new_label)) + 1
    lines = []
    for place in shown:
        old, new = place.excerpts()
        lines += [f"  {place.field}", f"    {old_label + ':':<{width}} {old}", f"    {new_label + ':':<{width}} {new}"]
    if left_out := sum(map(len, by_field)) - len(shown):
        lines.append(f"  and {count(left_out, 'more difference')}")
    return lines


def same(old: Any, new: Any) -> bool:
    return next(differences(old, new), None) is None
