import sys
from typing import Any

import click

import blackbox
from blackbox_cli import inputs, output
from blackbox_cli.render import proof as findings


@click.command("diagnose")
@click.argument("run")
@click.option("--rank-only", is_flag=True, help="Only rank the steps. Nothing is re-run, and no check is needed.")
@click.option("--repair-model", metavar="MODEL", help="Ask this model for repairs, instead of the one in models.yaml.")
@click.option("--model", metavar="MODEL", help="For an import: the live model that carries it on.")
@inputs.trial_flags
@output.json_option
def command(run: str, rank_only: bool, repair_model: str | None, as_json: bool, **flags: Any) -> None:
    """Find the step that caused RUN to fail: rank the steps, try repairs, and confirm one against a control.

    Ctrl-C keeps the trials, and the same command continues. Exit 1 if no cause is proven.

    \b
    Example:
      blackbox diagnose last
      blackbox diagnose 7c1e --contains '$129' --max-cost 1
    """
    failed, options = blackbox.load(run), inputs.trial_options(flags)
    with findings.watched() as progress, output.agent_output_aside():
        found = blackbox.diagnose(failed, rank_only=rank_only, repair_model=repair_model, progress=progress, **options)
    if as_json:
        output.emit(found.to_json())
    else:
        findings.diagnosis(found.to_json(), ranking=rank_only)
        if found.suspects:
            output.hint(
                "See the step", f"blackbox show {failed.id} {(found.cause_steps or [found.suspects[0].step])[0]}"
            )
    sys.exit(0 if found.causes or rank_only else 1)
