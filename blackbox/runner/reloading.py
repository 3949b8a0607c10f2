"""Forgetting the project's modules that a host has inherited, so that it loads the files as they are in its layer.

A test or a script that has recorded a run still has the old modules, and the run's agent is one of their functions. So
the host drops them, and looks each thing that the agent was called with up again by its name. An object of one of the
project's classes gets the new class, unless its constructor would now build it otherwise. A library's object is kept
only if the change reaches none of the functions that it holds.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import enum
import functools
import gc
import importlib
import importlib.util
import inspect
import linecache
import os
import re
import sys
from importlib.machinery import ModuleSpec
from types import CellType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from blackbox.capture.finding import search
from blackbox.runner.criteria import Check
from blackbox.runner.target import Target
from blackbox.sandbox import confinement
from blackbox.source import executed, fingerprint
from blackbox.source.outline import outline
from blackbox.source.project import hash_file
from blackbox.trace.source import hash_bytes
from blackbox.trace.user_code import attribute

_MAX_VISITS = 20_000
_CONSTRUCTORS = ("__init__", "__post_init__", "model_post_init", "__new__")
_READS_FILE = re.compile(rb'"(?:open|read_text|read_bytes|get_template)"')


class NotRenewable(Exception):
    """A value holds code of the old source, and has no name to look it up by. The message says what it is."""


def loaded_modules(root: str) -> dict[str, ModuleType]:
    """Return the project's modules that this process has loaded. A native one cannot be loaded twice."""
    found = {}
    for name, module in sys.modules.copy().items():
        file = getattr(module, "__dict__", {}).get("__file__")
        path = executed.users_path(file) if isinstance(file, str) and file.endswith(".py") else None
        is_ours = name.partition(".")[0] in ("blackbox_cli", "blackbox_importers", "blackbox_pytest")
        if path and not is_ours and os.path.realpath(path).startswith(root + os.sep):
            found[name] = module
    return found


class OldModules:
    """The project's modules as this process had them when it was forked."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._modules = loaded_modules(root)
        self._texts = {os.path.realpath(path): data for path, data in executed.sources.items()}
        # By the id of each old value, what takes its place.
        self._renewed: dict[int, Any] = {}
        sys.meta_path.append(self)

    def drop(self) -> None:
        """Drop the project's modules, so that an import loads them anew."""
        self._renewed = {}
        for name in loaded_modules(self._root).keys() - {"__main__", "__mp_main__"}:
            del sys.modules[name]
            package, _, child = name.rpartition(".")
            if package in sys.modules:  # a package with no file of its own has stayed
                vars(sys.modules[package]).pop(child, None)
        importlib.invalidate_caches()
        linecache.clearcache()
        search.forget_modules()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Find a module that was loaded by its file's path, which no other finder knows."""
        file = self._modules[name].__file__ if name in self._modules else None
        return importlib.util.spec_from_file_location(name, file) if file and os.path.isfile(file) else None

    def renew(self, target: Target) -> Target:
        """Return the target with today's functions and classes, which this imports. Raises `NotRenewable`."""
        self._require_its_module(target.agent)
        agent = self._renew(target.agent)
        args = tuple(map(self._renew, target.args))
        kwargs = {name: self._renew(value) for name, value in target.kwargs.items()}
        criteria = dataclasses.replace(target.criteria, check=self.renew_check(target.criteria.check))
        return dataclasses.replace(target, agent=agent, args=args, kwargs=kwargs, criteria=criteria)

    def _require_its_module(self, agent: Any) -> None:
        """Refuse an agent whose module has no name to be loaded by. It would keep all that it has read or imported."""
        if type(agent) is FunctionType and not self._is_projects(agent) and not self._name_of(agent):
            file = os.path.realpath(agent.__globals__.get("__file__") or "")
            if file in self._texts and file.startswith(self._root + os.sep):
                raise NotRenewable(f"{os.path.basename(file)} is not among this process's imported modules")

    def renew_check(self, check: Check | None) -> Check | None:
        """Return a check that sees the state of the modules as they are loaded now, or else the old one."""
        with contextlib.suppress(NotRenewable):
            check = self._renew(check)
        return check

    def _renew(self, value: Any) -> Any:
        if isinstance(value, str | bytes | int | float | None):
            return value
        if id(value) not in self._renewed:
            self._renewed[id(value)] = value  # for what refers back to it
            try:
                self._renewed[id(value)] = self._counterpart(value)
            except NotRenewable:
                del self._renewed[id(value)]
                raise
        return self._renewed[id(value)]

    def _counterpart(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            is_dropped = value in self._modules.values() and value.__name__ != "__main__"
            return importlib.import_module(value.__name__) if is_dropped else value
        if type(value) is not tuple and (name := self._name_of(value)):
            found = attribute(importlib.import_module(name[0]), name[1])
            if found is None:
                raise NotRenewable(f"`{name[1]}` is no longer in `{name[0]}`")
            return found
        if type(value) in (list, tuple):
            return type(value)(map(self._renew, value))
        if type(value) is dict:
            return {key: self._renew(item) for key, item in value.items()}
        if type(value) is functools.partial:
            return functools.partial(self._renew(value.func), *self._renew(value.args), **self._renew(value.keywords))
        if type(value) is MethodType:
            owner = self._renew(value.__self__)
            return value if owner is value.__self__ else getattr(owner, value.__name__)
        if type(value) is FunctionType and self._is_projects(value):
            return self._renew_function(value)
        if self._name_of(type(value)) and hasattr(value, "__dict__"):
            return self._renew_object(value)
        self._require_no_changed_code(value)
        return value

    def _renew_object(self, old: Any) -> Any:
        cls = self._renew(type(old))
        if isinstance(old, enum.Enum):
            return cls[old.name]
        before, after = (
            self._outline([inspect.getattr_static(one, name, None) for name in _CONSTRUCTORS])
            for one in (type(old), cls)
        )
        staged = confinement.current.staged if confinement.current else []
        if before != after or (_READS_FILE.search(after) and not all(path.endswith(".py") for path in staged)):
            raise NotRenewable(f"the change may reach what its `{cls.__qualname__}` was built from")
        new = self._renewed[id(old)] = copy.copy(old)
        object.__setattr__(new, "__class__", cls)
        vars(new).update({name: self._renew(part) for name, part in vars(old).items()})
        return new

    def _outline(self, value: Any) -> bytes:
        """Return what a value reaches, without the lists and tables that start empty, which are only state."""
        state = set()
        for name in self._modules.keys() & sys.modules.keys():
            for variable, part in vars(sys.modules[name]).items():
                if isinstance(part, list | dict | set) and not part:
                    state |= {id(part), id(vars(self._modules[name]).get(variable, part))}
        return outline(value, state)

    def _name_of(self, value: Any) -> tuple[str, str] | None:
        """Return a dropped module that has the value at its top, and the value's name there."""
        home = getattr(value, "__module__", None) if callable(value) else None
        path = getattr(value, "__qualname__", None) if callable(value) else None
        modules = {name: module for name, module in self._modules.items() if not name.endswith("main__")}
        if home in modules and isinstance(path, str) and attribute(modules[home], path) is value:
            return home, path
        for name, module in modules.items():
            for variable, other in vars(module).items():
                if other is value and not variable.startswith("__"):
                    return name, variable
        return None

    def _is_projects(self, function: FunctionType) -> bool:
        """Say whether a function is written in the project, or in a notebook."""
        module = function.__globals__.get("__name__")
        return module == "__main__" or module in self._modules

    def _renew_function(self, old: FunctionType) -> FunctionType:
        """Return a function that has no name of its own, with today's values for all that it refers to."""
        self._require_unchanged(old.__globals__, old.__qualname__)
        module = old.__globals__["__name__"]
        namespace = dict(old.__globals__) if module == "__main__" else vars(importlib.import_module(module))
        cells = tuple(CellType() for _ in old.__closure__ or ())
        new = self._renewed[id(old)] = FunctionType(old.__code__, namespace, old.__name__, None, cells)
        new.__defaults__, new.__kwdefaults__ = self._renew(old.__defaults__), self._renew(old.__kwdefaults__)
        vars(new).update(vars(old))
        for cell, old_cell in zip(cells, old.__closure__ or (), strict=True):
            if old_cell != CellType():
                cell.cell_contents = self._renew(old_cell.cell_contents)
        if module == "__main__":
            for name in fingerprint.names_in(old.__code__) & namespace.keys():
                namespace[name] = self._renew_global(name, namespace[name])
        return new

    def _renew_global(self, name: str, value: Any) -> Any:
        """Return today's value for a notebook's variable, which may be a text or a number that it has imported."""
        for module_name, module in self._modules.items():
            if not module_name.endswith("main__") and name in vars(module) and vars(module)[name] is value:
                return getattr(importlib.import_module(module_name), name, value)
        return self._renew(value)

    def _require_no_changed_code(self, value: Any) -> None:
        waiting = [value]
        seen: set[int] = set()
        while waiting and len(seen) < _MAX_VISITS:
            part = waiting.pop()
            if id(part) in seen or not gc.is_tracked(part) or isinstance(part, ModuleType | FrameType):
                continue
            seen.add(id(part))
            if type(part) is FunctionType:
                self._require_unchanged(part.__globals__, part.__qualname__)
                self._require_same_globals(part)
                waiting += [*(part.__closure__ or ()), vars(part).get("__wrapped__")]
            elif isinstance(part, type):
                for base in part.__mro__:
                    if base.__module__ in self._modules:
                        self._require_unchanged(vars(self._modules[base.__module__]), base.__qualname__)
            else:
                waiting += [type(part), *gc.get_referents(part)]

    def _require_same_globals(self, function: FunctionType) -> None:
        """Refuse a function that has to stay as it is, if it uses something that has changed in another file."""
        module = function.__globals__.get("__name__")
        if module not in self._modules or module.endswith("main__"):
            return
        twin = FunctionType(function.__code__, vars(importlib.import_module(module)), closure=function.__closure__)
        twin.__defaults__, twin.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        if self._outline(function) != self._outline(twin):
            raise NotRenewable(f"it holds `{function.__qualname__}`, which uses code that has changed")

    def _require_unchanged(self, namespace: dict[str, Any], name: str) -> None:
        file = namespace.get("__file__")
        loaded = self._texts.get(os.path.realpath(file)) if isinstance(file, str) else None
        if file and loaded is not None and hash_bytes(loaded) != hash_file(file):
            raise NotRenewable(f"it holds `{name}` as {os.path.basename(file)} had it when this process loaded it")
