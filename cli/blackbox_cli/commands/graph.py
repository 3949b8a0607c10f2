import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

import click

from blackbox.config.files import dotenv
from blackbox.guardian import graph
from blackbox.guardian.forensics import alerts_of
from blackbox.store import Store
from blackbox.trace.errors import UsageError
from blackbox.trace.text import count
from blackbox_cli import extras, output


@click.command("graph")
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@click.option("--format", "form", type=click.Choice(list(graph.FORMATS)), default="mermaid", show_default=True)
@click.option("-o", "--output", "path", type=click.Path(dir_okay=False, path_type=Path), help="Write it to this file.")
@click.option("--neo4j", metavar="URL", help="Load it into Neo4j, as $NEO4J_USERNAME with $NEO4J_PASSWORD.")
@output.json_option
def command(runs: tuple[str, ...], form: str, path: Path | None, neo4j: str | None, as_json: bool) -> None:
    """Draw runs as a graph of agents, steps, files, hosts and alerts, with the path from each source to its sink.

    \b
    Example:
      blackbox graph last --format dot | dot -Tsvg > run.svg
      blackbox graph 7c1e 9f2a --neo4j bolt://localhost:7687
    """
    store, whole = Store(), graph.Graph()
    for trace in {trace.id: trace for trace in map(store.load, runs)}.values():
        whole.add(trace, alerts_of(trace))
    size = f"{count(len(whole.nodes), 'node')} and {count(len(whole.edges), 'edge')}"
    if neo4j is not None:
        extras.require("neo4j", "neo4j")
        graph.load(whole, *_address(neo4j))
    try:
        if path:
            path.write_text(graph.FORMATS[form](whole) + "\n", encoding="utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    if as_json:
        output.emit(whole.to_json())
    elif path or neo4j:
        output.line(f"Wrote {size} to {' and '.join(filter(None, (str(path or ''), neo4j and 'Neo4j')))}.")
    else:
        click.echo(graph.FORMATS[form](whole))


def _address(url: str) -> tuple[str, tuple[str, str] | None]:
    try:
        parts, settings = urlsplit(url), dotenv() | dict(os.environ)
    except ValueError:
        raise UsageError("--neo4j takes an address such as bolt://localhost:7687.") from None
    user = unquote(parts.username or "") or settings.get("NEO4J_USERNAME", "neo4j")
    password = unquote(parts.password or "") or settings.get("NEO4J_PASSWORD")
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), (user, password) if password else None
