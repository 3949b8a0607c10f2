"""Warm trials of a Python command, as the host and a trial see them. `template.py` is the program's end.

    host ── forks ──> launcher ── starts ──> template: the program, paused after its imports
      │                                         └── forks ──> keeper ── forks ──> the program, going on
      └──── forks ──> trial <── is joined by ───────────────────┘

A trial that gets no answer from the template starts the program cold.
"""

from __future__ import annotations

import contextlib
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Struct

from blackbox.sandbox import confinement
from blackbox.sandbox.confinement import Confinement

_MAX_MESSAGE = 1 << 18
_MAX_DESCRIPTORS = 8
_KILLED = -9


class Join(Struct, tag=True):
    """A trial wants a copy of the program. The descriptors of its namespaces come with this."""

    trial: Confinement


class Preload(Struct, tag=True):
    """A copy had to import these modules on its way to the first call."""

    modules: list[str]


class Start(Struct):
    """Where the copy finds its parent. Its standard input, output and error come with this."""

    address: str
    key: bytes


def send(line: socket.socket, message: object, descriptors: Sequence[int] = ()) -> None:
    socket.send_fds(line, [msgspec.msgpack.encode(message)], descriptors)


def receive(line: socket.socket, kind: Any) -> tuple[Any, list[int]]:
    data, descriptors, _, _ = socket.recv_fds(line, _MAX_MESSAGE, _MAX_DESCRIPTORS)
    if not data:
        raise ConnectionResetError("the other process has gone")
    return msgspec.msgpack.decode(data, type=kind), descriptors


def new_line() -> socket.socket:
    line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    line.settimeout(None)
    return line


@dataclass(frozen=True)
class TemplateAddress:
    path: str
    # The run that the template follows, and the tools that it was allowed, on which its memory depends.
    run: str
    allow: frozenset[str]

    def ask_for_copy(self) -> WarmCopy | None:
        """Return a copy that has joined this trial's confinement, or None. Wait if the template is still loading."""
        from blackbox.sandbox import joining  # it needs POSIX

        here = confinement.current
        assert here
        line, namespaces = new_line(), joining.open_namespaces(here)
        try:
            line.connect(self.path)
            send(line, Join(here), namespaces)
            keeper, _ = receive(line, int)
            here.ask("adopt", keeper)
        except OSError:
            line.close()
            return None
        finally:
            for descriptor in namespaces:
                os.close(descriptor)
        return WarmCopy(line)


class WarmCopy:
    """A copy of the template, handled like a `Popen`."""

    def __init__(self, line: socket.socket) -> None:
        self.pid = 0
        self._line = line
        self._code: int | None = None

    def start(self, order: Start, stdin: int | None, stdout: int) -> None:
        with open(os.devnull, "r+b") as void:
            send(self._line, order, [void.fileno() if stdin is None else stdin, stdout, 2])
        self.pid, _ = receive(self._line, int)

    def wait(self) -> int:
        """Return the exit code, once the program has ended and its keeper has ended what it left running."""
        if self._code is None:
            self._code = _KILLED
            with self._line, contextlib.suppress(OSError):
                self._code, _ = receive(self._line, int)
        return self._code

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            self._line.shutdown(socket.SHUT_WR)
