"""Leading a re-run's file operations and subprocesses from the workspace to its private copy.

The agent goes on seeing the paths that it recorded, wherever it got them from. Native code that opens files by itself,
and Python's own imports, are not led.
"""

from __future__ import annotations

import contextlib
import inspect
import io
import os
import shutil
import types
from collections.abc import Iterator
from typing import Any

from blackbox.capture.frames import called_from, is_system_probe
from blackbox.capture.hooks import Original
from blackbox.engine.decision import SUBPROCESS
from blackbox.engine.scope import Scope, active, within
from blackbox.engine.session import session_of
from blackbox.sandbox import bubblewrap
from blackbox.trace.effects import runs_checks
from blackbox.workspace.copy import PrivateCopy
from blackbox.workspace.observer import private_copy

_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_PATH_TYPES = (str, bytes, os.PathLike)


def _redirect(given: Any, *, writing: bool, keeps_content: bool = False) -> Any:
    """Return the path in the copy that stands for the given one, or the given one if it leads elsewhere.

    With `keeps_content`, what is there now is read too, so a file that was left out of the copy is brought in.
    """
    scope = active()
    copy = private_copy(scope) if scope else None
    if not scope or not copy or not isinstance(given, _PATH_TYPES) or not (path := os.fsdecode(given)):
        return given
    with within(None):
        if session_of(scope).placement.isolated:  # the copy is mounted over the workspace
            if writing and not copy.covers(path):
                _guard_write(scope, copy, path)
            return given
        place = copy.path_in_copy(path, writing=writing)
        if place and keeps_content and not os.path.lexists(place) and not copy.path_in_copy(path, writing=False):
            with contextlib.suppress(OSError):
                shutil.copyfile(path, place)
        if writing:
            _guard_write(scope, copy, path, place)
    if place is None:
        return given
    return os.fsencode(place) if isinstance(os.fspath(given), bytes) else place


def _guard_write(scope: Scope, copy: PrivateCopy, path: str, place: str | None = None) -> None:
    """Stop a tool that is confined to the copy from writing outside it. Temporary files count as inside."""
    if copy.holds(place or path):
        return
    if called_from({"tempfile"}, 3):
        copy.temporary.add(os.path.realpath(path))
    elif scope.turn and scope.turn.confined:
        session_of(scope).reach(scope, f"write {path}", set())


@contextlib.contextmanager
def _errors_naming(given: Any) -> Iterator[None]:
    """Have an error name the path that the agent gave, as it did when recorded."""
    try:
        yield
    except OSError as error:
        if isinstance(given, _PATH_TYPES) and error.filename is not None:
            error.filename = os.fspath(given)
        raise


def read_path(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    return _with_one_path(original, args, kwargs, writing=False)


def write_path(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    return _with_one_path(original, args, kwargs, writing=True)


def _with_one_path(original: Original, args: tuple[Any, ...], kwargs: dict[str, Any], *, writing: bool) -> Any:
    given = args[0] if args else kwargs.get("path")
    path = "." if given is None else given
    if kwargs.get("dir_fd") is not None or (place := _redirect(path, writing=writing)) is path:
        return original(*args, **kwargs)
    kwargs.pop("path", None)
    with _errors_naming(path):
        return original(place, *args[1:], **kwargs)


def move(original: Original, src: Any, dst: Any, **kwargs: Any) -> Any:
    if kwargs.get("src_dir_fd") is None:
        src = _redirect(src, writing=True, keeps_content=True)
    if kwargs.get("dst_dir_fd") is None:
        dst = _redirect(dst, writing=True)
    return original(src, dst, **kwargs)


def symlink(original: Original, src: Any, dst: Any, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("dir_fd") is None:
        dst = _redirect(dst, writing=True)
    return original(src, dst, *args, **kwargs)


def open_file(original: Original, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("opener"):
        return original(file, mode, *args, **kwargs)
    with _errors_naming(file):
        place = _redirect(file, writing=bool(set(mode) & set("wax+")), keeps_content="w" not in mode)
        return original(place, mode, *args, **kwargs)


def open_descriptor(original: Original, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("dir_fd") is None:
        path = _redirect(path, writing=bool(flags & _WRITING_FLAGS), keeps_content=not flags & os.O_TRUNC)
    return original(path, flags, *args, **kwargs)


def open_database(original: Original, database: Any, *args: Any, **kwargs: Any) -> Any:
    if database != ":memory:" and not kwargs.get("uri"):
        database = _redirect(database, writing=True, keeps_content=True)
    return original(database, *args, **kwargs)


def scandir(original: Original, path: Any = None) -> Any:
    given = "." if path is None else path
    place = _redirect(given, writing=False)
    if place is given:
        return original(path)
    with _errors_naming(given):
        return _Listing(original(place), os.fspath(given))


class _Listing(contextlib.AbstractContextManager["_Listing"]):
    """A listing of the copy whose entries have the paths of the real workspace."""

    def __init__(self, entries: Any, folder: Any) -> None:
        self._entries = entries
        self._folder = folder
        self.close = entries.close

    def __iter__(self) -> _Listing:
        return self

    def __next__(self) -> _ListedEntry:
        return _ListedEntry(next(self._entries), self._folder)

    def __exit__(self, *details: object) -> None:
        self.close()


class _ListedEntry:
    def __init__(self, entry: Any, folder: Any) -> None:
        self._entry = entry
        self.path = os.path.join(folder, entry.name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)

    def __fspath__(self) -> Any:
        return self.path


def start_process(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    """Start a subprocess so that it finds the copy: mounted by bubblewrap, or else named in its command line."""
    scope = active()
    copy = private_copy(scope) if scope else None
    if not scope or not copy or is_system_probe():
        return original(*args, **kwargs)
    session = session_of(scope)
    if session.placement.isolated:
        with within(None):
            return original(*args, **kwargs)
    call = inspect.signature(original.function).bind(*args, **kwargs)
    given = call.arguments
    command = [given["args"]] if isinstance(given["args"], _PATH_TYPES) else given["args"]
    words = [os.fsdecode(word) for word in command]
    starting = f"start a subprocess ({' '.join(words)})"
    confined = scope.turn.confined if scope.turn else None
    if not (confined or scope.online):
        session.reach(scope, starting, {SUBPROCESS})
    with within(None):
        if bubblewrap.why_no_sandbox() is None:
            given |= _inside_bubblewrap(given, words, copy, isolated=bool(confined or session.placement.sandboxed))
        else:
            if confined and not runs_checks(confined.call.name, words):
                session.reach(scope, f"{starting} with no sandbox to run it in", set())
            given |= _with_rewritten_paths(given, words, copy)
        return original(*call.args, **call.kwargs)


def _folder_and_environment(given: dict[str, Any]) -> tuple[str, dict[Any, Any]]:
    return os.path.abspath(given["cwd"] or "."), dict(os.environ if given["env"] is None else given["env"])


def _inside_bubblewrap(given: dict[str, Any], words: list[str], copy: PrivateCopy, *, isolated: bool) -> dict[str, Any]:
    folder, environment = _folder_and_environment(given)
    needs = [*words, *map(os.fsdecode, environment.values())]
    command = bubblewrap.command_prefix(folder, copy, needs, isolated=isolated)
    if given["shell"]:
        command += [given["executable"] or "/bin/sh", "-c"]
    return {"args": [*command, *words], "executable": None, "cwd": None, "shell": False}


def _with_rewritten_paths(given: dict[str, Any], words: list[str], copy: PrivateCopy) -> dict[str, Any]:
    folder, environment = _folder_and_environment(given)
    for name, value in environment.items():
        if isinstance(value, str):
            environment[name] = copy.rewrite_paths(value)
    words = [copy.rewrite_paths(word) for word in words]
    return {
        "args": words if isinstance(given["args"], list | tuple) else words[0],
        "cwd": copy.path_in_copy(folder, writing=False) or folder,
        "env": environment,
    }


def patched_open(builtin: Any) -> Any:
    return io.open


def patched_os_function(kept: Any) -> Any:
    """Return the patched function for a class that has kept a function of `os`, or a wrapper of its own."""
    if isinstance(kept, types.BuiltinFunctionType):
        kept = getattr(os, kept.__name__)
    return staticmethod(kept)


def declare_os_support() -> None:
    """Add the patched functions to the sets in which `shutil` and others look up what this system can do."""
    for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        supported.update([getattr(os, function.__name__, function) for function in supported])
