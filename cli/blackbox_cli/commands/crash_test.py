import sys
from typing import Any

import click

import blackbox
from blackbox.regression.faults import KINDS
from blackbox_cli import inputs, output
from blackbox_cli.render import proof as findings
from blackbox_cli.render import reports as surveys


@click.command("crash-test")
@click.argument("run")
@click.option("--step", "steps", type=int, multiple=True, metavar="N", help="Only this step.")
@click.option(
    "--fault", "faults", type=click.Choice(KINDS), multiple=True, metavar="KIND", help=f"Only: {', '.join(KINDS)}."
)
@click.option(
    "--fail-under", type=click.FloatRange(0, 100), metavar="SCORE", help="Exit 1 below this score, as 80 or 0.8."
)
@click.option("--model", metavar="MODEL", help="For an import: the live model that carries it on.")
@inputs.trial_flags
@output.json_option
def command(
    run: str, steps: tuple[int, ...], faults: tuple[str, ...], fail_under: float | None, as_json: bool, **flags: Any
) -> None:
    """Plant faults in a passing run, one step at a time, and grade how the agent takes each.

    The score is the percentage of faults that it survived or owned up to. No write or payment is executed.

    \b
    Example:
      blackbox crash-test last --fail-under 80
      blackbox crash-test 7c1e --step 2 --fault timeout
    """
    trace, options = blackbox.load(run), inputs.trial_options(flags)
    with findings.watched() as progress, output.agent_output_aside():
        report = blackbox.crash_test(trace, steps=steps, faults=faults, progress=progress, **options)
    (output.emit if as_json else surveys.crash_test)(report.to_json())
    if fail_under is not None:
        least = fail_under * 100 if fail_under <= 1 else fail_under
        sys.exit(1 if report.stopped or report.score is None or report.score < least else 0)
