import os
import sys
from pathlib import Path
from typing import Any

import click

import blackbox
from blackbox.causes import TrialLimits
from blackbox.fixing import fix_as_markdown
from blackbox.regression import PinSuite
from blackbox.trace import BlackboxError, UsageError
from blackbox_cli import hints, inputs, output
from blackbox_cli.render.fix import print_fix
from blackbox_cli.render.progress import trial_progress


@click.command("fix")
@click.argument("run")
@click.option("--apply", is_flag=True, help="Write the patch into your files. Without it, nothing there changes.")
@click.option("--pin/--no-pin", default=None, help="With --apply: pin the run as fixed. A terminal is asked.")
@click.option("--diff", "only_diff", is_flag=True, help="Print nothing but the patch, for a file or `git apply`.")
@click.option("--markdown", is_flag=True, help="Print a summary for a pull request.")
@click.option("--repair-model", metavar="MODEL", help="Ask this model for patches, instead of the one in models.yaml.")
@inputs.trial_flags
@output.json_option
def command(
    run: str,
    apply: bool,
    pin: bool | None,
    only_diff: bool,
    markdown: bool,
    repair_model: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Find the cause of RUN, write the smallest patch for it, and verify that on a private copy of your files.

    Ctrl-C keeps the trials, and the same command continues. Exit 1 unless a patch is proven and breaks no passing run,
    or if --apply was refused.

    \b
    Example:
      blackbox fix last
      blackbox fix last --apply --pin
      blackbox fix 7c1e --max-cost 1 --diff > fix.patch
    """
    if only_diff + markdown + as_json > 1:
        raise UsageError("Give only one of --diff, --markdown and --json.")
    if pin and not apply:
        raise UsageError("--pin goes with --apply. To only pin the run: blackbox ci pin RUN")
    options = inputs.trial_options(flags)
    with trial_progress() as progress, output.agent_output_to_stderr():
        fix = blackbox.fix(run, apply=apply, repair_model=repair_model, progress=progress, **options)
    is_report = not (only_diff or markdown or as_json)
    if is_report:
        print_fix(fix.to_json())
    elif markdown:
        click.echo(fix_as_markdown(fix.to_json()).encode(errors="replace"), nl=False)
    elif only_diff:
        click.echo((fix.patch or "").encode(errors="surrogateescape"), nl=False)
    if not (is_report or as_json) and (problem := fix.stopped or fix.refused):
        output.print_note(f"{'Not applied' if fix.patch else 'No patch is proven'}: {problem}.", err=True)

    if fix.applied and pin is None and is_report and sys.stdin.isatty() and sys.stdout.isatty():
        pin = click.confirm("Pin the run, so that `blackbox ci run` guards the fix?", default=True)
    pinned = _pin(_fixed_run(fix.to_json()), flags) if fix.applied and pin else None
    if as_json:
        output.print_json(fix.to_json() | {"pin": pinned and str(pinned)})
    elif is_report and pinned:
        output.print_line("Pinned ", os.path.relpath(pinned))
        output.print_hint("Check it", hints.check_pins([pinned]))
    elif is_report and fix.applied and pin is None:
        output.print_hint("Guard the fix", hints.next_command("ci pin", _fixed_run(fix.to_json())))
    elif is_report and fix.patch and not apply:
        output.print_hint("Apply it", hints.next_command("fix", fix.run, "--apply"))
    if not fix.patch or fix.refused:
        sys.exit(1)


def _fixed_run(fix: dict[str, Any]) -> str:
    """Return a trial that passed with the patch. The failed run itself no longer replays, and would fail as a pin."""
    trials: list[str] = fix["verification"]["repaired"]["runs"]
    return next(run for run in trials if blackbox.load(run).passed)


def _pin(run: str, flags: dict[str, Any]) -> Path | None:
    """Pin the run and return the file. The patch is applied by now, so a failure here is only a note."""
    try:
        with output.agent_output_to_stderr():
            suite = PinSuite(None, inputs.rerun_options(flags), TrialLimits())
            ((pin, _),) = suite.pin([run], 0)
    except BlackboxError as error:
        output.print_note(f"The run was not pinned. {error}", err=True)
        return None
    for note in suite.notes:
        output.print_note(note, err=True)
    return pin.path
