"""The binary frames in which Bedrock streams, to and from the JSON events that are stored, and can be redacted.

A frame is its own length and that of its headers, a checksum of those, the headers, a payload, and a checksum of all.
"""

from __future__ import annotations

import base64
import struct
import zlib
from collections.abc import Iterator
from typing import Any

from blackbox.trace.content import dumps, loads

MEDIA_TYPE = "application/vnd.amazon.eventstream"
_PRELUDE = struct.Struct(">III")
_CHECKSUM_SIZE = 4
_STRING = 7
# By the number of a header's type, the size of its value. The other two types state their own.
_VALUE_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


def events_in(data: bytes) -> Iterator[dict[str, Any]]:
    """Yield the event of each whole frame. InvokeModel wraps the model's own events in chunks, which are unwrapped."""
    for headers, payload in _frames(data):
        body = loads(payload) if payload else {}
        if headers.get(":message-type", "event") != "event":
            name = headers.get(":exception-type") or headers.get(":error-code")
            yield {"type": "error", "exception": name, "error": body or {"message": headers.get(":error-message")}}
        elif headers[":event-type"] == "chunk":
            yield loads(base64.b64decode(body["bytes"]))
        else:
            yield {headers[":event-type"]: body}


def frame_of(event: dict[str, Any], *, in_chunk: bool) -> bytes:
    """Return the frame that `events_in` reads as this event."""
    if "exception" in event:
        headers, body = {":message-type": "exception", ":exception-type": event["exception"]}, event["error"]
    elif in_chunk:
        headers = {":message-type": "event", ":event-type": "chunk"}
        body = {"bytes": base64.b64encode(dumps(event)).decode()}
    else:
        ((name, body),) = event.items()
        headers = {":message-type": "event", ":event-type": name}
    head = b""
    for name, value in (headers | {":content-type": "application/json"}).items():
        head += bytes([len(name)]) + name.encode() + struct.pack(">BH", _STRING, len(value.encode())) + value.encode()
    payload = dumps(body)
    lengths = struct.pack(">II", _PRELUDE.size + len(head) + len(payload) + _CHECKSUM_SIZE, len(head))
    return _with_checksum(_with_checksum(lengths) + head + payload)


def _with_checksum(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(_CHECKSUM_SIZE)


def _frames(data: bytes) -> Iterator[tuple[dict[str, str], bytes]]:
    start = 0
    while start + _PRELUDE.size <= len(data):
        length, head_length, _ = _PRELUDE.unpack_from(data, start)
        if length < _PRELUDE.size + _CHECKSUM_SIZE or start + length > len(data):  # the stream was left half read
            return
        inside = data[start + _PRELUDE.size : start + length - _CHECKSUM_SIZE]
        yield _text_headers(inside[:head_length]), inside[head_length:]
        start += length


def _text_headers(data: bytes) -> dict[str, str]:
    headers = {}
    while data:
        name, kind, data = data[1 : 1 + data[0]], data[1 + data[0]], data[2 + data[0] :]
        size = _VALUE_SIZES.get(kind)
        if size is None:
            size, data = int.from_bytes(data[:2]), data[2:]
        if kind == _STRING:
            headers[name.decode()] = data[:size].decode()
        data = data[size:]
    return headers
