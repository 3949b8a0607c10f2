"""What Blackbox's own export adds to the GenAI conventions, so that it reads back to the same steps."""

from __future__ import annotations

from blackbox_importers.dialects.fields import SpanFields
from blackbox_importers.payloads import parse_loosely
from blackbox_importers.spans import Span, mapping

PREFIXES = ("blackbox",)
STEP, RUN = "blackbox.step", "blackbox.run"


def read(span: Span) -> SpanFields:
    if run := mapping(parse_loosely(span.attributes.get(RUN))):
        return {"kind": "other", "exact": run}
    step = mapping(parse_loosely(span.attributes.get(STEP)))
    if not step:
        return {}
    if step.get("kind") == "model":  # the GenAI attributes say whether it is a chat or an embedding
        return {"exact": step}
    return {"kind": "tool", "exact": step}
