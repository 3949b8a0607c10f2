import sys
from typing import Any

import click

import blackbox
from blackbox_cli import hints, inputs, output
from blackbox_cli.render.progress import trial_progress
from blackbox_cli.render.proof import print_diagnosis


@click.command("diagnose")
@click.argument("run")
@click.option("--rank-only", is_flag=True, help="Only rank the steps. Nothing is re-run, and no check is needed.")
@click.option("--repair-model", metavar="MODEL", help="Ask this model for repairs, instead of the one in models.yaml.")
@click.option("--model", metavar="MODEL", help="For an imported run: the model that continues it.")
@inputs.trial_flags
@output.json_option
def command(run: str, rank_only: bool, repair_model: str | None, as_json: bool, **flags: Any) -> None:
    """Find the line or the step that caused RUN to fail, and confirm its repair against a control.

    Ctrl-C keeps the trials, and the same command continues. Exit 1 if no cause is proven.

    \b
    Example:
      blackbox diagnose last
      blackbox diagnose 7c1e --contains '$129' --max-cost 1
    """
    failed = blackbox.load(run)
    options = inputs.trial_options(flags)
    with trial_progress() as progress, output.agent_output_to_stderr():
        diagnosis = blackbox.diagnose(
            failed, rank_only=rank_only, repair_model=repair_model, progress=progress, **options
        )
    if as_json:
        output.print_json(diagnosis.to_json())
    else:
        print_diagnosis(diagnosis.to_json(), rank_only=rank_only)
        if any(cause.source for cause in diagnosis.causes):
            output.print_hint("Have the patch written and verified", hints.next_command("fix", failed.id))
        if diagnosis.suspects:
            steps = diagnosis.cause_steps or [diagnosis.suspects[0].step]
            output.print_hint("See the step", f"blackbox show {failed.id} {steps[0]}")
    if not (diagnosis.causes or rank_only):
        sys.exit(1)
