import sys
from typing import Any

import click

import blackbox
from blackbox_cli import hints, inputs, output
from blackbox_cli.render.run import print_divergence, print_replay


@click.command("replay")
@click.argument("run")
@click.option("--model", metavar="MODEL", help="For an imported run: the model that continues it.")
@inputs.rerun_flags
@inputs.pdb_flag
@output.json_option
def command(run: str, as_json: bool, **flags: Any) -> None:
    """Run today's code again, and answer each of its calls from the recording. This needs no key.

    Exit 1 if the code no longer makes the same calls or gives the same output.

    \b
    Example:
      blackbox replay last
      blackbox replay 7c1e --as-recorded
      blackbox replay 7c1e --agent support.bot:answer
    """
    recording = blackbox.load(run)
    options = inputs.rerun_options(flags)
    try:
        with output.agent_output_to_stderr():
            replayed = blackbox.replay(recording, **options)
    except blackbox.Divergence as divergence:
        if as_json:
            head = {"id": recording.id, "name": recording.name, "status": "diverged", "error": str(divergence)}
            output.print_json(
                head | {"step": divergence.step, "live_model_calls": 0, "divergence": divergence.to_json()}
            )
        else:
            print_divergence(divergence)
        sys.exit(1)
    stopped_short = replayed.status == "held" and recording.status != "held"
    if as_json:
        output.print_json(replayed.to_json() | {"replay_of": recording.id})
    elif stopped_short:
        output.print_line(hints.with_flags(f"The replay of {recording.id} did not reach the end. {replayed.error}"))
    else:
        print_replay(recording, replayed)
        if inputs.has_criteria(options):
            output.print_line("By the check that you gave: ", output.outcome_label(replayed))
    if stopped_short:
        sys.exit(1)
