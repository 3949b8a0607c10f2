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
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

from blackbox.trace.user_code import is_library_file

_OWN = os.path.dirname(os.path.dirname(__file__)) + os.sep
_COLD = -8
# By absolute path: its bytes when it was loaded, and the units that have run.
sources: dict[str, bytes] = {}
_reached: dict[str, set[str]] = {}
# Files that were loaded before anybody was looking.
early: set[str] = set()
_cold: dict[int, tuple[str, CodeType]] = {}
_places: dict[str, str | None] = {}
_monitored = False
_monitoring = getattr(sys, "monitoring", None)
_SILENCE = getattr(_monitoring, "DISABLE", None)


def place_of(filename: str) -> str | None:
    """The absolute path of a file of the user's."""
    if filename not in _places:
        path = os.path.abspath(filename)
        foreign = filename[:1] == "<" or is_library_file(path) or path.startswith(_OWN)
        _places[filename] = path if not foreign and os.path.isfile(path) else None
    return _places[filename]


def unit_of(code: CodeType) -> str:
    return f"{code.co_qualname.replace('<locals>.', '')}()"


def loading(code: CodeType) -> None:
    """A module is about to be executed."""
    if code.co_name == "<module>" and (path := place_of(code.co_filename)):
        _read(path)
        _watch(path, code)


def _read(path: str) -> None:
    try:
        with open(path, "rb") as file:
            data = file.read()
    except OSError:
        return
    if sources.setdefault(path, data) != data:  # reloaded
        sources[path] = data


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _watch(path: str, code: CodeType) -> None:
    if not _monitored:
        _cold.update((id(one), (path, one)) for one in _nested(code))


@functools.cache
def _counter() -> int | None:
    """Where a code object keeps the count, found by calling a function and seeing what changes."""
    if sys.version_info[:2] != (3, 11) or sys.implementation.name != "cpython":
        return None
    function = eval("lambda: None")

    def cells() -> list[int]:
        return list((ctypes.c_short * (CodeType.__basicsize__ // 2)).from_address(id(function.__code__)))

    before, _, after = cells(), function(), cells()
    found = [2 * at for at, pair in enumerate(zip(before, after, strict=True)) if pair == (_COLD, _COLD + 1)]
    return found[0] if len(found) == 1 else None


def _started(code: CodeType, offset: int, silence: Any = _SILENCE, over: Any = sys.is_finalizing) -> Any:
    if not over() and (path := place_of(code.co_filename)):  # as Python shuts down, this module's globals go
        _reached.setdefault(path, set()).add(unit_of(code))
    return silence


def install() -> None:
    global _monitored
    monitoring = _monitoring
    # The other ids are meant for debuggers, coverage, profilers and optimisers.
    if monitoring and (free := [tool for tool in (3, 4) if monitoring.get_tool(tool) is None]):
        monitoring.use_tool_id(free[0], "blackbox")
        monitoring.register_callback(free[0], monitoring.events.PY_START, _started)
        monitoring.set_events(free[0], monitoring.events.PY_START)
        _monitored = True
    files = (vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is type(sys))
    early.update(filter(None, (place_of(file) for file in files if isinstance(file, str))))
    frame: FrameType | None = sys._getframe()
    while frame:
        if path := place_of(frame.f_code.co_filename):
            early.add(path)
            _watch(path, frame.f_code)
        frame = frame.f_back
    for path in early:
        _read(path)


@functools.cache
def _find_early_functions() -> None:
    for one in gc.get_objects() if early else ():
        if type(one) is FunctionType and (path := _places.get(one.__code__.co_filename)) in early:
            _watch(path or "", one.__code__)


def misses_early_calls() -> bool:
    return _monitored


def reached() -> dict[str, set[str]] | None:
    """By file, the functions that have run. None if that cannot be known."""
    if not _monitored:
        if (offset := _counter()) is None:
            return None
        _find_early_functions()
        for address, (path, code) in list(_cold.items()):
            if ctypes.c_short.from_address(address + offset).value != _COLD:
                _reached.setdefault(path, set()).add(unit_of(code))
                _cold.pop(address, None)
    return {path: set(units) for path, units in list(_reached.items())}
