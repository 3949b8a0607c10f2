"""Noticing which of the user's functions have run in this process, at no cost to them.

From Python 3.12, `sys.monitoring` tells of each function's first call and then falls silent. Python 3.11 has no such
thing, and tracing would slow every call down; but it counts a function's first calls in its code object, to know when
to optimise it, and that counter can be read. Where neither works, whole files stand in for functions.
"""

from __future__ import annotations

import ctypes
import functools
import gc
import os
import sys
import time
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

from blackbox.trace.user_code import OWN_FOLDER, is_library_file

# The value of a code object's counter before its first call.
_COLD = -8
# By absolute path: its bytes when it was loaded, and the units that have run.
sources: dict[str, bytes] = {}
_functions_run: dict[str, set[str]] = {}
# Files that were loaded before anybody was looking.
loaded_early: set[str] = set()
watching_since = 0.0
# By the address of its code, each watched function that has not been seen to run: its counter, its file and that code.
_not_yet_run: dict[int, tuple[ctypes.c_short, str, CodeType]] = {}
_users_paths: dict[str, str | None] = {}
_monitored = False
_monitoring = getattr(sys, "monitoring", None)
_DISABLE = getattr(_monitoring, "DISABLE", None)


def users_path(filename: str) -> str | None:
    """Return the absolute path of a file if it is the user's own code."""
    if filename not in _users_paths:
        path = os.path.abspath(filename)
        foreign = filename[:1] == "<" or is_library_file(path) or path.startswith(OWN_FOLDER)
        _users_paths[filename] = path if not foreign and os.path.isfile(path) else None
    return _users_paths[filename]


def unit_of(code: CodeType) -> str:
    return f"{code.co_qualname.replace('<locals>.', '')}()"


def note_loading(code: CodeType) -> None:
    """Take note of code that is about to be executed, if it is one of the user's modules."""
    if code.co_name == "<module>" and (path := users_path(code.co_filename)):
        _keep_source(path)
        _watch(path, code)


def _keep_source(path: str) -> None:
    try:
        with open(path, "rb") as file:
            data = file.read()
    except OSError:
        return
    if sources.setdefault(path, data) != data:  # reloaded
        sources[path] = data


def _with_nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested_code(constant)


def _watch(path: str, code: CodeType) -> None:
    if not _monitored and (offset := _counter_offset()) is not None:
        for inner in _with_nested_code(code):
            _not_yet_run[id(inner)] = (ctypes.c_short.from_address(id(inner) + offset), path, inner)


@functools.cache
def _counter_offset() -> int | None:
    """Find where a code object keeps its count, by calling a function and seeing what changes."""
    if sys.version_info[:2] != (3, 11) or sys.implementation.name != "cpython":
        return None
    function = eval("lambda: None")

    def cells() -> list[int]:
        return list((ctypes.c_short * (CodeType.__basicsize__ // 2)).from_address(id(function.__code__)))

    before = cells()
    function()
    after = cells()
    found = [2 * at for at, pair in enumerate(zip(before, after, strict=True)) if pair == (_COLD, _COLD + 1)]
    return found[0] if len(found) == 1 else None


def _on_first_call(code: CodeType, offset: int, disable: Any = _DISABLE, is_finalizing: Any = sys.is_finalizing) -> Any:
    # The defaults are there because this module's globals go as Python shuts down.
    if not is_finalizing() and (path := users_path(code.co_filename)):
        _functions_run.setdefault(path, set()).add(unit_of(code))
    return disable


def start_watching() -> None:
    global _monitored, watching_since
    watching_since = time.time()
    monitoring = _monitoring
    # The other ids are meant for debuggers, coverage, profilers and optimisers.
    if monitoring and (free := [tool for tool in (3, 4) if monitoring.get_tool(tool) is None]):
        monitoring.use_tool_id(free[0], "blackbox")
        monitoring.register_callback(free[0], monitoring.events.PY_START, _on_first_call)
        monitoring.set_events(free[0], monitoring.events.PY_START)
        _monitored = True
    files = (vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is type(sys))
    loaded_early.update(filter(None, (users_path(file) for file in files if isinstance(file, str))))
    frame: FrameType | None = sys._getframe()
    while frame:
        if path := users_path(frame.f_code.co_filename):
            loaded_early.add(path)
            _watch(path, frame.f_code)
        frame = frame.f_back
    for path in loaded_early:
        _keep_source(path)


@functools.cache
def _find_early_functions() -> None:
    if not loaded_early:
        return
    for value in gc.get_objects():
        if type(value) is FunctionType and (path := _users_paths.get(value.__code__.co_filename)) in loaded_early:
            _watch(path or "", value.__code__)


def misses_early_calls() -> bool:
    """Say whether calls from before the watching began are unknown. A counter remembers them, and an event does not."""
    return _monitored


def can_tell_functions() -> bool:
    return _monitored or _counter_offset() is not None


def count_functions_run() -> int:
    """Return how many functions are known to have run by now."""
    if not _monitored and can_tell_functions():
        _find_early_functions()
        for counter, path, code in list(_not_yet_run.values()):
            if counter.value != _COLD:
                _functions_run.setdefault(path, set()).add(unit_of(code))
                _not_yet_run.pop(id(code), None)
    return sum(map(len, list(_functions_run.values())))


def functions_run() -> dict[str, set[str]]:
    """Return, by file, the functions that had run when they were last counted."""
    return {path: set(units) for path, units in list(_functions_run.items())}
