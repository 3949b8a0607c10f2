import click

from blackbox.trace.errors import UsageError
from blackbox.trace.text import count
from blackbox_cli import output
from blackbox_importers.exporting import FORMATS, export


@click.command("export")
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@click.option("--format", "form", type=click.Choice(FORMATS), default="bundle", show_default=True)
@click.option("--output", "-o", "path", required=True, metavar="FILE", help="Where to write; - is standard output.")
@output.json_option
def command(runs: tuple[str, ...], form: str, path: str, as_json: bool) -> None:
    """Write runs to one file.

    A bundle holds their forks and proofs too, and `blackbox import` restores it with the same hashes. `otel` is GenAI
    spans as OTLP/JSON. A name that ends in .gz or .zst is compressed.

    \b
    Example:
      blackbox export last -o failure.bundle
      blackbox export 7c1e 90ab --format otel -o spans.json
    """
    if as_json and path == "-":
        raise UsageError("Standard output cannot hold both the export and --json. Name a file.")
    written = export(runs, path, format=form)
    if as_json:
        output.emit({"path": path, "format": form, "runs": written})
    elif path != "-":
        output.line(f"Wrote {count(len(written), 'run')} to {path}.")
        output.hint("To read it elsewhere", "blackbox import FILE")
