import sys
from typing import Any

import click

import blackbox
from blackbox.regression import FAULT_KINDS
from blackbox_cli import inputs, output
from blackbox_cli.render.progress import trial_progress
from blackbox_cli.render.reports import print_crash_test


@click.command("crash-test")
@click.argument("run")
@click.option("--step", "steps", type=int, multiple=True, metavar="N", help="Only this step.")
@click.option(
    "--fault",
    "faults",
    type=click.Choice(FAULT_KINDS),
    multiple=True,
    metavar="KIND",
    help=f"Only: {', '.join(FAULT_KINDS)}.",
)
@click.option(
    "--fail-under", type=click.FloatRange(0, 100), metavar="SCORE", help="Exit 1 below this score, as 80 or 0.8."
)
@click.option("--model", metavar="MODEL", help="For an imported run: the model that continues it.")
@inputs.trial_flags
@output.json_option
def command(
    run: str, steps: tuple[int, ...], faults: tuple[str, ...], fail_under: float | None, as_json: bool, **flags: Any
) -> None:
    """Inject faults into a passing run, one step at a time, and grade how the agent handles each.

    The score is the percentage of faults that it survived or reported. No write or payment is executed.

    \b
    Example:
      blackbox crash-test last --fail-under 80
      blackbox crash-test 7c1e --step 2 --fault timeout
    """
    trace = blackbox.load(run)
    options = inputs.trial_options(flags)
    with trial_progress() as progress, output.agent_output_to_stderr():
        report = blackbox.crash_test(trace, steps=steps, faults=faults, progress=progress, **options)
    if as_json:
        output.print_json(report.to_json())
    else:
        print_crash_test(report.to_json())
    if fail_under is None:
        return
    if fail_under <= 1:  # a fraction, and not a percentage
        fail_under *= 100
    if report.stopped or report.score is None or report.score < fail_under:
        sys.exit(1)
