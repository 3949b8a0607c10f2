"""Giving the user's temporary files and folders the names that they had when recorded.

The recorded run may have left its file behind. A confined re-run removes that from its own layer. Any other takes a new
name, and so does one whose folder for temporary files is another. Requests then match as if it had the old name.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import tempfile
from contextvars import ContextVar
from typing import Any

from blackbox.capture.frames import users_frame
from blackbox.capture.hooks import Original
from blackbox.engine import aliases
from blackbox.engine.scope import current, within
from blackbox.engine.session import session_of
from blackbox.sandbox import confinement

_FORWARDING = frozenset({"tempfile", "contextlib"})
_next_name: ContextVar[list[str] | None] = ContextVar("blackbox temporary name", default=None)


def make_folder(original: Original, suffix: Any = None, prefix: Any = None, dir: Any = None) -> Any:
    with _Name(dir, prefix, suffix) as name:
        return name.check(original(suffix, prefix, dir))


def make_name(original: Original, suffix: Any = "", prefix: Any = None, dir: Any = None) -> Any:
    prefix = tempfile.gettempprefix() if prefix is None else prefix
    with _Name(dir, prefix, suffix) as name:
        return name.check(original(suffix, prefix, dir))


def make_file(original: Original, dir: Any, pre: Any, suf: Any, /, *args: Any) -> Any:
    with _Name(dir, pre, suf) as name:
        descriptor, path = original(dir, pre, suf, *args)
        return descriptor, name.check(path)


def next_name(original: Original, names: Any) -> Any:
    chosen = _next_name.get()
    return chosen.pop() if chosen else original(names)


class _Name:
    """Makes the recorded name the first that `tempfile` tries within the block."""

    def __init__(self, folder: Any, prefix: Any, suffix: Any) -> None:
        self._recorded: str | None = None
        self._chosen: list[str] = []
        scope = current.get()
        if scope is None or scope.in_request or session_of(scope).closed:
            return
        frame = users_frame(sys._getframe(2), _FORWARDING)
        if frame is None:
            return
        with within(None):
            folder = os.path.abspath(os.fsdecode(tempfile.gettempdir() if folder is None else folder))
            real = [folder, next(tempfile._get_candidate_names())]  # type: ignore[attr-defined]
        old_folder, name = session_of(scope).read(scope, "temporary name", frame.f_code.co_qualname, real)
        if not str(name).replace("_", "").isalnum():  # a recording must not lead anywhere else
            return
        self._chosen = [name]
        if session_of(scope).is_auxiliary:  # the program is being loaded
            aliases.add_drawn_on_import(name)
        file_name = (
            os.fsdecode(tempfile.gettempprefix() if prefix is None else prefix) + name + os.fsdecode(suffix or "")
        )
        self._recorded = os.path.join(old_folder, file_name)
        if name != real[1] and confinement.covers_process() and not scope.is_allowed:
            _remove_leftover(os.path.join(folder, file_name))

    def __enter__(self) -> _Name:
        self._token = _next_name.set(self._chosen)
        return self

    def __exit__(self, *details: object) -> None:
        _next_name.reset(self._token)

    def check(self, path: Any) -> Any:
        """Return the path that was made, and have it matched as the recorded one if it is another."""
        if self._recorded and (made := os.path.abspath(os.fsdecode(path))) != self._recorded:
            aliases.add_temporary_path(made, self._recorded)
        return path


def _remove_leftover(path: str) -> None:
    with contextlib.suppress(OSError):
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        elif os.path.lexists(path):
            os.remove(path)
