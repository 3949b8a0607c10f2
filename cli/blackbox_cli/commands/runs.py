import click

from blackbox.store import Store
from blackbox.trace import Summary, brief, parse_time
from blackbox_cli import output

_PAGE = 20


@click.command("runs")
@click.option("--fail", is_flag=True, help="Only runs that did not pass or did not finish.")
@click.option("--all", "everything", is_flag=True, help="Every run, however many, with the trials behind proofs.")
@click.option("--name", help="Only runs of this name.")
@click.option("--session", metavar="ID", help="Only the turns of this conversation, in their order.")
@click.option("--user", metavar="ID", help="Only runs for this user.")
@click.option("--tag", "tags", multiple=True, help="Only runs with this tag. Give it again to ask for several.")
@click.option("--since", metavar="TIME", help="Only runs since 2h, 3d, yesterday or 2026-12-24.")
@click.option("--search", metavar="TEXT", help="Only runs with this text in an input, output or error.")
@click.option("-n", "limit", type=click.IntRange(min=0), metavar="N", help=f"At most N runs. The table shows {_PAGE}.")
@output.json_option
def command(
    fail: bool,
    everything: bool,
    name: str | None,
    session: str | None,
    user: str | None,
    tags: tuple[str, ...],
    since: str | None,
    search: str | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """List recorded runs, newest first.

    \b
    Example:
      blackbox runs --fail --since 2h --search refund
      blackbox runs --session c-17
    """
    store = Store()
    paged = limit is None and session is None and not (everything or as_json)
    if paged:
        limit = _PAGE + 1  # one more, to see whether there are more
    start = None if since is None else parse_time(since)
    runs = store.runs(
        failing=fail,
        trials=everything,
        name=name,
        session=session,
        user=user,
        tags=tags,
        since=start,
        search=search,
        limit=limit,
    )
    if session is not None:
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
    output.print_table(columns, rows)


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
