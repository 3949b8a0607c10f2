"""Python's ways out of a re-run: sockets, programs, and the keys that SDKs look for.

The operating system is what stops a re-run. This guard comes first because it knows which call the code runs in, so it
can let an executed call through, and can say what was tried and where. Where nothing confines the process, as under the
pytest marker, it is all there is.
"""

from __future__ import annotations

import contextlib
import os
import socket
import weakref
from contextvars import ContextVar
from typing import Any

from blackbox.capture.clients import records_all_clients
from blackbox.capture.frames import called_from, is_socket_pair, is_system_probe
from blackbox.capture.hooks import Original, raises_for_agent
from blackbox.engine.decision import SUBPROCESS
from blackbox.engine.scope import Refused, active, is_reaching_out, reaching_out, within
from blackbox.engine.session import session_of
from blackbox.sandbox import confinement
from blackbox.sandbox.addresses import THIS_MACHINE, Address, address_of, names_of

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
# A server that the re-run itself runs, a mock say, may be called and may answer.
_inside: weakref.WeakSet[socket.socket] = weakref.WeakSet()
# It is set while a pool, which has been let start its workers, does so.
_may_start_workers = ContextVar("blackbox may start workers", default=False)


def _is_guarded() -> bool:
    """Say whether the running code has to ask before it reaches outside."""
    if scope := active():
        return not scope.online
    return confinement.covers_process() and not is_reaching_out()


@raises_for_agent
def _ask(what: str, names: set[str]) -> None:
    if scope := active():
        session_of(scope).reach(scope, what, names)
        return
    here = confinement.current
    assert here
    if names == {SUBPROCESS}:
        may_try = here.covers_programs
    else:
        # A pool's worker has no session to tell, so it is left to the gate, which keeps what it refuses.
        may_try = bool(names & here.allowed_hosts) or (here.has_gate and os.getpid() != here.process)
    if not may_try:
        raise Refused(f"During a re-run, Blackbox does not let this code {what}.")


# Sockets


def _leads_inside(sock: Any, address: Address) -> bool:
    here = confinement.current
    if here is None or not here.whole_process or not here.is_own_server(address):
        return False
    with contextlib.suppress(TypeError):
        _inside.add(sock)
    return True


def on_address(sock: Any, given: Any) -> None:
    """Guard a socket that is about to connect or send to an address."""
    if _is_guarded() and (address := address_of(given)) and not is_socket_pair() and not _leads_inside(sock, address):
        names = names_of(address)
        _ask(f"connect to {names[0]}", set(names))


def on_lookup(host: Any, port: Any = None, *rest: Any) -> None:
    # An event loop looks names up on a thread that has no scope.
    if active() and _is_guarded() and host and os.fsdecode(host) not in THIS_MACHINE:
        names = names_of((os.fsdecode(host), port)) if port else [os.fsdecode(host).lower()]
        _ask(f"connect to {names[0]}", set(names))


def connect(original: Original, sock: socket.socket, given: Any) -> Any:
    """Have the parent make a connection that may be made, since this process has no network."""
    here, address = confinement.current, address_of(given)
    if not (here and here.guards_network and address and sock.type == socket.SOCK_STREAM):
        return original(sock, given)
    if _leads_inside(sock, address):
        return original(sock, given)
    if _is_guarded() and active() is None and here.allowed_hosts.isdisjoint(names_of(address)):
        return original(sock, given)  # the guard or the gate rules on it
    on_address(sock, given)
    timeout = sock.gettimeout()
    target = os.path.abspath(address) if isinstance(address, str) and address[0] != "\0" else address
    descriptor = here.ask("connect", sock.family, target, timeout)
    os.dup2(descriptor, sock.fileno(), inheritable=False)
    os.close(descriptor)
    sock.settimeout(timeout)
    return None


def connect_ex(original: Original, sock: socket.socket, address: Any) -> Any:
    try:
        return connect(original, sock, address) or 0
    except OSError as error:
        if error.errno is None:
            raise
        return error.errno


def send(original: Original, sock: socket.socket, *args: Any, **kwargs: Any) -> Any:
    """Guard sending, which Python does not audit: a pool may keep a connection that an executed call made."""
    if _is_guarded() and sock not in _inside and not _carries_no_data():
        try:
            peer = sock.getpeername()
        except OSError:
            peer = None
        on_address(sock, peer)
    return original(sock, *args, **kwargs)


def _carries_no_data() -> bool:
    """Say whether asyncio is only waking its loop, or ending TLS on a connection that a live call has left."""
    return called_from({"_write_to_self"}, 2) or called_from({"_do_shutdown"}, 4)


def let_send(sock: socket.socket) -> None:
    """Let any thread send on a connection whose messages are ruled on elsewhere, as one that keeps it alive has to."""
    _inside.add(sock)


def accept(original: Original, sock: socket.socket) -> Any:
    connection, address = original(sock)
    _inside.add(connection)
    return connection, address


# A tool that is only guessed to read may make a GET, also with a client whose calls are no steps.


def _if_only_reading(method: Any) -> contextlib.AbstractContextManager[None]:
    scope = active()
    if scope is None or scope.in_request or records_all_clients():
        return contextlib.nullcontext()
    if scope.turn and scope.turn.runs_on_a_guess and str(method).upper() in _SAFE_METHODS:
        return reaching_out()
    return contextlib.nullcontext()


def send_http(original: Original, connection: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _if_only_reading(connection._method):
        return original(connection, *args, **kwargs)


def request(original: Original, client: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _if_only_reading(args[0] if args else kwargs.get("method")):
        return original(client, *args, **kwargs)


async def async_request(original: Original, client: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _if_only_reading(args[0] if args else kwargs.get("method")):
        return await original(client, *args, **kwargs)


# Programs


def on_program(*arguments: Any) -> None:
    if _is_guarded() and not _may_start_workers.get() and not is_system_probe():
        _ask(describe_program(arguments), {SUBPROCESS})


def on_signal(process: int, number: int) -> None:
    """Guard a signal to another process. `subprocess` and the pools send theirs only to their own children."""
    is_for_other = number and process != os.getpid() and not called_from({"subprocess", "multiprocessing"}, 2)
    if is_for_other and active() and _is_guarded():
        _ask(f"send a signal to process {process}", {SUBPROCESS})


def start_process(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    """Guard a worker of `multiprocessing`, which Python does not audit. It is no part of the run that starts it."""
    if not _is_guarded():
        return original(*args, **kwargs)
    on_program()
    token = _may_start_workers.set(True)
    try:
        with within(None):
            return original(*args, **kwargs)
    finally:
        _may_start_workers.reset(token)


def describe_program(arguments: tuple[Any, ...]) -> str:
    for kind in (list | tuple, str | bytes):
        for argument in arguments:
            if argument and isinstance(argument, kind):
                words = argument if isinstance(argument, list | tuple) else [argument]
                return f"start a subprocess ({' '.join(map(os.fsdecode, words))})"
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
