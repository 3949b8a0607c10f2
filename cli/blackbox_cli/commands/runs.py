from typing import Any

import click

from blackbox.store import Store
from blackbox.trace import Summary, brief
from blackbox_cli import output
from blackbox_cli.filters import filter_options, read_filters
from blackbox_cli.tables import print_table

_PAGE = 20


@click.command("runs")
@filter_options
@click.option("-n", "limit", type=click.IntRange(min=0), metavar="N", help=f"At most N runs. The table shows {_PAGE}.")
@output.json_option
def command(limit: int | None, as_json: bool, **options: Any) -> None:
    """List recorded runs, newest first.

    \b
    Example:
      blackbox runs --fail --since 2h --search refund
      blackbox runs --session c-17
    """
    store = Store()
    filters = read_filters(options)
    paged = limit is None and not ("session" in filters or "trials" in filters or as_json)
    if paged:
        limit = _PAGE + 1  # one more, to see whether there are more
    runs = store.runs(limit=limit, **filters)
    if "session" in filters:
        runs.reverse()
    if as_json:
        output.print_json([run.to_json() for run in runs])
    elif paged and len(runs) > _PAGE:
        _print_runs(runs[:_PAGE])
        output.print_hint("There are more", "blackbox runs --all")
    elif runs:
        _print_runs(runs)
    elif store.runs(limit=1):
        output.print_line("No run matches.")
    else:
        output.print_line(f"No runs in {store.folder} yet.")
        output.print_hint("Record one with blackbox.run(), or try", "blackbox demo")


def _print_runs(runs: list[Summary]) -> None:
    columns, rows = ["run", "started", "name", "outcome", "steps", "cost", "output"], [_row(run) for run in runs]
    if len({run.session for run in runs}) > 1:
        columns.insert(3, "session")
        for run, row in zip(runs, rows, strict=True):
            row.insert(3, brief(run.session or "", 20))
    print_table(columns, rows)


def _row(run: Summary) -> list[output.Part]:
    return [
        (run.id, "cyan"),
        (output.format_age(run.started_at), "dim"),
        brief(run.name, 24),
        output.outcome_label(run),
        str(run.model_calls + run.tool_calls),
        output.format_dollars(run.cost),
        (_describe_result(run), "red" if run.error else ""),
    ]


def _describe_result(run: Summary) -> str:
    text = ""
    if run.incomplete:
        text += "(incomplete) "
    if run.parent:
        text += f"(fork of {run.parent[:6]} at {run.forked_at}) "
    if run.error:
        text += brief(run.error, 200)
    elif run.result is not None:
        text += brief(run.plain_output, 200)
    return text
