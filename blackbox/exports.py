"""Loads what a package offers on first use, so that a program pays only for the parts that it uses."""

from __future__ import annotations

import ast
import importlib
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

# When the program imported Blackbox, which is about when it imported its own modules.
LOADED_AT = time.time()
LOADED_BY = os.getpid()


def load_on_first_use(package: str) -> Callable[[str], Any]:
    """Return a module `__getattr__` for the names that the package imports under `if TYPE_CHECKING:`.

    That block is read from the package's file, so it is the only list of where the names live.
    """
    module = sys.modules[package]
    homes: dict[str, tuple[str, str]] = {}

    def load(name: str) -> Any:
        if not homes:
            homes.update(_imports_in(Path(module.__file__ or "")))
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        home, name_at_home = homes[name]
        value = getattr(importlib.import_module(home), name_at_home)
        setattr(module, name, value)
        return value

    return load


def _imports_in(path: Path) -> dict[str, tuple[str, str]]:
    """Return, for each name that the file imports, the module that it comes from and its name there."""
    homes = {}
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                homes[alias.asname or alias.name] = (node.module or "", alias.name)
    return homes
