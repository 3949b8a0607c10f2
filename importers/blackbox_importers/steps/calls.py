"""The real calls among a trace's spans. One call is often several nested spans, and wrappers repeat its usage."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from blackbox_importers.nodes import CALLS, Node
from blackbox_importers.sources import fill

_MODELS = ("model", "embedding")


class Call(NamedTuple):
    node: Node
    # The tool that it was made inside, and the agent that made it.
    inside: Node | None
    agent: str | None


def real_calls(nodes: list[Node]) -> list[Call]:
    """In the order they started. A span of no known kind is among them if it may be a tool's."""
    by_id = {node.id: node for node in reversed(nodes)}
    _break_cycles(by_id)
    above = _nearest(by_id, lambda node: node.kind in (*CALLS, "agent"))
    repeats = _repeats(nodes, above, _nearest(by_id, lambda node: node.kind in CALLS))
    inside = _nearest(by_id, lambda node: node.kind == "tool" and id(node) not in repeats)
    agent = _nearest(by_id, lambda node: node.kind == "agent")
    kept = [
        node
        for node in nodes
        if id(node) not in repeats and (node.kind in CALLS or (not node.kind and node.parent and node.output))
    ]
    if all(node.start for node in kept):
        kept.sort(key=lambda node: (node.start, node.end or 0))
    elif all(node.messages for node in kept if node.kind == "model"):
        models = iter(
            sorted((node for node in kept if node.kind == "model"), key=lambda node: len(node.messages or ()))
        )
        kept = [next(models) if node.kind == "model" else node for node in kept]
    return [Call(node, inside(node), owner.label if (owner := agent(node)) else None) for node in kept]


def _break_cycles(by_id: dict[str, Node]) -> None:
    """Of spans that are each other's ancestors, the one that looks most like a root becomes one."""
    seen: set[str] = set()
    for name in by_id:
        path = []
        while name in by_id and name not in seen:
            seen.add(name)
            path.append(name)
            name = by_id[name].parent
        if name in path:
            cycle = [by_id[one] for one in path[path.index(name) :]]
            min(cycle, key=lambda node: (node.kind in CALLS, node.start or 0)).parent = ""


def _nearest(by_id: dict[str, Node], wanted: Callable[[Node], bool]) -> Callable[[Node], Node | None]:
    """Finds a span's nearest ancestor of some kind, in linear time overall."""
    known: dict[str, Node | None] = {}

    def find(node: Node) -> Node | None:
        path: dict[str, None] = {}
        name, found = node.parent, None
        while name in by_id:
            if name in known or wanted(by_id[name]):
                found = known.get(name, by_id[name])
                break
            path[name], name = None, by_id[name].parent
        known.update(dict.fromkeys(path, found))
        return found

    return find


def _repeats(
    nodes: list[Node], above: Callable[[Node], Node | None], call_above: Callable[[Node], Node | None]
) -> set[int]:
    """The ids of the spans that only repeat another, which is given whatever it lacks."""
    wrapped: dict[int, Node] = {}
    repeats: set[int] = set()
    for node in nodes:
        if node.kind not in CALLS or (outer := call_above(node)) is None:
            continue
        # A model that hands over to another agent has that agent's calls below its own span.
        handed_over = above(node) is not outer and b'"tool_calls"' in (outer.reply or b"")
        if node.kind in _MODELS and outer.kind == node.kind and not handed_over:
            wrapped[id(node)] = outer
        elif node.kind not in _MODELS and (outer.kind, outer.label) == (node.kind, node.label):
            fill(outer, node)
            repeats.add(id(node))
    inner_calls = Counter(map(id, wrapped.values()))
    responses: dict[str, Node] = {}
    for node in nodes:
        if node.kind not in _MODELS or id(node) in inner_calls:
            continue
        inner, depth = node, 0
        while (outer := wrapped.get(id(inner))) and inner_calls[id(outer)] == 1 and (depth := depth + 1) < 10:
            fill(node, outer)
            inner = outer
        twin = responses.setdefault(node.key, node) if node.key else node
        if twin is not node and _overlap(twin, node):
            fill(twin, node)
            repeats.add(id(node))
    return repeats | inner_calls.keys()


def _overlap(one: Node, other: Node) -> bool:
    """Test servers and caches give many responses the same id, so the times and the usage have to agree too."""
    if not (one.start and one.end and other.start and other.end) or one.usage != other.usage:
        return False
    return one.start < other.end and other.start < one.end
