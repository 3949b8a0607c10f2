"""Server-sent events as the HTML standard defines them, and the JSON lines that some servers stream instead."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from blackbox.trace.content import dumps, loads

MEDIA_TYPE = "text/event-stream"
DONE = "[DONE]"
_BYTE_ORDER_MARK = "\ufeff"
_LINE = re.compile(r"([^\r\n]*)(?:\r\n|\n|\r)|([^\r\n]+)")
_END = r"(?:\r\n|\n|\r(?!\n))"
# An event ends with an empty line. A line of JSON is an event by itself.
_EVENT_END = re.compile(rf"{_END}{_END}|(?<![^\r\n])\{{[^\r\n]*{_END}{_END}?")


class _Data(NamedTuple):
    """One `data` line's value, and its place in the stream."""

    text: str
    start: int
    end: int


class Payload(NamedTuple):
    """The JSON object that an event carries, with the event's name and the object's place in the stream."""

    value: dict[str, Any]
    name: str
    start: int
    end: int


def _events(text: str) -> Iterator[tuple[str, list[_Data]]]:
    """Yield each event's name and data. Comments and other fields are passed over."""
    name, data = "", []
    for match in _LINE.finditer(text, int(text.startswith(_BYTE_ORDER_MARK))):
        line = match[1] or match[2] or ""
        end = match.start() + len(line)
        field, _, value = line.partition(":")
        value = value.removeprefix(" ")
        if field == "data":
            data.append(_Data(value, end - len(value), end))
        elif field == "event":
            name = value
        elif line.startswith("{"):
            data.append(_Data(line, match.start(), end))
        elif not line:
            if data:
                yield name, data
            name, data = "", []
    if data:
        yield name, data


def placed_payloads(text: str) -> Iterator[Payload]:
    """Yield the JSON object of each event that has one."""
    for name, lines in _events(text):
        if (whole := _object_in("\n".join(line.text for line in lines))) is not None:
            yield Payload(whole, name, lines[0].start, lines[-1].end)
            continue
        for line in lines:  # JSON lines have no empty line between them, and nor have some servers' events
            if (value := _object_in(line.text)) is not None:
                yield Payload(value, name, line.start, line.end)


def _object_in(text: str) -> dict[str, Any] | None:
    try:
        value = loads(text)
    except (ValueError, RecursionError):  # the last event of an abandoned stream may be cut
        return None
    return value if isinstance(value, dict) else None


def payloads(text: str) -> list[Any]:
    """Return the JSON object of each event. One that has no `type` gets the event's name for it, as in the SDKs."""
    return [{"type": one.name} | one.value if one.name else one.value for one in placed_payloads(text)]


def data_of(event: str) -> str:
    """Return the data of one event, with its lines joined."""
    return "\n".join(line.text for _, lines in _events(event) for line in lines)


def split(text: str) -> list[str]:
    """Split a stream into its events. The pieces join to exactly the text."""
    ends = [match.end() for match in _EVENT_END.finditer(text)]
    pieces = (text[start:end] for start, end in zip([0, *ends], [*ends, len(text)], strict=True))
    return [piece for piece in pieces if piece]


def is_whole(event: str) -> bool:
    """Say whether one of the pieces that `split` gives has its end."""
    return _EVENT_END.search(event) is not None


def event(payload: dict[str, Any], *, named: bool) -> str:
    """Write one event. If it is `named`, its type also goes on an `event:` line."""
    name = f"event: {payload['type']}\n" if named else ""
    return f"{name}data: {dumps(payload).decode()}\n\n"
