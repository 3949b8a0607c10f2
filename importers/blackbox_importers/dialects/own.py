"""What Blackbox's own export adds to the GenAI conventions, so that it reads back to the same steps."""

from __future__ import annotations

from blackbox_importers.dialects.fields import SpanFields
from blackbox_importers.payloads import parse_loosely
from blackbox_importers.spans import Span, mapping

PREFIXES = ("blackbox",)
STEP, RUN = "blackbox.step", "blackbox.run"


def read(span: Span) -> SpanFields:
    # Each trace is a whole run, so it has no session by which to be joined to others.
    if run := mapping(parse_loosely(span.attributes.get(RUN))):
        return {"kind": "other", "exact": run, "session": ""}
    step = mapping(parse_loosely(span.attributes.get(STEP)))
    if not step:
        return {}
    if step.get("kind") == "model":  # the GenAI attributes say whether it is a chat or an embedding
        return {"exact": step, "session": ""}
    # A step that is no tool's has its name and its input only here.
    return {"kind": "tool", "exact": step, "tool": step.get("name"), "input": step.get("input")}
