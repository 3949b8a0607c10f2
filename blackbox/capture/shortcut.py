"""Sparing an SDK the work of preparing the same messages again at every turn.

Before any HTTP happens, these SDKs walk each message against their type definitions and then spell it as JSON, which
is most of what a long conversation costs. The result for a message of plain data depends on nothing but that message,
so within a run it is worked out once, by the SDK itself. The bytes that are sent are the same.
"""

from __future__ import annotations

import contextlib
import functools
import json
import marshal
import os
from types import ModuleType
from typing import Any

import msgspec

from blackbox.engine.scope import active
from blackbox.trace.content import CONVERSATION_FIELDS

MODULES = tuple(f"{sdk}._utils._transform" for sdk in ("openai", "anthropic", "groq"))
_WORTHWHILE = 4
# A marshalled list is a tag and a length, and then its items.
_HEAD = 5
_HOLE = os.urandom(16).hex()
_spell = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


class _Plain(list[Any]):
    """Items that msgspec has been seen to spell exactly as the SDKs do, in a tenth of the time."""


def _exactly(value: Any) -> bytes | None:
    """Tells apart all that `==` does not: key order, `1` from `true`. Anything but built-in data has none."""
    try:
        return marshal.dumps(value, 2)
    except ValueError:
        return None


def _is_plain(item: Any) -> bool:
    try:
        return msgspec.json.encode(item) == _spell(item).encode()
    except (TypeError, ValueError, OverflowError, RecursionError):
        return False


class _Memory:
    def __init__(self) -> None:
        # By an item as given: that item prepared, and whether it is plain.
        self.known: dict[bytes, tuple[Any, bool]] = {}
        # The latest list as given, and its items as above. The next one most often begins with it.
        self.latest: tuple[bytes, list[Any], bool] = (b"", [], True)


class _Items:
    """One list in a request, of which only the `new` items need preparing."""

    def __init__(self, given: list[Any], memory: _Memory) -> None:
        self._memory, self._whole = memory, _exactly(given)
        start, self._prepared, self._plain = memory.latest
        if not (self._whole and self._whole.startswith(start, _HEAD)):
            self._prepared, self._plain = [], True
        rest = given[len(self._prepared) :]
        self._keys = [_exactly(item) if type(item) is dict else None for item in rest]
        self._found = [memory.known.get(key or b"") for key in self._keys]
        self.new = [item for item, found in zip(rest, self._found, strict=True) if found is None]

    def join(self, new: list[Any]) -> list[Any]:
        fresh, prepared, plain, kept = iter(new), list(self._prepared), self._plain, True
        for key, found in zip(self._keys, self._found, strict=True):
            if found is None:
                found = (next(fresh), False)
                if key and (exact := _exactly(found[0])):
                    # A copy, out of reach of the agent's later edits.
                    found = self._memory.known[key] = (marshal.loads(exact), _is_plain(found[0]))
                else:
                    kept = False
            prepared.append(found[0])
            plain &= found[1]
        if kept and self._whole:
            self._memory.latest = (self._whole[_HEAD:], prepared, plain)
        return (_Plain if plain else list)(prepared)


def _split(data: Any, shape: Any) -> dict[str, _Items]:
    scope = active()
    if scope is None or type(data) is not dict or not isinstance(shape, type):
        return {}
    memo, lists = scope.session.memo, {field: data.get(field) for field in (*CONVERSATION_FIELDS, "tools")}
    return {
        field: _Items(given, memo.get(key := ("prepared", shape, field)) or memo.setdefault(key, _Memory()))
        for field, given in lists.items()
        if type(given) is list and len(given) >= (1 if field == "tools" else _WORTHWHILE) and type(given[0]) is dict
    }


def _rest(data: Any, lists: dict[str, _Items]) -> Any:
    return data | {field: items.new for field, items in lists.items()} if lists else data


def _whole(prepared: Any, lists: dict[str, _Items]) -> Any:
    return prepared | {field: items.join(prepared[field]) for field, items in lists.items()} if lists else prepared


def install(module: ModuleType) -> None:
    plain, awaited = module.transform, module.async_transform

    @functools.wraps(plain)
    def transform(data: Any, expected_type: Any) -> Any:
        lists = _split(data, expected_type)
        return _whole(plain(_rest(data, lists), expected_type), lists)

    @functools.wraps(awaited)
    async def async_transform(data: Any, expected_type: Any) -> Any:
        lists = _split(data, expected_type)
        return _whole(await awaited(_rest(data, lists), expected_type), lists)

    vars(module).update(transform=transform, async_transform=async_transform)


def dumps(original: Any, body: Any) -> Any:
    """Around an SDK's function that gives a request's bytes."""
    fields = [field for field, value in body.items() if type(value) is _Plain] if type(body) is dict else []
    with contextlib.suppress(TypeError, ValueError):
        if fields:
            first, *pieces = original(body | dict.fromkeys(fields, _HOLE)).split(f'"{_HOLE}"'.encode())
            spelt = zip((msgspec.json.encode(body[field]) for field in fields), pieces, strict=True)
            return b"".join([first, *(part for pair in spelt for part in pair)])
    return original(body)
