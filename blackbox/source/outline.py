"""An outline of loaded code, which is equal in two versions of the source unless the change reaches that code."""

from __future__ import annotations

import functools
from collections.abc import Collection
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from blackbox.source.fingerprint import names_in
from blackbox.trace import values
from blackbox.trace.content import dumps
from blackbox.trace.user_code import is_users, is_users_class


def outline(value: Any, left_out: Collection[int] = ()) -> bytes:
    """Return the user's code and data that a value can reach, apart from the objects with these ids."""
    walk = _Walk(left_out)
    walk.visit(value, set())
    return dumps(walk.parts)


class _Walk:
    """It goes by loaded values and not by their text, so an answer that was read from a file on import counts too."""

    def __init__(self, left_out: Collection[int]) -> None:
        self._left_out = left_out
        self.parts: list[Any] = []
        # It holds on to what it has visited, so that no id is used twice.
        self._visited: dict[tuple[Any, ...], Any] = {}

    def visit(self, value: Any, names: set[str]) -> None:
        """Take in a value. `names` are the attributes that the code at hand may ask of it."""
        waiting = [(value, names)]
        while waiting:
            value, names = waiting.pop()
            key = (id(value), *sorted(names)) if isinstance(value, ModuleType) else (id(value),)
            if key in self._visited or id(value) in self._left_out:
                continue
            if not isinstance(value, str | bytes | int | float | tuple | None):
                self._visited[key] = value
            if isinstance(value, FunctionType):
                names = names_in(value.__code__)
            waiting += [(part, names) for part in self._parts_of(value, names)]

    def _parts_of(self, value: Any, names: set[str]) -> list[Any]:
        if isinstance(value, FunctionType):
            if not is_users(value.__globals__):
                return [vars(value).get("__wrapped__")]
            cells = [cell.cell_contents for cell in value.__closure__ or () if cell != CellType()]
            used = [value.__globals__[name] for name in sorted(names & value.__globals__.keys())]
            return [value.__code__, value.__defaults__, value.__kwdefaults__, *cells, *used]
        if isinstance(value, CodeType):
            self.parts.append([value.co_code.hex(), list(value.co_names)])
            return list(value.co_consts)
        if isinstance(value, ModuleType):
            return [vars(value)[name] for name in sorted(names & vars(value).keys())] if is_users(vars(value)) else []
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, type):
            members = [one for base in value.__mro__ if is_users_class(base) for one in vars(base).items()]
            return [one for name, one in members if name[:2] != "__" or isinstance(one, FunctionType)]
        if isinstance(value, list | tuple):
            self.parts.append(len(value))
            return list(value)
        if isinstance(value, dict):
            return [part for item in value.items() for part in item]
        if is_users_class(type(value)):
            return [type(value), getattr(value, "__dict__", None) or values.encode(value)]
        tree, opaque = values.snapshot(value)
        self.parts.append(type(value).__name__ if opaque else tree)
        return [getattr(value, "__wrapped__", None)] if callable(value) else []
