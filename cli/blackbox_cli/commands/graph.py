import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

import click

from blackbox.config import dotenv
from blackbox.guardian import GRAPH_FORMATS, Graph, alerts_of, write_to_neo4j
from blackbox.store import Store
from blackbox.trace import UsageError, count
from blackbox_cli import extras, output


@click.command("graph")
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@click.option("--format", "form", type=click.Choice(list(GRAPH_FORMATS)), default="mermaid", show_default=True)
@click.option("-o", "--output", "path", type=click.Path(dir_okay=False, path_type=Path), help="Write it to this file.")
@click.option("--neo4j", metavar="URL", help="Load it into Neo4j, as $NEO4J_USERNAME with $NEO4J_PASSWORD.")
@output.json_option
def command(runs: tuple[str, ...], form: str, path: Path | None, neo4j: str | None, as_json: bool) -> None:
    """Draw runs as a graph of agents, steps, files, hosts and alerts, with the path of the data behind each alert.

    \b
    Example:
      blackbox graph last --format dot | dot -Tsvg > run.svg
      blackbox graph 7c1e 9f2a --neo4j bolt://localhost:7687
    """
    store = Store()
    traces = {trace.id: trace for trace in map(store.load, runs)}
    drawing = Graph()
    for trace in traces.values():
        drawing.add(trace, alerts_of(trace))
    if neo4j is not None:
        extras.require("neo4j", "neo4j")
        address, credentials = _parse_neo4j_url(neo4j)
        write_to_neo4j(drawing, address, credentials)
    destinations = []
    if path:
        try:
            path.write_text(GRAPH_FORMATS[form](drawing) + "\n", encoding="utf-8")
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
        destinations.append(str(path))
    if neo4j:
        destinations.append("Neo4j")
    if as_json:
        output.print_json(drawing.to_json())
    elif destinations:
        size = f"{count(len(drawing.nodes), 'node')} and {count(len(drawing.edges), 'edge')}"
        output.print_line(f"Wrote {size} to {' and '.join(destinations)}.")
    else:
        click.echo(GRAPH_FORMATS[form](drawing))


def _parse_neo4j_url(url: str) -> tuple[str, tuple[str, str] | None]:
    """Return the address without its credentials, and the user and password from it or from the environment."""
    try:
        parts = urlsplit(url)
    except ValueError:
        raise UsageError("--neo4j takes an address such as bolt://localhost:7687.") from None
    variables = dotenv() | dict(os.environ)
    user = unquote(parts.username or "") or variables.get("NEO4J_USERNAME", "neo4j")
    password = unquote(parts.password or "") or variables.get("NEO4J_PASSWORD")
    address = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    if not password:
        return address, None
    return address, (user, password)
