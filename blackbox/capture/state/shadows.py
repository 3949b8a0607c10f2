"""A shadow of a value: its data as JSON text, to tell later whether it is the same, and which objects it was made of.

A client, a connection or a function is no data but a way to the outside, so only its type is kept.
"""

from __future__ import annotations

import collections
import contextvars
import enum
import hashlib
import io
import itertools
import json
import os
import queue
import subprocess
import sys
import threading
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from blackbox.capture.plain_data import exact_form
from blackbox.capture.state.stores import StoreTable
from blackbox.trace import values
from blackbox.trace.compare import ABSENT
from blackbox.trace.user_code import is_users_class
from blackbox.trace.values.encoding import fields_of, is_record

# In the text, these keys tell other kinds of value from a dict.
OBJECT, SET, DEQUE, COUNTER = KINDS = ("$object", "$set", "$deque", "$counter")
_MAX_TEXT = 4 << 20
_MAX_ITEMS = 100_000
_MAX_OBJECTS = 5000
_MAX_CELLS = 1_000_000
# About this many of the members of a value, and of theirs, are looked into for the objects that they are made of.
_MAX_OPENED = 100
_TABLES = (dict, types.MappingProxyType, collections.ChainMap, collections.UserDict, StoreTable, type(os.environ))
_SCALARS = frozenset({str, int, float, bool, type(None)})
_VALUE_PACKAGES = ("datetime", "decimal", "fractions", "uuid", "pathlib")
_ARRAY_PACKAGES = ("numpy", "pandas")
# By id and size, the collections that have proved too large, so that finding out costs only once.
_too_large: set[tuple[int, int]] = set()
# By id, the exact form and the text of the latest large values. Most are tables that never change. Many are seen only
# once, so the form is taken from the second time on.
_texts: dict[int, tuple[bytes | None, str | None]] = {}
_MAX_TEXTS = 8
_SHORTEST_REMEMBERED = 4000

# Stands for what a function reads in a way that its source does not show.
UNKNOWN = object()


class _OverLimit(Exception):
    pass


@dataclass
class Makeup:
    """An object, and the objects that were in it, by key, index or attribute."""

    value: Any
    members: dict[Any, Any] | list[Any] | None = None
    below: dict[Any, Makeup] | None = None

    @staticmethod
    def of(value: Any, room: int = _MAX_OPENED) -> Makeup:
        members = _members_of(value)
        if not members or len(members) > room:
            return Makeup(value, members)
        share = (room - 1) // len(members)
        return Makeup(value, members, {key: Makeup.of(member, share) for key, member in _pairs(members)})

    def at(self, key: Any) -> Makeup | None:
        if self.below is not None:
            return self.below.get(key)
        if isinstance(self.members, list):
            return Makeup(self.members[key]) if type(key) is int and key < len(self.members) else None
        return Makeup(self.members[key]) if self.members and key in self.members else None

    def objects(self, keys: tuple[Any, ...] = ()) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """Yield the id of this object and of each in it that is no scalar, with the keys that lead there."""
        yield id(self.value), keys
        for key, member in _pairs(self.members or []):
            if type(member) in _SCALARS:
                continue
            if self.below:
                yield from self.below[key].objects((*keys, key))
            else:
                yield id(member), (*keys, key)


@dataclass
class Shadow:
    makeup: Makeup
    # It is None where the value is too large, and for a list that is only added to.
    text: str | None
    length: int | None = None
    is_tail: bool = False
    # For a frame that may change, a copy.
    copy: Any = None

    @staticmethod
    def of(value: Any) -> Shadow:
        length = len(value) if issubclass(type(value), list) else None
        size = len(value) if type(value) in (dict, list, set) else 0
        if size > _MAX_ITEMS or (id(value), size) in _too_large:
            return Shadow(Makeup(value), None, length)
        text = _remembered_text_of(value) if size else text_of(value)
        if text is None and size:
            if len(_too_large) > _MAX_OBJECTS:
                _too_large.clear()
            _too_large.add((id(value), size))
        return Shadow(Makeup.of(value) if text else Makeup(value), text, length)

    @staticmethod
    def of_tail(value: list[Any]) -> Shadow:
        return Shadow(Makeup(value), None, len(value), is_tail=True)

    @property
    def value(self) -> Any:
        return self.makeup.value

    @property
    def is_opaque(self) -> bool:
        return bool(self.text and self.text.startswith('"<a '))

    @property
    def holds_opaque(self) -> bool:
        return '"<a ' in (self.text or "")

    def is_like(self, other: Shadow) -> bool:
        """Say whether nothing shows that the value has changed since the `other` was taken."""
        is_same_object = self.value is other.value or not is_mutable(self.value)
        return is_same_object and (self.text, self.length) == (other.text, other.length)

    @property
    def hides_changes(self) -> bool:
        """Say whether the value may change with nothing to show for it."""
        return (self.text is None and not self.is_tail) or issubclass(type(self.value), subprocess.Popen)


def _remembered_text_of(value: Any) -> str | None:
    """Return what `text_of` does. Seeing that plain data has not changed takes a fraction of the time."""
    if id(value) not in _texts:
        text = text_of(value)
        if text and len(text) >= _SHORTEST_REMEMBERED:
            if len(_texts) >= _MAX_TEXTS:
                _texts.clear()
            _texts[id(value)] = (None, None)
        return text
    form = exact_form(value)
    earlier_form, text = _texts.get(id(value), (None, None))
    if form is None or form != earlier_form:
        text = text_of(value)
        if form and form == exact_form(value):  # another thread may have changed it meanwhile
            _texts[id(value)] = (form, text)
    return text


def text_of(value: Any) -> str | None:
    """Return a value's data as JSON, or None if there is too much of it."""
    seen: set[int] = set()

    def stand_in(value: Any) -> Any:
        if len(seen) > _MAX_OBJECTS:
            raise _OverLimit
        return _as_json(value, seen)

    try:
        text = json.dumps(_with_plain_keys(value), default=stand_in, separators=(",", ":"))
    except (_OverLimit, TypeError, ValueError, RuntimeError):  # odd keys, a cycle, or another thread's change
        return None
    return text if len(text) <= _MAX_TEXT else None


def _as_json(value: Any, seen: set[int]) -> Any:
    # By its class and never by `isinstance`, which would wake a lazy proxy.
    cls = type(value)
    package = _package_of(cls)
    if value is ABSENT:
        return "<nothing>"
    if value is UNKNOWN:
        raise _OverLimit
    if issubclass(cls, set | frozenset):
        return {SET: sorted(text_of(member) or "" for member in value)}
    if issubclass(cls, collections.deque):
        return {DEQUE: list(value)}
    if cls is contextvars.ContextVar:
        return value.get(None)
    if cls is itertools.count:
        return {COUNTER: repr(value)}
    if package in _ARRAY_PACKAGES:
        return _array_as_text(value)
    if issubclass(cls, enum.Enum | bytes | bytearray | io.StringIO | io.BytesIO) or package in _VALUE_PACKAGES:
        return str(values.encode(value))
    if is_table(value):
        return _with_plain_keys(dict(value) if issubclass(cls, _TABLES) else value.to_dict())
    if not is_data(cls):
        return f"<a {cls.__name__}>"
    if id(value) in seen:
        return "<seen>"
    seen.add(id(value))
    return {OBJECT: cls.__name__} | {name: _with_plain_keys(item) for name, item in attributes_of(value).items()}


def _array_as_text(value: Any) -> str:
    size = getattr(value, "size", 1)
    if isinstance(size, int) and size > _MAX_CELLS:
        raise _OverLimit
    if hasattr(value, "to_frame") or hasattr(value, "columns"):
        # Cells that hold lists cannot be hashed, which makes the value one that cannot be compared.
        cells = sys.modules["pandas"].util.hash_pandas_object(value).to_numpy().tobytes()
        content = cells + str(list(getattr(value, "columns", ()))).encode(errors="replace")
    elif hasattr(value, "tobytes") and not value.dtype.hasobject:
        content = value.tobytes()
    else:
        content = str(values.encode(value)).encode(errors="replace")
    return f"<{type(value).__name__} {getattr(value, 'shape', '')} {hashlib.sha256(content).hexdigest()[:16]}>"


def _with_plain_keys(value: Any) -> Any:
    if issubclass(type(value), dict) and not set(map(type, value)) <= {str}:
        return {key_text(key): item for key, item in value.items()}
    return value


def key_text(key: Any) -> str:
    """Return a dict's key as the text has it."""
    if isinstance(key, str):
        return str.__str__(key)
    return json.dumps(key) if key is None or isinstance(key, int | float) else str(text_of(key))


def attributes_of(value: Any) -> dict[str, Any]:
    if issubclass(type(value), queue.Queue):
        return {"queue": value.queue, "unfinished_tasks": value.unfinished_tasks}
    private = value.__pydantic_private__ if hasattr(type(value), "__pydantic_private__") else None
    return fields_of(value) | (private or {})


def _members_of(value: Any) -> dict[Any, Any] | list[Any] | None:
    cls = type(value)
    if cls in _SCALARS:
        return None
    if issubclass(cls, dict):
        return dict(value)
    if issubclass(cls, list | collections.deque):
        return list(value)
    return attributes_of(value) if is_mutable(value) and is_data(cls) else None


def _pairs(members: dict[Any, Any] | list[Any]) -> Any:
    return members.items() if isinstance(members, dict) else enumerate(members)


def is_mutable(value: Any) -> bool:
    """Say whether it matters which object this is, because a change to it shows through all its names."""
    cls = type(value)
    if issubclass(cls, dict | list | set | collections.deque):
        return True
    if issubclass(cls, str | int | float | tuple | enum.Enum):
        return False
    return is_data(cls) or (_package_of(cls) in _ARRAY_PACKAGES and hasattr(cls, "__setitem__"))


def is_data(cls: type) -> bool:
    """Say whether an object of this class is worth looking into: it is the user's, or holds nothing but data."""
    if issubclass(cls, type | types.ModuleType) or cls is type(ABSENT):
        return False
    return (
        is_users_class(cls) or is_record(cls) or issubclass(cls, types.SimpleNamespace | threading.local | queue.Queue)
    )


def is_table(value: Any) -> bool:
    """Say whether this is a dict, or a framework's state that acts as one."""
    cls = type(value)
    if issubclass(cls, _TABLES):
        return True
    acts_as_dict = all(hasattr(cls, name) for name in ("to_dict", "get", "__contains__", "__setitem__"))
    return acts_as_dict and _package_of(cls) not in _ARRAY_PACKAGES and not is_users_class(cls)


def is_array(value: Any) -> bool:
    return _package_of(type(value)) in _ARRAY_PACKAGES


def _package_of(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]
