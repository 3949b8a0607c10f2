from collections import Counter
from collections.abc import Mapping

import click

from blackbox.config import load_retention, load_settings
from blackbox.store import Store, collect_garbage
from blackbox.trace import count
from blackbox_cli import output


@click.command("gc")
@click.option("--max-age", metavar="AGE", help="Remove passing runs older than this, such as 30d.")
@click.option("--max-size", metavar="SIZE", help="Remove the oldest passing runs until the store fits, such as 2GB.")
@click.option("--keep-passes", metavar="SHARE", help="Keep this share of passes as long as failures. [default: 0.05]")
@click.option("--max-failure-age", metavar="AGE", help="Remove failures older than this. Without it, they stay.")
@click.option("--dry-run", is_flag=True, help="Say what would go, and change nothing.")
@output.json_option
def command(dry_run: bool, as_json: bool, **flags: str | None) -> None:
    """Remove old runs if retention is set, free the content that no run uses, and shrink the store.

    The limits are those of [retention] in blackbox.toml, and a flag overrides its setting. Without any, no run is
    removed. What a pin, claim, proof or fork rests on always stays. Agents can go on recording meanwhile.

    \b
    Example:
      blackbox gc
      blackbox gc --max-age 30d --max-size 2GB --dry-run
    """
    settings = load_settings()
    collected = collect_garbage(Store(), load_retention(settings, flags), settings, dry_run=dry_run)
    if as_json:
        output.print_json(vars(collected))
        return
    if collected.removed or collected.kept_counts or dry_run:
        _print_counts("Would remove" if dry_run else "Removed", Counter(collected.removed.values()))
    if collected.kept_counts:
        _print_counts("Keeping", collected.kept_counts)
    if not dry_run:
        sizes = f"{collected.bytes_before / 1000:,.0f} KB to {collected.bytes_after / 1000:,.0f} KB"
        output.print_line(f"Erased {count(collected.blobs_removed, 'unused value')}. The store went from {sizes}.")
    for note in collected.notes:
        output.print_note(note)


def _print_counts(verb: str, by_reason: Mapping[str, int]) -> None:
    total = sum(by_reason.values())
    output.print_line(f"{verb} {count(total, 'run')}{':' if total else '.'}")
    for reason, runs in by_reason.items():
        output.print_line(f"  {runs:>{len(f'{total:,}')},}  ", (reason, "dim"))
