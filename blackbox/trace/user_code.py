"""Telling the user's code from a library's, and finding the class that a recording names."""

from __future__ import annotations

import functools
import importlib
import os
import sys
import sysconfig
import weakref
from typing import Any

OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_folder_of = functools.cache(sysconfig.get_path)
_claimed: set[str] = set()
_classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


def count_as_users(module: str) -> bool:
    """Count an agent's own package as the user's code, even when it is installed like a library."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names or package in ("blackbox", "openai", "anthropic"):
        return False
    _claimed.add(package)
    return True


@functools.lru_cache(maxsize=4096)
def is_library_file(path: str) -> bool:
    parts = path.replace("\\", "/").split("/")
    if "site-packages" in parts or "dist-packages" in parts:
        return True
    in_stdlib = path.startswith(_folder_of("stdlib") + os.sep)
    return in_stdlib or os.path.dirname(path) == _folder_of("scripts")


def is_users(namespace: dict[str, Any]) -> bool:
    """Return whether the module with these globals is the user's code rather than a library's."""
    package = str(namespace.get("__name__")).partition(".")[0]
    if package in _claimed:
        return True
    if package in ("blackbox", "blackbox_pytest"):
        return False
    path = namespace.get("__file__")
    if isinstance(path, str):
        return not is_library_file(path)
    return package not in sys.stdlib_module_names


def is_users_class(cls: type) -> bool:
    module = sys.modules.get(cls.__module__)
    return module is None or is_users(vars(module))


def class_name(cls: type) -> str:
    name = f"{cls.__module__}:{cls.__qualname__}"
    _classes[name] = cls  # the only sure way back to a class defined inside a function
    return name


def attribute(owner: Any, path: str) -> Any:
    """Follow a dotted path of attributes, and return None if one is missing."""
    for part in path.split("."):
        owner = getattr(owner, part, None)
    return owner


def find_class(name: str, *, load: bool) -> type | None:
    """Return the class that `class_name` named. Only with `load` may this import anything."""
    module_name, _, path = name.partition(":")
    if load and module_name not in sys.modules:
        try:
            importlib.import_module(module_name)
        except Exception:
            return _classes.get(name)
    found: Any = sys.modules.get(module_name)
    for part in path.split("."):  # through `vars`, since a lazy module's `__getattr__` would import
        found = getattr(found, "__dict__", {}).get(part)
    if isinstance(found, type):
        return found
    if name in _classes or not load:
        return _classes.get(name)
    if match := _search_all_classes(module_name, path):
        _classes[name] = match
    return match


def _search_all_classes(module_name: str, path: str) -> type | None:
    """Look through every class in the process, for one that was defined inside a function."""
    match = None
    pending = [object]
    seen = set()
    while pending:
        for cls in type.__subclasses__(pending.pop()):
            if id(cls) not in seen:
                seen.add(id(cls))
                pending.append(cls)
                if cls.__qualname__ == path and cls.__module__ == module_name:
                    match = cls
    return match
