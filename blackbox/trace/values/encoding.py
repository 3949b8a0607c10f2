"""From a Python value to tagged JSON."""

from __future__ import annotations

import collections
import dataclasses
import enum
import math
import re
import types
from typing import Any

from blackbox.trace.content import MAX_DEPTH, dumps
from blackbox.trace.user_code import class_name, is_users_class
from blackbox.trace.values import foreign, scalars
from blackbox.trace.values.scalars import TAG

ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_SUBCLASSED: tuple[Any, ...] = (dict, list, tuple, set, str, int, float)
_STATELESS_BASES = {"builtins.object", "abc.ABC", "typing.Generic", "typing.Protocol"}
# State that built-in exceptions keep outside `args` and `__dict__`.
_EXCEPTION_SLOTS = ("errno", "strerror", "filename", "filename2", "name", "path", "code", "value")
# A larger integer is written in hex, since JSON parsers limit how many digits they read.
_MAX_INT_BITS = 1024
_MAX_REPR = 2000


def encode(value: Any) -> Any:
    """Return a snapshot of the value as tagged JSON. This never raises, and never consumes or edits the value."""
    return snapshot(value)[0]


def snapshot(value: Any) -> tuple[Any, list[str]]:
    """Return the encoded value, and the names of the types within it that cannot be rebuilt."""
    encoder = _Encoder()
    return encoder.encode(value), encoder.opaque


def describe(error: BaseException) -> str:
    """Return an exception as the last line of a traceback shows it."""
    message = _safe_text(str, error)
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def describe_opaque(value: Any) -> str:
    """Return what is stored of a value that cannot be rebuilt."""
    return ADDRESS.sub("", _safe_text(repr, value)[:_MAX_REPR])


def fields_of(value: Any) -> dict[str, Any]:
    """Return an object's attributes, from its `__dict__` and its slots."""
    fields = dict(getattr(value, "__dict__", {}))
    for cls in type(value).__mro__:
        for name, member in vars(cls).items():
            if isinstance(member, types.MemberDescriptorType) and name[:2] != "__" and hasattr(value, name):
                fields[name] = getattr(value, name)
    return fields


def is_record(cls: type) -> bool:
    """Return whether the class is declared as data, so that its fields are all there is to it."""
    return dataclasses.is_dataclass(cls) or any(
        hasattr(cls, marker) for marker in ("__pydantic_fields_set__", "__attrs_attrs__")
    )


def _safe_text(show: Any, value: Any) -> str:
    try:
        return str(show(value))
    except Exception:
        return f"<{type(value).__name__}>"


class _Encoder:
    def __init__(self) -> None:
        self.opaque: list[str] = []
        # The ids of the values that the current one is inside.
        self._enclosing: set[int] = set()

    def encode(self, value: Any) -> Any:
        cls = type(value)
        if value is None or cls is str or cls is bool:
            return value
        if (cls is int and value.bit_length() < _MAX_INT_BITS) or (cls is float and math.isfinite(value)):
            return value
        if id(value) in self._enclosing or len(self._enclosing) > MAX_DEPTH:
            self.opaque.append(f"{cls.__name__} that contains itself or nests too deeply")
            return {TAG: "opaque", "class": class_name(cls), "value": "..."}
        self._enclosing.add(id(value))
        try:
            tree = self._compound(value, cls)
        except Exception:
            tree = None
        finally:
            self._enclosing.discard(id(value))
        if tree is None:
            self.opaque.append(cls.__name__)
            return {TAG: "opaque", "class": class_name(cls), "value": describe_opaque(value)}
        return tree

    def _compound(self, value: Any, cls: type) -> Any:
        if cls is list:
            return self._items(value)
        if cls is dict:
            return self._mapping(value)
        if cls is tuple:
            return {TAG: "tuple", "value": self._items(value)}
        if cls is set or cls is frozenset:
            return {TAG: cls.__name__, "value": sorted(self._items(value), key=dumps)}
        if scalar := scalars.write(value):
            return scalar
        if isinstance(value, BaseException):
            return self._exception(value)
        if isinstance(value, enum.Enum):
            return {TAG: "enum", "class": class_name(cls), "value": self.encode(value.value)}
        if cls is collections.deque:
            return {TAG: "deque", "value": self._items(value), "maxlen": value.maxlen}
        if known := foreign.split(value):
            form, parts = known
            return {TAG: "foreign", "form": form, **self._mapping(parts)}
        return self._instance(value, cls)

    def _items(self, value: Any) -> list[Any]:
        return [self.encode(item) for item in list(value)]

    def _mapping(self, value: Any) -> dict[str, Any]:
        items = list(value.items())
        if all(type(key) is str and key != TAG for key, _ in items):
            return {key: self.encode(item) for key, item in items}
        return {TAG: "dict", "value": [[self.encode(key), self.encode(item)] for key, item in items]}

    def _instance(self, value: Any, cls: type) -> Any:
        """Encode an object by its fields, or return None if they may not be all there is to it."""
        tree: dict[str, Any] = {TAG: "object", "class": class_name(cls)}
        if isinstance(value, tuple) and hasattr(cls, "_fields"):
            return tree | {TAG: "namedtuple", "value": self._mapping(dict(zip(cls._fields, value, strict=True)))}
        if calendar_class := scalars.calendar_class_of(cls):
            moment = self.encode(scalars.calendar_copy(value, calendar_class))
            if cls.__module__.startswith("freezegun"):  # it stands for the real class, while the clock is frozen
                return moment
            own = {name: item for name, item in fields_of(value).items() if not hasattr(calendar_class, name)}
            tree |= {TAG: "subclass", "value": moment, "fields": self._mapping(own)}
            zone = type(getattr(value, "tzinfo", None))
            if "zone" in moment and zone.__module__ != "zoneinfo":
                tree["zone"] = class_name(zone)
            return tree
        for base in _SUBCLASSED:
            if isinstance(value, base) and (base is str or is_users_class(cls) or cls.__module__ == "collections"):
                inner = str.__str__(value) if base is str else base(value)
                tree |= {TAG: "subclass", "value": self.encode(inner)}
                if isinstance(factory := getattr(value, "default_factory", None), type):
                    tree["factory"] = class_name(factory)
                return tree | {"fields": self._mapping(getattr(value, "__dict__", {}))}
        if hasattr(cls, "__pydantic_fields_set__"):
            extra = value.__pydantic_extra__
            # `Page[int]` may not exist until some code asks for it, whereas `Page` does.
            if origin := getattr(cls, "__pydantic_generic_metadata__", {}).get("origin"):
                tree["generic"] = class_name(origin)
            return tree | {
                "value": self._mapping(vars(value) | (extra or {})),
                "set": sorted(value.__pydantic_fields_set__),
                "extra": None if extra is None else list(extra),
                "private": self.encode(value.__pydantic_private__),
            }
        users = all(is_users_class(b) or f"{b.__module__}.{b.__name__}" in _STATELESS_BASES for b in cls.__mro__)
        if is_record(cls) or cls is types.SimpleNamespace or (users and cls is not object):
            return tree | {"value": self._mapping(fields_of(value))}
        return None

    def _exception(self, error: BaseException) -> dict[str, Any]:
        # An error is replayed for its class and message even when something attached to it cannot be.
        before = len(self.opaque)
        builtin = next(cls for cls in type(error).__mro__ if cls.__module__ == "builtins")
        slots = {name: getattr(error, name) for name in _EXCEPTION_SLOTS if hasattr(builtin, name)}
        tree = {
            TAG: "exception",
            "classes": [class_name(cls) for cls in type(error).__mro__ if issubclass(cls, BaseException)],
            "value": _safe_text(str, error),
            "args": self._items(error.args),
            "fields": self._mapping({k: v for k, v in slots.items() if v is not None} | vars(error)),
        }
        if type(error).__module__.startswith("pydantic_core") and hasattr(error, "errors"):
            tree["validation"] = self.encode([getattr(error, "title", ""), error.errors(include_url=False)])
        if error.__cause__ is not None:
            tree["cause"] = self.encode(error.__cause__)
        elif error.__context__ is not None and not error.__suppress_context__:
            tree["context"] = self.encode(error.__context__)
        del self.opaque[before:]
        return tree
