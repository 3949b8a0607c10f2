"""The messages on the topics: MessagePack, each with the version `v` and a `kind`. See docs/reference/deploying.md."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec

from blackbox.trace.content import digest

VERSION = 1
# Well under a broker's usual limit of 1 MB.
_PART_BYTES = 512_000
RunId = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{6,64}$")]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**40)]


class WireMessage(msgspec.Struct, tag_field="kind", kw_only=True):
    run: RunId
    v: int = VERSION


class EventsMessage(WireMessage, tag="events"):
    """Events that follow the first `after`, as they were hashed, with the content that the run has not sent before."""

    after: Count
    events: Annotated[list[bytes], msgspec.Meta(min_length=1)]
    contents: list[bytes]
    head: bytes
    owner: str
    # How often the run has been rewritten to remove a secret. A later revision starts again from the first event.
    revision: Count = 0


class NoteMessage(WireMessage, tag="note"):
    """One annotation of a run."""

    data: bytes


class EndedMessage(WireMessage, tag="ended"):
    """The status of a run whose events do not say that it has ended, as after a crash."""

    events: Count
    status: Literal["crashed", "done", "error", "stopped", "held", "diverged"]
    incomplete: bool


class BeatMessage(WireMessage, tag="beat"):
    """A heartbeat. All three times are the host's own, so neither its clock nor a delay makes a run look overdue."""

    instance: str
    events: Count
    beat: float
    deadline: float
    now: float
    facts: dict[str, Any]


class AliveMessage(WireMessage, tag="alive"):
    """A sign that the process of this run, which has no heartbeat, is still there."""


class PartMessage(WireMessage, tag="part"):
    """A part of a large message, whose hash is `of`."""

    of: bytes
    number: Count
    count: Annotated[int, msgspec.Meta(ge=2, le=100_000)]
    data: bytes


class CancelMessage(WireMessage, tag="cancel"):
    """An order to end a run. For a stall, `events` is how many the run had when it was seen overdue."""

    instance: str
    why: str
    events: Count
    resume: bool


_decoder = msgspec.msgpack.Decoder(
    EventsMessage | NoteMessage | EndedMessage | BeatMessage | AliveMessage | PartMessage | CancelMessage
)


def encode(message: WireMessage) -> Iterator[bytes]:
    """Yield the message as one value, or a large one in parts."""
    data = msgspec.msgpack.encode(message)
    if len(data) <= _PART_BYTES:
        yield data
        return
    name = digest(data)
    starts = range(0, len(data), _PART_BYTES)
    for number, start in enumerate(starts):
        part = PartMessage(name, number, len(starts), data[start : start + _PART_BYTES], run=message.run)
        yield msgspec.msgpack.encode(part)


def decode(data: bytes | None) -> WireMessage:
    """Decode a message, or raise ValueError with the reason."""
    try:
        message: WireMessage = _decoder.decode(data or b"")
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"it is not a message of Blackbox's ({error})") from None
    if message.v != VERSION:
        raise ValueError(f"it has version {message.v}, and this Blackbox reads {VERSION}")
    return message
