"""A conversation that grows a message at a time, put into the shape that a provider would accept."""

from __future__ import annotations

from collections.abc import Iterable

from blackbox.trace.content import Blob, Chain
from blackbox_importers.messages import Message, join_reply
from blackbox_importers.steps.drafts import with_ids


def extend_chain(parent: Chain | None, added: Iterable[Blob]) -> Chain:
    """Add messages to a conversation. A reply that was split is joined, and calls and results get the ids they lack."""
    blobs: list[Blob] = []
    unanswered: list[Message] = []
    length = parent.length if parent else 0
    for blob in added:
        message = blob.value
        if "tool_calls" in message:
            if blobs and blobs[-1].value["role"] == "assistant" and blobs[-1].value.get("name") == message.get("name"):
                message = join_reply([blobs.pop().value, message])
            message = with_ids(message, length + len(blobs))
            unanswered = list(message["tool_calls"])
        elif message["role"] == "tool" and unanswered:
            call = _answered_call(message, unanswered)
            unanswered.remove(call)
            if not message["tool_call_id"]:
                message = message | {"tool_call_id": call["id"]}
        blobs.append(blob if message is blob.value else Blob.of(message))
    return Chain(parent, blobs)


def _answered_call(result: Message, unanswered: list[Message]) -> Message:
    """Return the call that a result answers: by id, else by name, else the first."""
    for call in unanswered:
        if call["id"] == result["tool_call_id"]:
            return call
    for call in unanswered:
        if call["function"]["name"] == result.get("name"):
            return call
    return unanswered[0]
