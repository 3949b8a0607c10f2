"""Where an agent can keep something between runs: its own object, its closure, and its modules' variables."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from blackbox.trace.user_code import is_users

MODULE = "module "
_MAX_VISITS = 2000
_PLAIN = (str, int, float, bool, type(None), bytes, list, dict, tuple, set)
_OWN_PACKAGES = ("blackbox_cli", "blackbox_importers", "blackbox_pytest")


def roots_of(agents: dict[str, Any], args: Iterable[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return objects, closures' cells and modules' namespaces, by names that are the same in every process."""
    search = _Search()
    for label, agent in agents.items():
        search.follow(agent, label)
    for name, value in [*enumerate(args), *kwargs.items()]:
        if type(value) not in _PLAIN:
            search.follow(value, f"argument {name}")
    for namespace in list(search.namespaces.values()):
        for reached in _namespaces_from(namespace):
            search.roots.setdefault(MODULE + module_name(reached), reached)
    return search.roots


def module_name(namespace: dict[str, Any]) -> str:
    """Return the name by which a module is imported. A script that is `__main__` now may be imported for a re-run."""
    name = str(namespace.get("__name__"))
    if name != "__main__":
        return name
    if spec := namespace.get("__spec__"):
        return str(spec.name)
    return os.path.splitext(os.path.basename(namespace.get("__file__") or name))[0]


def is_users_module(namespace: dict[str, Any]) -> bool:
    package = str(namespace.get("__name__")).partition(".")[0]
    return is_users(namespace) and not package.startswith(_OWN_PACKAGES) and not _is_installed_apart(package)


def is_users_type(cls: type) -> bool:
    module = sys.modules.get(cls.__module__)
    return module is None or is_users_module(vars(module))


@functools.lru_cache(maxsize=1024)
def _is_installed_apart(package: str) -> bool:
    """Say whether a package is a library in a folder of its own, as `pip install --target` makes one."""
    folders = list(vars(sys.modules[package]).get("__path__", ())) if package in sys.modules else []
    if not folders:
        return False
    records = Path(folders[0]).parent.glob("*.dist-info/RECORD")
    return any(f"\n{package}/" in "\n" + record.read_text(errors="replace") for record in records)


class _Search:
    def __init__(self) -> None:
        self.roots: dict[str, Any] = {}
        self.namespaces: dict[int, dict[str, Any]] = {}
        self._visited: set[int] = set()

    def follow(self, value: Any, label: str) -> None:
        if id(value) in self._visited:
            return
        self._visited.add(id(value))
        cls = type(value)
        if cls is FunctionType:
            self._follow_function(value, label)
        elif cls is ModuleType:
            self.namespaces[id(vars(value))] = vars(value)
        elif cls is MethodType:
            self.follow(value.__self__, label)
            self.follow(value.__func__, label)
        elif cls is functools.partial:
            self.follow(value.func, label)
            for name, given in [*enumerate(value.args), *value.keywords.items()]:
                self.roots[f"{label} given {name}"] = given
        else:
            self.roots.setdefault(label, value)
            if is_users_type(cls) and (module := sys.modules.get(cls.__module__)):
                self.namespaces[id(vars(module))] = vars(module)

    def _follow_function(self, function: FunctionType, label: str) -> None:
        if inner := vars(function).get("__wrapped__"):
            self.follow(inner, label)
        if not is_users_module(function.__globals__):
            return
        self.namespaces[id(function.__globals__)] = function.__globals__
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=False):
            value = _content_of(cell)
            if len(self._visited) > _MAX_VISITS:
                return
            if type(value) in (FunctionType, MethodType, functools.partial):
                self.follow(value, f"{function.__name__} {name}")
            elif id(cell) not in self._visited:
                self._visited.add(id(cell))
                self.roots.setdefault(f"closure {function.__name__} {name}", cell)


def _content_of(cell: CellType) -> Any:
    with contextlib.suppress(ValueError):  # it is empty
        return cell.cell_contents
    return None


# By a namespace's id: what was true when its imports were followed, and the namespaces that they led to.
_reached: dict[int, tuple[tuple[int, int], list[dict[str, Any]]]] = {}


def _namespaces_from(start: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a module's namespace, and those of the user's modules that it imports, directly or not."""
    stamp = (len(sys.modules), len(start))
    known = _reached.get(id(start))
    if known and known[0] == stamp:
        return known[1]
    found = [start] if is_users_module(start) else []
    seen = {id(start)}
    for namespace in found:
        for value in list(namespace.values()):
            home = _home_of(value)
            if home is not None and id(home) not in seen:
                seen.add(id(home))
                if is_users_module(home):
                    found.append(home)
    _reached[id(start)] = (stamp, found)
    return found


def _home_of(value: Any) -> dict[str, Any] | None:
    """Return the namespace of the module that a value is, or that its code is in."""
    cls = type(value)
    if cls is ModuleType:
        return vars(value)  # type: ignore[no-any-return]
    if cls is FunctionType:
        namespace: dict[str, Any] | None = getattr(inspect.unwrap(value), "__globals__", None)
        return namespace
    module = sys.modules.get(str((value if issubclass(cls, type) else cls).__module__))
    return vars(module) if type(module) is ModuleType else None
