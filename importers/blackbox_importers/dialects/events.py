"""GenAI content that travels in log records or span events instead of attributes."""

from __future__ import annotations

from typing import Any

from blackbox_importers.dialects import genai
from blackbox_importers.dialects.reading import Reading
from blackbox_importers.payloads import opened
from blackbox_importers.spans import Span, mapping

_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_WHOLE_CALL = ("gen_ai.client.inference.operation.details", "gen_ai.content.prompt", "gen_ai.content.completion")


def read(name: str, body: Any, attributes: dict[str, Any]) -> Reading | None:
    """One message of a request, a reply, or all of a call. None for an event of any other kind."""
    if name in _WHOLE_CALL:
        return genai.read(Span("", "", attributes=mapping(opened(body)) | attributes))
    if name not in _ROLES and name != "gen_ai.choice":
        return None
    said = mapping(opened(body or attributes.get("gen_ai.event.content"))) or attributes
    if name in _ROLES:
        return {"messages": [{"content": None} | said | {"role": _ROLES[name]}]}
    message = opened(said.get("message"))
    message = message if isinstance(message, dict) else {"content": message}
    reply = {"content": None, "tool_calls": said.get("tool_calls")} | message | {"role": "assistant"}
    return None if said.get("index") else {"reply": reply, "finish": said.get("finish_reason")}
