import sys

import click

from blackbox.evidence import edits
from blackbox.evidence.gate import Gate
from blackbox.store import Store, log
from blackbox.trace.content import parsed
from blackbox.trace.text import count, printable
from blackbox_cli import inputs, output
from blackbox_cli.render import claims as claiming

_HOW = 'blackbox edits report FILE... --why "REASON"'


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
    found = edits.unreported(Store())
    lines = [line for one in found for line in claiming.edit_lines(one)]
    if hook:
        told = None if sys.stdin.isatty() else parsed(sys.stdin.read())
        if found:
            click.echo(printable("\n".join([*lines, f"Account for these edits first: {_HOW}"])), err=True)
        # An agent that cannot comply must still be able to stop, so it is sent back only once.
        sys.exit(2 if found and not (isinstance(told, dict) and told.get("stop_hook_active")) else 0)
    if as_json:
        output.emit(found)
    else:
        for line in lines or ["No unreported edits."]:
            output.line((line, "dim" if line.startswith(" ") else ""))
        if found:
            output.hint("Account for them", _HOW)
    sys.exit(1 if check and found else 0)


@command.command("report")
@click.argument("paths", nargs=-1, required=True, metavar="FILE...")
@click.option("--why", required=True, metavar="TEXT", help="What the edit is for.")
@output.json_option
def report(paths: tuple[str, ...], why: str, as_json: bool) -> None:
    """Account for edits. A folder stands for all that are in it. A stale claim stays stale until it is rechecked.

    \b
    Example:
      blackbox edits report grader.py --why "Allow for rounding."
    """
    found = Gate(Store(), log.person("command line")).report(paths, inputs.text_value(why))
    reached = {name for one in found for name in one["claims"]}
    output.emit(found) if as_json else output.line(
        f"Reported {count(len(found), 'edit')}, which reach {count(len(reached), 'claim')}."
    )
