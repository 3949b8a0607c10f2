"""The network of a process in the sandbox, which has none: its parent connects, and hands the socket over."""

from __future__ import annotations

import os
import socket
from typing import Any, Protocol

from blackbox.capture.hooks import Original


class Gateway(Protocol):
    def look_up(self, host: str) -> list[str]:
        """Return the addresses of a host, or none if it is not allowed."""

    def connect(self, host: str, port: int) -> int | None:
        """Return the descriptor of a connected socket, or None if the place is not allowed."""


_gateway: Gateway


def use_gateway(gateway: Gateway) -> None:
    """Name the process outside. This has to come before the patches."""
    global _gateway
    _gateway = gateway


def look_up(original: Original, host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
    name = host.decode() if isinstance(host, bytes) else str(host)
    addresses = _gateway.look_up(name) or [host]
    return [entry for address in addresses for entry in original(address, port, *args, **kwargs)]


def connect(original: Original, sock: socket.socket, address: Any) -> Any:
    descriptor = _gateway.connect(str(address[0]), address[1]) if isinstance(address, tuple) else None
    if descriptor is None:
        return original(sock, address)
    timeout = sock.gettimeout()
    os.dup2(descriptor, sock.fileno(), inheritable=False)
    os.close(descriptor)
    sock.settimeout(timeout)
    return None
