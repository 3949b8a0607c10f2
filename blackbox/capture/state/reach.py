"""Finding the places that one call of a function reads or changes, through the user's code that it calls."""

from __future__ import annotations

import contextvars
import functools
import inspect
import itertools
import os
import queue
from dataclasses import dataclass
from types import FunctionType, MethodType, ModuleType
from typing import Any

from blackbox.capture.state.names import Lookups, Names, unwrapped
from blackbox.capture.state.places import Place
from blackbox.capture.state.shadows import UNKNOWN, is_table
from blackbox.capture.state.uses import CallOf, names_in, uses_in
from blackbox.capture.trampoline import own_code
from blackbox.trace.compare import ABSENT
from blackbox.trace.user_code import is_users, is_users_class

_MAX_FUNCTIONS = 100
# Where frameworks keep the user's data in the context that they give a tool. The rest of it differs in every run.
_CONTEXT_FIELDS = ("deps", "context", "state", "session_state", "dependencies", "configurable")
_MAX_MEMBERS = 50
_METHODS = (FunctionType, classmethod, staticmethod, property)


@dataclass
class Reached:
    place: Place
    reads: bool = False
    writes: bool = False
    is_lazy: bool = False
    # How it is written: with `=`, by adding to it, or by editing it in any way, which includes adding.
    assigns: bool = False
    adds: bool = False
    edits: bool = False


class _Process:
    @property
    def folder(self) -> str:
        return os.getcwd()

    @folder.setter
    def folder(self, path: str) -> None:
        os.chdir(path)


_WORKING_FOLDER = Place("the working folder", Place("", None, _Process()), "folder")


def reached_by(function: Any, given: dict[str, Place], lookups: Lookups) -> dict[str, Reached]:
    """Return, by label, the places that a call uses. `given` has those of its parameters."""
    walk = _Walk(lookups)
    walk.call(function, given)
    walk.follow_classes()
    return walk.reached


class _Walk:
    def __init__(self, lookups: Lookups) -> None:
        self.reached: dict[str, Reached] = {}
        self._lookups = lookups
        self._visited: set[Any] = set()
        # The classes whose objects the code has at hand without a path, and all the names that it uses on anything.
        self._classes: dict[type, bool] = {}
        self._names: set[str] = set()

    def follow_classes(self) -> None:
        """Follow each method that the code may call on an object which it makes, or takes out of a collection."""
        followed: set[Any] = set()
        while True:
            bases = {base: changes for cls, changes in self._classes.items() for base in cls.__mro__}
            due = [
                (base, name)
                for base in filter(is_users_class, bases)
                for name in list(vars(base))
                if (name in self._names or name.startswith("__")) and (base, name) not in followed
            ]
            if not due:
                return
            followed.update(due)
            for base, name in due:
                member = vars(base)[name]
                function, _ = unwrapped(member) if type(member) in _METHODS else (None, None)
                if type(function) is FunctionType:
                    takes_class = type(member) is classmethod or name == "__new__"
                    first = own_code(function).co_varnames[:takes_class]
                    given = dict.fromkeys(first, Place(base.__name__, None, base))
                    # What a constructor keeps may be changed through the object.
                    self.call(function, given, changes_all=bases[base] or name == "__init__")

    def _look_into(self, value: Any, *, is_changed: bool) -> None:
        """Follow the user's code that a value is, or holds."""
        cls = type(value)
        members = [value]
        if cls in (dict, list, tuple):
            members = list(itertools.islice(value.values() if cls is dict else value, _MAX_MEMBERS))
        for member in members:
            if type(member) in (FunctionType, MethodType, functools.partial):
                self.call(member, {})
            elif is_users_class(kind := member if isinstance(member, type) else type(member)):
                self._classes[kind] = self._classes.get(kind, False) or is_changed

    def call(self, target: Any, given: dict[str, Place], *, changes_all: bool = False) -> None:
        function, receiver = unwrapped(target)
        if type(target) is functools.partial and target not in self._visited:
            self._visited.add(target)
            for key, value in (*enumerate(target.args), *target.keywords.items()):
                label = f"{getattr(function, '__name__', '')} bound to {key}"
                self._note(Place(label, None, value), reads=True, writes=True)
        if type(function) is not FunctionType or not is_users(function.__globals__):
            for context in given.values():
                self._note_context(context, but="messages")
            return
        code = own_code(function)
        if receiver is not ABSENT and code.co_argcount:
            given = {code.co_varnames[0]: Place("self", None, receiver)} | given
        visit = (function, changes_all, *(place.label for place in given.values()))
        if visit in self._visited:
            return
        if len(self._visited) >= _MAX_FUNCTIONS:
            self._note_unknown()
            return
        self._names.update(names_in(code))
        self._visited.add(visit)
        frame = Names(function, given, self._lookups)
        uses = uses_in(code, code.co_filename)
        for use in uses.values:
            place, method = frame.follow(use.path)
            if method:
                self._call_method(place, method, None, frame, changes_all=use.writes or changes_all)
            elif place:
                reached = self._note(place, reads=use.reads, writes=use.writes or changes_all, is_lazy=use.is_lazy)
                if reached:
                    reached.assigns |= use.assigns
                    reached.adds |= use.adds
                    reached.edits |= use.writes and not (use.assigns and use.is_lazy)
        for call in uses.calls:
            self._follow_call(call, frame)
        # A decorator hands its arguments on as `*args`, which is no path.
        if inner := vars(function).get("__wrapped__"):
            self.call(inner, given, changes_all=changes_all)

    def _follow_call(self, call: CallOf, frame: Names) -> None:
        place, method = frame.follow(call.path)
        value = place.get() if place else None
        if method:
            self._call_method(place, method, call, frame, changes_all=call.result_is_changed)
            return
        if value is globals:
            self._note_unknown()
        elif value is os.chdir:
            self._note(_WORKING_FOLDER, reads=False, writes=True)
        elif isinstance(value, type):
            self._look_into(value, is_changed=call.result_is_changed)
        if place and callable(value) and not call.path.is_cut:
            function, receiver = unwrapped(value)
            if type(function) is FunctionType and function in self._lookups:
                if not call.arguments and not call.keywords:
                    return  # what is used of its result is a path of its own
                self._note_lookup(function)
            if type(function) is FunctionType and is_users(function.__globals__):
                given = self._bind(function, call, frame, skip=receiver is not ABSENT)
                self.call(value, given, changes_all=call.result_is_changed)
                return
        elif place and (not call.is_keyed or isinstance(value, queue.Queue)):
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
        only_adds = (
            call.only_adds and not call.path.is_cut and (value is ABSENT or isinstance(value, list | dict | set))
        )
        writes = call.may_change or call.path.is_cut or isinstance(value, queue.Queue)
        if reached := self._note(place, reads=not only_adds, writes=writes):
            reached.adds |= only_adds and not isinstance(value, dict)
            reached.edits |= writes

    def _note_unknown(self) -> None:
        self._note(Place("what its source does not show", None, UNKNOWN), reads=True, writes=False)

    def _call_method(
        self, owner: Place | None, method: Any, call: CallOf | None, frame: Names, *, changes_all: bool
    ) -> None:
        function, _ = unwrapped(method)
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

    def _bind(self, function: FunctionType, call: CallOf, frame: Names, *, skip: bool) -> dict[str, Place]:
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

    def _note(self, place: Place, *, reads: bool, writes: bool, is_lazy: bool = False) -> Reached | None:
        value = place.get()
        if reads:
            self._look_into(value, is_changed=writes)
        is_code = issubclass(type(value), type | ModuleType | FunctionType | MethodType | functools.partial)
        if place.is_argument or is_code or value is os.environ or (value is ABSENT and place.owner is None):
            return None
        if place.owner is None and self._note_context(place, writes=writes):
            return None
        # The environment has keys and addresses, which may well be others where a run is replayed.
        if place.owner and place.owner.get() is os.environ:
            reads = False
        reached = self.reached.setdefault(place.label, Reached(place))
        reached.reads |= reads
        reached.writes |= writes
        reached.is_lazy |= is_lazy
        return reached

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
