import sys
from pathlib import Path

import click

import blackbox
from blackbox.config import decode_text, read_text
from blackbox.evidence import Gate, unreported_edits
from blackbox.store import Store, current_author
from blackbox.trace import UsageError, count, parse_if_json, printable
from blackbox_cli import inputs, output
from blackbox_cli.render.claims import edit_lines, print_review

_REPORT_COMMAND = 'blackbox edits report FILE... --why "REASON"'


@click.group("edits", invoke_without_command=True)
@click.option("--check", is_flag=True, help="Exit 1 if there are any, as a pre-commit hook does.")
@click.option(
    "--hook", is_flag=True, help="Exit 2 if there are any, and list them on standard error, for an agent's stop hook."
)
@output.json_option
@click.pass_context
def command(context: click.Context, check: bool, hook: bool, as_json: bool) -> None:
    """List the files that have changed since the last report, with the functions, runs and claims that each affects.

    \b
    Example:
      blackbox edits
      blackbox edits review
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


@command.command("review")
@click.option(
    "--against", metavar="REVISION", help="Compare with this, not HEAD. `main...` is where the branch left main."
)
@click.option("--patch", metavar="FILE", help="Review this unified diff; - is standard input.")
@click.option("--run", metavar="RUN", help="Compare with the source that this run recorded.")
@click.option("--markdown", metavar="FILE", help="Also write a summary for a pull request; - is standard output.")
@output.json_option
def review_command(
    against: str | None, patch: str | None, run: str | None, markdown: str | None, as_json: bool
) -> None:
    """Flag edits that weaken a test or a check, such as a removed assertion. Exit 1 if there are any.

    \b
    Example:
      blackbox edits review
      blackbox edits review --against origin/main... --markdown review.md
      git show | blackbox edits review --patch -
    """
    # Imported here, so that the hooks which only list edits start quickly.
    from blackbox.regression import markdown_review
    from blackbox_importers import replace_when_whole

    if markdown == "-" and as_json:
        raise UsageError("Standard output takes either --json or --markdown. Give --markdown a file.")
    if patch == "-":
        patch = decode_text(sys.stdin.buffer.read(), "Standard input")
    elif patch is not None:
        patch = read_text(Path(patch))
    review = blackbox.review_edits(against=against, patch=patch, run=run)
    if markdown:
        with replace_when_whole(markdown) as file:
            file.write(markdown_review(review).encode())
    if as_json:
        output.print_json(review.to_json())
    elif markdown != "-":
        print_review(review)
    if review.flags:
        sys.exit(1)


@command.command("report")
@click.argument("paths", nargs=-1, required=True, metavar="FILE...")
@click.option("--why", required=True, metavar="TEXT", help="What the edit is for.")
@output.json_option
def report_command(paths: tuple[str, ...], why: str, as_json: bool) -> None:
    """Record why you edited these files or folders. A stale claim stays stale until it is rechecked.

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
