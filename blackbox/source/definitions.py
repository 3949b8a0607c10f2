"""Finding the line on which a function is defined."""

from __future__ import annotations

import functools
import inspect
import re
from types import CodeType
from typing import Any

from blackbox.engine.call_sites import Line
from blackbox.source import executed

_DEF = re.compile(rb"\s*(?:async\s+)?def\s")


def definition_of(function: Any) -> Line | None:
    """Return the line of the `def` behind a callable, through its decorators, if that is in the user's code."""
    while isinstance(function, functools.partial):
        function = function.func
    if not inspect.isroutine(function) and not hasattr(function, "__wrapped__"):
        function = type(function).__call__
    try:
        code = getattr(inspect.unwrap(function), "__code__", None)
    except ValueError:  # its wrappers go round in a circle
        return None
    return _line_of(code.co_filename, code) if isinstance(code, CodeType) else None


@functools.lru_cache(maxsize=1024)
def _line_of(filename: str, code: CodeType) -> Line | None:
    path = executed.users_path(filename)
    if path is None:
        return None
    # Code starts at its first decorator.
    first = code.co_firstlineno
    lines = executed.sources.get(path, b"").splitlines()[first - 1 :]
    if lines and lines[0].lstrip().startswith(b"@"):
        return path, next((number for number, line in enumerate(lines, first) if _DEF.match(line)), first)
    return path, first
