import sys
from typing import Any

import click

import blackbox
from blackbox.trace import UsageError
from blackbox_cli import inputs, output
from blackbox_cli.render.progress import TRIALS_ARE_KEPT, trial_progress
from blackbox_cli.render.proof import print_proof


@click.command("prove")
@click.argument("run")
@click.argument("step", type=int, required=False)
@click.option(
    "--alert", metavar="ID|RULE", help="Pass if this alert is not raised. STEP and the change default to its source."
)
@inputs.change_flags
@inputs.trial_flags
@output.json_option
def command(run: str, step: int | None, alert: str | None, as_json: bool, **flags: Any) -> None:
    """Test whether a change at STEP makes RUN pass more often than a control that leaves the step as it was.

    Trials stop as soon as the answer is clear either way. Ctrl-C keeps them, and the same command continues. Exit 1
    unless the repair is proven.

    \b
    Example:
      blackbox prove last 4 --result '{"return_days": 30}' --contains '$129'
      blackbox prove 7c1e 3 --model gpt-6.1-terra --check 'grep -q umbrella' --max-cost 2
      blackbox prove last --alert injection
    """
    failed = blackbox.load(run)
    options = inputs.trial_options(flags)
    change = None
    if alert is not None:
        from blackbox.guardian import AlertQuestion

        if inputs.has_criteria(options):
            raise UsageError("With --alert, the alert is the check. Leave the other one out.")
        question = AlertQuestion.about(failed, alert)
        options |= {"check": question.check, "stubs": question.stubs | options["stubs"]}
        if step is None:
            step = question.source
        if not inputs.given_change_flags(flags):
            change = question.without_it(step)
    if step is None:
        raise UsageError("Give the STEP to change, or --alert.")
    if change is None:
        change = inputs.change_from(flags, failed.step(step), imported=failed.imported)
    with trial_progress() as progress, output.agent_output_to_stderr():
        proof = blackbox.prove(failed, step, change, progress=progress, **options)
    if as_json:
        output.print_json(proof.to_json())
    else:
        print_proof(proof.to_json())
        if not proof.finished:
            output.print_line(TRIALS_ARE_KEPT)
        if proof.repaired.runs:
            output.print_hint("See a trial", f"blackbox diff {failed.id} {proof.repaired.runs[0]}")
    if proof.verdict != "proven":
        sys.exit(1)
