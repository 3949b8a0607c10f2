"""Google's Agent Development Kit."""

from __future__ import annotations

from blackbox_importers.dialects.reading import Reading, under
from blackbox_importers.spans import Span

PREFIXES = ("gcp",)


def read(span: Span) -> Reading:
    own = under(span.attributes, "gcp.vertex.agent.")
    if span.name.endswith("(merged)"):  # it sums up parallel calls that each have a span
        return {"kind": "other"}
    # It writes `{}` for what does not apply, and for what it was told not to capture.
    request, response = (None if own.get(key) == "{}" else own.get(key) for key in ("llm_request", "llm_response"))
    return {
        "kind": "model" if request else "tool" if "tool_call_args" in own else None,
        "messages": request,
        "reply": response,
        "input": own.get("tool_call_args"),
        "output": own.get("tool_response"),
        "session": own.get("session_id"),
        "setting": "unset ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS, or set it to true" if own else None,
    }
