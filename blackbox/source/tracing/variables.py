"""The words in a running program's variables. They are read without calling any of the program's code."""

from __future__ import annotations

import collections
import decimal
import re
import types
from typing import Any

from blackbox.source.tracing.statements import Place
from blackbox.trace.copies import words_of

MISSING = object()
_MAX_OBJECTS = 5000
_MAX_DEPTH = 9
_SEQUENCES = (list, tuple, set, frozenset, collections.deque)
_NO_DATA = (type, types.ModuleType, types.FunctionType, types.MethodType, types.FrameType)


def value_at(frame: types.FrameType, place: Place) -> Any:
    """Return what a place holds. Past a property, that is the object which has the property."""
    value = frame.f_locals.get(place[0], frame.f_globals.get(place[0], MISSING))
    for key in place[1:]:
        if isinstance(value, dict):
            value = dict.get(value, key, MISSING)
        elif type(value) in (list, tuple) and isinstance(key, int):
            value = value[key] if key < len(value) else MISSING
        elif key in (attributes := _attributes_of(value)):
            value = attributes[key]
        else:
            break
    return value


def _attributes_of(value: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name in ("__dict__", *getattr(type(value), "__slots__", ())):
        try:
            found[name] = object.__getattribute__(value, name)
        except (AttributeError, TypeError):
            continue
    return dict(found.pop("__dict__", {})) | found


def words_in(value: Any) -> set[str]:
    """Return the words and numbers in a value and in all that it holds, the nearest first, up to a limit."""
    words: set[str] = set()
    seen: set[int] = set()
    level = [value]
    for _ in range(_MAX_DEPTH):
        below: list[Any] = []
        for item in level[: _MAX_OBJECTS - len(seen)]:
            if isinstance(item, str):
                words.update(words_of(item))
            elif type(item) in (int, float, decimal.Decimal):
                words.update(words_of(str(item)))
            elif id(item) not in seen:
                seen.add(id(item))
                below += _parts_of(item)
        level = below
    return words


def _parts_of(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [*dict.keys(value), *dict.values(value)]
    if isinstance(value, _SEQUENCES):
        return list(value)
    if isinstance(value, re.Match):
        return [value[0]]
    # Our own objects lead to the recording, which has every word.
    if isinstance(value, _NO_DATA) or type(value).__module__.partition(".")[0] == "blackbox":
        return []
    return list(_attributes_of(value).values())
