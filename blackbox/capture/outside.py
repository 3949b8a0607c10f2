"""The ways out of the process during a re-run: sockets, subprocesses, and the keys that SDKs look for.

This is a guard against accidents, not a sandbox: native code that opens its own sockets, and plain file writes, pass
unseen.
"""

from __future__ import annotations

import os
import socket
import weakref
from typing import Any

from blackbox.capture.frames import called_from, is_socket_pair, is_system_probe
from blackbox.capture.hooks import Original
from blackbox.engine.decision import SUBPROCESS
from blackbox.engine.scope import Scope, active, within
from blackbox.engine.session import session_of

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
# A server that the agent's process runs, a mock say, may answer those who call it.
_accepted: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _offline_scope() -> Scope | None:
    scope = active()
    return scope if scope and not scope.online else None


def _ask_to_reach(scope: Scope, address: Any) -> None:
    if isinstance(address, tuple):
        host = address[0].decode() if isinstance(address[0], bytes) else str(address[0])
        place = f"{host}:{address[1]}" if address[1] else host
        session_of(scope).reach(scope, f"connect to {place}", {host.lower(), place.lower()})
    elif address:
        session_of(scope).reach(scope, f"connect to {os.fsdecode(address)}", {os.fsdecode(address)})


def connect(original: Original, sock: socket.socket, address: Any) -> Any:
    if (scope := _offline_scope()) and not is_socket_pair():
        _ask_to_reach(scope, address)
    return original(sock, address)


def send(original: Original, sock: socket.socket, *args: Any, **kwargs: Any) -> Any:
    """Guard sending too: a client's pool may hold a connection from before the re-run, so no `connect` is seen."""
    if (scope := _offline_scope()) and sock not in _accepted and not called_from({"_write_to_self"}, 2):
        _ask_to_reach(scope, _destination(sock, args))
    return original(sock, *args, **kwargs)


def _destination(sock: socket.socket, args: tuple[Any, ...]) -> Any:
    try:
        return sock.getpeername()
    except OSError:  # it is not connected, so the address comes with the data
        if len(args) > 1 and isinstance(args[-1], tuple | str):
            return args[-1]
        return None


def accept(original: Original, sock: socket.socket) -> Any:
    connection, address = original(sock)
    _accepted.add(connection)
    return connection, address


def look_up(original: Original, host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
    if (scope := _offline_scope()) and host and host not in _THIS_MACHINE:
        _ask_to_reach(scope, (host, port))
    return original(host, port, *args, **kwargs)


def spawn(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    scope = _offline_scope()
    if scope is None or is_system_probe():
        return original(*args, **kwargs)
    session_of(scope).reach(scope, _describe_spawn([*args, kwargs.get("args")]), {SUBPROCESS})
    with within(None):
        return original(*args, **kwargs)


def _describe_spawn(arguments: list[Any]) -> str:
    for argument in arguments:
        if argument and isinstance(argument, str):
            return f"start a subprocess ({argument})"
        if argument and isinstance(argument, list | tuple):
            return f"start a subprocess ({' '.join(map(str, argument))})"
    return "start a subprocess"


def read_variable(original: Original, environment: Any, name: Any) -> Any:
    """Give a stand-in for a variable that the recording had, such as a key, and that is not set now."""
    try:
        return original(environment, name)
    except KeyError:
        scope = active()
        value = session_of(scope).stand_in(name) if scope and isinstance(name, str) else None
        # Whoever is about to set the real value has to see that there is none.
        if value is None or called_from({"setdefault", "pop", "dotenv"}, 2):
            raise
        return value
