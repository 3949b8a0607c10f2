"""The standard streams and the exit of a process that is a run.

What a person types is a step. What a tool prints is part of its step, since a served tool has to print it again.
"""

from __future__ import annotations

import contextlib
import io
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from blackbox.capture import tools
from blackbox.capture.hooks import Original
from blackbox.capture.tool_use import Tool
from blackbox.engine.scope import active
from blackbox.engine.session import session_of
from blackbox.trace.content import Blob
from blackbox.trace.reasons import HoldReason
from blackbox.trace.user_code import is_users

_MAX_PRINTED = 1 << 20


@dataclass
class ProgramEvents:
    """What the runner wants done around a prompt, and before the process exits with no clean-up."""

    # What a terminal shows while this lasts, a prompt and its echo, is left out of the run's output.
    prompting: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
    exiting: Callable[[], None] = lambda: None
    # These are called before the first descriptor of an event loop or of another program is opened.
    opening_loop: Callable[[], None] = lambda: None
    opening_program: Callable[[], None] = lambda: None
    # What a debugger reads from in a re-run, where the program's own input is served.
    keyboard: Any = None


program_events = ProgramEvents()


def _read_as_step(name: str, read: Callable[..., Any], **arguments: Any) -> Any:
    scope = active()
    if scope is None or scope.turn:
        return read(**arguments)
    tool = Tool(read, name, "read", kind="user", impossible=HoldReason.NOBODY_TO_ANSWER)
    return tools.wrap_function(tool)(**arguments)


def read_input(original: Original, prompt: object = "") -> Any:
    def read(prompt: str) -> str:
        with program_events.prompting():
            return str(original(prompt))

    return _read_as_step("input", read, prompt=str(prompt))


def read_password(original: Original, prompt: str = "Password: ", *args: Any, **kwargs: Any) -> Any:
    def read(prompt: str) -> str:
        secret = str(original(prompt, *args, **kwargs))
        if len(secret) > 3 and (scope := active()):
            session_of(scope).redactor.learn(secret)
        return secret

    return _read_as_step("getpass", read, prompt=prompt)


def write(original: Original, text: str) -> Any:
    """Keep what is printed with each step that is under way here."""
    scope = active()
    turn = scope.turn if scope else None
    if scope and isinstance(text, str) and (session := session_of(scope)).steps.draws:  # it is the run's output
        session.steps.notice_sent(Blob.of(session.redactor.redact(text)))
    while turn and isinstance(text, str):
        if turn.printed_size < _MAX_PRINTED:
            turn.printed.append(text)
            turn.printed_size += len(text)
        turn = turn.parent
    return original(text)


def start_debugger(original: Original, debugger: Any, /, *args: Any, **kwargs: Any) -> None:
    """Keep what is typed to a debugger, and what it prints, apart from the agent's input and output."""
    original(debugger, *args, **kwargs)
    debugger.stdin, debugger.stdout, debugger.use_rawinput = program_events.keyboard, sys.stderr, False


def open_loop(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    program_events.opening_loop()
    return original(*args, **kwargs)


def open_program(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    program_events.opening_program()
    return original(*args, **kwargs)


def exit_now(original: Original, status: int) -> None:
    program_events.exiting()
    original(status)


def recorded_stdin(real: Any) -> Any:
    if not isinstance(real, io.TextIOWrapper):
        return real
    stdin = _RecordedText(real.buffer, real.encoding, real.errors, line_buffering=real.line_buffering)
    vars(stdin)["mode"] = "r"
    return stdin


class _RecordedText(io.TextIOWrapper):
    @property
    def buffer(self) -> Any:
        """Return the bytes underneath. A library gets the real ones, to put its own text layer on."""
        real = super().buffer
        return _RecordedBytes(real) if is_users(sys._getframe(1).f_globals) else real

    def read(self, size: int | None = -1, /) -> str:
        return str(_read_as_step("stdin", lambda: io.TextIOWrapper.read(self, size)))

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        return str(_read_as_step("stdin", lambda: io.TextIOWrapper.readline(self, size)))


class _RecordedBytes:
    def __init__(self, buffer: Any) -> None:
        self._buffer = buffer

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._buffer, name)
        if name in ("read", "read1", "readline", "readlines"):
            return lambda *args: _read_as_step("stdin", lambda: attribute(*args))
        return attribute

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.readline, b"")
