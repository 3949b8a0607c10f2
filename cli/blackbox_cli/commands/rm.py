import click

from blackbox.store import Store, remove_runs
from blackbox.trace import count
from blackbox_cli import output

_MAX_LISTED = 10


@click.command("rm")
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option("--session", metavar="ID", help="Erase the runs of this session, and their forks.")
@click.option("--user", metavar="ID", help="Erase the runs of this user, and their forks.")
@output.json_option
def command(runs: tuple[str, ...], session: str | None, user: str | None, as_json: bool) -> None:
    """Erase runs, so that the text which only they held is in no file of the store.

    With --session or --user, their forks go too, and what claims, decisions and other runs' findings quote of them.
    For a RUN, all those stay.

    \b
    Example:
      blackbox rm 7c1e 90ab
      blackbox rm --user ann
    """
    removed = remove_runs(Store(), runs, session=session, user=user)
    if as_json:
        output.print_json({"removed": removed.runs})
    elif len(removed.runs) in range(1, _MAX_LISTED + 1):
        output.print_line(f"Erased {', '.join(removed.runs)}.")
    else:
        output.print_line(f"Erased {count(len(removed.runs), 'run')}.")
    if removed.forks_left:
        forks = " ".join(removed.forks_left)
        output.print_note(f"Forks stay, with their copy of the steps. To erase them: blackbox rm {forks}", err=as_json)
    if removed.findings_of:
        output.print_note(f"Findings that quoted them were erased from {', '.join(removed.findings_of)}.", err=as_json)
    if removed.log_entries:
        records = count(removed.log_entries, "record")
        output.print_note(f"The text was erased from {records} of claims and decisions that cited them.", err=as_json)
