"""Server-sent events, and the JSON lines that some servers stream instead."""

from __future__ import annotations

import contextlib
import re
from typing import Any

from blackbox.trace.content import dumps, loads

PAYLOAD = re.compile(r"^(?:data: ?)?(\{[^\r\n]*)", re.MULTILINE)
_BOUNDARY = re.compile(r"(?<=\n\n)|(?<=\r\n\r\n)")
_LAST_EVENT = re.compile(
    r'(?:^|\n)(?:data: ?\[DONE\]|data: ?\{\s*"type": ?"(?:message_stop|response\.(?:completed|failed|incomplete))"'
    r"[^\n]*|event: ?(?:message_stop|response\.(?:completed|failed|incomplete))\r?\ndata:[^\n]*)\r?\n\r?\n"
)


def payloads(text: str) -> list[Any]:
    """Return the JSON object of each event."""
    found = []
    for match in PAYLOAD.finditer(text):
        with contextlib.suppress(ValueError):  # the last event of an abandoned stream may be cut
            found.append(loads(match.group(1)))
    return found


def split(text: str) -> list[str]:
    """Split a stream into its events. The pieces join to exactly the text."""
    return [piece for piece in _BOUNDARY.split(text) if piece]


def has_ended(text: str) -> bool:
    """Return whether the text holds a provider's last event, whatever the connection does afterwards."""
    return _LAST_EVENT.search(text) is not None


def event(payload: dict[str, Any], *, named: bool) -> str:
    """Write one event. If it is `named`, its type also goes on an `event:` line."""
    name = f"event: {payload['type']}\n" if named else ""
    return f"{name}data: {dumps(payload).decode()}\n\n"
