"""A program that is started with `Popen` outside any tool, as a step of the tool `subprocess`.

The agent keeps a real `Popen` with a real process and real pipes, so it may read, wait, poll or kill as it likes. While
recording, a thread takes down each pipe on its way to the agent. When the step is served, a shell that only exits as
the program did stands in for it, and the thread writes what was recorded.
"""

from __future__ import annotations

import _thread
import contextlib
import io
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Iterable
from typing import Any

from blackbox.capture import subprocesses
from blackbox.capture.finding.asked import AskedCalls
from blackbox.capture.frames import called_from, users_frame
from blackbox.capture.hooks import Original
from blackbox.capture.tool_use import ToolUse
from blackbox.engine.scope import Halt, Refused, Scope, active, reaching_out, within
from blackbox.engine.session import Session, session_of
from blackbox.engine.waiting import block
from blackbox.trace.reasons import UnseenKind

_PIPES = ("stdout", "stderr")
_MAX_OUTPUT = 16 << 20
_CHUNK = 1 << 16
_MAX_WAITING_CHUNKS = 1 << 12
# How long a pipe may stay open after its program has ended, as it does when that has left a child behind.
_DRAIN_SECONDS = 0.2
# What decides the kind of the pipes and the group of the process, which a stand-in has to keep.
_KEPT_OPTIONS = ("bufsize", "text", "universal_newlines", "encoding", "errors", "start_new_session", "process_group")


class _Program:
    """One program's step, from its start until the agent has waited for it."""

    def __init__(self, popen: Any, use: ToolUse | None, session: Session) -> None:
        self._popen = popen
        self._use = use
        self._session = session
        self._lock = threading.Lock()
        self._output: dict[str, list[bytes]] = {}
        self._drained: list[threading.Event] = []
        # How often the agent's wait for it ran out.
        self.timeouts = 0

    def take_down(self) -> None:
        for name in _PIPES:
            if pipe := getattr(self._popen, name):
                self._output[name] = []
                self._drained.append(threading.Event())
                _relay(*_splice(pipe), self._output[name], self._drained[-1])
        self._session.open_streams.add(self.abandon)

    def end(self) -> None:
        with self._lock:
            use, self._use = self._use, None
        if use is None:
            return
        self._session.open_streams.discard(self.abandon)
        with within(None):
            for drained in self._drained:
                drained.wait(_DRAIN_SECONDS)
        result = {"returncode": self._popen.returncode} | {name: self._read(name) for name in _PIPES}
        block(use.returned(result | {"timeouts": self.timeouts} if self.timeouts else result))

    def abandon(self) -> None:
        with contextlib.suppress(Halt, Refused):
            self._popen.poll()
            self.end()

    def _read(self, name: str) -> Any:
        if name not in self._output:
            return None
        data, pipe = b"".join(self._output[name]), getattr(self._popen, name)
        if len(data) > _MAX_OUTPUT:
            return pipe  # which makes the step one that cannot be replayed
        if isinstance(pipe, io.TextIOWrapper):
            with contextlib.suppress(UnicodeError):
                return data.decode(pipe.encoding)
        return data


def _splice(pipe: Any) -> tuple[int, int]:
    """Put a new pipe under the agent's file. Return where the program's output now is, and where the agent reads."""
    source = os.dup(pipe.fileno())
    reading, writing = os.pipe()
    os.dup2(reading, pipe.fileno(), inheritable=False)
    os.close(reading)
    return source, writing


def _relay(source: int, target: int, kept: list[bytes], drained: threading.Event) -> None:
    """Pass a pipe on. Reading runs ahead of the agent, so that the output is whole when the program ends."""
    chunks: queue.Queue[bytes] = queue.Queue(_MAX_WAITING_CHUNKS)
    is_closed = threading.Event()

    def read() -> None:
        size = 0
        with contextlib.suppress(OSError), io.FileIO(source) as reader:
            while not is_closed.is_set() and (chunk := reader.read(_CHUNK)):
                if size <= _MAX_OUTPUT:
                    kept.append(chunk)
                    size += len(chunk)
                chunks.put(chunk)
        drained.set()
        chunks.put(b"")

    def write() -> None:
        pending = iter(chunks.get, b"")
        _write(target, pending)
        is_closed.set()  # if the agent has closed its end, the program is to find its own closed too
        for _ in pending:
            pass

    _thread.start_new_thread(read, ())
    _thread.start_new_thread(write, ())


def _write(target: int, chunks: Iterable[bytes]) -> None:
    with contextlib.suppress(OSError), io.BufferedWriter(io.FileIO(target, "w")) as writer:
        for chunk in chunks:
            writer.write(chunk)
            writer.flush()


def _is_step(scope: Scope, command: Any, options: dict[str, Any]) -> bool:
    """Say whether this is a command to run and read, which the user's code or the model has chosen."""
    if os.name != "posix" or options.get("stdin") not in (None, subprocess.DEVNULL):
        return False
    if subprocesses.writes_to_files(options) or called_from({"asyncio"}, 2):
        return False
    session = session_of(scope)
    # In the recording it was no step, and so it must be none now.
    unseen = session.recording.unseen.get(UnseenKind.SUBPROCESS, []) if session.recording else []
    if session.redactor.redact(subprocesses.program_of(command)) in unseen:
        return False
    if users_frame(sys._getframe(2), frozenset({"os", "subprocess"})):
        return True
    words = [os.fsdecode(word) for word in command] if isinstance(command, list | tuple) else [os.fsdecode(command)]
    latest = next((step for step in reversed(session.trace.steps) if step.kind == "model"), None)
    is_in_reply = bool(latest and words and len(words[-1]) > 1 and words[-1] in latest.reply.text)
    return is_in_reply or AskedCalls.of(session).mentions(" ".join(words), scope.turn)


def start(original: Original, popen: Any, /, *args: Any, **options: Any) -> Any:
    scope = active()
    has_only_a_command = len(args) + ("args" in options) == 1
    given = args[0] if args else options.get("args")
    if not (scope and has_only_a_command and subprocesses.makes_steps() and _is_step(scope, given, options)):
        return original(popen, *args, **options)
    options.pop("args", None)

    def execute(command: Any, **changed: Any) -> None:
        is_unchanged = {"command": command} | changed == arguments
        original(popen, given if is_unchanged else command, **options | ({} if is_unchanged else changed))

    arguments = subprocesses.arguments_of(given, options)
    use = subprocesses.as_tool(execute).use((), arguments, sync=True)
    assert use
    block(use.begin())
    try:
        result = use.serve() if use.serving else use.invoke()
    except BaseException as error:
        block(use.raised(error))
        raise
    if use.turn.action == "simulate":
        result = block(use.returned(result))
    if use.turn.ended:
        _stand_in(original, popen, given, options, result, session_of(scope))
    else:
        vars(popen)["_blackbox"] = program = _Program(popen, use, session_of(scope))
        program.take_down()
    return None


def _stand_in(
    original: Original, popen: Any, given: Any, options: dict[str, Any], result: Any, session: Session
) -> None:
    if not isinstance(result, dict):  # a fork or a stub may give just the text
        result = {"stdout": result}
    code, timeouts = result.get("returncode", 0), result.get("timeouts", 0)
    if code is None or (code < 0 and timeouts):  # it is the agent that ends it
        script = "exec sleep 60"
    else:
        script = f"kill -{-int(code)} $$" if code < 0 else f"exit {int(code)}"
    kept = {name: value for name, value in options.items() if name in (*_KEPT_OPTIONS, *_PIPES)}
    if options.get("preexec_fn") in (os.setsid, os.setpgrp):
        kept["start_new_session"] = True
    with reaching_out():
        original(popen, ["/bin/sh", "-c", script], stdin=subprocess.DEVNULL, **kept)
    popen.args = given
    vars(popen)["_blackbox"] = program = _Program(popen, None, session)
    program.timeouts = -timeouts
    for name in _PIPES:
        if pipe := getattr(popen, name):
            source, target = _splice(pipe)
            os.close(source)
            data = result.get(name) or b""
            data = data if isinstance(data, bytes) else str(data).encode(getattr(pipe, "encoding", "utf-8"))
            _thread.start_new_thread(_write, (target, [data]))


def wait(original: Original, popen: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Wait, poll or communicate. The step ends once the agent knows that the program has."""
    program: _Program | None = vars(popen).get("_blackbox")
    if program is None:
        return original(popen, *args, **kwargs)
    timeout = kwargs.get("timeout", args[-1] if args else None)
    if program.timeouts < 0 and isinstance(timeout, int | float):  # it ran out when recorded, so it need not again
        program.timeouts += 1
        raise subprocess.TimeoutExpired(popen.args, timeout)
    vars(popen)["_blackbox"] = None  # `communicate` calls `wait`
    try:
        result = original(popen, *args, **kwargs)
    except subprocess.TimeoutExpired:
        program.timeouts += 1
        raise
    finally:
        vars(popen)["_blackbox"] = program
    if popen.returncode is not None:
        program.end()
    return result
