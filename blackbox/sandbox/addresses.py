"""Where a socket leads, and the names under which a user may allow that."""

from __future__ import annotations

import os
from typing import Any

THIS_MACHINE = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
# A host and a port, or the path of a Unix socket.
Address = tuple[str, int] | str


def address_of(given: Any) -> Address | None:
    """Return an address as a socket takes or gives it, in one form."""
    if isinstance(given, tuple):
        return os.fsdecode(given[0]) if isinstance(given[0], str | bytes) else str(given[0]), given[1]
    return os.fsdecode(bytes(given) if isinstance(given, bytearray) else given) if given else None


def names_of(address: Address) -> list[str]:
    """Return the names of an address, the most exact first."""
    if isinstance(address, str):
        return [address]
    return [f"{address[0]}:{address[1]}".lower(), address[0].lower()]


def is_local(address: Address) -> bool:
    return isinstance(address, str) or address[0] in ("localhost", "0.0.0.0", "::", "::1") or address[0][:4] == "127."
