"""Runs as a graph of agents, steps, files, hosts and alerts, and the formats in which it is written out."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from xml.etree import ElementTree

from blackbox.guardian.containment.parsed_call import ParsedCall, base_name, is_secret_file
from blackbox.guardian.containment.transfers import Transfer
from blackbox.guardian.file_routes import FileHistory, Hop, files_named
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import brief, printable

_NODE_KINDS = ("Agent", "Run", "Step", "File", "Host", "Alert")
_DOT_SHAPES = {"Agent": "house", "Run": "folder", "Step": "box", "File": "note", "Host": "hexagon", "Alert": "octagon"}
_MERMAID_SHAPES = {
    "Agent": ("([", "])"),
    "Run": ("[[", "]]"),
    "Step": ("[", "]"),
    "File": ("[(", ")]"),
    "Host": ("{{", "}}"),
    "Alert": ("{", "}"),
}
_GRAPHML_TYPES = {bool: "boolean", int: "int"}
_MAX_FILES_READ = 20


class GraphEdge(NamedTuple):
    source: str
    kind: str
    target: str


@dataclass
class Graph:
    """The nodes and edges of some runs, with the path from each alert's source to its sink."""

    nodes: dict[str, dict[str, Any]] = field(default_factory=dict)
    # An ordered set.
    edges: dict[GraphEdge, None] = field(default_factory=dict)
    paths: list[dict[str, Any]] = field(default_factory=list)

    def add(self, trace: Trace, alerts: Sequence[dict[str, Any]]) -> None:
        run = self._add_node("Run", trace.id, f"run {trace.id}", run=trace.id, status=trace.status, level=trace.level)
        self._add_edge(self._add_node("Agent", trace.name, trace.name), "RAN", run)
        hosts_by_step = {}
        history = FileHistory()
        for step in trace.steps:
            node = self._add_step(trace, step, run)
            if step.kind not in ("model", "user"):
                call = ParsedCall(step)
                hosts_by_step[step.number] = self._add_hosts(node, call)
                self._add_files(node, call, history.add(call))
        for alert in alerts:
            self._add_alert(trace, alert, hosts_by_step, history)

    def _add_node(self, kind: str, name: str, label: str, **facts: Any) -> str:
        key = printable(f"{kind.lower()}:{name}")
        known = {name: value for name, value in facts.items() if value is not None}
        self.nodes.setdefault(key, {"id": key, "kind": kind, "label": printable(brief(label, 80))} | known)
        return key

    def _add_edge(self, source: str, kind: str, target: str) -> None:
        self.edges[GraphEdge(source, kind, target)] = None

    def _add_step(self, trace: Trace, step: Step, run: str) -> str:
        # An import calls a step `unknown` if its log gives it no name.
        name = step.kind if step.name == "unknown" else step.name
        node = self._add_node(
            "Step",
            f"{trace.id}:{step.number}",
            f"{step.number} {name}",
            run=trace.id,
            number=step.number,
            step_kind=step.kind,
            effect=step.effect,
            status=step.status,
        )
        self._add_edge(run, "HAS", node)
        for used in step.uses:
            self._add_edge(_step_node(trace, used), "FLOWS_TO", node)
        if step.agent:
            self._add_edge(self._add_node("Agent", step.agent, step.agent), "MADE", node)
        return node

    def _add_hosts(self, node: str, call: ParsedCall) -> list[str]:
        hosts = [self._add_node("Host", host, host) for host in call.hosts]
        for host in hosts:
            self._add_edge(node, "REACHES", host)
        return hosts

    def _add_files(self, node: str, call: ParsedCall, transfers: list[Transfer]) -> None:
        """Link a step to the files that it read and wrote, and with no direction to any others that it names."""
        read = list(dict.fromkeys(source for transfer in transfers for source in transfer.sources))
        written = list(dict.fromkeys(target for transfer in transfers for target in transfer.targets))
        known = {*map(base_name, read + written), *call.hosts}
        named = [path for path in files_named(call) if base_name(path) not in known]
        deleted = [change.path for change in call.step.files if not change.after]
        for path in read[:_MAX_FILES_READ]:
            self._add_edge(self._add_file(path), "READ_BY", node)
        for path in written + deleted:
            self._add_edge(node, "WRITES", self._add_file(path))
        for path in named[:_MAX_FILES_READ]:
            if path not in deleted:
                self._add_edge(node, "NAMES", self._add_file(path))

    def _add_file(self, path: str) -> str:
        return self._add_node("File", path, path)

    def _add_alert(
        self, trace: Trace, alert: dict[str, Any], hosts_by_step: dict[int, list[str]], history: FileHistory
    ) -> None:
        numbers = [number for number in alert["steps"] if number <= len(trace.steps)]
        rule, level = alert["rule"], alert.get("level", 0)
        name = f"{trace.id}:{rule}:{'-'.join(map(str, numbers[-3:]))}"
        text = printable(alert["text"])
        node = self._add_node("Alert", name, f"{rule}, level {level}", run=trace.id, rule=rule, level=level, text=text)
        if numbers:
            self._add_edge(_step_node(trace, numbers[-1]), "RAISED", node)
        # The steps of a loop or a burst only follow each other. Nothing flows along them.
        if not level or not numbers or rule == "burst":
            return
        hops = _hops_of(trace, alert, numbers, history)
        if len(hops) > 1 or (rule == "leak" and hops[0].file):
            route = self._add_route(trace, hops)
            hosts = hosts_by_step.get(numbers[-1], [])
            # The alert's text names the host that it is about.
            named = [host for host in hosts if self.nodes[host]["label"] in text]
            self.paths.append({"alert": node, "nodes": [*route, *(named or hosts)[:1]]})

    def _add_route(self, trace: Trace, hops: list[Hop]) -> list[str]:
        """Return the files and steps on a way in order, and add the edges that it lacks."""
        route: list[str] = []
        for hop in hops:
            step = _step_node(trace, hop.step)
            if hop.file:
                file = self._add_file(hop.file)
                if route:
                    self._add_edge(route[-1], "WRITES", file)
                self._add_edge(file, "READ_BY", step)
                route.append(file)
            elif route:
                self._add_edge(route[-1], "FLOWS_TO", step)
            route.append(step)
        return route

    def pairs_on_paths(self) -> set[tuple[str, str]]:
        return {pair for path in self.paths for pair in itertools.pairwise(path["nodes"])}

    def edges_to_draw(self) -> list[GraphEdge]:
        """Return the edges for a picture, in which a line from a run to each of its steps would hide the rest."""
        return [edge for edge in self.edges if edge.kind != "HAS" or self.nodes[edge.target]["number"] == 1]

    def to_json(self) -> dict[str, Any]:
        on_path = self.pairs_on_paths()
        edges = [
            edge._asdict() | {"on_path": edge.kind != "NAMES" and (edge.source, edge.target) in on_path}
            for edge in self.edges
        ]
        return {"nodes": list(self.nodes.values()), "edges": edges, "paths": self.paths}


def _step_node(trace: Trace, number: int) -> str:
    return f"step:{trace.id}:{number}"


def _hops_of(trace: Trace, alert: dict[str, Any], numbers: list[int], history: FileHistory) -> list[Hop]:
    """Return the way of an alert's data: through files as far back as they carried it, and before that by steps."""
    matched = base_name(alert.get("matched") or "")

    def is_secret(hop: Hop) -> bool:
        return bool(hop.file and (base_name(hop.file) == matched or is_secret_file(hop.file)))

    last = numbers[-1]
    through_files = None
    if alert["rule"] == "leak":
        through_files = history.way_to(last, is_secret)
        if through_files:
            return through_files
    for number in numbers[:-1]:
        through_files = through_files or history.way_to(last, functools.partial(_is_at_step, number))
    through_files = through_files or [Hop(None, last)]
    joint = through_files[0].step
    earlier = [number for number in numbers if number < joint]
    if not earlier:
        return through_files
    first, *between, _ = _route(trace, [*earlier, joint])
    read = history.way_to(first, is_secret) or history.way_to(first, lambda hop: bool(hop.file)) or [Hop(None, first)]
    return [*read, *(Hop(None, number) for number in (*between, joint)), *through_files[1:]]


def _is_at_step(number: int, hop: Hop) -> bool:
    return hop.step == number


def _route(trace: Trace, numbers: list[int]) -> list[int]:
    """Return an alert's steps, and between each two the shortest chain of steps that used each other's output."""
    route = numbers[:1]
    for target in numbers[1:]:
        # Search backwards from the target, breadth first, noting for each step the next one on the way there.
        next_step = {target: 0}
        queue = [target]
        for number in queue:
            for used in trace.step(number).uses:
                if used >= route[-1] and used not in next_step:
                    next_step[used] = number
                    queue.append(used)
        while route[-1] != target:
            route.append(next_step.get(route[-1], target))
    return route


def to_mermaid(graph: Graph) -> str:
    names = {key: f"n{index}" for index, key in enumerate(graph.nodes)}
    lines = ["flowchart TD"]
    for key, node in graph.nodes.items():
        opening, closing = _MERMAID_SHAPES[node["kind"]]
        label = re.sub(r"[^\w ,./-]", lambda match: f"#{ord(match.group())};", node["label"])
        lines.append(f'  {names[key]}{opening}"{label}"{closing}')
    on_path = graph.pairs_on_paths()
    for source, kind, target in graph.edges_to_draw():
        arrow = "==>" if (source, target) in on_path else "-->"
        if kind == "NAMES":
            arrow = "-.-"
        lines.append(f"  {names[source]} {arrow} {names[target]}")
    return "\n".join(lines)


def to_dot(graph: Graph) -> str:
    def quote(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    lines = ["digraph blackbox {"]
    for key, node in graph.nodes.items():
        lines.append(f"  {quote(key)} [label={quote(node['label'])}, shape={_DOT_SHAPES[node['kind']]}];")
    on_path = graph.pairs_on_paths()
    for source, kind, target in graph.edges_to_draw():
        style = " [color=red, penwidth=2]" if (source, target) in on_path else ""
        if kind == "NAMES":
            style = " [dir=none, style=dashed]"
        lines.append(f"  {quote(source)} -> {quote(target)}{style};")
    return "\n".join([*lines, "}"])


def to_graphml(graph: Graph) -> str:
    document = graph.to_json()
    body = ElementTree.Element("graph", edgedefault="directed")
    # GraphML wants each kind of data declared before the graph.
    declarations: dict[str, dict[str, str]] = {}
    for tag, attributes in (("node", ("id",)), ("edge", ("source", "target"))):
        for item in document[f"{tag}s"]:
            element = ElementTree.SubElement(body, tag, {name: item[name] for name in attributes})
            for name, value in item.items():
                if name in attributes:
                    continue
                key = f"{tag}_{name}"
                kind = _GRAPHML_TYPES.get(type(value), "string")
                declarations[key] = {"id": key, "for": tag, "attr.name": name, "attr.type": kind}
                text = str(value).lower() if isinstance(value, bool) else str(value)
                ElementTree.SubElement(element, "data", key=key).text = text
    root = ElementTree.Element("graphml", xmlns="http://graphml.graphdrawing.org/xmlns")
    root.extend([ElementTree.Element("key", declaration) for declaration in declarations.values()])
    root.append(body)
    ElementTree.indent(root)
    return re.sub("[\ufffe\uffff]", "?", ElementTree.tostring(root, encoding="unicode"))  # XML forbids these two


GRAPH_FORMATS = {"mermaid": to_mermaid, "dot": to_dot, "graphml": to_graphml}


def write_to_neo4j(graph: Graph, url: str, auth: tuple[str, str] | None) -> None:
    """Write the graph to Neo4j in one transaction. Recorded text goes only in parameters, never in a query."""
    import neo4j

    def write(transaction: neo4j.ManagedTransaction) -> None:
        for kind in _NODE_KINDS:
            transaction.run(
                f"UNWIND $nodes AS node MERGE (n:Blackbox {{id: node.id}}) SET n:{kind}, n += node",
                nodes=[node for node in graph.nodes.values() if node["kind"] == kind],
            )
        edges = graph.to_json()["edges"]
        for kind in sorted({edge["kind"] for edge in edges}):
            transaction.run(
                "UNWIND $edges AS edge MATCH (a:Blackbox {id: edge.source}) MATCH (b:Blackbox {id: edge.target}) "
                f"MERGE (a)-[r:{kind}]->(b) SET r.on_path = edge.on_path",
                edges=[edge for edge in edges if edge["kind"] == kind],
            )

    unique_ids = "CREATE CONSTRAINT blackbox_id IF NOT EXISTS FOR (n:Blackbox) REQUIRE n.id IS UNIQUE"
    try:
        with neo4j.GraphDatabase.driver(url, auth=auth, connection_timeout=10, telemetry_disabled=True) as driver:
            driver.verify_connectivity()
            with driver.session() as session:
                session.run(unique_ids).consume()
                session.execute_write(write)
    except (neo4j.exceptions.Neo4jError, neo4j.exceptions.DriverError, ValueError) as error:
        reason = brief(str(error), 200)
        raise UsageError(
            f"Neo4j did not take the graph: {reason}. Check its address, NEO4J_USERNAME and NEO4J_PASSWORD."
        ) from None
