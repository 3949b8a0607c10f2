"""A conversation that grows a message at a time, put into the shape that a provider would accept."""

from __future__ import annotations

from collections.abc import Iterable

from blackbox.trace.content import Blob, Chain
from blackbox_importers.messages import Message, joined
from blackbox_importers.steps.drafts import with_ids


def extended(parent: Chain | None, added: Iterable[Blob]) -> Chain:
    """A reply that was split is joined, and calls and results that lack ids get them."""
    blobs: list[Blob] = []
    unanswered: list[Message] = []
    length = parent.length if parent else 0
    for blob in added:
        message = blob.value
        if "tool_calls" in message:
            if blobs and blobs[-1].value["role"] == "assistant" and blobs[-1].value.get("name") == message.get("name"):
                message = joined([blobs.pop().value, message])
            message = with_ids(message, length + len(blobs))
            unanswered = list(message["tool_calls"])
        elif message["role"] == "tool" and unanswered:
            own = (call for call in unanswered if call["id"] == message["tool_call_id"])
            namesakes = (call for call in unanswered if call["function"]["name"] == message.get("name"))
            unanswered.remove(call := next(own, None) or next(namesakes, unanswered[0]))
            message = message if message["tool_call_id"] else message | {"tool_call_id": call["id"]}
        blobs.append(blob if message is blob.value else Blob.of(message))
    return Chain(parent, blobs)
