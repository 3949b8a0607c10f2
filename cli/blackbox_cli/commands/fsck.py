import sys

import click

from blackbox.store import Store, verify_store
from blackbox.trace import count
from blackbox_cli import output

_MAX_LISTED = 50


@click.command("fsck")
@output.json_option
def command(as_json: bool) -> None:
    """Verify every hash in the store. Changes nothing. Exit 1 if anything is damaged.

    \b
    Example:
      blackbox fsck
    """
    report = verify_store(Store())
    checked = f"{count(report.runs, 'run')}, {count(report.events, 'event')} and {count(report.blobs, 'value')}"
    if as_json:
        output.print_json({"ok": not report.problems} | vars(report))
    elif not report.problems:
        output.print_line(("The store is sound. ", "green"), f"Verified {checked}.")
    else:
        output.print_line((f"The store is damaged: {count(len(report.problems), 'problem')} in {checked}.", "bold red"))
        for problem in report.problems[:_MAX_LISTED]:
            place = f"run {problem['run']}" if problem["run"] else "store"
            output.print_line(f"  {place}: {problem['problem']}")
        output.print_hint(
            "Other runs still open. Restore a backup, or remove each damaged run", "blackbox rm RUN; blackbox gc"
        )
    if report.problems:
        sys.exit(1)
