"""The audit hook of a re-run. It sees Python's sockets, programs and writes, however they were imported."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable
from typing import Any

from blackbox.capture import access, outside, redirect
from blackbox.sandbox.python_layer import is_unled

_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_listening = False


def start_listening() -> None:
    global _listening
    if not _listening:
        _listening = True
        sys.addaudithook(_on_event)


def _on_change(path: Any, flags: int = 0) -> None:
    if isinstance(path, str | bytes | os.PathLike) and not is_unled():
        redirect.refuse_real_write(os.fsdecode(path))
        access.note_write(os.fsdecode(path), flags)


def _on_open(path: Any, mode: Any, flags: int) -> None:
    if flags & _WRITING_FLAGS:
        _on_change(path, flags)


def _on_database(name: Any) -> None:
    with contextlib.suppress(TypeError):  # SQLite says what is wrong with it
        if path := redirect.database_file(os.fsdecode(name)):
            _on_change(path)


def _on_rename(source: Any, target: Any, *rest: Any) -> None:
    _on_change(source)
    _on_change(target, os.O_TRUNC)


_HANDLERS: dict[str, Callable[..., None]] = {
    **dict.fromkeys(("socket.connect", "socket.sendto", "socket.sendmsg"), outside.on_address),
    **dict.fromkeys(("socket.getaddrinfo", "socket.gethostbyname"), outside.on_lookup),
    **dict.fromkeys(("subprocess.Popen", "os.exec", "os.posix_spawn", "os.spawn", "os.system"), outside.on_program),
    **dict.fromkeys(
        ("os.remove", "os.mkdir", "os.rmdir", "os.chmod", "os.chown", "os.truncate", "os.utime", "os.setxattr"),
        lambda path, *rest: _on_change(path),
    ),
    **dict.fromkeys(("os.link", "os.symlink"), lambda source, target, *rest: _on_change(target)),
    **dict.fromkeys(("os.kill", "os.killpg"), outside.on_signal),
    "os.rename": _on_rename,
    "open": _on_open,
    "sqlite3.connect": _on_database,
}


def _on_event(event: str, arguments: tuple[Any, ...], handlers: dict[str, Callable[..., None]] = _HANDLERS) -> None:
    # The table is a default, because events still come after Python has cleared this module at its exit.
    if event in handlers:
        handlers[event](*arguments)
