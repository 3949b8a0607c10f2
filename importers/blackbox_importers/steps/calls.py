"""The real calls among a trace's spans. One call is often several nested spans, and wrappers repeat its usage.

Say LangChain's span for a model call holds the OpenAI client's span for the same call. The inner one is the call, since
a wrapper may hold several, as when it retries. For a tool it is the outer one. The span that stays is given whatever
only the other has, so each call counts once and loses nothing. Spans that stand side by side are left to `twins.py`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from blackbox_importers.nodes import CALLS, Node
from blackbox_importers.steps.twins import find_twins, is_same_tool_call, merge

_MODELS = ("model", "embedding")
_MAX_WRAPPERS = 9


class RealCall(NamedTuple):
    node: Node
    # The tool that it was made inside, and the agent that made it.
    inside: Node | None
    agent: str | None


def real_calls(nodes: list[Node]) -> list[RealCall]:
    """Return the calls in the order they started. A span of no known kind is among them if it may be a tool's."""
    by_id = {node.id: node for node in reversed(nodes)}
    _break_cycles(by_id)
    above = _ancestor_finder(by_id, lambda node: node.kind in (*CALLS, "agent"))
    repeats = _find_repeats(nodes, above, _ancestor_finder(by_id, lambda node: node.kind in CALLS))
    inside = _ancestor_finder(by_id, lambda node: node.kind == "tool" and id(node) not in repeats)
    agent = _ancestor_finder(by_id, lambda node: node.kind == "agent")
    groups = find_twins([node for node in nodes if id(node) not in repeats and _may_be_call(node)])
    # By the `id()` of each span, the spans of its call. The first of them stays.
    group_of = {id(node): group for group in groups for node in group}
    calls = []
    for node in _in_order([group[0] for group in groups]):
        group = group_of[id(node)]
        if len(group) == 1 and not inside(node):
            owner = agent(node)
            calls.append(RealCall(node, None, owner.label if owner else None))
            continue
        for twin in group[1:]:
            merge(node, twin)
        # A client's instrumentation may know nothing of the tool or the agent that a framework's span is inside.
        tools = [group_of[id(tool)][0] for tool in map(inside, group) if tool]
        owner = next(filter(None, map(agent, group)), None)
        around = max((tool for tool in tools if tool is not node), key=lambda tool: tool.start or 0, default=None)
        calls.append(RealCall(node, around, owner.label if owner else None))
    return calls


def _may_be_call(node: Node) -> bool:
    return node.kind in CALLS or bool(not node.kind and node.parent and node.output)


def _in_order(nodes: list[Node]) -> list[Node]:
    """Sort calls by their times. Without times, sort the models among themselves by how long their requests are."""
    if all(node.start for node in nodes):
        return sorted(nodes, key=lambda node: (node.start, node.end or 0))
    models = [node for node in nodes if node.kind == "model"]
    if not all(node.messages for node in models):
        return nodes
    shortest_first = iter(sorted(models, key=lambda node: len(node.messages or ())))
    return [next(shortest_first) if node.kind == "model" else node for node in nodes]


def _break_cycles(by_id: dict[str, Node]) -> None:
    """Make a root of one span in each ring of spans that are each other's ancestors: the likeliest one."""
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


def _ancestor_finder(by_id: dict[str, Node], wanted: Callable[[Node], bool]) -> Callable[[Node], Node | None]:
    """Return a function that finds a span's nearest ancestor that is `wanted`, in linear time overall."""
    known: dict[str, Node | None] = {}

    def find(node: Node) -> Node | None:
        name = node.parent
        if name in known:
            return known[name]
        path: dict[str, None] = {}
        found = None
        while name in by_id:
            if name in known or wanted(by_id[name]):
                found = known.get(name, by_id[name])
                break
            path[name] = None
            name = by_id[name].parent
        known.update(dict.fromkeys(path, found))
        return found

    return find


def _find_repeats(
    nodes: list[Node], above: Callable[[Node], Node | None], call_above: Callable[[Node], Node | None]
) -> set[int]:
    """Return the `id()` of each span that only repeats another, and give that other whatever it lacks."""
    # By the `id()` of a model's span, the span that wraps it.
    wrapped: dict[int, Node] = {}
    repeats: set[int] = set()
    for node in nodes:
        if node.kind not in CALLS or (outer := call_above(node)) is None:
            continue
        # A model that hands over to another agent has that agent's calls below its own span.
        handed_over = above(node) is not outer and b'"tool_calls"' in (outer.reply or b"")
        if node.kind in _MODELS and outer.kind == node.kind and not handed_over:
            wrapped[id(node)] = outer
        elif node.kind not in _MODELS and outer.kind == node.kind and is_same_tool_call(outer, node):
            merge(outer, node)
            repeats.add(id(node))
    inner_calls = Counter(map(id, wrapped.values()))
    for node in nodes:
        if node.kind not in _MODELS or id(node) in inner_calls:
            continue
        inner = node
        for _ in range(_MAX_WRAPPERS):
            outer = wrapped.get(id(inner))
            if outer is None or inner_calls[id(outer)] != 1:
                break
            merge(node, outer)
            inner = outer
    return repeats | inner_calls.keys()
