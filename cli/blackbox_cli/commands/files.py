import os

import click

import blackbox
from blackbox_cli import output


@click.command("files")
@click.argument("run")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--keep", is_flag=True, help="Make the changes for real: those to the PATHs, or else all.")
@click.option("--to", metavar="FOLDER", help="Write the files under this folder, and leave the real ones alone.")
@output.json_option
def command(run: str, paths: tuple[str, ...], keep: bool, to: str | None, as_json: bool) -> None:
    """List the files that a fork wrote, which are private copies until you --keep them.

    \b
    Example:
      blackbox files last
      blackbox files last report.md --keep
    """
    fork = blackbox.load(run)
    if paths and not (keep or to):
        raise blackbox.UsageError("A PATH goes with --keep or --to.")
    kept = blackbox.keep(fork, *paths, to=to) if keep or to else []
    if as_json:
        output.print_json({"run": fork.id, "written": fork.written, "kept": kept})
    elif keep or to:
        for path in kept:
            output.print_line(("kept      ", "green"), _as_seen_from_here(path))
    elif not fork.written:
        output.print_line(f"Run {fork.id} has no private files. Only a fork that wrote some has.")
    else:
        for path, change in fork.written.items():
            output.print_line((f"{change:10}", "dim"), _as_seen_from_here(path))
        output.print_hint("Make these changes for real", f"blackbox files {fork.id} --keep")


def _as_seen_from_here(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep)
