"""A model call that one instrumentor wrote as a trace of its own, while another has it among an agent's spans.

This happens whenever a framework's instrumentor does not make its span the current one, and nothing else is.
"""

from __future__ import annotations

import itertools

from blackbox_importers.nodes import Node
from blackbox_importers.sources import TraceSpans
from blackbox_importers.steps.twins import find_twins

# Test servers and caches give many calls one id.
_MAX_COMPARED = 8


def move_to_their_twins(traces: dict[str, TraceSpans]) -> dict[str, str]:
    """Move each lone call inside the other span of its response. Return, by each trace that is gone, where it went."""
    lone = [trace for trace, source in traces.items() if _is_lone(source)]
    if not lone:
        return {}
    # By a response's id and then by a span's name, which tells the instrumentors apart.
    spans: dict[str, dict[str, list[tuple[str, Node]]]] = {}
    for trace, source in traces.items():
        for node in source.nodes:
            if node.kind == "model" and node.key:
                spans.setdefault(node.key, {}).setdefault(node.name, []).append((trace, node))
    moved: dict[str, str] = {}
    # The client's span starts after the framework's, so it is the one to move if both are alone.
    for trace in sorted(lone, key=lambda trace: -traces[trace].start):
        if not _is_lone(traces[trace]):
            continue
        (node,) = traces[trace].nodes
        others = itertools.chain(*(found for name, found in spans[node.key].items() if name != node.name))
        for host, twin in itertools.islice(others, _MAX_COMPARED):
            if host not in moved and len(find_twins([node, twin])) == 1:
                node.parent = twin.id
                traces[host].absorb(traces.pop(trace))
                moved[trace] = host
                break
    return moved


def _is_lone(source: TraceSpans) -> bool:
    if len(source.nodes) != 1:
        return False
    (node,) = source.nodes
    return node.kind == "model" and bool(node.key) and not node.parent
