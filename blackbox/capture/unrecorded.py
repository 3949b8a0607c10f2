"""Noticing, while recording, what an agent does that no step covers. `blackbox doctor` reports it."""

from __future__ import annotations

import os
import socket
import subprocess
from typing import Any

from blackbox.capture.outside import called_from, is_inquiry
from blackbox.capture.patching import around
from blackbox.engine.scope import active
from blackbox.engine.session import session_of
from blackbox.trace.reasons import UnseenKind
from blackbox.workspace.observer import private_copy

# Where `Popen._execute_child` has the descriptor for the child's output.
_OUTPUT = 13


def _connect(original: Any, sock: socket.socket, address: Any) -> Any:
    scope = active()
    if scope and scope.online and scope.turn is None and not called_from({"socketpair", "_fallback_socketpair"}, 6):
        place = f"{address[0]}:{address[1]}" if isinstance(address, tuple) else str(address)
        session_of(scope).unseen(UnseenKind.CONNECTION, place)
    return original(sock, address)


def _start(original: Any, popen: Any, *args: Any) -> Any:
    if (scope := active()) and scope.online and not is_inquiry():
        program = os.fsdecode(args[0] if isinstance(args[0], str | bytes | os.PathLike) else next(iter(args[0]), ""))
        if scope.turn is None:
            session_of(scope).unseen(UnseenKind.SUBPROCESS, program[:200])
        elif args[_OUTPUT : _OUTPUT + 1] == (-1,):
            session_of(scope).unseen(UnseenKind.OUTPUT, program[:200])
    return original(popen, *args)


def _system(original: Any, command: Any) -> Any:
    scope = active()
    if scope and (private_copy(scope) or not scope.online):  # that way it is guarded, and led to the private copy
        return subprocess.Popen(command, shell=True).wait() << 8 * (os.name != "nt")
    if scope:
        session_of(scope).unseen(UnseenKind.OUTPUT if scope.turn else UnseenKind.SUBPROCESS, os.fsdecode(command)[:200])
    return original(command)


def install() -> None:
    around(socket.socket, "connect", _connect)
    around(subprocess.Popen, "_execute_child", _start)
    around(os, "system", _system)
