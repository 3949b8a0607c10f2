"""The ways out of the process during a re-run: sockets, subprocesses, and the keys that SDKs look for.

Installed at the first re-run. This is a guard against accidents, not
a sandbox: native code that opens its own sockets, and plain file writes, pass unseen.
"""

from __future__ import annotations

import multiprocessing.process
import os
import socket
import ssl
import subprocess
import sys
import weakref
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from blackbox.capture.patching import around
from blackbox.engine.scope import Scope, active, within
from blackbox.engine.session import session_of

# They ask the system about itself, some of them on an SDK's behalf.
_INQUIRIES = {"platform", "uuid", "ctypes", "distro"}
# A server that the agent's process runs, a mock say, may answer those who call it.
_accepted: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _offline() -> Scope | None:
    scope = active()
    return scope if scope and not scope.online else None


def _reach(scope: Scope, address: Any) -> None:
    if isinstance(address, tuple):
        host = address[0].decode() if isinstance(address[0], bytes) else str(address[0])
        place = f"{host}:{address[1]}" if address[1] else host
        session_of(scope).reach(scope, f"connect to {place}", {host.lower(), place.lower()})
    elif address:
        session_of(scope).reach(scope, f"connect to {os.fsdecode(address)}", {os.fsdecode(address)})


def called_from(names: set[str], depth: int) -> bool:
    frame: Any = sys._getframe(2)
    while frame and (depth := depth - 1):
        if {str(frame.f_globals.get("__name__")).partition(".")[0], frame.f_code.co_name} & names:
            return True
        frame = frame.f_back
    return False


def is_inquiry() -> bool:
    return called_from(_INQUIRIES, 16)


def _connect(original: Any, sock: socket.socket, address: Any) -> Any:
    if (scope := _offline()) and not called_from({"socketpair", "_fallback_socketpair"}, 8):
        _reach(scope, address)
    return original(sock, address)


def _send(original: Any, sock: socket.socket, *args: Any, **kwargs: Any) -> Any:
    """A client's pool may hold a connection from before the re-run, on which no `connect` is seen."""
    if (scope := _offline()) and sock not in _accepted and not called_from({"_write_to_self"}, 4):
        try:
            address = sock.getpeername()
        except OSError:
            address = args[-1] if len(args) > 1 and isinstance(args[-1], tuple | str) else None
        _reach(scope, address)
    return original(sock, *args, **kwargs)


def _accept(original: Any, sock: socket.socket) -> Any:
    connection, address = original(sock)
    _accepted.add(connection)
    return connection, address


def _getaddrinfo(original: Any, host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
    if (scope := _offline()) and host and host not in ("localhost", "127.0.0.1", "::1", "0.0.0.0"):
        _reach(scope, (host, port))
    return original(host, port, *args, **kwargs)


def _spawn(original: Any, *args: Any, **kwargs: Any) -> Any:
    scope = _offline()
    if scope and not is_inquiry():
        command = next((arg for arg in (*args, kwargs.get("args")) if isinstance(arg, str | list | tuple)), None)
        named = f" ({command if isinstance(command, str) else ' '.join(map(str, command))})" if command else ""
        session_of(scope).reach(scope, f"start a subprocess{named}", {"subprocess"})
        with within(None):
            return original(*args, **kwargs)
    return original(*args, **kwargs)


def _variable(original: Any, environment: Any, name: Any) -> Any:
    try:
        return original(environment, name)
    except KeyError:
        scope = active()
        value = session_of(scope).stand_in(name) if scope and isinstance(name, str) else None
        # Whoever is about to set the real value has to see that there is none.
        if value is None or called_from({"setdefault", "pop", "dotenv"}, 4):
            raise
        return value


def install() -> None:
    for name in ("connect", "connect_ex"):
        around(socket.socket, name, _connect)
    for name in ("send", "sendall", "sendto", "sendmsg"):
        around(socket.socket, name, _send)
    for name in ("send", "write"):
        around(ssl.SSLSocket, name, _send)
    around(socket.socket, "accept", _accept)
    around(socket, "getaddrinfo", _getaddrinfo)
    around(subprocess.Popen, "_execute_child", _spawn)
    around(multiprocessing.process.BaseProcess, "start", _spawn)
    around(ProcessPoolExecutor, "submit", _spawn)
    for name in ("posix_spawn", "posix_spawnp", "execv", "execve"):
        around(os, name, _spawn)
    around(type(os.environ), "__getitem__", _variable)
