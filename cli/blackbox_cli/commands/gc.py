import click

from blackbox.store import Store, collect_garbage
from blackbox.trace import count
from blackbox_cli import output


@click.command("gc")
@output.json_option
def command(as_json: bool) -> None:
    """Erase the content that no run uses any more, and shrink the store.

    \b
    Example:
      blackbox gc
    """
    collected = collect_garbage(Store())
    if as_json:
        output.print_json(vars(collected))
    else:
        sizes = f"{collected.bytes_before / 1000:,.0f} KB to {collected.bytes_after / 1000:,.0f} KB"
        output.print_line(f"Erased {count(collected.blobs_removed, 'unused value')}. The store went from {sizes}.")
