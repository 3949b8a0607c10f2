"""Sparing an SDK the work of preparing the same messages again at every turn.

Before any HTTP happens, these SDKs walk each message against their type definitions and then spell it as JSON, which
is most of what a long conversation costs. The result for a message of plain data depends on nothing but that message,
so within a run it is worked out once, by the SDK itself. The bytes that are sent are the same, except that
an earlier message whose keys were merely reordered keeps its first order.
"""

from __future__ import annotations

import contextlib
import functools
import json
import marshal
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from blackbox.engine.scope import active
from blackbox.engine.session import session_of
from blackbox.trace.content import CONVERSATION_FIELDS

MODULES = tuple(f"{sdk}._utils._transform" for sdk in ("openai", "anthropic", "groq"))
_WORTHWHILE = 4
_HOLE = os.urandom(16).hex()
_spell = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


def _exactly(item: Any) -> bytes | None:
    """Tells apart all that `==` does not: key order, `1` from `true`. Anything but built-in data has none."""
    try:
        return marshal.dumps(item, 2) if type(item) is dict else None
    except ValueError:
        return None


class _Strict:
    """Equal only to the same number, of the same type."""

    def __init__(self, value: Any) -> None:
        self._exactly = marshal.dumps(value, 2)

    def __eq__(self, other: object) -> bool:
        return type(other) in (bool, int, float) and marshal.dumps(other, 2) == self._exactly  # type: ignore[arg-type]


def _copy(value: Any, leaf: Callable[[Any], Any] = lambda value: value) -> Any:
    """It shares the texts, so comparing with it does not have to read them."""
    if type(value) is dict:
        return {key: _copy(item, leaf) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_copy(item, leaf) for item in value)
    return value if value is None or type(value) is str else leaf(value)


class _Known(NamedTuple):
    """An item, or a list of them. `given` and `witness` are only for comparing, with it and with `prepared`."""

    given: Any
    prepared: Any
    witness: Any
    spelt: bytes


class _Prepared(list[Any]):
    known: _Known
    memory: _Memory

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class _Memory:
    def __init__(self) -> None:
        self.known: dict[bytes, _Known] = {}
        # The next conversation most often begins with it.
        self.latest = _Known([], [], [], b"")


class _Items:
    """One list in a request, of which only the `new` items need preparing."""

    def __init__(self, given: list[Any], memory: _Memory, grows: bool) -> None:
        self._memory, old = memory, memory.latest
        self._old = _Known([], [], [], b"")
        with contextlib.suppress(Exception):  # an array does not compare
            self._old = old if grows and old.given == given[: len(old.given)] else self._old
        rest = given[len(self._old.given) :]
        self._rest = [(item, key := _exactly(item), memory.known.get(key or b"")) for item in rest]
        self.new = [item for item, _, known in self._rest if known is None]

    def join(self, new: list[Any]) -> list[Any]:
        fresh, old = iter(new), self._old
        added = [known or self._learn(item, key, next(fresh)) for item, key, known in self._rest]
        prepared: list[Any] = old.prepared + [one.prepared for one in added]
        if not all(one.spelt for one in added):
            return prepared
        items = _Prepared(prepared)
        items.memory = self._memory
        self._memory.latest = items.known = _Known(
            old.given + [one.given for one in added],
            prepared,
            old.witness + [one.witness for one in added],
            b",".join(filter(None, (one.spelt for one in (old, *added)))),
        )
        return items

    def _learn(self, given: Any, key: bytes | None, prepared: Any) -> _Known:
        with contextlib.suppress(TypeError, ValueError, RecursionError):
            if key and _exactly(prepared):
                spelt = _spell(prepared).encode()
                self._memory.known[key] = _Known(
                    _copy(given, _Strict), _copy(prepared), _copy(prepared, _Strict), spelt
                )
                return self._memory.known[key]
        return _Known(None, prepared, None, b"")


def _split(data: Any, shape: Any) -> dict[str, _Items]:
    scope = active()
    if scope is None or type(data) is not dict or not isinstance(shape, type):
        return {}
    memo, lists = session_of(scope).memo, {field: data.get(field) for field in (*CONVERSATION_FIELDS, "tools")}
    return {
        field: _Items(
            given, memo.get(key := ("prepared", shape, field)) or memo.setdefault(key, _Memory()), field != "tools"
        )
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
    """Around an SDK's function that gives a request's bytes. A subclass of its client may have edited the messages."""
    spelt = {}
    for field, one in body.items() if type(body) is dict else ():
        if type(one) is _Prepared and one.known.witness == one:
            spelt[field] = one.known.spelt
        elif type(one) is _Prepared:
            vars(one.memory).update(vars(_Memory()))
    if not spelt:
        return original(body)
    first, *pieces = original(body | {field: [_HOLE] for field in spelt}).split(f'"{_HOLE}"'.encode())
    return b"".join([first, *(part for pair in zip(spelt.values(), pieces, strict=True) for part in pair)])
