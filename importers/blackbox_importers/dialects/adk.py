"""Google's Agent Development Kit."""

from __future__ import annotations

from blackbox_importers.dialects.fields import SpanFields, under
from blackbox_importers.spans import Span

PREFIXES = ("gcp",)


def read(span: Span) -> SpanFields:
    if span.name.endswith("(merged)"):  # it sums up parallel calls that each have a span
        return {"kind": "other"}
    own = under(span.attributes, "gcp.vertex.agent.")
    if not own:
        return {}
    found: SpanFields = {
        "input": own.get("tool_call_args"),
        "output": own.get("tool_response"),
        "session": own.get("session_id"),
        "setting": "unset ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS, or set it to true",
    }
    # It writes `{}` for what does not apply, and for what it was told not to capture.
    if own.get("llm_request") != "{}":
        found["messages"] = own.get("llm_request")
    if own.get("llm_response") != "{}":
        found["reply"] = own.get("llm_response")
    if found.get("messages"):
        found["kind"] = "model"
    elif "tool_call_args" in own:
        found["kind"] = "tool"
    return found
