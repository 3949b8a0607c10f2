"""Noting which of the project's lines a call comes from."""

from __future__ import annotations

import functools
import os
import sys
from types import FrameType

from blackbox.trace.content import Blob
from blackbox.trace.user_code import OWN_FOLDER, is_library_file

# A file, by the name that its code has for it, and a line.
Line = tuple[str, int]

_MAX_SEEN = 12
_MAX_KEPT = 5
# Below these, the stack is that of whoever runs the event loop, and no longer the task's.
_LOOPS = (os.path.join("asyncio", "events.py"), os.path.join("trio", "_core", "_run.py"))
# Below this, it is that of whoever asked for a re-run.
_RERUN = os.path.join(OWN_FOLDER, "runner", "rerun.py")
_users_files: dict[str, bool] = {}


def _is_users_file(name: str) -> bool:
    is_ours = name.startswith(OWN_FOLDER) or f"{os.sep}blackbox_cli{os.sep}" in name
    _users_files[name] = not (is_ours or name.startswith("<") or is_library_file(name))
    return _users_files[name]


def running_lines(started_by: tuple[Line, ...]) -> tuple[Line, ...]:
    """Return the user's lines that are running, innermost first, and then those that this lane was `started_by`."""
    lines: list[Line] = []
    frame: FrameType | None = sys._getframe(1)
    while frame and len(lines) < _MAX_SEEN:
        code = frame.f_code
        name = code.co_filename
        is_users = _users_files.get(name)
        if is_users or (is_users is None and _is_users_file(name)):
            if "_bb_error" not in code.co_varnames:  # a tool's trampoline, which passes for the tool
                lines.append((name, frame.f_lineno))
        elif name == _RERUN or (started_by and name.endswith(_LOOPS)):
            break
        frame = frame.f_back
    return (*lines, *started_by)[:_MAX_SEEN]


@functools.lru_cache(maxsize=1024)
def sites_of(root: str, stack: tuple[Line, ...], definition: Line | None) -> Blob | None:
    """Return those of the lines that are in the project's folder, as a step keeps them."""
    sites = {
        "stack": _in_project(root, stack)[:_MAX_KEPT],
        "def": _in_project(root, (definition,) if definition else ()),
    }
    sites = {name: lines for name, lines in sites.items() if lines}
    return Blob.of(sites) if sites else None


def _in_project(root: str, lines: tuple[Line, ...]) -> list[Line]:
    folder = os.path.join(root, "")
    paths = [(os.path.abspath(name), number) for name, number in dict.fromkeys(lines) if number]
    return [
        (path.removeprefix(folder).replace(os.sep, "/"), number) for path, number in paths if path.startswith(folder)
    ]
