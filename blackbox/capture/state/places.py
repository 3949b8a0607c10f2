"""A place in memory: a variable, an attribute or an item. Looking at one runs no code of the user's."""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import threading
from collections import deque
from dataclasses import dataclass, replace
from types import CellType, MemberDescriptorType
from typing import Any

from blackbox.capture.state.shadows import is_data, is_table
from blackbox.capture.state.stores import StoreTable, is_store
from blackbox.trace.compare import ABSENT
from blackbox.trace.user_code import is_users


@dataclass(frozen=True, eq=False)
class Place:
    """A variable, an attribute or an item. It is looked up afresh each time, since what holds it may be replaced."""

    # How the source spells it, which is the same in every process.
    label: str
    # The place whose value holds it. One without is a given value, which is kept in `key`.
    owner: Place | None
    key: Any
    is_item: bool = False
    # It is part of an argument that the step records anyway.
    is_argument: bool = False
    # It is reached from a module's variable, so other runs in the process have it too.
    is_global: bool = False

    def attribute(self, name: str) -> Place:
        return replace(self, label=f"{self.label}.{name}", owner=self, key=name, is_item=False)

    def item(self, key: Any) -> Place:
        return replace(self, label=f"{self.label}[{key!r}]", owner=self, key=key, is_item=True)

    def get(self) -> Any:
        if self.owner is None:
            return self.key
        holder = self.owner.get()
        if holder is ABSENT:
            return ABSENT
        if self.is_item:
            if isinstance(holder, list | deque):
                return holder[self.key] if type(self.key) is int and self.key < len(holder) else ABSENT
            return holder[self.key] if is_table(holder) and self.key in holder else ABSENT
        value = _look_at(holder, self.key)
        return StoreTable(value) if is_store(type(value)) else value

    def set(self, value: Any) -> None:
        """Put the value here, or with ABSENT take away what is here."""
        assert self.owner
        if type(variable := self.get()) is contextvars.ContextVar:
            variable.set(value)
        else:
            put(self.owner.get(), self.key, value, is_item=self.is_item)

    @property
    def identity(self) -> tuple[int, Any]:
        """Return what is equal for the same place, however two functions spell it."""
        if self.owner is None:
            return id(self.key), None
        return id(self.owner.get()), self.key


def put(holder: Any, key: Any, value: Any, *, is_item: bool) -> None:
    if is_item and value is ABSENT:
        holder.pop(key, None)
    elif is_item:
        holder[key] = value
    elif value is ABSENT:
        delattr(holder, key)
    elif isinstance(holder, type | CellType | threading.local) or not is_data(type(holder)) or _is_private(holder, key):
        setattr(holder, key, value)
    else:
        object.__setattr__(holder, key, value)  # past validators and frozen classes, as the value is the same


def _is_private(holder: Any, name: str) -> bool:
    return name in (getattr(type(holder), "__private_attributes__", None) or ())


def _look_at(holder: Any, name: str) -> Any:
    if type(holder) is CellType:
        with contextlib.suppress(ValueError):  # it is empty
            return holder.cell_contents
        return ABSENT
    if issubclass(type(holder), threading.local):
        return vars(holder).get(name, ABSENT)
    found = inspect.getattr_static(holder, name, ABSENT)
    # Pydantic keeps private attributes apart, and a framework's context has its parts behind properties.
    is_private = found is ABSENT and _is_private(holder, name)
    is_librarys = isinstance(found, property) and not is_users(getattr(found.fget, "__globals__", {}))
    if isinstance(found, MemberDescriptorType) or is_private or is_librarys:
        with contextlib.suppress(Exception):
            return getattr(holder, name)
        return ABSENT
    return found
