import click

from blackbox.store import Store
from blackbox.trace.run import Summary
from blackbox.trace.text import brief
from blackbox.trace.times import moment
from blackbox_cli import output

_PAGE = 20


@click.command("runs")
@click.option("--fail", is_flag=True, help="Only runs that did not pass or did not finish.")
@click.option("--all", "everything", is_flag=True, help="Every run, however many, with the trials behind proofs.")
@click.option("--name", help="Only runs of this name.")
@click.option("--since", metavar="TIME", help="Only runs since 2h, 3d, yesterday or 2026-12-24.")
@click.option("--search", metavar="TEXT", help="Only runs with this text in an input, output or error.")
@click.option("-n", "limit", type=click.IntRange(min=0), metavar="N", help=f"At most N runs. The table shows {_PAGE}.")
@output.json_option
def command(
    fail: bool,
    everything: bool,
    name: str | None,
    since: str | None,
    search: str | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """List recorded runs, newest first.

    \b
    Example:
      blackbox runs --fail --since 2h --search refund
    """
    store, paged = Store(), limit is None and not (everything or as_json)
    start = None if since is None else moment(since)
    runs = store.runs(
        failing=fail, trials=everything, name=name, since=start, search=search, limit=_PAGE + 1 if paged else limit
    )
    if as_json:
        output.emit([run.to_json() for run in runs])
    elif runs:
        headers = ["run", "started", "name", "outcome", "steps", "cost", "output"]
        output.table(headers, [_row(run) for run in runs[: _PAGE if paged else None]])
        if paged and len(runs) > _PAGE:
            output.hint("There are more", "blackbox runs --all")
    elif store.runs(limit=1):
        output.line("No run matches.")
    else:
        output.line(f"No runs in {store.folder} yet.")
        output.hint("Record one with blackbox.run(), or try", "blackbox demo")


def _row(run: Summary) -> list[output.Part]:
    result = run.error or ("" if run.result is None else run.plain_output)
    fork = f"(fork of {run.parent[:6]} at {run.forked_at}) " if run.parent else ""
    return [
        (run.id, "cyan"),
        (output.ago(run.started_at), "dim"),
        brief(run.name, 24),
        output.outcome(run),
        str(run.model_calls + run.tool_calls),
        output.dollars(run.cost),
        ("(incomplete) " * run.incomplete + fork + brief(result, 200), "red" if run.error else ""),
    ]
