"""Loads what a package offers on first use, so that a program pays only for the parts that it uses."""

from __future__ import annotations

import ast
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def load_on_first_use(package: str) -> Callable[[str], Any]:
    """Return a module `__getattr__` for the names in the package's `__all__`.

    Each name is imported from where the package's `if TYPE_CHECKING:` block says, so that block is the only list of
    where the names live.
    """
    module = sys.modules[package]
    homes: dict[str, str] = {}

    def load(name: str) -> Any:
        if name not in module.__all__:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if not homes:
            homes.update(_imports_in(Path(module.__file__ or "")))
        value = getattr(importlib.import_module(homes[name]), name)
        setattr(module, name, value)
        return value

    return load


def _imports_in(path: Path) -> dict[str, str]:
    tree = ast.parse(path.read_bytes())
    statements = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    return {alias.name: statement.module or "" for statement in statements for alias in statement.names}
