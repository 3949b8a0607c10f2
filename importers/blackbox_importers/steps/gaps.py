"""The signs that a trace has lost spans."""

from __future__ import annotations

import json
from typing import Any

from blackbox.trace.text import count
from blackbox_importers.left_out import LeftOut
from blackbox_importers.nodes import Node
from blackbox_importers.payloads import parse_loosely
from blackbox_importers.spans import Span
from blackbox_importers.steps.drafts import Draft, is_made_up


def find_missing_spans(nodes: list[Node], calls: list[Node], left_out: LeftOut) -> None:
    """Compare one trace with what its spans say that it holds."""
    present = {node.id for node in nodes} - {Span.ABOUT_TRACE}
    for name in dict.fromkeys(name for node in nodes for name in node.related or () if name not in present):
        left_out.add("a span that the others refer to", name)
    written = sum(node.usage[1] for node in calls if node.kind == "model" and node.usage)
    for node in nodes:
        for what in node.left_out or ():
            left_out.add(what, node.id)
        if node.trace_spans > len(present):
            left_out.add(f"{count(node.trace_spans - len(present), 'span')} of the trace's {node.trace_spans:,}")
        if node.trace_output_tokens > written:
            left_out.add(f"the model calls that wrote {count(node.trace_output_tokens - written, 'output token')}")


def find_missing_replies(steps: list[Draft], left_out: LeftOut) -> None:
    """Report each model call that has no span, though its reply is in a later request and its tool has a span."""
    models = [step for step in steps if step.kind == "model" and step.node.kind == "model"]
    unasked = [step for step in steps if step.kind == "tool" and not step.call]
    if not unasked or any(model.reply is None and not model.error for model in models):
        return
    asked = {call["id"] for model in models for call in (model.reply or {}).get("tool_calls", ())}
    if any(map(is_made_up, asked)):  # then ids tell nothing
        return
    # A span is known by its call's id, or else by its name and arguments. If it took no time, it may be made up.
    made = [step for step in unasked if step.node.key or step.node.start != step.node.end]
    spans = {step.node.key or _signature(step.name, step.arguments): step for step in made}
    for model in models:
        for blob in model.chain.added if model.chain else ():
            calls = [call for call in blob.value.get("tool_calls", ()) if call["id"] not in asked]
            names = [call["id"] for call in calls]
            for function in (call["function"] for call in calls):
                names.append(_signature(function["name"], parse_loosely(function["arguments"])))
            if resent := [spans.pop(name) for name in names if name in spans]:
                left_out.add("the model call that asked for a tool", resent[0].node.id)


def _signature(name: str, arguments: Any) -> str:
    return json.dumps([name, arguments], sort_keys=True)
