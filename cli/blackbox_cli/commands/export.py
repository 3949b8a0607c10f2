import click

from blackbox.store import Store
from blackbox.trace import UsageError, count
from blackbox_cli import output
from blackbox_importers import EXPORT_FORMATS, export, replace_when_whole


@click.command("export")
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@click.option(
    "--format",
    "form",
    type=click.Choice([*EXPORT_FORMATS, "html"]),
    help="By default a bundle, or html for a name in .html.",
)
@click.option("--output", "-o", "path", metavar="FILE", help="Where to write; - is standard output.")
@click.option("--source", is_flag=True, help="Put the runs' whole source into the bundle, not only the cited lines.")
@output.json_option
def command(runs: tuple[str, ...], form: str | None, path: str | None, source: bool, as_json: bool) -> None:
    """Write runs to one file.

    A bundle holds their forks and proofs too, and `blackbox import` restores it. `otel` is GenAI
    spans as OTLP/JSON. `html` is the viewer with the runs and their proofs inside, to open offline. A name that ends in
    .gz or .zst is compressed.

    \b
    Example:
      blackbox export last -o failure.bundle
      blackbox export 7c1e 90ab --format otel -o spans.json
      blackbox export last --format html
    """
    if as_json and path == "-":
        raise UsageError("Standard output cannot hold both the export and --json. Name a file.")
    if form is None:
        form = "html" if path and path.lower().endswith((".html", ".htm")) else "bundle"
    if source and form != "bundle":
        raise UsageError("Only a bundle can hold the source. Leave out --source, or use --format bundle.")
    if form == "html":
        from blackbox_cli.web.page import render_offline_page

        page, written = render_offline_page(Store(), runs)
        path = path or f"run-{written[0]}.html"
        with replace_when_whole(path) as file:
            file.write(page)
    elif path is None:
        raise UsageError("Name the file to write, with -o FILE.")
    else:
        written = export(runs, path, format=form, source=source)
    if as_json:
        output.print_json({"path": path, "format": form, "runs": written})
    elif path != "-":
        output.print_line(f"Wrote {count(len(written), 'run')} to {path}.")
        output.print_hint("To read it elsewhere", "open it in a browser" if form == "html" else "blackbox import FILE")
