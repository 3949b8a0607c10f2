"""Leading a re-run's file operations and subprocesses from the workspace to its private copy.

The agent goes on seeing the paths that it recorded, wherever it got them from. Native code that opens files by itself,
and Python's own imports, are not led.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import glob
import io
import os
import shutil
import sqlite3
import subprocess
import types
from collections.abc import Iterator
from typing import Any

from blackbox.capture import clock_random
from blackbox.capture.outside import called_from, is_inquiry
from blackbox.capture.patching import around
from blackbox.engine.scope import Scope, active, within
from blackbox.engine.session import session_of
from blackbox.sandbox import bubblewrap
from blackbox.trace.effects import runs_checks
from blackbox.workspace.observer import private_copy

_READS = ("stat", "lstat", "listdir", "access", "readlink", "listxattr", "getxattr")
_WRITES = ("mkdir", "rmdir", "remove", "unlink", "chmod", "chown", "utime", "truncate", "mkfifo", "setxattr")
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND


def _led() -> Scope | None:
    scope = active()
    return scope if scope and private_copy(scope) else None


def _place(scope: Scope, given: Any, writing: bool, *, keeps: bool = False) -> Any:
    """With `keeps`, what is there now is read too, so a file that was left out of the copy is brought in."""
    copy = private_copy(scope)
    if copy is None or not isinstance(given, str | bytes | os.PathLike) or not (path := os.fsdecode(given)):
        return given
    with within(None):
        place = None if session_of(scope).placement.isolated else copy.place(path, writing=writing)
        if place and keeps and not os.path.lexists(place) and copy.place(path, writing=False) is None:
            with contextlib.suppress(OSError):
                shutil.copyfile(path, place)
        escapes = writing and not (
            copy.holds(place or path) or (session_of(scope).placement.isolated and copy.covers(path))
        )
        if escapes and called_from({"tempfile"}, 6):
            copy.temporary.add(os.path.realpath(path))
        elif escapes and scope.turn and scope.turn.confined:
            session_of(scope).reach(scope, f"write {path}", set())
    return given if place is None else os.fsencode(place) if isinstance(os.fspath(given), bytes) else place


def _one_path(writing: bool, original: Any, *args: Any, **kwargs: Any) -> Any:
    if (scope := _led()) is None or kwargs.get("dir_fd") is not None:
        return original(*args, **kwargs)
    given = args[0] if args else kwargs.pop("path", ".")
    with _named(given):
        return original(_place(scope, "." if given is None else given, writing), *args[1:], **kwargs)


def _two_paths(moves: bool, original: Any, src: Any, dst: Any, *args: Any, **kwargs: Any) -> Any:
    if scope := _led():
        src = _place(scope, src, True, keeps=True) if moves and kwargs.get("src_dir_fd") is None else src
        dst = _place(scope, dst, True) if kwargs.get("dst_dir_fd", kwargs.get("dir_fd")) is None else dst
    return original(src, dst, *args, **kwargs)


def _open(original: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if (scope := _led()) is None or kwargs.get("opener"):
        return original(file, mode, *args, **kwargs)
    with _named(file):
        return original(
            _place(scope, file, bool(set(mode) & set("wax+")), keeps="w" not in mode), mode, *args, **kwargs
        )


def _os_open(original: Any, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
    if (scope := _led()) and kwargs.get("dir_fd") is None:
        path = _place(scope, path, bool(flags & _WRITING), keeps=not flags & os.O_TRUNC)
    return original(path, flags, *args, **kwargs)


def _connect(original: Any, database: Any, *args: Any, **kwargs: Any) -> Any:
    if (scope := _led()) and database != ":memory:" and not kwargs.get("uri"):
        database = _place(scope, database, True, keeps=True)
    return original(database, *args, **kwargs)


@contextlib.contextmanager
def _named(given: Any) -> Iterator[None]:
    """An error names the path that the agent gave, as it did when recorded."""
    try:
        yield
    except OSError as error:
        if isinstance(given, str | bytes | os.PathLike) and error.filename is not None:
            error.filename = os.fspath(given)
        raise


class _Entry:
    def __init__(self, entry: Any, folder: Any) -> None:
        self._entry = entry
        self.path = os.path.join(folder, entry.name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)

    def __fspath__(self) -> Any:
        return self.path


class _Listing(contextlib.AbstractContextManager["_Listing"]):
    def __init__(self, entries: Any, folder: Any) -> None:
        self._entries, self._folder, self.close = entries, folder, entries.close

    def __iter__(self) -> _Listing:
        return self

    def __next__(self) -> _Entry:
        return _Entry(next(self._entries), self._folder)

    def __exit__(self, *details: object) -> None:
        self.close()


def _scandir(original: Any, path: Any = None) -> Any:
    given = "." if path is None else path
    if (scope := _led()) is None or (place := _place(scope, given, False)) is given:
        return original(path)
    with _named(given):
        return _Listing(original(place), os.fspath(given))


def _start(original: Any, popen: Any, args: Any, executable: Any, *rest: Any) -> Any:
    """`Popen._execute_child`, whose arguments go on: preexec_fn, close_fds, pass_fds, cwd, env, two more, shell."""
    scope = _led()
    if scope is None or (copy := private_copy(scope)) is None or is_inquiry():
        return original(popen, args, executable, *rest)
    session, confined, others = session_of(scope), scope.turn and scope.turn.confined, list(rest)
    words = [os.fsdecode(word) for word in ([args] if isinstance(args, str | bytes | os.PathLike) else args)]
    if not (confined or scope.online or session.placement.isolated):
        session.reach(scope, f"start a subprocess ({' '.join(words)})", {"subprocess"})
    with within(None):
        folder, environment = os.path.abspath(others[3] or "."), dict(os.environ if others[4] is None else others[4])
        if session.placement.isolated:
            return original(popen, args, executable, *rest)
        if bubblewrap.problem() is None:
            shell = [executable or "/bin/sh", "-c"] if others[7] else []
            needs = [*words, *map(os.fsdecode, environment.values())]
            line = bubblewrap.prefix(folder, copy, needs, isolated=bool(confined or session.placement.sandboxed))
            args, executable, others[3], others[7] = [*line, *shell, *words], None, None, False
        else:
            if confined and not runs_checks(confined.call.name, words):
                session.reach(scope, f"start a subprocess ({' '.join(words)}) with no sandbox to run it in", set())
            moved = list(map(copy.reworded, words))
            args = moved if isinstance(args, list | tuple) else moved[0]
            others[3] = copy.place(folder, writing=False) or folder
            others[4] = {k: copy.reworded(v) if isinstance(v, str) else v for k, v in environment.items()}
        return original(popen, args, executable, *others)


def install() -> None:
    hooks: list[tuple[Any, str, Any]] = [
        (os, name, functools.partial(_one_path, name in _WRITES)) for name in _READS + _WRITES
    ]
    hooks += [
        (os, name, functools.partial(_two_paths, name != "symlink"))
        for name in ("rename", "replace", "link", "symlink")
    ]
    hooks += [(os, "open", _os_open), (os, "scandir", _scandir), (io, "open", _open)]
    hooks += [(sqlite3, "connect", _connect), (subprocess.Popen, "_execute_child", _start)]
    for owner, name, hook in hooks:
        if before := getattr(owner, name, None):
            around(owner, name, hook)
            clock_random.replaced(before, after := getattr(owner, name))
            for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
                supported.update([after] if before in supported else [])
    builtins.open = io.open
    globber = getattr(glob, "_StringGlobber", None)  # from Python 3.13, pathlib's keeps the originals
    for name in {"lstat", "scandir"} & {*getattr(globber, "__dict__", ())}:
        if isinstance(getattr(globber, name), types.BuiltinFunctionType):
            setattr(globber, name, staticmethod(getattr(os, name)))
    clock_random.catch_up()
