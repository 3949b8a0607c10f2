import sys
from typing import Any

import click

import blackbox
from blackbox.fixing import verification_as_markdown
from blackbox.trace import UsageError
from blackbox_cli import inputs, output
from blackbox_cli.render.progress import TRIALS_ARE_KEPT, trial_progress
from blackbox_cli.render.verification import print_verification


@click.command("verify")
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option("--pattern", metavar="ID", help="Every failure of this kind, as `blackbox patterns` lists it.")
@click.option("--markdown", is_flag=True, help="Print a summary for a pull request.")
@inputs.trial_flags
@output.json_option
def command(runs: tuple[str, ...], pattern: str | None, markdown: bool, as_json: bool, **flags: Any) -> None:
    """Test whether your change to the source fixes RUN, and whether it breaks the agent's passing runs or pins.

    The working tree runs against the source that was recorded, and the recorded check judges both. Ctrl-C keeps the
    trials, and the same command continues. Exit 1 unless the fix is proven and nothing has regressed.

    \b
    Example:
      blackbox verify last
      blackbox verify 7c1e 9b02 --max-cost 2
      blackbox verify --pattern 4f9d21aa --markdown > comment.md
    """
    if markdown and as_json:
        raise UsageError("Give either --markdown or --json, not both.")
    options = inputs.trial_options(flags)
    with trial_progress() as progress, output.agent_output_to_stderr():
        found = blackbox.verify(list(runs), pattern=pattern, progress=progress, **options)
    if as_json:
        output.print_json(found.to_json())
    elif markdown:
        click.echo(verification_as_markdown(found.to_json()), nl=False)
    else:
        print_verification(found.to_json())
        if not found.finished:
            output.print_line(TRIALS_ARE_KEPT)
        broken = [one for one in found.passing if one.run in found.regressions and not one.pin]
        if broken:
            output.print_hint("See how", f"blackbox diff {broken[0].run} {broken[0].repaired.runs[0]}")
        elif found.repaired.runs:
            output.print_hint("See a trial", f"blackbox diff {found.run} {found.repaired.runs[0]}")
    if not found.ok:
        sys.exit(1)
