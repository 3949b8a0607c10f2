"""Where a socket leads, and the names under which a user may allow that."""

from __future__ import annotations

# A host and a port, or the path of a Unix socket.
Address = tuple[str, int] | str


def names_of(address: Address) -> list[str]:
    """Return the names of an address, the most exact first."""
    if isinstance(address, str):
        return [address]
    return [f"{address[0]}:{address[1]}".lower(), address[0].lower()]


def is_local(address: Address) -> bool:
    return isinstance(address, str) or address[0] in ("localhost", "0.0.0.0", "::", "::1") or address[0][:4] == "127."
