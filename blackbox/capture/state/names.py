"""Following a path in a function's source to the place that it stands for in one call."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any

from blackbox.capture.state.places import Place
from blackbox.capture.state.shadows import is_data, is_table
from blackbox.capture.state.uses import Attribute, Item, ItemAt, Path
from blackbox.capture.trampoline import own_code
from blackbox.trace.compare import ABSENT
from blackbox.trace.user_code import is_users, is_users_class

_KEY_TYPES = (str, int, float, bool, type(None))

# By a library's function, what stands for its result: the context or the answer that it would look up.
Lookups = Mapping[Any, Callable[[], Any]]


class Names:
    """The names of one function, as one call has them."""

    def __init__(self, function: FunctionType, given: dict[str, Place], lookups: Lookups) -> None:
        self._namespace = function.__globals__
        self._given = given
        self._lookups = lookups
        code = own_code(function)
        self._cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        self._receiver = code.co_varnames[0] if code.co_argcount else ""
        self._own = {*code.co_varnames, *code.co_cellvars}

    def follow(self, path: Path | None) -> tuple[Place | None, Any]:
        """Return the last place on the path that can be told, and the user's method or property there, if any."""
        if path and path.root == "super" and "__class__" in self._cells:
            return self._inherited(path)
        place = self._root(path) if path else None
        for step in path.steps if path else ():
            if place is None:
                break
            value = place.get()
            if isinstance(step, Attribute):
                if type(value) is ModuleType:
                    place = _variable(vars(value), step.name)
                    continue
                if type(value) is FunctionType and step.name in vars(value):
                    place = place.attribute(step.name)
                    continue
                if not self._has_parts(place, value):
                    break
                name = _as_stored(value, step.name)
                member = inspect.getattr_static(value if isinstance(value, type) else type(value), name, None)
                if _is_users_method(member):
                    return place, member
                if callable(member) and not isinstance(member, type):  # a library's method, which may use all of it
                    break
                place = place.attribute(name)
            elif isinstance(step, Item | ItemAt):
                key = self._key(step)
                if not is_table(value) or type(key) not in _KEY_TYPES:
                    break
                place = place.item(key)
            elif type(value) is FunctionType and value in self._lookups:
                place = Place(f"{value.__name__}()", None, self._lookups[value]())
            elif _is_made_once(value):
                place = Place(f"{place.label}()", Place("", None, _MadeOnce(value)), "result")
            else:
                return None, None  # the call is followed as such
        return place, None

    def _inherited(self, path: Path) -> tuple[Place | None, Any]:
        """Return `self`, and the method that `super().name` stands for."""
        name = getattr(path.steps[1], "name", "") if len(path.steps) > 1 else ""
        bases = self._cells["__class__"].cell_contents.__mro__[1:]
        member = next((vars(base)[name] for base in bases if name in vars(base)), None)
        return (self._given.get(self._receiver), member) if _is_users_method(member) else (None, None)

    def _has_parts(self, place: Place, value: Any) -> bool:
        if isinstance(value, type):
            return is_users_class(value)
        if (
            value is ABSENT
            or is_table(value)
            or type(value).__module__ in ("builtins", "collections", "_contextvars", "queue")
        ):
            return False
        # A framework's context is no data, but holds the user's.
        return is_data(type(value)) or place.owner is None

    def _key(self, step: Item | ItemAt) -> Any:
        if isinstance(step, Item):
            return step.key
        place, getter = self.follow(step.key)
        depth = 0
        owner = place
        while owner and owner is not self._given.get(step.key.root):
            owner, depth = owner.owner, depth + 1
        is_whole_path = place is not None and not getter and depth == len(step.key.steps)
        return place.get() if place and is_whole_path else ABSENT

    def _root(self, path: Path) -> Place | None:
        name = path.root
        if path.is_imported:
            with contextlib.suppress(ImportError, ValueError):
                module = sys.modules.get(importlib.util.resolve_name(name, self._namespace.get("__package__")))
                return Place(name, None, module) if module else None
            return None
        if name in self._given:
            return self._given[name]
        if name in self._cells:
            return Place(name, Place("", None, self._cells[name]), "cell_contents")
        return None if name in self._own else _variable(self._namespace, name)


def _variable(namespace: dict[str, Any], name: str) -> Place | None:
    """Return the place of a module's variable. Of a library's, only functions and the environment are of interest."""
    if not is_users(namespace):
        value = namespace.get(name)
        is_of_interest = callable(value) or type(value) is ModuleType or value is os.environ
        return Place(name, None, value) if is_of_interest else None
    if name not in namespace and name in vars(sys.modules["builtins"]):
        return Place(name, None, vars(sys.modules["builtins"])[name])
    # By its file, since a script is `__main__` when it is recorded and may be imported for a re-run.
    folder, file = os.path.split(os.path.splitext(str(namespace.get("__file__") or "main"))[0])
    module = os.path.basename(folder) if file == "__init__" else file
    return Place(f"{module}.{name}", Place(module, None, namespace), name, is_item=True, is_global=True)


def _is_made_once(function: Any) -> bool:
    """Say whether this is a cached function of the user's with no parameters, which is a variable in all but name."""
    is_cached = "lru_cache" in type(function).__name__ and _is_users_method(function)
    return is_cached and not inspect.signature(function).parameters


class _MadeOnce:
    def __init__(self, function: Any) -> None:
        self._function = function

    @property
    def result(self) -> Any:
        return self._function() if self._function.cache_info().currsize else ABSENT

    @result.setter
    def result(self, value: Any) -> None:
        made = self._function()
        if isinstance(made, list):
            made[:] = value
        else:
            (made if isinstance(made, dict | set) else vars(made)).update(getattr(value, "__dict__", value))


def _as_stored(value: Any, name: str) -> str:
    """Return the name under which Python keeps an attribute, which differs for one like `self.__total`."""
    if name.startswith("__") and not name.endswith("__"):
        for cls in type(value).__mro__:
            mangled = f"_{cls.__name__.lstrip('_')}{name}"
            if inspect.getattr_static(value, mangled, ABSENT) is not ABSENT:
                return mangled
    return name


def _is_users_method(member: Any) -> bool:
    if member is None or isinstance(member, type):
        return False
    function, receiver = unwrapped(member)
    return receiver is ABSENT and type(function) is FunctionType and is_users(function.__globals__)


def unwrapped(function: Any) -> tuple[Any, Any]:
    """Return the plain function behind a callable, and the object that it is bound to."""
    receiver = ABSENT
    for _ in range(10):
        cls = type(function)
        if cls is functools.partial:
            function = function.func
        elif cls is MethodType:
            function, receiver = function.__func__, function.__self__
        elif cls in (staticmethod, classmethod):
            function = function.__func__
        elif cls is property:
            function = function.fget
        elif (inner := _wrapped_by_library(function)) is not None:
            function = inner
        elif not issubclass(cls, type) and is_users_class(cls) and callable(function):
            function, receiver = inspect.getattr_static(cls, "__call__"), function
        else:
            break
    return function, receiver


def _wrapped_by_library(function: Any) -> Any:
    if type(function) is FunctionType and is_users(function.__globals__):
        return None
    return inspect.getattr_static(function, "__wrapped__", None) if callable(function) else None
