"""Where the results of two calls first differ. Of large results, only the parts that differ are parsed."""

from __future__ import annotations

import itertools
from typing import Any

import msgspec

from blackbox.causes.normalize import result_of
from blackbox.trace import values
from blackbox.trace.compare import ABSENT, Difference, differences
from blackbox.trace.content import loads
from blackbox.trace.large import is_large, parts_of
from blackbox.trace.step import Step
from blackbox.trace.values.scalars import TAG

_Json = bytes | msgspec.Raw


def first_difference(mine: Step, theirs: Step) -> Difference | None:
    old, new = large_result(mine), large_result(theirs)
    if old is None or new is None:
        return next(differences(result_of(mine), result_of(theirs)), None)
    if old == new:
        return None
    is_text = [bytes(memoryview(side)[:1]) == b'"' for side in (old, new)]
    if not any(is_text):
        return _first_in(old, new, "", is_tagged=True)
    if all(is_text):
        texts = [loads(memoryview(side)) for side in (old, new)]
        if all(parts_of(text) is not None for text in texts):
            return _first_in(texts[0].encode(), texts[1].encode(), "", is_tagged=False)
        if mine.kind == theirs.kind == "tool" and all(parts_of(text) is None for text in texts):
            return next(differences(*texts), None)
    return next(differences(result_of(mine), result_of(theirs)), None)


def large_result(step: Step) -> msgspec.Raw | None:
    """Return the unparsed result of a call that worked, if it is large."""
    if not is_large(step.response) or step.status == "error" or step.kind == "model":
        return None
    outcome = parts_of(step.response.data)
    return outcome.get("body" if step.api else "result") if isinstance(outcome, dict) else None


def _first_in(old: _Json | None, new: _Json | None, field: str, *, is_tagged: bool) -> Difference | None:
    """Do as `differences` does, and pass over the items whose text is the same."""
    left, right = (None if side is None else parts_of(side) for side in (old, new))
    pairs: Any
    if isinstance(left, list) and isinstance(right, list):
        listed = enumerate(itertools.zip_longest(left, right))
        pairs = ((f"{field}[{index}]", one, other) for index, (one, other) in listed if one != other)
    elif isinstance(left, dict) and isinstance(right, dict) and not (is_tagged and (TAG in left or TAG in right)):
        keys = (key for key in left | right if left.get(key) != right.get(key))
        pairs = ((f"{field}.{key}" if field else key, left.get(key), right.get(key)) for key in keys)
    else:
        return next(differences(_parse(old, is_tagged), _parse(new, is_tagged), field), None)
    for path, one, other in pairs:
        if found := _first_in(one, other, path, is_tagged=is_tagged):
            return found
    return None


def _parse(data: _Json | None, is_tagged: bool) -> Any:
    if data is None:
        return ABSENT
    value = loads(memoryview(data))
    return values.plain(value) if is_tagged else value
