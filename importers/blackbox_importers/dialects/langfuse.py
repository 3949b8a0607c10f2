"""Langfuse's SDK, and the rows of its exports."""

from __future__ import annotations

from typing import Any

from blackbox_importers.dialects.reading import Reading, under, usage
from blackbox_importers.payloads import opened, unquoted
from blackbox_importers.spans import Span, first, mapping, text, whole

PREFIXES = ("langfuse",)
_KINDS = {"generation": "model", "embedding": "embedding", "tool": "tool", "retriever": "retrieval", "agent": "agent"}
_SETTING = "export input and output too (in the API, the `io` fields), and keep capture_input and capture_output on"


def read(span: Span) -> Reading:
    own = under(span.attributes, "langfuse.observation.")
    get, kind = own.get, _KINDS.get(text(own.get("type")))
    found: Reading = {
        "kind": kind,
        "input": get("input"),
        "output": get("output"),
        "call_id": unquoted(get("metadata.tool_call_id")),
        "error": text(get("status_message")) if get("level") == "ERROR" else None,
        "title": span.attributes.get("langfuse.trace.name") or None,
        "session": first(span.attributes, "session.id", "langfuse.session.id"),
        "setting": _SETTING if own else None,
    }
    if kind not in ("model", "embedding"):
        return found
    return {
        **found,
        "model": get("model.name"),
        "messages": get("input"),
        "system": get("metadata.system"),
        "reply": get("output"),
        "tools": get("metadata.tools"),
        "params": get("model.parameters"),
        "usage": usage_in(mapping(opened(get("usage_details")))),
    }


def usage_in(details: dict[str, Any]) -> tuple[int, int, int] | None:
    if "prompt_tokens" in details:
        cached = mapping(details.get("prompt_tokens_details")).get("cached_tokens")
        return usage(details["prompt_tokens"], details.get("completion_tokens"), cached)

    # Langfuse's own rule: `input` alone may leave out what was cached.
    def total(*words: str) -> int:
        keys = [key for key in details if all(word in key for word in words) and "Cost" not in key]
        return sum(whole(details[key]) or 0 for key in keys)

    cached = total("input", "cache") - total("input", "cache", "creation")
    return (total("input"), total("output"), cached) if total("put") else None
