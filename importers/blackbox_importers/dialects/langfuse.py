"""Langfuse's SDK, and the rows of its exports."""

from __future__ import annotations

from typing import Any

from blackbox_importers.dialects.fields import SpanFields, under, usage
from blackbox_importers.dialects.openinference import response_id_in
from blackbox_importers.payloads import parse_loosely, unquote
from blackbox_importers.spans import Span, as_count, first, mapping, text

PREFIXES = ("langfuse",)
_KINDS = {"generation": "model", "embedding": "embedding", "tool": "tool", "retriever": "retrieval", "agent": "agent"}
_SETTING = "export input and output too (in the API, the `io` fields), and keep capture_input and capture_output on"


def read(span: Span) -> SpanFields:
    own = under(span.attributes, "langfuse.observation.")
    get = own.get
    kind = _KINDS.get(text(get("type")))
    found: SpanFields = {
        "kind": kind,
        "input": get("input"),
        "output": get("output"),
        "call_id": unquote(get("metadata.tool_call_id")),
        "title": span.attributes.get("langfuse.trace.name") or None,
        "session": first(span.attributes, "session.id", "langfuse.session.id"),
    }
    if own:
        found["setting"] = _SETTING
    if get("level") == "ERROR":
        found["error"] = text(get("status_message"))
    if kind not in ("model", "embedding"):
        return found
    return {
        **found,
        "model": get("model.name"),
        "messages": get("input"),
        "system": get("metadata.system"),
        "reply": get("output"),
        "response_id": span.attributes.get("gen_ai.response.id") or response_id_in(get("output")),
        "tools": get("metadata.tools"),
        "params": get("model.parameters"),
        "usage": usage_in(mapping(parse_loosely(get("usage_details")))),
    }


def usage_in(details: dict[str, Any]) -> tuple[int, int, int] | None:
    """Return the input, output and cached tokens, from OpenAI's names for them or from any others."""
    if "prompt_tokens" in details:
        cached = mapping(details.get("prompt_tokens_details")).get("cached_tokens")
        return usage(details["prompt_tokens"], details.get("completion_tokens"), cached)

    # Langfuse's own rule: `input` alone may leave out what was cached.
    def total(*words: str) -> int:
        keys = [key for key in details if all(word in key for word in words) and "Cost" not in key]
        return sum(as_count(details[key]) or 0 for key in keys)

    cached = total("input", "cache") - total("input", "cache", "creation")
    if not total("put"):  # neither input nor output
        return None
    return total("input"), total("output"), cached
