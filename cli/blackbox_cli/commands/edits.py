import sys

import click

from blackbox.evidence import Gate, unreported_edits
from blackbox.store import Store, current_author
from blackbox.trace import count, parse_if_json, printable
from blackbox_cli import inputs, output
from blackbox_cli.render.claims import edit_lines

_REPORT_COMMAND = 'blackbox edits report FILE... --why "REASON"'


@click.group("edits", invoke_without_command=True)
@click.option("--check", is_flag=True, help="Exit 1 if there are any, as a pre-commit hook does.")
@click.option(
    "--hook", is_flag=True, help="Exit 2 if there are any, and list them on standard error, for an agent's stop hook."
)
@output.json_option
@click.pass_context
def command(context: click.Context, check: bool, hook: bool, as_json: bool) -> None:
    """List the files that have changed since the last report, with the functions, runs and claims that each reaches.

    \b
    Example:
      blackbox edits
      blackbox edits report grader.py --why "Allow for rounding."
    """
    if context.invoked_subcommand:
        return
    pending = unreported_edits(Store())
    lines = [line for edit in pending for line in edit_lines(edit)]
    if hook:
        _run_stop_hook([text for text, _ in lines])
        return
    if as_json:
        output.print_json(pending)
    elif pending:
        for line in lines:
            output.print_line(line)
        output.print_hint("Account for them", _REPORT_COMMAND)
    else:
        output.print_line("No unreported edits.")
    if check and pending:
        sys.exit(1)


def _run_stop_hook(lines: list[str]) -> None:
    """Send an agent back, with exit 2, to report the edits that these lines list."""
    event = None if sys.stdin.isatty() else parse_if_json(sys.stdin.read())
    if not lines:
        return
    click.echo(printable("\n".join([*lines, f"Account for these edits first: {_REPORT_COMMAND}"])), err=True)
    # An agent that cannot comply must still be able to stop, so it is sent back only once.
    already_sent_back = isinstance(event, dict) and event.get("stop_hook_active")
    if not already_sent_back:
        sys.exit(2)


@command.command("report")
@click.argument("paths", nargs=-1, required=True, metavar="FILE...")
@click.option("--why", required=True, metavar="TEXT", help="What the edit is for.")
@output.json_option
def report_command(paths: tuple[str, ...], why: str, as_json: bool) -> None:
    """Account for edits. A folder stands for all that are in it. A stale claim stays stale until it is rechecked.

    \b
    Example:
      blackbox edits report grader.py --why "Allow for rounding."
    """
    reported = Gate(Store(), current_author("command line")).report(paths, inputs.text_value(why))
    if as_json:
        output.print_json(reported)
        return
    reached = {name for edit in reported for name in edit["claims"]}
    output.print_line(f"Reported {count(len(reported), 'edit')}, which reach {count(len(reached), 'claim')}.")
