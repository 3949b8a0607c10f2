"""A shadow of a value: a copy that shares nothing which can change, so `==` tells later whether the value has.

Data is copied. A client, a connection or a function is no data but a way to the outside, so only its type is kept.
Past a limit, only the size is kept, and the shadow is no longer exact.
"""

from __future__ import annotations

import collections
import contextvars
import enum
import logging
import types
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from blackbox.capture.state.stores import StoreTable
from blackbox.trace import values
from blackbox.trace.user_code import is_users_class
from blackbox.trace.values.encoding import fields_of, is_record

# How many values the shadows of one call may hold. A hundred characters of text count as one.
MAX_VALUES = 10_000
_MAX_DEPTH = 20
_SCALARS = (type(None), bool, int, float)
_CODE: tuple[Any, ...] = (
    type,
    types.ModuleType,
    types.FunctionType,
    types.MethodType,
    types.BuiltinFunctionType,
    logging.Logger,
)
_TABLES = (dict, types.MappingProxyType, collections.ChainMap, collections.UserDict, StoreTable)
_VALUE_PACKAGES = ("datetime", "decimal", "fractions", "uuid", "pathlib", "numpy", "pandas")


@dataclass(frozen=True)
class Fields:
    """The shadow of an object that is its attributes."""

    kind: str
    values: dict[str, Any]


@dataclass(frozen=True)
class Whole:
    """The shadow of a value that is compared and replaced in one piece."""

    content: Any


@dataclass(frozen=True)
class Opaque:
    kind: str
    # Another object of the same kind is a change within a process, but means nothing to the next.
    identity: int = field(repr=False)


@dataclass(frozen=True)
class TooLarge:
    kind: str
    size: int | None
    identity: int = field(repr=False)


@dataclass(frozen=True)
class Tail:
    """The shadow of a list that is only added to, however long it is."""

    size: int


# Stands for what a function reads in a way that its source does not show.
UNKNOWN = TooLarge("unknown", None, 0)


class _OverLimit(Exception):
    pass


class Shadows:
    """Makes shadows, within one limit for them all."""

    def __init__(self) -> None:
        self._left = MAX_VALUES
        self._enclosing: set[int] = set()

    def of(self, value: Any) -> Any:
        left = self._left
        try:
            return self._copy(value)
        except (_OverLimit, RuntimeError):  # the latter, if another thread changes it meanwhile
            self._left = left // 2
            self._enclosing.clear()
            return TooLarge(type(value).__name__, _size_of(value), id(value))

    def _spend(self, amount: int) -> None:
        self._left -= amount
        if self._left < 0 or len(self._enclosing) > _MAX_DEPTH:
            raise _OverLimit

    def _copy(self, value: Any) -> Any:
        cls = type(value)
        if cls in _SCALARS or value is UNKNOWN:
            return value
        if cls is str or cls is bytes:
            self._spend(len(value) // 100)
            return value
        if id(value) in self._enclosing:
            return Whole("itself")
        self._enclosing.add(id(value))
        shadow = self._copy_compound(value, cls)
        self._enclosing.discard(id(value))
        return shadow

    def _copy_compound(self, value: Any, cls: type) -> Any:
        # By its class and never by `isinstance`, which would wake a lazy proxy.
        if issubclass(cls, _TABLES):
            return self._copy_items(value)
        if issubclass(cls, list | collections.deque):
            self._spend(len(value))
            return [self._copy(item) for item in list(value)]
        if issubclass(cls, tuple):
            return Whole(self._copy(list(value)))
        if issubclass(cls, set | frozenset):
            return Whole(sorted(map(repr, self._copy(list(value)))))
        if cls is contextvars.ContextVar:
            return self._copy(value.get(None))
        if issubclass(cls, _CODE):
            return Opaque(cls.__name__, 0)
        if issubclass(cls, enum.Enum | str | int | float | bytearray) or _package_of(cls) in _VALUE_PACKAGES:
            self._spend(1 + (_size_of(value) or 0))
            tree, opaque = values.snapshot(value)
            if not opaque:
                return Whole(tree)
        elif is_table(value):
            return self._copy_items(value.to_dict())
        elif is_data(cls):
            return Fields(cls.__name__, self._copy_items(attributes_of(value)))
        return Opaque(cls.__name__, id(value))

    def _copy_items(self, table: Mapping[Any, Any]) -> dict[Any, Any]:
        self._spend(len(table))
        return {key: self._copy(item) for key, item in list(table.items())}


def attributes_of(value: Any) -> dict[str, Any]:
    private = value.__pydantic_private__ if hasattr(type(value), "__pydantic_private__") else None
    return fields_of(value) | (private or {})


def is_data(cls: type) -> bool:
    """Say whether an object of this class is worth looking into: it is the user's, or is declared as data."""
    return is_users_class(cls) or is_record(cls) or cls is types.SimpleNamespace


def is_table(value: Any) -> bool:
    """Say whether this is a dict, or a framework's state that acts as one."""
    cls = type(value)
    if issubclass(cls, _TABLES):
        return True
    acts_as_dict = all(hasattr(cls, name) for name in ("to_dict", "get", "__contains__", "__setitem__"))
    return acts_as_dict and _package_of(cls) not in _VALUE_PACKAGES and not is_users_class(cls)


def is_exact(shadow: Any, *, opaque_counts: bool = False) -> bool:
    """Say whether the shadow holds all of its value's data. With `opaque_counts`, it must hold nothing else."""
    if isinstance(shadow, Fields):
        shadow = shadow.values
    elif isinstance(shadow, Whole):
        shadow = shadow.content
    if isinstance(shadow, dict):
        shadow = list(shadow.values())
    if isinstance(shadow, list):
        return all(is_exact(part, opaque_counts=opaque_counts) for part in shadow)
    return not (isinstance(shadow, TooLarge) or (opaque_counts and isinstance(shadow, Opaque)))


def _package_of(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


def _size_of(value: Any) -> int | None:
    cls = type(value)
    if _package_of(cls) in ("numpy", "pandas"):
        size = getattr(value, "size", None)
        return size if isinstance(size, int) else None
    if issubclass(cls, dict | list | tuple | set | str | bytes | bytearray | collections.deque):
        return len(value)
    return None
