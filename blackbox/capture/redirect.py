"""Leading Python's file functions to a re-run's private files, where the system has no overlay that would.

A path in the workspace leads to its private copy, and any other to the private layer. The agent goes on seeing the
paths that it knows. Native code and programs are not led: the system refuses their writes, or they are not started.
"""

from __future__ import annotations

import contextlib
import errno
import inspect
import io
import os
import re
import shutil
import sys
import types
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from blackbox.capture.frames import is_system_probe
from blackbox.capture.hooks import Original
from blackbox.engine.scope import Refused, active, reaching_out
from blackbox.engine.session import session_of
from blackbox.sandbox import confinement
from blackbox.sandbox.python_layer import PythonLayer, is_unled, unled
from blackbox.trace.effects import runs_checks
from blackbox.trace.user_code import is_library_file
from blackbox.workspace.copy import PrivateCopy
from blackbox.workspace.observer import private_copy

_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_PATH_TYPES = (str, bytes, os.PathLike)
_WORD = re.compile(r"[^\s\"'<>|;&=]+")
# By descriptor, the folder that was opened, for calls that name a file from there.
_open_folders: dict[int, str] = {}


class _Use(Enum):
    READ = auto()
    WRITE = auto()
    MOVE = auto()
    REMOVE = auto()


def _layer() -> PythonLayer | None:
    here = confinement.current
    if here is None or here.whole_process:
        return here.python_layer if here else None
    # The process is shared with the caller, and has no parent that could make an allowed write for real.
    scope = active()
    if scope is None or scope.session.online or scope.is_allowed:
        return None
    return here.python_layer


def _copy() -> PrivateCopy | None:
    scope = active()
    copy = private_copy(scope) if scope else None
    return copy if copy and not copy.is_mounted else None


class _Place:
    """Where a path that the agent has given leads."""

    def __init__(self, given: Any, use: _Use, *, follow: bool = True, folder: int | None = None) -> None:
        self.given = self.led = given
        # The `dir_fd` to go with `led`.
        self.folder = folder
        # Its real path, if it leads through the layer.
        self.path: str | None = None
        self.layer = None if is_unled() else _layer()
        if is_unled() or not isinstance(given, _PATH_TYPES) or not (path := os.fsdecode(given)):
            return
        if folder is not None:
            if folder not in _open_folders:
                return
            path = os.path.join(_open_folders[folder], path)
        try:
            with unled():
                place = _in_copy(path, use) or self._in_layer(path, use, follow)
        except OSError as error:
            error.filename = os.fspath(given)
            raise
        if place:
            self.led = os.fsencode(place) if isinstance(os.fspath(given), bytes) else place
            self.folder = None

    def _in_layer(self, given: str, use: _Use, follow: bool) -> str | None:
        layer = self.layer
        if layer is None or (use is _Use.READ and self.folder is None and layer.is_empty()):
            return None
        self.path = path = layer.path_of(given, follow=follow)
        if path is None:
            return None
        if use is _Use.READ:
            return layer.for_reading(path)
        if use is _Use.WRITE:
            return layer.for_writing(path)
        return layer.for_moving(path) if use is _Use.MOVE else layer.for_removing(path)

    def hide_real(self) -> None:
        if self.layer and self.path:
            with unled():
                self.layer.hide(self.path)

    @contextlib.contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Have an error name the path that the agent gave, as it did when recorded."""
        try:
            yield
        except OSError as error:
            if self.led is not self.given and error.filename == self.led:
                error.filename = os.fspath(self.given)
            raise


def _in_copy(path: str, use: _Use) -> str | None:
    copy = _copy()
    if copy is None:
        return None
    place = copy.path_in_copy(path, writing=use is not _Use.READ)
    if place and use is not _Use.READ and not copy.path_in_copy(path, writing=False):
        with contextlib.suppress(OSError):  # it was left out of the copy, and what it holds is needed now
            shutil.copyfile(path, place)
    return place


def refuse_real_write(path: str) -> None:
    """Refuse a write that was not led here, as through a function that was imported before the re-run."""
    layer = _layer()
    if layer is None:
        return
    with unled():
        is_private = layer.is_private(path) or bool((copy := _copy()) and copy.holds(path))
    if not is_private:
        raise Refused(errno.EACCES, "During a re-run, Blackbox does not let this code write here", path)


def _with_one_path(original: Original, args: tuple[Any, ...], kwargs: dict[str, Any], use: _Use, follow: bool) -> Any:
    given = args[0] if args else kwargs.get("path")
    place = _Place(given, use, follow=kwargs.get("follow_symlinks", follow), folder=kwargs.get("dir_fd"))
    if place.led is given:
        return original(*args, **kwargs)
    kwargs.pop("path", None)
    kwargs.pop("dir_fd", None)
    with place.naming_errors():
        result = original(place.led, *args[1:], **kwargs)
    if use is _Use.REMOVE:
        place.hide_real()
    return result


def read_path(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    return _with_one_path(original, args, kwargs, _Use.READ, True)


def read_link(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    return _with_one_path(original, args, kwargs, _Use.READ, False)


def write_path(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    return _with_one_path(original, args, kwargs, _Use.WRITE, True)


def remove_path(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    return _with_one_path(original, args, kwargs, _Use.REMOVE, False)


def remove_folder(original: Original, path: Any, *, dir_fd: int | None = None) -> Any:
    if not os.path.isdir(_Place(path, _Use.READ, follow=False, folder=dir_fd).led):
        return write_path(original, path, dir_fd=dir_fd)  # it fails, and has to leave the file whole
    return remove_path(original, path, dir_fd=dir_fd)


def _with_two_paths(original: Original, source: _Place, target: _Place, options: dict[str, Any]) -> None:
    options |= {"src_dir_fd": source.folder, "dst_dir_fd": target.folder}
    with source.naming_errors():
        original(source.led, target.led, **{name: value for name, value in options.items() if value is not None})


def move(original: Original, src: Any, dst: Any, **options: Any) -> None:
    source = _Place(src, _Use.MOVE, follow=False, folder=options.get("src_dir_fd"))
    target = _Place(dst, _Use.MOVE, follow=False, folder=options.get("dst_dir_fd"))
    _with_two_paths(original, source, target, options)
    source.hide_real()


def link(original: Original, src: Any, dst: Any, **options: Any) -> None:
    source = _Place(src, _Use.WRITE, folder=options.get("src_dir_fd"))
    _with_two_paths(original, source, _Place(dst, _Use.WRITE, follow=False, folder=options.get("dst_dir_fd")), options)


def move_folder(original: Original, src: Any, dst: Any, **options: Any) -> None:
    """Move by copying what an overlay cannot rename: a folder that is older than the re-run."""
    try:
        original(src, dst, **options)
    except OSError as error:
        has_overlay = confinement.current and confinement.current.covered
        if error.errno != errno.EXDEV or not has_overlay or options or not os.path.isdir(src):
            raise
        if os.path.lexists(dst):
            os.rmdir(dst)
        shutil.copytree(src, dst, symlinks=True)
        shutil.rmtree(src)


def symlink(original: Original, src: Any, dst: Any, *args: Any, dir_fd: int | None = None, **kwargs: Any) -> Any:
    place = _Place(dst, _Use.WRITE, follow=False, folder=dir_fd)
    return original(src, place.led, *args, dir_fd=place.folder, **kwargs)


def open_file(original: Original, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    place = _Place(file, _Use.WRITE if set(mode) & set("wax+") else _Use.READ)
    with place.naming_errors():
        opened = original(place.led, mode, *args, **kwargs)
    if place.led is not file:
        raw = getattr(opened, "buffer", opened)
        getattr(raw, "raw", raw).name = os.fspath(file)
    return opened


def open_descriptor(original: Original, path: Any, flags: int, *args: Any, dir_fd: Any = None, **kwargs: Any) -> Any:
    place = _Place(path, _Use.WRITE if flags & _WRITING_FLAGS else _Use.READ, folder=dir_fd)
    with place.naming_errors():
        descriptor = original(place.led, flags, *args, dir_fd=place.folder, **kwargs)
    _open_folders.pop(descriptor, None)
    if not is_unled() and os.path.isdir(descriptor) and (dir_fd is None or dir_fd in _open_folders):
        _open_folders[descriptor] = os.path.abspath(os.path.join(_open_folders.get(dir_fd, ""), os.fsdecode(path)))
    return descriptor


def database_file(name: str) -> str | None:
    """Return the file that SQLite may write for this name or URI, if there is one."""
    if name.startswith("file:"):
        parts = urlsplit(name)
        name = "" if re.search("mode=(?:memory|ro)|immutable=1", parts.query) else unquote(parts.path)
    return None if name in ("", ":memory:") else name


def open_database(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    connection = _open_private_database(original, *args, **kwargs)
    if confinement.current and not confinement.current.guards_files and not is_unled() and _layer():
        connection.set_authorizer(_refuse_other_files)
    return connection


def _refuse_other_files(action: int, name: str | None, *details: object) -> int:
    """Refuse `ATTACH` and `VACUUM INTO`, for which SQLite opens a real file by itself."""
    import sqlite3

    is_file = action == sqlite3.SQLITE_ATTACH and (name is None or database_file(name))
    return sqlite3.SQLITE_DENY if is_file else sqlite3.SQLITE_OK


def _open_private_database(original: Original, database: Any, *args: Any, **kwargs: Any) -> Any:
    name = os.fsdecode(database)
    parts = urlsplit(name) if name.startswith("file:") else None
    path = unquote(parts.path) if parts else name
    if path in ("", ":memory:") or (parts and "mode=memory" in parts.query):
        return original(database, *args, **kwargs)
    seen_before = _Place(path, _Use.READ).led
    place = _Place(path, _Use.WRITE)
    if place.led is path:
        return original(database, *args, **kwargs)
    if seen_before != place.led:  # its log holds its latest rows, and must not be copied a second time
        _Place(f"{path}-wal", _Use.WRITE).hide_real()
    return original(f"{Path(place.led).as_uri()}?{parts.query}" if parts else place.led, *args, **kwargs)


def get_folder(original: Original) -> Any:
    layer = None if is_unled() else _layer()
    return layer.outside_name(original()) if layer else original()


def listdir(original: Original, path: Any = None) -> Any:
    entries = _entries(path)
    if entries is None:
        return original(path)
    return [entry.name for entry in entries]


def scandir(original: Original, path: Any = None) -> Any:
    entries = _entries(path)
    return original(path) if entries is None else _Listing(entries)


def _entries(path: Any) -> list[_ListedEntry] | None:
    """Return what a folder holds, or None if the real one does."""
    given: Any = _open_folders.get(path, path) if isinstance(path, int) else path or "."
    place = _Place(given, _Use.READ)
    if place.led is given:
        return None
    with unled(), place.naming_errors():
        if place.layer and place.path:
            found = list(place.layer.listing(place.path).values())
        else:
            with os.scandir(os.fsdecode(place.led)) as listing:
                found = list(listing)
    return [_ListedEntry(entry, "" if isinstance(path, int) else os.fspath(given)) for entry in found]


class _Listing(contextlib.AbstractContextManager["_Listing"]):
    def __init__(self, entries: list[_ListedEntry]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> _Listing:
        return self

    def __next__(self) -> _ListedEntry:
        return next(self._entries)

    def close(self, *details: object) -> None:
        self._entries = iter(())

    __exit__ = close


class _ListedEntry:
    """An entry of a private folder, with the path that the agent knows it by."""

    def __init__(self, entry: Any, folder: Any) -> None:
        self._entry = entry
        self.name = os.fsencode(entry.name) if isinstance(folder, bytes) else entry.name
        self.path = os.path.join(folder, self.name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)

    def __fspath__(self) -> Any:
        return self.path


# Imports


def importers_os(real: Any) -> Any:
    """Return what the import system is to use for `os`, so that it finds the modules that the re-run has written."""

    def led(name: str) -> Any:
        return lambda path: getattr(real if is_library_file(os.path.join(path, "")) else os, name)(path)

    return types.SimpleNamespace(**vars(real) | {"stat": led("stat"), "listdir": led("listdir")})


def read_module(original: Original, loader: Any, path: Any) -> Any:
    return original(loader, path if is_library_file(os.fspath(path)) else _Place(path, _Use.READ).led)


# Programs


def start_process(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    """Start a program with the private files named in its command line, its folder and its environment."""
    copy, layer = _copy(), _layer()
    if is_unled() or not (copy or layer) or is_system_probe():
        return original(*args, **kwargs)
    call = inspect.signature(original.function).bind(*args, **kwargs)
    given = call.arguments
    command = [given["args"]] if isinstance(given["args"], _PATH_TYPES) else given["args"]
    words = [os.fsdecode(word) for word in command]
    scope = active()
    confined = scope.turn.confined if scope and scope.turn else None
    only_runs_tests = copy and confined and confined.call.writes and runs_checks(confined.call.name, words)
    folder = os.path.abspath(given["cwd"] or ".")
    if copy:
        words = [copy.rewrite_paths(word) for word in words]
        environment = (os.environ if given["env"] is None else given["env"]).items()
        given["env"] = {name: copy.rewrite_paths(os.fsdecode(value)) for name, value in environment}
    if layer and not (scope and scope.is_allowed):
        words = [_WORD.sub(lambda word: _name_in_layer(layer, folder, word[0]), one) for one in words]
        if scope and not layer.is_empty():
            session_of(scope).note("A program was started that sees the re-run's own files only if it names them.")
    given["args"] = words if isinstance(given["args"], list | tuple) else words[0]
    given["cwd"] = _Place(folder, _Use.READ).led
    with reaching_out() if only_runs_tests else contextlib.nullcontext():
        return original(*call.args, **call.kwargs)


def _name_in_layer(layer: PythonLayer, folder: str, word: str) -> str:
    with unled(), contextlib.suppress(OSError, ValueError):
        path = layer.path_of(os.path.join(folder, word))
        if path and (place := layer.for_reading(path)) != path:
            return place
    return word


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
    sys.path_importer_cache.clear()
