"""Sparing an SDK the work of preparing the same messages again at every turn.

Before any HTTP happens, these SDKs walk each message against their type definitions, which is most of what a long
conversation costs. The result for a message of plain data depends on nothing but that message, so within a run it is
worked out once, by the SDK itself. The bytes that are sent are the same.
"""

from __future__ import annotations

import functools
import marshal
from types import ModuleType
from typing import Any

from blackbox.engine.scope import active
from blackbox.trace.content import CONVERSATION_FIELDS

MODULES = tuple(f"{sdk}._utils._transform" for sdk in ("openai", "anthropic", "groq"))
_WORTHWHILE = 4


def _exactly(message: Any) -> bytes | None:
    """Tells apart all that `==` does not: key order, `1` from `true`. Anything but built-in data has none."""
    try:
        return marshal.dumps(message, 2) if type(message) is dict else None
    except ValueError:
        return None


class _Split:
    """A request's parameters without the messages that were prepared before."""

    def __init__(self, data: dict[str, Any], field: str, known: dict[bytes, Any]) -> None:
        self._field = field
        self._known = known
        self._keys = list(map(_exactly, data[field]))
        self._prepared = [key and known.get(key) for key in self._keys]
        self._new = [index for index, message in enumerate(self._prepared) if message is None]
        self.rest = data | {field: [data[field][index] for index in self._new]}

    def join(self, prepared: dict[str, Any]) -> dict[str, Any]:
        for index, message in zip(self._new, prepared[self._field], strict=True):
            self._prepared[index] = message
            if (key := self._keys[index]) and (exact := _exactly(message)):
                self._known[key] = marshal.loads(exact)  # a copy, out of reach of the agent's later edits
        return prepared | {self._field: self._prepared}


def _split(data: Any, shape: Any) -> _Split | None:
    scope = active()
    if scope is None or type(data) is not dict or not isinstance(shape, type):
        return None
    for field in CONVERSATION_FIELDS:
        messages = data.get(field)
        if type(messages) is list and len(messages) >= _WORTHWHILE and type(messages[0]) is dict:
            return _Split(data, field, scope.session.memo.setdefault(("prepared", shape, field), {}))
    return None


def install(module: ModuleType) -> None:
    plain, awaited = module.transform, module.async_transform

    @functools.wraps(plain)
    def transform(data: Any, expected_type: Any) -> Any:
        split = _split(data, expected_type)
        return split.join(plain(split.rest, expected_type)) if split else plain(data, expected_type)

    @functools.wraps(awaited)
    async def async_transform(data: Any, expected_type: Any) -> Any:
        split = _split(data, expected_type)
        return split.join(await awaited(split.rest, expected_type)) if split else await awaited(data, expected_type)

    vars(module).update(transform=transform, async_transform=async_transform)
