"""Standard input and output of a process that is a run: what a person types is a step, and so is part of a recording
what a tool prints, since a served tool has to print it again.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import getpass
import io
import sys
from collections.abc import Callable, Iterator
from typing import Any

from blackbox.capture import tools
from blackbox.capture.patching import around
from blackbox.capture.tool_use import Tool
from blackbox.engine.scope import active
from blackbox.engine.session import session_of
from blackbox.trace.reasons import HoldReason
from blackbox.trace.user_code import is_users

_MOST_PRINTED = 1 << 20
Aside = Callable[[], contextlib.AbstractContextManager[object]]


def _asked(name: str, read: Callable[..., Any], **arguments: Any) -> Any:
    scope = active()
    if scope is None or scope.turn:
        return read(**arguments)
    tool = Tool(read, name, "read", None, kind="user")
    tool.impossible = HoldReason.NOBODY_TO_ANSWER
    return tools.plain(tool)(**arguments)


class _Bytes:
    def __init__(self, buffer: Any) -> None:
        self._buffer = buffer

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._buffer, name)
        if name in ("read", "read1", "readline", "readlines"):
            return lambda *args: _asked("stdin", lambda: found(*args))
        return found

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.readline, b"")


class _Input(io.TextIOWrapper):
    @property
    def buffer(self) -> Any:
        """Another library's own text layer needs the real one."""
        real = super().buffer
        return _Bytes(real) if is_users(sys._getframe(1).f_globals) else real

    def read(self, size: int | None = -1, /) -> str:
        return str(_asked("stdin", lambda: io.TextIOWrapper.read(self, size)))

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        return str(_asked("stdin", lambda: io.TextIOWrapper.readline(self, size)))


def _write(original: Callable[[str], int], text: str) -> int:
    scope = active()
    turn = scope.turn if scope else None
    while turn and isinstance(text, str):
        if turn.printed_size < _MOST_PRINTED:
            turn.printed.append(text)
            turn.printed_size += len(text)
        turn = turn.parent
    return original(text)


def install(aside: Aside) -> None:
    """What a terminal shows while `aside` lasts, a prompt and its echo, is left out of the run's output."""

    def typed(original: Any, prompt: object = "") -> Any:
        def read(prompt: str) -> str:
            with aside():
                return str(original(prompt))

        return _asked("input", read, prompt=str(prompt))

    def hidden(original: Any, prompt: str = "Password: ", *args: Any, **kwargs: Any) -> Any:
        def read(prompt: str) -> str:
            secret, scope = str(original(prompt, *args, **kwargs)), active()
            if scope and len(secret) > 3:
                session_of(scope).redactor.learn(secret)
            return secret

        return _asked("getpass", read, prompt=prompt)

    around(builtins, "input", typed)
    around(getpass, "getpass", hidden)
    if isinstance(real := sys.stdin, io.TextIOWrapper):
        sys.stdin = _Input(real.buffer, real.encoding, real.errors, line_buffering=real.line_buffering)
        vars(sys.stdin)["mode"] = "r"
    if sys.stdout:
        vars(sys.stdout)["write"] = functools.partial(_write, sys.stdout.write)
