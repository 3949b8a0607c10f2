import contextlib
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import click

from blackbox.store import Store
from blackbox.trace import Trace, UsageError, count
from blackbox_cli import output
from blackbox_cli.filters import filter_options, read_filters
from blackbox_importers import EXPORT_FORMATS, export, replace_when_whole

_PAGE = 500


@click.command("export")
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option(
    "--format",
    "form",
    type=click.Choice([*EXPORT_FORMATS, "html"]),
    help="By default a bundle, or html for a name in .html.",
)
@click.option("--output", "-o", "path", metavar="FILE", help="Where to write; - is standard output.")
@click.option("--source", is_flag=True, help="Put the runs' whole source into the bundle, not only the cited lines.")
@click.option("--sqlite", "database", metavar="FILE", help="Write tables of runs and steps, for SQL and Datasette.")
@filter_options
@output.json_option
def command(
    runs: tuple[str, ...],
    form: str | None,
    path: str | None,
    source: bool,
    database: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Write runs to one file.

    A bundle holds their forks and proofs too, and `blackbox import` restores it. `otel` is GenAI
    spans as OTLP/JSON. `html` is the viewer with the runs and their proofs inside, to open offline. A name that ends in
    .gz or .zst is compressed.

    --sqlite takes the runs that you name, or else all that `blackbox runs` lists with the same filters.

    \b
    Example:
      blackbox export last -o failure.bundle
      blackbox export 7c1e 90ab --format otel -o spans.json
      blackbox export last --format html
      blackbox export --sqlite runs.db --fail --since 3d
    """
    filters = read_filters(options)
    if database is not None:
        if form or path or source:
            raise UsageError("--sqlite names the file and its format. Leave out --format, --output and --source.")
        _export_tables(database, runs, filters, as_json)
        return
    if filters:
        raise UsageError("Filters go with --sqlite. For another format, name the runs.")
    if not runs:
        raise UsageError("Name the runs to export, or write all of them as tables with --sqlite FILE.")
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


def _export_tables(path: str, runs: Sequence[str], filters: dict[str, Any], as_json: bool) -> None:
    from blackbox_importers import export_tables

    if path in ("-", ""):
        raise UsageError("A database cannot go to standard output. Name a file, as in --sqlite runs.db.")
    if runs and filters:
        raise UsageError("Name the runs or filter them, but not both.")
    store = Store()
    if runs:
        written = export_tables(map(store.load, dict.fromkeys(store.summary(run).id for run in runs)), path)
    else:
        written = export_tables(_load_matching(store, filters), path)
    if as_json:
        output.print_json({"path": path, "format": "sqlite", "runs": written})
    else:
        output.print_line(f"Wrote {count(len(written), 'run')} to {path}.")
        output.print_hint("To browse it", f"datasette {shlex.quote(path)}")


def _load_matching(store: Store, filters: dict[str, Any]) -> Iterator[Trace]:
    """Yield the runs that match, oldest first and one at a time."""
    ids = _list_ids(store, filters)
    if not ids:
        raise UsageError(f"No run in {store.folder} matches, so nothing was written.")
    for run in reversed(ids):
        with contextlib.suppress(UsageError):  # it was removed meanwhile
            yield store.load(run)


def _list_ids(store: Store, filters: dict[str, Any]) -> list[str]:
    """List a page at a time, since each summary holds its run's output."""
    ids: list[str] = []
    while True:
        page = store.runs(before=ids[-1] if ids else None, limit=_PAGE, **filters)
        ids += [run.id for run in page]
        if len(page) == _PAGE:
            continue
        if not ids or store.runs(prefix=ids[-1], trials=True):
            return ids
        ids.pop()  # it was removed meanwhile, and nothing comes before a run that is gone
