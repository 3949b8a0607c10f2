"""Gathering the objects among which a tool's function may be: near the running code, or further off."""

from __future__ import annotations

import asyncio
import functools
import gc
import sys
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from types import CellType, FrameType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from blackbox.trace.user_code import is_users, is_users_class

_MAX_VISITS = 4000
_MAX_VISITS_EVERYWHERE = 15_000
_MAX_DEPTH = 12
# A larger collection is data, and no list of tools.
_MAX_MEMBERS = 300
# Packages that carry a request or hold data, and know nothing of tools.
_CLIENTS = {"httpx", "httpx2", "httpcore", "httpcore2", "h11", "aiohttp", "urllib3", "requests", "botocore", "anyio"}
_CARRIERS = _CLIENTS | {"blackbox", "pydantic_core", "numpy", "pandas", "rich", "opentelemetry", "_pytest", "pluggy"}
_HOLDERS = (functools.partial, MethodType, CellType, staticmethod, classmethod)
_TOOL_WORDS = ("Tool", "Function", "Skill", "Action")


class _Kind(Enum):
    IGNORED = auto()
    FUNCTION = auto()
    CLASS = auto()
    MODULE = auto()
    TABLE = auto()
    COLLECTION = auto()
    # An object that may be a tool, and one that may only lead to some.
    TOOL = auto()
    OTHER = auto()
    # A framework's agent, which others may be offered as a tool.
    AGENT = auto()


@dataclass
class Sightings:
    functions: list[FunctionType] = field(default_factory=list)
    # Objects that may be tools, and the user's classes.
    objects: list[Any] = field(default_factory=list)
    classes: list[type] = field(default_factory=list)
    agents: list[Any] = field(default_factory=list)
    # What dicts keep under the name of a tool, and the dicts that have it as their own "name".
    entries: list[tuple[str, Any]] = field(default_factory=list)
    # The objects by the name that they have as tools, once somebody has asked.
    by_name: dict[str | None, list[Any]] | None = None


@functools.lru_cache(maxsize=8192)
def _kind_of(cls: type) -> _Kind:
    package = str(cls.__module__).partition(".")[0]
    if cls is FunctionType:
        return _Kind.FUNCTION
    if issubclass(cls, type):
        return _Kind.CLASS
    if issubclass(cls, ModuleType):
        return _Kind.MODULE if cls is ModuleType else _Kind.IGNORED
    if issubclass(cls, dict):
        return _Kind.TABLE
    if issubclass(cls, list | tuple | set | frozenset | deque):
        return _Kind.COLLECTION
    if issubclass(cls, _HOLDERS) or cls is MappingProxyType or package in ("functools", "types"):
        return _Kind.OTHER
    if package in sys.stdlib_module_names or package in _CARRIERS:
        return _Kind.IGNORED
    is_named_so = any(word in base.__name__ for base in cls.__mro__ for word in _TOOL_WORDS)
    if cls.__name__.endswith("Agent") and not is_users_class(cls):
        return _Kind.AGENT
    if is_users_class(cls) or is_named_so:
        return _Kind.TOOL
    return _Kind.OTHER


def _kind(cls: type) -> _Kind:
    try:
        return _kind_of(cls)
    except TypeError:  # its metaclass cannot be hashed
        return _Kind.IGNORED


def nearby(names: Collection[str]) -> Sightings:
    """Return what can be reached from the variables on this thread's stack."""
    return _reachable_from(list(_variables_on_stack(sys._getframe())), names, _MAX_VISITS)


def declared_at_hand(name: str) -> FunctionType | None:
    """Return the tool that was declared under this name, if the user's running functions have it and no rival.

    Only their own variables count, with the globals that they name, and the dicts and lists among those.
    """
    found = set()
    frame: FrameType | None = sys._getframe()
    while frame:
        namespace = frame.f_globals
        if is_users(namespace) and (variables := frame.f_locals) is not namespace:
            named = {label: namespace[label] for label in frame.f_code.co_names if label in namespace}
            for label, value in (named | variables).items():
                for one in _going_by(name, label, value):
                    if type(one) is not FunctionType or vars(one).get("blackbox_name") != name:
                        return None
                    found.add(one)
        frame = frame.f_back
    declared = [function for function in found if "blackbox_tool" in vars(function)]
    return declared[0] if len(declared) == len(found) == 1 else None


def _going_by(name: str, label: str, value: Any) -> list[Any]:
    """Return what a variable holds under this name, or has this name itself."""
    if label == name:
        return [value]
    if type(value) is dict:
        return [value[name]] if name in value else []
    items = value if type(value) in (list, tuple) and len(value) <= _MAX_MEMBERS else [value]
    return [item for item in items if type(item) is FunctionType and item.__name__ == name]


def in_project(names: Collection[str]) -> Sightings:
    """Return what can be reached from any of the user's modules."""
    return _reachable_from(_users_modules(len(sys.modules)), names, _MAX_VISITS)


def held_by(values: list[Any]) -> Sightings:
    """Return what can be reached from these values, the nearest first."""
    return _reachable_from([{str(index): value for index, value in enumerate(values)}], (), _MAX_VISITS_EVERYWHERE)


def _reachable_from(namespaces: list[dict[str, Any]], names: Collection[str], limit: int) -> Sightings:
    found = Sightings()
    for namespace in namespaces:
        _note_entries(namespace, names, found)
    level = [value for namespace in namespaces for value in list(namespace.values())]
    seen = set(map(id, namespaces))
    for _ in range(_MAX_DEPTH):
        below: list[Any] = []
        for value in filter(gc.is_tracked, level):
            kind = _kind(type(value))
            if kind is _Kind.IGNORED or id(value) in seen:
                continue
            seen.add(id(value))
            below += _visit(value, kind, names, found)
            if len(seen) > limit:
                return found
        level = below
    return found


def _visit(value: Any, kind: _Kind, names: Collection[str], found: Sightings) -> Collection[Any]:
    """Note the value, and return what it holds."""
    if kind is _Kind.FUNCTION:
        found.functions.append(value)
        if str(value.__globals__.get("__name__")).startswith("blackbox."):
            return list(vars(value).values())
        return [*(value.__closure__ or ()), *vars(value).values()]
    if kind is _Kind.MODULE:
        return [vars(value)] if "__file__" in vars(value) and is_users(vars(value)) else ()
    if kind is _Kind.CLASS:
        if not is_users_class(value):
            return ()
        found.classes.append(value)
        return [*vars(value).values(), *value.__bases__]
    if kind is _Kind.TABLE:
        _note_entries(value, names, found)
    elif kind is _Kind.TOOL:
        found.objects.append(value)
    elif kind is _Kind.AGENT:
        found.agents.append(value)
    if kind in (_Kind.TABLE, _Kind.COLLECTION) and type(value).__module__ == "builtins" and len(value) > _MAX_MEMBERS:
        return ()
    return gc.get_referents(value)


def _note_entries(table: dict[Any, Any], names: Collection[str], found: Sightings) -> None:
    for name in names:
        if (entry := dict.get(table, name)) is not None:
            found.entries.append((name, entry))
    if type(own_name := dict.get(table, "name")) is str and own_name in names:
        found.entries.append((own_name, table))


def _variables_on_stack(frame: FrameType | None) -> Iterator[dict[str, Any]]:
    while frame:
        yield from _variables_of(frame)
        frame = frame.f_back


def _variables_awaiting(task: asyncio.Task[Any]) -> Iterator[dict[str, Any]]:
    waiting: Any = task.get_coro()
    while frame := getattr(waiting, "cr_frame", None):
        yield from _variables_of(frame)
        waiting = waiting.cr_await


def _variables_of(frame: FrameType) -> Iterator[dict[str, Any]]:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    if is_users(frame.f_globals):
        yield dict(frame.f_locals)
        yield frame.f_globals
    elif package not in _CARRIERS and package not in sys.stdlib_module_names and frame.f_code.co_name[0] != "<":
        yield dict(frame.f_locals)


@functools.lru_cache(maxsize=1)
def _users_modules(count: int) -> list[dict[str, Any]]:
    """Return the namespaces of the user's modules. The list is made again once the `count` of modules differs."""
    namespaces = (vars(module) for module in list(sys.modules.values()) if type(module) is ModuleType)
    return [namespace for namespace in namespaces if "__file__" in namespace and is_users(namespace)]


def forget_modules() -> None:
    _users_modules.cache_clear()


def everywhere(names: Collection[str]) -> Sightings:
    """Return what can be reached from any thread or task, and the functions that any module has by these names.

    Going through all the objects in the process would take a second where a large framework is loaded.
    """
    frames = list(sys._current_frames().values())
    namespaces = [namespace for frame in frames for namespace in _variables_on_stack(frame)]
    if loop := asyncio._get_running_loop():
        namespaces += [namespace for task in asyncio.all_tasks(loop) for namespace in _variables_awaiting(task)]
    namespaces += _users_modules(len(sys.modules))
    found = _reachable_from(namespaces, names, _MAX_VISITS_EVERYWHERE)
    for module in list(sys.modules.values()):
        for name in names if type(module) is ModuleType else ():
            if type(function := vars(module).get(name)) is FunctionType:
                found.functions.append(function)
    return found
