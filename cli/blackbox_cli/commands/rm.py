import click

from blackbox.store import Store, remove_runs
from blackbox_cli import output


@click.command("rm")
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@output.json_option
def command(runs: tuple[str, ...], as_json: bool) -> None:
    """Remove runs. Their forks stay whole. Their content stays on disk until `blackbox gc`.

    \b
    Example:
      blackbox rm 7c1e 90ab
    """
    removed = remove_runs(Store(), runs)
    if as_json:
        output.print_json({"removed": removed})
    else:
        output.print_line(f"Removed {', '.join(removed)}.")
        output.print_hint("To erase their content and reclaim its space", "blackbox gc")
