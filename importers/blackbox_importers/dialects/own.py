"""What Blackbox's own export adds to the GenAI conventions, so that it reads back to the same steps."""

from __future__ import annotations

from blackbox_importers.dialects.reading import Reading
from blackbox_importers.payloads import opened
from blackbox_importers.spans import Span, mapping

PREFIXES = ("blackbox",)
STEP, RUN = "blackbox.step", "blackbox.run"


def read(span: Span) -> Reading:
    if run := mapping(opened(span.attributes.get(RUN))):
        return {"kind": "other", "exact": run}
    step = mapping(opened(span.attributes.get(STEP)))
    return {"kind": None if step.get("kind") == "model" else "tool", "exact": step} if step else {}
