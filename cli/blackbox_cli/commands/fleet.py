import sys
from typing import Any

import click

import blackbox
from blackbox_cli import inputs, output
from blackbox_cli.render import proof as findings
from blackbox_cli.render import reports as surveys


@click.command("fleet")
@click.argument("run")
@click.option("--rule", metavar="TEXT", help="The fix: add this to the system prompt. May be @file.")
@click.option(
    "--model", metavar="MODEL", help="The fix: use this model. Beside --rule, the one that carries an import on."
)
@click.option(
    "--sample", type=int, default=30, show_default=True, metavar="N", help="How many passing runs to try it on."
)
@click.option("--margin", type=float, default=0.1, show_default=True, help="The most that those may lose in pass rate.")
@inputs.trial_flags
@output.json_option
def command(run: str, rule: str | None, sample: int, margin: float, as_json: bool, **flags: Any) -> None:
    """Try one fix on RUN, on the failures like it, and on passing runs, each against a control.

    With no fix given, the repair model proposes a rule. Exit 1 unless it is approved.

    \b
    Example:
      blackbox fleet last --rule "Check the policy's date before you rely on it."
      blackbox fleet 7c1e --model gpt-5 --max-cost 5
    """
    trace = blackbox.load(run)
    model = None if trace.imported and rule is not None else flags.pop("model")
    options, rule = inputs.trial_options(flags), rule and inputs.text_value(rule)
    with findings.watched() as progress, output.agent_output_aside():
        report = blackbox.fleet(
            trace, rule=rule, use_model=model, sample=sample, margin=margin, progress=progress, **options
        )
    (output.emit if as_json else surveys.fleet)(report.to_json())
    sys.exit(0 if report.verdict == "approve" else 1)
