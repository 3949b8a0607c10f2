"""Finding the places in memory that one call of a function reads or changes, through the user's code that it calls.

The paths come from the source, and are followed by looking only: no property or method of the user's is run.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from blackbox.capture.state.shadows import UNKNOWN, is_data, is_table
from blackbox.capture.state.stores import StoreTable, is_store
from blackbox.capture.state.uses import Attribute, CallOf, Item, ItemAt, Path, uses_in
from blackbox.capture.trampoline import own_code
from blackbox.trace.compare import ABSENT
from blackbox.trace.user_code import is_users, is_users_class

_MAX_FUNCTIONS = 100
# Where frameworks keep the user's data in the context that they give a tool. The rest of it differs in every run.
_CONTEXT_FIELDS = ("deps", "context", "state", "session_state", "dependencies", "configurable")
_KEY_TYPES = (str, int, float, bool, type(None))

# By a library's function, what stands for its result: the context or the answer that it would look up.
Lookups = Mapping[Any, Callable[[], Any]]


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
            return holder[self.key] if is_table(holder) and self.key in holder else ABSENT
        value = _look_at(holder, self.key)
        return StoreTable(value) if is_store(type(value)) else value

    def set(self, value: Any) -> None:
        """Put the value here, or with ABSENT take away what is here."""
        assert self.owner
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
    elif isinstance(holder, type | CellType) or not is_data(type(holder)) or _is_private(holder, key):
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
    found = inspect.getattr_static(holder, name, ABSENT)
    # Pydantic keeps private attributes apart, and a framework's context has its parts behind properties.
    is_private = found is ABSENT and _is_private(holder, name)
    is_librarys = isinstance(found, property) and not is_users(getattr(found.fget, "__globals__", {}))
    if isinstance(found, MemberDescriptorType) or is_private or is_librarys:
        with contextlib.suppress(Exception):
            return getattr(holder, name)
        return ABSENT
    return found


@dataclass
class Reached:
    place: Place
    reads: bool = False
    writes: bool = False
    is_lazy: bool = False


def reached_by(function: Any, given: dict[str, Place], lookups: Lookups) -> dict[str, Reached]:
    """Return, by label, the places that a call uses. `given` has those of its parameters."""
    walk = _Walk(lookups)
    walk.call(function, given)
    return walk.reached


def _unwrapped(function: Any) -> tuple[Any, Any]:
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


class _Walk:
    def __init__(self, lookups: Lookups) -> None:
        self.reached: dict[str, Reached] = {}
        self._lookups = lookups
        self._visited: set[Any] = set()

    def call(self, target: Any, given: dict[str, Place], *, changes_all: bool = False) -> None:
        function, receiver = _unwrapped(target)
        if type(function) is not FunctionType or not is_users(function.__globals__):
            for context in given.values():
                self._note_context(context, but="messages")
            return
        code = own_code(function)
        if receiver is not ABSENT and code.co_argcount:
            given = {code.co_varnames[0]: Place("self", None, receiver)} | given
        visit = (function, changes_all, *(place.label for place in given.values()))
        if visit in self._visited or len(self._visited) >= _MAX_FUNCTIONS:
            return
        self._visited.add(visit)
        frame = _Frame(function, given, self._lookups)
        uses = uses_in(code, code.co_filename)
        for use in uses.values:
            place, method = frame.follow(use.path)
            if method:
                self._call_method(place, method, None, frame, changes_all=use.writes or changes_all)
            elif place:
                self._note(place, reads=use.reads, writes=use.writes or changes_all, is_lazy=use.is_lazy)
        for call in uses.calls:
            self._follow_call(call, frame)
        # A decorator hands its arguments on as `*args`, which is no path.
        if inner := vars(function).get("__wrapped__"):
            self.call(inner, given, changes_all=changes_all)

    def _follow_call(self, call: CallOf, frame: _Frame) -> None:
        place, method = frame.follow(call.path)
        value = place.get() if place else None
        if method:
            self._call_method(place, method, call, frame, changes_all=call.result_is_changed)
            return
        if value is globals:
            self._note(Place("what it looks up by name", None, UNKNOWN), reads=True, writes=False)
        if place and callable(value):
            function, receiver = _unwrapped(value)
            if type(function) is FunctionType and function in self._lookups:
                if not call.arguments and not call.keywords:
                    return  # what is used of its result is a path of its own
                self._note_lookup(function)
            if type(function) is FunctionType and is_users(function.__globals__):
                given = self._bind(function, call, frame, skip=receiver is not ABSENT)
                self.call(value, given, changes_all=call.result_is_changed)
                return
        elif place and not call.is_keyed:
            self._use_through_method(place, call)
        for path in (*call.arguments, *call.keywords.values()):
            argument, getter = frame.follow(path)
            if getter:
                self._call_method(argument, getter, None, frame, changes_all=False)
            elif argument:
                # Such as `random.shuffle(deck)`, but not `print(deck)` or `results.append(deck)`.
                is_tool_of_library = callable(value) and call.path.root != "print"
                self._note(argument, reads=True, writes=call.may_change and is_tool_of_library)
        if place and type(value) is contextvars.ContextVar:
            self._note(place, reads=True, writes=False)

    def _use_through_method(self, place: Place, call: CallOf) -> None:
        value = place.get()
        if is_table(value) and call.path.is_cut:  # a method of one of its items, which may be the user's
            for item in list(value.values())[:1] if isinstance(value, dict) else ():
                self._note_methods_of(item)
        only_adds = call.only_adds and not call.path.is_cut and isinstance(value, list | dict | set)
        self._note(place, reads=not only_adds, writes=call.may_change or call.path.is_cut)

    def _note_methods_of(self, value: Any) -> None:
        """Follow the methods of an object that is only known by its class, for the variables that they use."""
        if is_users_class(type(value)):
            for member in vars(type(value)).values():
                if type(member) is FunctionType:
                    self.call(member, {})

    def _call_method(
        self, owner: Place | None, method: Any, call: CallOf | None, frame: _Frame, *, changes_all: bool
    ) -> None:
        function, _ = _unwrapped(method)
        if type(function) is not FunctionType:
            return
        code = own_code(function)
        is_on_class = owner is not None and isinstance(owner.get(), type)
        takes_owner = type(method) is classmethod or not (type(method) is staticmethod or is_on_class)
        given = self._bind(function, call, frame, skip=takes_owner) if call else {}
        if owner and takes_owner:
            inner = own_code(inspect.unwrap(function))
            given |= dict.fromkeys((*code.co_varnames[: min(code.co_argcount, 1)], *inner.co_varnames[:1]), owner)
        self.call(function, given, changes_all=changes_all)

    def _bind(self, function: FunctionType, call: CallOf, frame: _Frame, *, skip: bool) -> dict[str, Place]:
        """Return the places that a call gives to the function's parameters. What fits none counts as read."""
        code = own_code(inspect.unwrap(function))
        positional = code.co_varnames[skip : code.co_argcount]
        named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        pairs = [*zip([*positional, *[""] * len(call.arguments)], call.arguments, strict=False), *call.keywords.items()]
        given = {}
        for name, path in pairs:
            place, getter = frame.follow(path)
            if getter:
                self._call_method(place, getter, None, frame, changes_all=False)
            elif place and name in named and path and not path.is_cut:
                given[name] = place
            elif place:
                self._note(place, reads=True, writes=True)
        return given

    def _note_lookup(self, function: FunctionType) -> None:
        self._note(Place(f"{function.__name__}()", None, self._lookups[function]()), reads=True, writes=False)

    def _note(self, place: Place, *, reads: bool, writes: bool, is_lazy: bool = False) -> None:
        if place.is_argument:
            return
        value = place.get()
        cls = type(value)
        if cls in (FunctionType, MethodType, functools.partial):  # it is handed on, to be called elsewhere
            self.call(value, {})
        elif place.owner is None and self._note_context(place, writes=writes):
            pass
        elif not issubclass(cls, type | ModuleType) and (value is not ABSENT or place.owner):
            reached = self.reached.setdefault(place.label, Reached(place))
            reached.reads |= reads
            reached.writes |= writes
            reached.is_lazy |= is_lazy

    def _note_context(self, place: Place, *, writes: bool = True, but: str = "") -> bool:
        """Note the user's parts of a framework's context that is used whole. Say whether it is such a context."""
        value = place.get()
        if place.is_argument or is_users_class(type(value)):
            return False
        if is_table(value):
            parts = [place.item("configurable")] if "configurable" in value else []
        else:
            parts = [part for part in map(place.attribute, _CONTEXT_FIELDS) if part.get() is not ABSENT]
        for part in parts:
            for piece in _users_pieces(part, but):
                self._note(piece, reads=True, writes=writes)
        return bool(parts)


def _users_pieces(part: Place, but: str) -> list[Place]:
    table = part.get()
    if not isinstance(table, dict):
        return [part]
    if part.key == "configurable":  # LangGraph keeps its own machinery there too
        return [part.item(key) for key in table if not str(key).startswith(("__", "checkpoint"))]
    return [part.item(key) for key in table if key != but] if but in table else [part]


class _Frame:
    """The names of one function, as one call has them."""

    def __init__(self, function: FunctionType, given: dict[str, Place], lookups: Lookups) -> None:
        self._namespace = function.__globals__
        self._given = given
        self._lookups = lookups
        code = own_code(function)
        self._cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        self._own = {*code.co_varnames, *code.co_cellvars}

    def follow(self, path: Path | None) -> tuple[Place | None, Any]:
        """Return the last place on the path that can be told, and the user's method or property there, if any."""
        place = self._root(path) if path else None
        for step in path.steps if path else ():
            if place is None:
                break
            value = place.get()
            if isinstance(step, Attribute):
                if type(value) is ModuleType:
                    place = _variable(vars(value), step.name)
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
            else:
                return None, None  # the call is followed as such
        return place, None

    def _has_parts(self, place: Place, value: Any) -> bool:
        if isinstance(value, type):
            return is_users_class(value)
        if value is ABSENT or is_table(value) or type(value).__module__ in ("builtins", "collections", "_contextvars"):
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
    """Return the place of a module's variable. Of a library's, only functions are of interest."""
    if not is_users(namespace):
        value = namespace.get(name)
        return Place(name, None, value) if callable(value) or type(value) is ModuleType else None
    if name not in namespace and name in vars(sys.modules["builtins"]):
        return Place(name, None, vars(sys.modules["builtins"])[name])
    # By its file, since a script is `__main__` when it is recorded and may be imported for a re-run.
    folder, file = os.path.split(os.path.splitext(str(namespace.get("__file__") or "main"))[0])
    module = os.path.basename(folder) if file == "__init__" else file
    return Place(f"{module}.{name}", Place(module, None, namespace), name, is_item=True, is_global=True)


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
    function, receiver = _unwrapped(member)
    return receiver is ABSENT and type(function) is FunctionType and is_users(function.__globals__)
