"""Learning which modules a copy of the template imports before its first call, so that later copies have them.

Only what a library imports for itself counts, as an SDK does when a client is first used, and only until the program
changes something that an import may depend on. What the program imports is imported when the program says so.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from blackbox.trace.user_code import is_users

_CHANGES = {"os.putenv", "os.unsetenv", "os.chdir"}


class LateImports:
    def __init__(self, report: Callable[[list[str]], None]) -> None:
        self._report = report
        self._path = list(sys.path)
        self._is_learning = True
        self._files: list[str] = []
        sys.addaudithook(self._on_event)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._is_learning:
            return
        if event in _CHANGES:
            self._is_learning = False
        elif event == "exec" and isinstance(code := arguments[0], CodeType) and _is_import(sys._getframe(1)):
            self._is_learning = sys.path == self._path and not _was_asked_by_program(sys._getframe(1))
            if self._is_learning:
                self._files.append(code.co_filename)

    def end(self) -> None:
        """Report the modules in the order that their imports began."""
        self._is_learning = False
        namespaces = {name: vars(module) for name, module in sys.modules.copy().items() if type(module) is type(sys)}
        names = {space.get("__file__"): space.get("__name__") for space in namespaces.values() if not is_users(space)}
        self._report([name for file in self._files if isinstance(name := names.get(file), str)])


def _is_import(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(("importlib", "_frozen_importlib"))


def _was_asked_by_program(frame: FrameType | None) -> bool:
    """Say whether the nearest code of the program's own is at an import, as opposed to a call into a library."""
    at_import = False
    while frame and not (is_users(frame.f_globals) or frame.f_globals.get("__name__") == "__main__"):
        at_import = _is_import(frame)
        frame = frame.f_back
    return at_import
