"""Connections that are no steps, such as those of gRPC, a database or a raw socket.

A replay refuses each one that the agent makes by itself. So a recording notes exactly those, under the same names, and
`record` and `doctor` can say beforehand what a replay will.
"""

from __future__ import annotations

import contextlib
import os
import socket
from dataclasses import dataclass, field
from typing import Any

from blackbox.capture.frames import called_from, is_socket_pair
from blackbox.capture.hooks import Original, raises_for_agent
from blackbox.engine.scope import Scope, active, is_reaching_out
from blackbox.engine.session import session_of
from blackbox.sandbox.addresses import THIS_MACHINE, Address, address_of, is_local, names_of
from blackbox.trace.reasons import UnseenKind

_MAX_PEERS = 1024
_CLOSING = {"close", "aclose", "disconnect", "terminate", "__del__"}
# What this process has connected to, other than for a step's request. No accepted socket leads there.
_peers: dict[Address, None] = {}


@dataclass
class _Known:
    # The ports and paths of the servers that the run has started itself, which a re-run has too.
    own_servers: set[int | str] = field(default_factory=set)
    # The addresses whose names have been noted.
    resolved: set[str] = field(default_factory=set)


def _known(scope: Scope) -> _Known:
    known: _Known = session_of(scope).memo.setdefault(_Known, _Known())
    return known


def _uncovered() -> Scope | None:
    """Return the scope of a recording's code, if a replay would run that code too."""
    scope = active()
    if scope is None or not session_of(scope).online:
        return None
    turn = scope.turn
    while turn and turn.call.effect == "local":
        turn = turn.parent
    return None if turn else scope


def _note(scope: Scope, address: Address | None) -> None:
    if address is None or is_socket_pair() or called_from({"multiprocessing"}, 2):
        return
    known = _known(scope)
    if isinstance(address, str):
        is_noted = address in known.own_servers
    else:
        is_noted = address[0] in known.resolved or (is_local(address) and address[1] in known.own_servers)
    if not is_noted:
        session_of(scope).unseen(UnseenKind.CONNECTION, names_of(address)[0])


# Python's sockets


def connect(original: Original, sock: socket.socket, given: Any) -> Any:
    here = active()
    is_for_a_request = is_reaching_out() or (here is not None and here.in_request)
    if not is_for_a_request and (address := address_of(given)):
        _peers[address] = None
        if len(_peers) > _MAX_PEERS:
            _peers.pop(next(iter(_peers)), None)
    if scope := _uncovered():
        _note(scope, address_of(given))
    return original(sock, given)


def send(original: Original, sock: socket.socket, /, *args: Any, **kwargs: Any) -> Any:
    """Note the use of a connection that was made earlier, as by a tool or before the run."""
    if _peers and (scope := _uncovered()):
        with contextlib.suppress(OSError):
            peer = address_of(sock.getpeername())
            is_known = peer in _peers or (isinstance(peer, tuple) and ("localhost", peer[1]) in _peers)
            if is_known and not called_from(_CLOSING, 12):  # a replay has no such connection to close
                _note(scope, peer)
    return original(sock, *args, **kwargs)


def send_to(original: Original, sock: socket.socket, /, *args: Any) -> Any:
    if scope := _uncovered():
        _note(scope, address_of(args[-1]))
    return original(sock, *args)


def look_up(original: Original, host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
    scope = _uncovered()
    if scope is None or not host or os.fsdecode(host) in THIS_MACHINE:
        return original(host, port, *args, **kwargs)
    name = names_of((os.fsdecode(host), port))[0] if port else os.fsdecode(host).lower()
    session_of(scope).unseen(UnseenKind.CONNECTION, name)
    found = original(host, port, *args, **kwargs)
    _known(scope).resolved.update(entry[4][0] for entry in found if entry[4][0] != os.fsdecode(host))
    return found


def listen(original: Original, sock: socket.socket, /, *args: Any) -> Any:
    result = original(sock, *args)
    if (scope := _uncovered()) and (address := address_of(sock.getsockname())):
        _known(scope).own_servers.add(address if isinstance(address, str) else address[1])
    return result


# Clients in native code, whose sockets Python does not see


@raises_for_agent
def _use_native(client: str, host: str, port: object) -> None:
    scope = active()
    names = names_of((host, int(str(port)))) if str(port).isdigit() else [host]
    place = f"{names[0]} ({client})"
    if scope is None or (is_local((host, 0)) and _is_own_port(scope, port)):
        return
    if _uncovered():
        session_of(scope).unseen(UnseenKind.CONNECTION, place)
    elif not scope.online:
        session_of(scope).reach(scope, f"connect to {place}", set(names))


def _is_own_port(scope: Scope, port: object) -> bool:
    return str(port).isdigit() and int(str(port)) in _known(scope).own_servers


def start_grpc_server(original: Original, server: Any, /, *args: Any, **kwargs: Any) -> Any:
    port = original(server, *args, **kwargs)
    if scope := active():
        _known(scope).own_servers.add(port)
    return port


def open_grpc_channel(original: Original, channel: Any, target: str, *args: Any, **kwargs: Any) -> None:
    original(channel, target, *args, **kwargs)
    vars(channel)["_blackbox_target"] = target


def call_grpc(original: Original, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = os.fsdecode(method._method)
    if not name.startswith("/opentelemetry."):  # a re-run exports nothing in any case
        target = getattr(method, "_target", None) or getattr(method._python_channel, "_blackbox_target", "a server")
        address = os.fsdecode(target).rpartition("///")[2]
        host, _, port = address.rpartition(":") if ":" in address else (address, "", "443")
        _use_native(f"gRPC {name}", host, port)
    return original(method, *args, **kwargs)


def perform_curl(original: Original, curl: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Note where curl went, which it tells only afterwards. In a re-run, the system refuses it by the same address."""
    try:
        return original(curl, *args, **kwargs)
    finally:
        if (scope := _uncovered()) and (host := curl.getinfo(curl.PRIMARY_IP)):
            _note(scope, (host, curl.getinfo(curl.PRIMARY_PORT)))


def _use_postgres(parameters: dict[str, Any]) -> None:
    host = parameters.get("host") or os.environ.get("PGHOST") or "localhost"
    _use_native("PostgreSQL", host, parameters.get("port") or os.environ.get("PGPORT") or 5432)


def connect_psycopg2(original: Original, dsn: str, /, *args: Any, **kwargs: Any) -> Any:
    from psycopg2.extensions import parse_dsn

    _use_postgres(parse_dsn(dsn))
    return original(dsn, *args, **kwargs)


def connect_psycopg(original: Original, parameters: dict[str, Any]) -> Any:
    _use_postgres(parameters)
    return original(parameters)


async def connect_psycopg_async(original: Original, parameters: dict[str, Any]) -> Any:
    _use_postgres(parameters)
    return await original(parameters)
