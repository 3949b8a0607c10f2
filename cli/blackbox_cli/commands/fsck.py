import sys

import click

from blackbox.store import Store
from blackbox.store.maintenance import verify
from blackbox.trace.text import count
from blackbox_cli import output


@click.command("fsck")
@output.json_option
def command(as_json: bool) -> None:
    """Verify every hash in the store. Changes nothing. Exit 1 if anything is damaged.

    \b
    Example:
      blackbox fsck
    """
    report = verify(Store())
    checked = f"{count(report.runs, 'run')}, {count(report.events, 'event')} and {count(report.blobs, 'value')}"
    if as_json:
        output.emit({"ok": not report.problems} | vars(report))
    elif not report.problems:
        output.line(("The store is sound. ", "green"), f"Verified {checked}.")
    else:
        output.line((f"The store is damaged: {count(len(report.problems), 'problem')} in {checked}.", "bold red"))
        for found in report.problems[:50]:
            output.line(f"  {'run ' + found['run'] if found['run'] else 'store'}: {found['problem']}")
        output.hint(
            "Other runs still open. Restore a backup, or remove each damaged run", "blackbox rm RUN; blackbox gc"
        )
    sys.exit(1 if report.problems else 0)
