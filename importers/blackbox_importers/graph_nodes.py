"""What LangGraph's nodes tell, whichever tracer wrote their spans: the agents' names, and model calls that are lost."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from blackbox_importers.payloads import to_json
from blackbox_importers.spans import Span, text

# The nodes of LangGraph's ready-made agents, which are parts of one agent.
_MODEL_NODES = ("model", "model_request", "agent", "call_model")
_AGENT_PARTS = (*_MODEL_NODES, "tools")
# LangChain names a model's reply after the run that gave it.
_REPLY_ID = re.compile(rb"run--?[0-9a-f]{8}-[0-9a-f-]{27}")


def is_agent(name: Any, metadata: dict[str, Any]) -> bool:
    """Say whether a chain is an agent: a named one, or a node that someone added to a graph."""
    if not text(name):
        return False
    if name == metadata.get("lc_agent_name"):
        return True
    return name == metadata.get("langgraph_node") and name not in _AGENT_PARTS


class LostCalls:
    """Finds the nodes that returned a model's new reply, though no span lies below them."""

    def __init__(self) -> None:
        # By trace, its spans and those of them that are such nodes.
        self._spans: dict[str, set[str]] = {}
        self._replying: dict[str, set[str]] = {}
        self._parents: set[tuple[str, str]] = set()

    def see(self, span: Span, metadata: dict[str, Any], given: Any, returned: Any) -> None:
        self._spans.setdefault(span.trace, set()).add(span.id)
        self._parents.add((span.trace, span.parent))
        if not (given and span.name in _MODEL_NODES and span.name == metadata.get("langgraph_node")):
            return
        if set(_REPLY_ID.findall(to_json(returned))) - set(_REPLY_ID.findall(to_json(given))):
            self._replying.setdefault(span.trace, set()).add(span.id)

    def report(self) -> Iterator[Span]:
        """Yield how many spans each such trace must have, so that it is whole again once another file brings them."""
        for trace, nodes in self._replying.items():
            if lost := sum((trace, node) not in self._parents for node in nodes):
                yield Span(trace, Span.ABOUT_TRACE, fields={"trace_spans": len(self._spans[trace]) + lost})
