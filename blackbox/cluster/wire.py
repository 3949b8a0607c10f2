"""The messages on the topics: MessagePack, each with the version `v` and a `kind`. See docs/deploying.md."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec

from blackbox.trace.content import digest

VERSION = 1
# Well under a broker's usual limit of 1 MB.
PIECE = 512_000
Run = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{6,64}$")]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**40)]


class Message(msgspec.Struct, tag_field="kind", tag=str.lower, kw_only=True):
    run: Run
    v: int = VERSION


class Events(Message):
    """Events that follow the first `after`, as they were hashed, with the content that the run has not sent before."""

    after: Count
    events: Annotated[list[bytes], msgspec.Meta(min_length=1)]
    contents: list[bytes]
    head: bytes
    owner: str


class Note(Message):
    data: bytes


class Ended(Message):
    """How a run stands whose chain does not say so, as after a crash."""

    events: Count
    status: Literal["crashed", "done", "error", "stopped", "held", "diverged"]
    incomplete: bool


class Beat(Message):
    """All three times are the host's own, so neither its clock nor a delay on the way can make a run look overdue."""

    instance: str
    events: Count
    beat: float
    deadline: float
    now: float
    facts: dict[str, Any]


class Part(Message):
    of: bytes
    number: Count
    count: Annotated[int, msgspec.Meta(ge=2, le=100_000)]
    data: bytes


class Cancel(Message):
    """For a stall, `events` is how many the run had when it was seen overdue."""

    instance: str
    why: str
    events: Count
    resume: bool


_decoder = msgspec.msgpack.Decoder(Events | Note | Ended | Beat | Part | Cancel)


def encode(message: Message) -> Iterator[bytes]:
    """One value, or the parts of a large one."""
    data = msgspec.msgpack.encode(message)
    if len(data) <= PIECE:
        yield data
        return
    name, starts = digest(data), range(0, len(data), PIECE)
    for number, start in enumerate(starts):
        yield msgspec.msgpack.encode(Part(name, number, len(starts), data[start : start + PIECE], run=message.run))


def decode(data: bytes | None) -> Message:
    """Raises ValueError with the reason."""
    try:
        message: Message = _decoder.decode(data or b"")
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"it is not a message of Blackbox's ({error})") from None
    if message.v != VERSION:
        raise ValueError(f"it has version {message.v}, and this Blackbox reads {VERSION}")
    return message
