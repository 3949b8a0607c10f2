"""A model's response as LiteLLM gives it, which OpenHands and mini-swe-agent both keep whole."""

from __future__ import annotations

from typing import Any

from blackbox.trace.providers import Usage
from blackbox_importers import messages
from blackbox_importers.spans import as_count, first, mapping, objects, text
from blackbox_importers.transcripts import Conversation


def add_response(
    conversation: Conversation, response: dict[str, Any], place: str, time: Any, *, said: Any = None
) -> list[str]:
    """Add a model call, and return the ids of its tool calls. `said` is the reply, if the log has its own copy."""
    reply, truncated = messages.read_reply(response)
    if said is not None:
        reply = next((message for message in messages.read(said) if message["role"] == "assistant"), None)
    calls = objects(mapping(reply).get("tool_calls"))
    conversation.add_reply(
        mapping(reply).get("content"),
        calls,
        place,
        id=text(response.get("id")),
        model=response.get("model"),
        usage=usage_of(response),
        time=time,
        truncated=truncated or response.get("status") == "incomplete",
    )
    return [call["id"] for call in calls]


def usage_of(response: dict[str, Any]) -> Usage | None:
    """Return the tokens of a chat completion or of a response of the Responses API."""
    usage = mapping(response.get("usage"))
    sent = as_count(first(usage, "prompt_tokens", "input_tokens")) or 0
    received = as_count(first(usage, "completion_tokens", "output_tokens")) or 0
    if not (sent or received):
        return None
    details = mapping(first(usage, "prompt_tokens_details", "input_tokens_details"))
    cached = as_count(details.get("cached_tokens") or usage.get("cache_read_input_tokens")) or 0
    written = as_count(usage.get("cache_creation_input_tokens")) or 0
    return whole_usage(sent, received, cached, written)


def whole_usage(sent: int, received: int, cached: int, written: int) -> Usage:
    """Count what was written to the cache as input, which some versions of LiteLLM do not."""
    if cached + written > sent:
        sent = max(sent, cached) + written
    return Usage(sent, received, cached, written)
