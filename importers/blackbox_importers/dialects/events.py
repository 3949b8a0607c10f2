"""GenAI content that travels in log records or span events instead of attributes."""

from __future__ import annotations

from typing import Any

from blackbox_importers.dialects import genai
from blackbox_importers.dialects.fields import SpanFields
from blackbox_importers.payloads import parse_loosely
from blackbox_importers.spans import Span, mapping

_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_WHOLE_CALL = ("gen_ai.client.inference.operation.details", "gen_ai.content.prompt", "gen_ai.content.completion")


def read(name: str, body: Any, attributes: dict[str, Any]) -> SpanFields | None:
    """Read one message of a request, a reply, or all of a call. Return None for an event of any other kind."""
    if name in _WHOLE_CALL:
        return genai.read(Span("", "", attributes=mapping(parse_loosely(body)) | attributes))
    if name not in _ROLES and name != "gen_ai.choice":
        return None
    content = mapping(parse_loosely(body or attributes.get("gen_ai.event.content"))) or attributes
    if name in _ROLES:
        return {"messages": [{"content": None} | content | {"role": _ROLES[name]}]}
    if content.get("index"):  # only the first of several choices counts
        return None
    message = parse_loosely(content.get("message"))
    if not isinstance(message, dict):
        message = {"content": message}
    reply = {"content": None, "tool_calls": content.get("tool_calls")} | message | {"role": "assistant"}
    return {"reply": reply, "finish": content.get("finish_reason")}
