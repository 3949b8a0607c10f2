"""Traceloop's OpenLLMetry: its flattened messages, and its decorators."""

from __future__ import annotations

from typing import Any

from blackbox.trace.content import parsed
from blackbox_importers.dialects.reading import Reading, indexed
from blackbox_importers.spans import Span, objects, text

PREFIXES = ("traceloop", "llm")
_KINDS = {"chat": "model", "completion": "model", "embedding": "embedding", "tool": "tool", "agent": "agent"}
_BLOCKS = ("text", "image", "image_url", "tool_use", "tool_result", "thinking")


def read(span: Span) -> Reading:
    given = span.attributes
    get, kind = given.get, text(given.get("llm.request.type") or given.get("traceloop.span.kind"))
    found: Reading = {
        "kind": _KINDS.get(kind),
        "tool": get("traceloop.entity.name") if kind == "tool" else None,
        "agent": get("traceloop.entity.name") if kind == "agent" else None,
        "input": get("traceloop.entity.input"),
        "output": get("traceloop.entity.output"),
        "session": get("traceloop.association.properties.session_id"),
        "title": get("traceloop.workflow.name"),
        "setting": "unset TRACELOOP_TRACE_CONTENT, or set it to true" if kind else None,
    }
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
        blocks = objects(parsed(flat.get("content")))  # a list of blocks is written as JSON text
        content = {"content": blocks} if blocks and all(block.get("type") in _BLOCKS for block in blocks) else {}
        found.append({"role": role, "content": None} | flat | content | {"tool_calls": indexed(flat, "tool_calls.")})
    return found
