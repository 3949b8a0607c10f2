import sys
from typing import Any

import click

import blackbox
from blackbox.trace.run import Trace
from blackbox.trace.text import count
from blackbox_cli import inputs, output
from blackbox_cli.render import run as story


@click.command("replay")
@click.argument("run")
@click.option("--model", metavar="MODEL", help="For an import: the live model that carries it on.")
@inputs.rerun_flags
@output.json_option
def command(run: str, as_json: bool, **flags: Any) -> None:
    """Run today's code on a recording, with no live call, no key and no outside effect. Exit 1 if it diverges.

    \b
    Example:
      blackbox replay last
      blackbox replay 7c1e --agent support.bot:answer
    """
    recording, options = blackbox.load(run), inputs.rerun_options(flags)
    try:
        with output.agent_output_aside():
            replayed = blackbox.replay(recording, **options)
    except blackbox.Divergence as divergence:
        if as_json:
            head = {"id": recording.id, "name": recording.name, "status": "diverged", "error": str(divergence)}
            output.emit(head | {"step": divergence.step, "live_model_calls": 0, "divergence": divergence.to_json()})
        else:
            first, *rest = str(divergence).split("\n")
            output.line((first, "bold red"))
            for line in rest:
                output.line((line, {"recorded:": "red", "now:": "green"}.get((line.split() or [""])[0], "")))
        sys.exit(1)
    if as_json:
        output.emit(replayed.to_json() | {"replay_of": recording.id})
    else:
        report(recording, replayed)
        if any(options.get(name) is not None for name in ("check", "expected", "contains")):
            output.line("By the check that you gave: ", output.outcome(replayed))


def report(recording: Trace, replayed: Trace) -> None:
    calls = count(replayed.live_model_calls, "live model call")
    served = sum(step.source == "recorded" for step in replayed.steps)
    local = f", {len(replayed.steps) - served} executed to rebuild state" * (served < len(replayed.steps))
    told = f" exactly: {count(served, 'step')} served{local}, {calls}."
    output.line(("Replayed ", "bold green"), (recording.id, "cyan"), told)
    story.ending(replayed)
    if not recording.steps:
        output.hint("It recorded no calls, so only its output was compared", f"blackbox doctor {recording.id}")
