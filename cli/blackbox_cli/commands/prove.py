import sys
from typing import Any

import click

import blackbox
from blackbox.trace.errors import UsageError
from blackbox_cli import inputs, output
from blackbox_cli.render import proof as findings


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
      blackbox prove 7c1e 3 --model gpt-5 --check 'grep -q umbrella' --max-cost 2
      blackbox prove last --alert injection
    """
    failed, options = blackbox.load(run), inputs.trial_options(flags)
    change = None
    if alert is not None:
        from blackbox.guardian.forensics import Question

        if any(options.get(name) is not None for name in ("check", "expected", "contains")):
            raise UsageError("With --alert, the alert is the check. Leave the other one out.")
        question = Question.about(failed, alert)
        step = question.source if step is None else step
        options |= {"check": question.check, "stubs": question.stubs | options["stubs"]}
        change = None if inputs.changes(flags) else question.without_it(step)
    if step is None:
        raise UsageError("Give the STEP to change, or --alert.")
    change = change or inputs.change_from(flags, failed.step(step), imported=failed.imported)
    with findings.watched() as progress, output.agent_output_aside():
        proof = blackbox.prove(failed, step, change, progress=progress, **options)
    if as_json:
        output.emit(proof.to_json())
    else:
        findings.proof(proof.to_json())
        if not proof.finished:
            output.line("The trials so far are kept. The same command continues from them.")
        if proof.repaired.runs:
            output.hint("See a trial", f"blackbox diff {failed.id} {proof.repaired.runs[0]}")
    sys.exit(0 if proof.verdict == "proven" else 1)
