"""Listening to Python's own audit events, to tell a run's collector what is loaded, opened and started.

An audit hook replaces nothing, and only looks on. Python has no way to take one out again.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from types import CodeType
from typing import Any
from urllib.parse import unquote, urlsplit

from blackbox.engine.observers import Observer
from blackbox.engine.scope import current, within
from blackbox.engine.session import session_of
from blackbox.source import collector, executed
from blackbox.source.collector import GroundCollector
from blackbox.store import Store

# Once a re-run has patched `open`, these modules stand between it and whoever opens a file.
_AROUND_OPEN = {"blackbox.capture.hooks", "blackbox.capture.patching", "blackbox.capture.redirect"}
_MAX_PATTERNS = 100
_IMPORT_SYSTEM = ("importlib", "_frozen")
_lock = threading.Lock()
_listening = False
_outside_runs: GroundCollector | None = None


def start_listening() -> None:
    global _listening
    if _listening:
        return
    with _lock, within(None):
        if _listening:
            return
        executed.start_watching()
        sys.addaudithook(_on_event)
        _listening = True


def _collector_outside_runs() -> GroundCollector:
    """Return the collector for what no run reads. It is made anew after a change of folder, to another project's."""
    global _outside_runs
    if _outside_runs is None:
        _outside_runs = GroundCollector(Store().folder)
        _outside_runs.read = collector.read_outside_runs
        _outside_runs.make_room()
    return _outside_runs


class ReadsWhileLoading(Observer):
    """Counts what the agent's modules read as they are loaded under a guard, as if no session were there."""

    def file_opening(self, path: str, flags: int) -> None:
        if not flags & (os.O_WRONLY | os.O_RDWR):
            with within(None):
                _collector_outside_runs().note_open(path, flags)


def _on_chdir(path: Any) -> None:
    global _outside_runs
    _outside_runs = None


def _current_collector() -> GroundCollector | None:
    scope = current.get()
    if scope is None or scope.in_request or session_of(scope).closed:
        return None
    return session_of(scope).observer(GroundCollector)


def _absolute(*parts: Any) -> str:
    return os.path.abspath(os.path.join(*map(os.fsdecode, parts)))


def _on_open(path: Any, mode: Any, flags: int) -> None:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in _AROUND_OPEN:
        frame = frame.f_back
    caller = frame.f_globals.get("__name__", "")
    if isinstance(path, int) or caller.startswith(("blackbox.", "blackbox_", "tokenize")):
        return
    if caller.startswith(("importlib.", "_frozen")) and ".py" in os.path.basename(os.fsdecode(path)):
        return
    listener = _current_collector()
    if current.get() is None and not flags & (os.O_WRONLY | os.O_RDWR):
        listener = _collector_outside_runs()
    if listener:
        listener.note_open(_absolute(path), flags)
    for observer in _current_observers():
        observer.file_opening(_absolute(path), flags)


def _current_observers() -> tuple[Observer, ...]:
    scope = current.get()
    if scope is None or scope.in_request or session_of(scope).closed:
        return ()
    return session_of(scope).observers


def _on_replacing(path: Any, folder: int | None = None) -> None:
    if folder in (None, -1) and not isinstance(path, int):
        for observer in _current_observers():
            observer.file_opening(_absolute(path), os.O_WRONLY | os.O_TRUNC)


def _on_scan(folder: Any) -> None:
    if not isinstance(folder, int):
        for observer in _current_observers():
            observer.folder_listing(_absolute(folder or "."))


def _on_listdir(folder: Any) -> None:
    _on_scan(folder)
    _on_listing(folder or ".", "*")


def _on_exec(code: Any) -> None:
    if isinstance(code, CodeType):
        executed.note_loading(code)


def _on_database(name: Any) -> None:
    if listener := _current_collector():
        path = os.fsdecode(name)
        if path.startswith("file:"):
            path = unquote(urlsplit(path).path)
        listener.note_open(_absolute(path), os.O_RDONLY)


def _on_listing(*parts: Any) -> None:
    listener = _current_collector()
    if listener and len(listener.listed) < _MAX_PATTERNS:
        pattern = _absolute(*parts)
        if listener.is_evidence(pattern) and not sys._getframe(3).f_globals["__name__"].startswith(_IMPORT_SYSTEM):
            listener.listed.add(pattern)


def _on_rename(source: Any, target: Any, *rest: Any) -> None:
    """Count the target as written, unless the file was the project's before: renaming that is not writing it."""
    for path, folder in zip((source, target), rest, strict=False):
        _on_replacing(path, folder)
    listener = _current_collector()
    if listener and (_absolute(source) in listener.written or not listener.is_evidence(_absolute(source))):
        listener.note_open(_absolute(target), os.O_WRONLY | os.O_TRUNC)


def _on_subprocess(executable: Any, argv: Any, folder: Any = None, *rest: Any) -> None:
    if listener := _current_collector():
        arguments = [argv] if isinstance(argv, str | bytes) else argv
        words = (word for argument in arguments for word in os.fsdecode(argument).split()[:50])
        listener.note_command(words, os.fsdecode(folder or ""))


def _on_fork() -> None:
    if listener := _current_collector():
        listener.forked = True


_HANDLERS: dict[str, Callable[..., None]] = {
    "open": _on_open,
    "exec": _on_exec,
    "os.rename": _on_rename,
    "os.chdir": _on_chdir,
    "os.fork": _on_fork,
    "os.system": lambda command: _on_subprocess(None, command),
    "subprocess.Popen": _on_subprocess,
    "sqlite3.connect": _on_database,
    "glob.glob": lambda pattern, _: _on_listing(pattern),
    "pathlib.Path.glob": lambda folder, pattern: _on_listing(folder, pattern),
    "pathlib.Path.rglob": lambda folder, pattern: _on_listing(folder, "**", pattern),
    "os.listdir": _on_listdir,
    "os.scandir": _on_scan,
    "os.remove": _on_replacing,
    "os.walk": lambda folder, *_: _on_listing(folder, "**"),
}


def _on_event(event: str, arguments: tuple[Any, ...], handlers: dict[str, Callable[..., None]] = _HANDLERS) -> None:
    # The table is a default, because events still come after Python has cleared this module at its exit.
    if event in handlers:
        try:  # noqa: SIM105 (this runs for every file that the process opens)
            handlers[event](*arguments)
        except Exception:
            pass
