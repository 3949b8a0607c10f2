"""What LangGraph's nodes tell, whichever tracer wrote their spans: the agents' names, and model calls that are lost."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from blackbox_importers.payloads import to_json
from blackbox_importers.spans import Span, text

# The nodes of LangGraph's ready-made agents, which are parts of one agent.
_MODEL_NODES = ("model", "model_request", "agent", "call_model")
_AGENT_PARTS = (*_MODEL_NODES, "tools")
# LangChain names a model's reply after the run that gave it, or keeps the provider's id.
_REPLY_ID = re.compile(rb"run--?[0-9a-f]{8}-[0-9a-f-]{27}|(?:chatcmpl-|resp_)\w+")


def is_agent(name: Any, metadata: dict[str, Any]) -> bool:
    """Say whether a chain is an agent: a named one, or a node that someone added to a graph."""
    if not text(name):
        return False
    if name == metadata.get("lc_agent_name"):
        return True
    return name == metadata.get("langgraph_node") and name not in _AGENT_PARTS


class LostCalls:
    """Finds the nodes that returned a model's new reply, though no model's span lies below them."""

    def __init__(self) -> None:
        # By trace: each span's parent, the spans of models, and the nodes that returned a reply.
        self._parents: dict[str, dict[str, str]] = defaultdict(dict)
        self._models: dict[str, set[str]] = defaultdict(set)
        self._replying: dict[str, set[str]] = defaultdict(set)

    def see(self, span: Span, metadata: dict[str, Any], given: Any, returned: Any) -> None:
        self._parents[span.trace][span.id] = span.parent
        fields = span.fields or {}
        if fields.get("kind") == "model" or fields.get("left_out"):  # half a span may be a model's, and is reported
            self._models[span.trace].add(span.id)
        if not (given and span.name in _MODEL_NODES and span.name == metadata.get("langgraph_node")):
            return
        if set(_REPLY_ID.findall(to_json(returned))) - set(_REPLY_ID.findall(to_json(given))):
            self._replying[span.trace].add(span.id)

    def report(self) -> Iterator[Span]:
        """Yield how many spans each such trace must have, so that it is whole again once another file brings them."""
        for trace, nodes in self._replying.items():
            parents = self._parents[trace]
            explained = set()
            for name in self._models[trace]:
                while name in parents and name not in explained:
                    explained.add(name)
                    name = parents[name]
            # One such node may hold another, so only the innermost ones count.
            lost = nodes - explained - {parents[name] for name in nodes - explained}
            if lost:
                yield Span(trace, Span.ABOUT_TRACE, fields={"trace_spans": len(parents) + len(lost)})
