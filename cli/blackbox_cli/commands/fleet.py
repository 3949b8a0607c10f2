import sys
from typing import Any

import click

import blackbox
from blackbox_cli import inputs, output
from blackbox_cli.render.progress import trial_progress
from blackbox_cli.render.reports import print_fleet_test


@click.command("fleet")
@click.argument("run")
@click.option("--rule", metavar="TEXT", help="The fix: add this to the system prompt. May be @file.")
@click.option(
    "--model", metavar="MODEL", help="The fix: use this model. With --rule, the model that continues an imported run."
)
@click.option(
    "--sample", type=int, default=30, show_default=True, metavar="N", help="How many passing runs to try it on."
)
@click.option(
    "--margin", type=float, default=0.1, show_default=True, help="How far the pass rate of the passing runs may fall."
)
@inputs.trial_flags
@output.json_option
def command(run: str, rule: str | None, sample: int, margin: float, as_json: bool, **flags: Any) -> None:
    """Try one fix on RUN, on the failures like it, and on passing runs, each against a control.

    With no fix given, the repair model proposes a rule. Exit 1 unless it is approved.

    \b
    Example:
      blackbox fleet last --rule "Check the policy's date before you rely on it."
      blackbox fleet 7c1e --model gpt-6.1-terra --max-cost 5
    """
    trace = blackbox.load(run)
    # --model is the fix, except beside --rule for an import, where it stays among the re-run's options.
    use_model = None
    if rule is None or not trace.imported:
        use_model = flags.pop("model")
    options = inputs.trial_options(flags)
    if rule:
        rule = inputs.text_value(rule)
    with trial_progress() as progress, output.agent_output_to_stderr():
        report = blackbox.fleet(
            trace, rule=rule, use_model=use_model, sample=sample, margin=margin, progress=progress, **options
        )
    if as_json:
        output.print_json(report.to_json())
    else:
        print_fleet_test(report.to_json())
    if report.verdict != "approve":
        sys.exit(1)
