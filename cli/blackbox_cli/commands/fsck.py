import sys

import click

from blackbox.store import Store, salvage_store, verify_store
from blackbox.trace import StoreError, count
from blackbox_cli import output

_MAX_LISTED = 50
_SALVAGE = "blackbox fsck --salvage"


@click.command("fsck")
@click.option(
    "--salvage", is_flag=True, help="Move every sound run to a new store, and keep the damaged file beside it."
)
@output.json_option
def command(salvage: bool, as_json: bool) -> None:
    """Verify every hash in the store, and exit 1 if anything is damaged. Only --salvage changes it.

    \b
    Example:
      blackbox fsck
      blackbox fsck --salvage
    """
    if salvage:
        _salvage(Store(), as_json)
    else:
        _verify(Store(), as_json)


def _verify(store: Store, as_json: bool) -> None:
    try:
        report = verify_store(store)
    except StoreError as error:
        if _SALVAGE in str(error) or not store.folder.is_dir():
            raise
        raise StoreError(f"{error} If it is damaged, save its runs with: {_SALVAGE}") from None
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
        output.print_hint("To save every run that the damage does not touch", _SALVAGE)
    if report.problems:
        sys.exit(1)


def _salvage(store: Store, as_json: bool) -> None:
    report = salvage_store(store)
    if as_json:
        output.print_json({"salvaged": bool(report)} | (vars(report) if report else {}))
        return
    if report is None:
        output.print_line(("The store is sound. ", "green"), "Nothing was changed.")
        return
    lost = len(report.lost) + report.lost_unnamed
    output.print_line(
        f"Saved {count(report.saved, 'run')}. ", f"Lost {lost:,}:" if lost else "None is known to be lost."
    )
    for run in report.lost:
        output.print_line(f"  {run}")
    if report.lost_unnamed:
        output.print_line(f"  {report.lost_unnamed:,} whose id was lost too")
    if report.annotations_lost:
        output.print_note(f"{count(report.annotations_lost, 'annotation')} of saved runs could not be read.")
    if report.log_entries_lost:
        output.print_note(f"{count(report.log_entries_lost, 'record')} of claims and decisions could not be read.")
    output.print_line(f"The damaged file is kept as {report.damaged_file}.")
