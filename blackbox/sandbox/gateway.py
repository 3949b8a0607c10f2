"""The parent's end of a confined process's only way out: connections, the gate, and allowed writes.

Each request is one line of JSON on a connection of its own, so any thread or program in the re-run can make one.
"""

from __future__ import annotations

import contextlib
import errno
import json
import os
import select
import socket
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from blackbox.sandbox.addresses import names_of
from blackbox.sandbox.confinement import GATEWAY
from blackbox.sandbox.layer import Layer

if TYPE_CHECKING:
    from blackbox.sandbox.gate import Gate
    from blackbox.sandbox.publish import AllowedWrite
    from blackbox.sandbox.syscall_filter import Listener

_CONNECT_SECONDS = 30.0


class Gateway:
    def __init__(self, scratch: str, allowed: frozenset[str], only: frozenset[str] | None) -> None:
        """Listen in the scratch folder.

        `allowed` names the hosts that any code may reach. With `only`, not even an executed call reaches others.
        """
        self._scratch = scratch
        self._allowed = allowed
        self._only = only
        self._gate: Gate | None = None
        self._listener: Listener | None = None
        self._writes: dict[str, AllowedWrite] = {}
        self._server = socket.socket(socket.AF_UNIX)
        self._server.bind(os.path.join(scratch, GATEWAY))
        self._server.listen(128)
        self._stop_reader, self._stop_writer = os.pipe()
        self._thread = threading.Thread(target=self._serve, name="blackbox gateway", daemon=True)

    def start(self, root: int, listener: int | None, *, own_network: bool) -> None:
        """Serve the process `root`. `listener` is that of its filter of system calls, if it has one."""
        if listener is not None:
            from blackbox.sandbox.gate import Gate
            from blackbox.sandbox.syscall_filter import Listener

            self._listener = Listener(listener)
            self._gate = Gate(root, self._scratch, self._allowed, own_network=own_network)
        self._thread.start()

    def close(self) -> None:
        if self._thread.ident:
            os.write(self._stop_writer, b".")
            self._thread.join()
        self._server.close()
        for descriptor in (self._stop_reader, self._stop_writer):
            os.close(descriptor)
        if self._listener:
            os.close(self._listener.descriptor)

    def _serve(self) -> None:
        poll = select.poll()
        poll.register(self._stop_reader, select.POLLIN)
        poll.register(self._server, select.POLLIN)
        if self._listener:
            poll.register(self._listener.descriptor, select.POLLIN)
        while True:
            for descriptor, events in poll.poll():
                if descriptor == self._stop_reader:
                    return
                if not events & select.POLLIN:  # the last confined process has gone
                    poll.unregister(descriptor)
                    continue
                with contextlib.suppress(OSError):
                    if descriptor == self._server.fileno():
                        threading.Thread(target=self._answer, args=(self._server.accept()[0],), daemon=True).start()
                    elif self._gate and self._listener:
                        self._gate.rule(self._listener, self._listener.receive())

    def _answer(self, line: socket.socket) -> None:
        with contextlib.suppress(OSError, ValueError), line, line.makefile("rb") as reader:
            name, process, arguments = json.loads(reader.readline())
            handler: Callable[..., Any] = getattr(self, f"_on_{name}")
            try:
                result = handler(process, *arguments)
            except OSError as error:
                failure = [error.errno or errno.ETIMEDOUT, error.strerror or str(error)]
                line.sendall(json.dumps({"error": failure}).encode())
                return
            if isinstance(result, socket.socket):
                with result:
                    socket.send_fds(line, [b"{}"], [result.fileno()])
            else:
                line.sendall(json.dumps({"result": result}).encode())

    def _on_connect(self, process: int, family: int, address: Any, timeout: float | None) -> socket.socket:
        if self._only is not None and not _is_among(address, self._only):
            raise OSError(errno.EACCES, "With --sandbox, only the providers and --allow-host are reached")
        connection = socket.socket(family)
        try:
            connection.settimeout(timeout or _CONNECT_SECONDS)
            connection.connect(address if isinstance(address, str) else tuple(address))
            if family != socket.AF_UNIX:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except BaseException:
            connection.close()
            raise
        return connection

    def _on_is_inside(self, process: int, address: Any) -> bool:
        address = address if isinstance(address, str) else (address[0], address[1])
        return bool(self._gate and self._gate.is_inside(process, address))

    def _on_set_open(self, process: int, is_open: bool) -> None:
        if self._gate and self._only is None:
            self._gate.set_open(process, is_open)

    def _on_adopt(self, process: int, other: int) -> None:
        if self._gate:
            self._gate.adopt(process, other)

    def _on_take_attempts(self, process: int) -> list[Any]:
        return self._gate.take_attempts(process) if self._gate else []

    def _on_begin_write(self, process: int, name: str, layers: list[str], view: str) -> None:
        from blackbox.sandbox.publish import AllowedWrite

        self._writes[name] = AllowedWrite([Layer(view + folder) for folder in layers], self._scratch)

    def _on_touch(self, process: int, name: str, path: str, flags: int) -> None:
        self._writes[name].opening(path, flags)

    def _on_end_write(self, process: int, name: str, not_its_own: list[str], was_alone: bool) -> list[str]:
        return self._writes.pop(name).publish(set(not_its_own), was_alone)


def _is_among(address: Any, hosts: frozenset[str]) -> bool:
    """Say whether the address is one of the hosts, each of which is a name with or without a port."""
    names = set(hosts)
    for host in hosts:
        name, _, port = host.rpartition(":") if ":" in host else (host, "", "")
        with contextlib.suppress(OSError, UnicodeError):
            names |= {f"{info[4][0]}:{port}".rstrip(":") for info in socket.getaddrinfo(name, None)}
    return not names.isdisjoint(names_of(address))
