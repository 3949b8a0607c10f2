"""Traceloop's OpenLLMetry: its flattened messages, and its decorators."""

from __future__ import annotations

from typing import Any

from blackbox.trace.content import parse_if_json
from blackbox_importers.dialects.fields import SpanFields, indexed
from blackbox_importers.spans import Span, objects, text

PREFIXES = ("traceloop", "llm")
_KINDS = {"chat": "model", "completion": "model", "embedding": "embedding", "tool": "tool", "agent": "agent"}
_BLOCKS = ("text", "image", "image_url", "tool_use", "tool_result", "thinking")


def read(span: Span) -> SpanFields:
    given = span.attributes
    get = given.get
    kind = text(get("llm.request.type") or get("traceloop.span.kind"))
    found: SpanFields = {
        "kind": _KINDS.get(kind),
        "input": get("traceloop.entity.input"),
        "output": get("traceloop.entity.output"),
        "session": get("traceloop.association.properties.session_id"),
        "title": get("traceloop.workflow.name"),
    }
    if kind:
        found["setting"] = "unset TRACELOOP_TRACE_CONTENT, or set it to true"
    if kind == "tool":
        found["tool"] = get("traceloop.entity.name")
    elif kind == "agent":
        found["agent"] = get("traceloop.entity.name")
    if "llm.request.type" not in given and "gen_ai.completion.0.role" not in given:
        return found
    return {
        **found,
        "messages": _messages(given, "gen_ai.prompt.", "user") or None,
        "reply": _messages(given, "gen_ai.completion.", "assistant")[:1] or None,
        "tools": indexed(given, "llm.request.functions.") or None,
    }


def _messages(given: dict[str, Any], prefix: str, role: str) -> list[dict[str, Any]]:
    found = []
    for flat in indexed(given, prefix):
        blocks = objects(parse_if_json(flat.get("content")))  # a list of blocks is written as JSON text
        message: dict[str, Any] = {"role": role, "content": None} | flat | {"tool_calls": indexed(flat, "tool_calls.")}
        if blocks and all(block.get("type") in _BLOCKS for block in blocks):
            message["content"] = blocks
        found.append(message)
    return found
