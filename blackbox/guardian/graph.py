"""Runs as a graph of agents, steps, files, hosts and alerts, with the path from each alert's source to its sink."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

from blackbox.guardian.containment.reading import Action
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace
from blackbox.trace.text import brief, printable

Edge = tuple[str, str, str]
_SHAPES = {"Agent": "house", "Run": "folder", "Step": "box", "File": "note", "Host": "hexagon", "Alert": "octagon"}
_BRACKETS = {"Agent": "([])", "Run": "[[]]", "Step": "[]", "File": "[()]", "Host": "{{}}", "Alert": "{}"}


@dataclass
class Graph:
    nodes: dict[str, dict[str, Any]] = field(default_factory=dict)
    # An ordered set.
    edges: dict[Edge, None] = field(default_factory=dict)
    paths: list[dict[str, Any]] = field(default_factory=list)

    def node(self, kind: str, name: str, label: str, **facts: Any) -> str:
        key = printable(f"{kind.lower()}:{name}")
        known = {name: value for name, value in facts.items() if value is not None}
        self.nodes.setdefault(key, {"id": key, "kind": kind, "label": printable(brief(label, 80))} | known)
        return key

    def add(self, trace: Trace, alerts: Sequence[dict[str, Any]]) -> None:
        run = self.node("Run", trace.id, f"run {trace.id}", run=trace.id, status=trace.status, level=trace.level)
        self.edges[self.node("Agent", trace.name, trace.name), "RAN", run] = None
        steps, hosts = [""], {}
        for step in trace.steps:
            facts = {
                "run": trace.id,
                "number": step.number,
                "step_kind": step.kind,
                "effect": step.effect,
                "status": step.status,
            }
            steps.append(key := self.node("Step", f"{trace.id}:{step.number}", f"{step.number} {step.name}", **facts))
            self.edges |= dict.fromkeys(
                [(run, "HAS", key), *((f"step:{trace.id}:{n}", "FLOWS_TO", key) for n in step.uses)]
            )
            if step.agent:
                self.edges[self.node("Agent", step.agent, step.agent), "MADE", key] = None
            if step.kind in ("model", "user"):
                continue
            action = Action(step)
            hosts[step.number] = [self.node("Host", host, host) for host in action.hosts]
            self.edges |= dict.fromkeys((key, "REACHES", host) for host in hosts[step.number])
            written = {change.path for change in step.files} | set(
                action.paths[-1:] if step.writes and not action.hosts else ()
            )
            for path in dict.fromkeys([*action.paths[:20], *sorted(written)]):
                file = self.node("File", path, path)
                self.edges[(key, "WRITES", file) if path in written else (file, "READ_BY", key)] = None
        for alert in alerts:
            numbers = [number for number in alert["steps"] if number < len(steps)]
            name = f"{trace.id}:{alert['rule']}:{'-'.join(map(str, numbers[-3:]))}"
            facts = {
                "run": trace.id,
                "rule": alert["rule"],
                "level": alert.get("level", 0),
                "text": printable(alert["text"]),
            }
            key = self.node("Alert", name, f"{alert['rule']}, level {facts['level']}", **facts)
            self.edges |= dict.fromkeys((steps[number], "RAISED", key) for number in numbers[-1:])
            if facts["level"] and len(numbers) > 1 and alert["rule"] != "burst":
                route = [steps[number] for number in _route(trace, numbers)]
                self.edges |= dict.fromkeys((one, "FLOWS_TO", next_) for one, next_ in itertools.pairwise(route))
                source = [edge[0] for edge in self.edges if edge[1:] == ("READ_BY", route[0])]
                self.paths.append({"alert": key, "nodes": [*source[:1], *route, *hosts.get(numbers[-1], [])[:1]]})

    @property
    def marked(self) -> set[tuple[str, str]]:
        return {pair for path in self.paths for pair in itertools.pairwise(path["nodes"])}

    def drawn(self) -> Iterable[Edge]:
        """A line from a run to each of its steps would hide the rest."""
        return (edge for edge in self.edges if edge[1] != "HAS" or self.nodes[edge[2]]["number"] == 1)

    def to_json(self) -> dict[str, Any]:
        marked = self.marked
        edges = [{"source": a, "kind": kind, "target": b, "on_path": (a, b) in marked} for a, kind, b in self.edges]
        return {"nodes": list(self.nodes.values()), "edges": edges, "paths": self.paths}


def _route(trace: Trace, numbers: list[int]) -> list[int]:
    """The alert's own steps, and between each two the steps that the links lead through."""
    route = numbers[:1]
    for target in numbers[1:]:
        onward, waiting = {target: 0}, [target]
        for number in waiting:
            for used in (n for n in trace.step(number).uses if n >= route[-1] and n not in onward):
                onward[used] = number
                waiting.append(used)
        while route[-1] != target:
            route.append(onward.get(route[-1], target))
    return route


def mermaid(graph: Graph) -> str:
    names, marked, lines = {key: f"n{index}" for index, key in enumerate(graph.nodes)}, graph.marked, ["flowchart TD"]
    for key, node in graph.nodes.items():
        brackets = _BRACKETS[node["kind"]]
        label = re.sub(r"[^\w ,./-]", lambda match: f"#{ord(match.group())};", node["label"])
        lines.append(f'  {names[key]}{brackets[: len(brackets) // 2]}"{label}"{brackets[len(brackets) // 2 :]}')
    lines += [f"  {names[a]} {'==>' if (a, b) in marked else '-->'} {names[b]}" for a, _, b in graph.drawn()]
    return "\n".join(lines)


def dot(graph: Graph) -> str:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    lines, marked = ["digraph blackbox {"], graph.marked
    lines += [
        f"  {quoted(key)} [label={quoted(node['label'])}, shape={_SHAPES[node['kind']]}];"
        for key, node in graph.nodes.items()
    ]
    lines += [
        f"  {quoted(a)} -> {quoted(b)}{' [color=red, penwidth=2]' * ((a, b) in marked)};" for a, _, b in graph.drawn()
    ]
    return "\n".join([*lines, "}"])


def graphml(graph: Graph) -> str:
    root, told = ElementTree.Element("graphml", xmlns="http://graphml.graphdrawing.org/xmlns"), graph.to_json()
    body = ElementTree.Element("graph", edgedefault="directed")
    keys: dict[str, dict[str, str]] = {}
    for tag, own in (("node", ("id",)), ("edge", ("source", "target"))):
        for item in told[f"{tag}s"]:
            element = ElementTree.SubElement(body, tag, {name: item[name] for name in own})
            for name, value in ((name, value) for name, value in item.items() if name not in own):
                kind = {bool: "boolean", int: "int"}.get(type(value), "string")
                keys[f"{tag}_{name}"] = {"for": tag, "attr.name": name, "attr.type": kind}
                ElementTree.SubElement(element, "data", key=f"{tag}_{name}").text = (
                    str(value).lower() if kind == "boolean" else str(value)
                )
    root.extend([*(ElementTree.Element("key", {"id": name, **facts}) for name, facts in keys.items()), body])
    ElementTree.indent(root)
    return re.sub("[\ufffe\uffff]", "?", ElementTree.tostring(root, encoding="unicode"))


FORMATS = {"mermaid": mermaid, "dot": dot, "graphml": graphml}


def load(graph: Graph, url: str, auth: tuple[str, str] | None) -> None:
    """Into Neo4j, in one transaction. Only our own labels are in the queries; all recorded text goes as parameters."""
    import neo4j

    def write(transaction: neo4j.ManagedTransaction) -> None:
        for kind in _SHAPES:
            nodes = [node for node in graph.nodes.values() if node["kind"] == kind]
            transaction.run(
                f"UNWIND $nodes AS node MERGE (n:Blackbox {{id: node.id}}) SET n:{kind}, n += node", nodes=nodes
            )
        told = graph.to_json()["edges"]
        for kind in sorted({edge["kind"] for edge in told}):
            transaction.run(
                "UNWIND $edges AS edge MATCH (a:Blackbox {id: edge.source}) MATCH (b:Blackbox {id: edge.target}) "
                f"MERGE (a)-[r:{kind}]->(b) SET r.on_path = edge.on_path",
                edges=[edge for edge in told if edge["kind"] == kind],
            )

    try:
        with neo4j.GraphDatabase.driver(url, auth=auth, connection_timeout=10, telemetry_disabled=True) as driver:
            driver.verify_connectivity()
            with driver.session() as session:
                session.run(
                    "CREATE CONSTRAINT blackbox_id IF NOT EXISTS FOR (n:Blackbox) REQUIRE n.id IS UNIQUE"
                ).consume()
                session.execute_write(write)
    except (neo4j.exceptions.Neo4jError, neo4j.exceptions.DriverError, ValueError) as error:
        told = brief(str(error), 200)
        raise UsageError(
            f"Neo4j did not take the graph: {told}. Check its address, NEO4J_USERNAME and NEO4J_PASSWORD."
        ) from None
