import sys
from typing import Any

import click

import blackbox
from blackbox.guardian import approvals
from blackbox.store import Store
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace
from blackbox_cli import inputs, output, supervision
from blackbox_cli.render import run as story


@click.command("resume")
@click.argument("run")
@click.option("--result", metavar="JSON", help="The write that was under way did happen, and gave this.")
@click.option("--error", metavar="TEXT", help="It failed, and the agent is to get this error.")
@click.option("--rerun", is_flag=True, help="It did not happen. Make it again.")
@click.option("--step", type=int, help="Which write is meant, if several were under way.")
@click.option("--agent", metavar="M:F", help="The function to run, if it is no longer where it was.")
@click.option("--force", is_flag=True, help="Resume a program whose tools Blackbox cannot see, and so runs again.")
@supervision.limit_flags
@output.json_option
def command(run: str, step: int | None, agent: str | None, force: bool, as_json: bool, **flags: Any) -> None:
    """Carry a crashed, stopped or held run on from its recording, for real. No finished call is made again.

    A write or payment that was under way waits until you say what happened. Exit 1 unless the run then finishes.

    \b
    Example:
      blackbox resume last
      blackbox resume 7c1e --result '{"charge": "ch_19"}'
    """
    store = Store()
    trace, said = store.load(run), [name for name in ("result", "error", "rerun") if flags[name] not in (None, False)]
    settle = {}
    if said:
        now = approvals.standing(store, trace)
        open_ = [*(one.number for one in now.doubts), *(one["step"] for one in now.waiting if one["about"] == "call")]
        if step is None and len(open_) != 1:
            several = f"Steps {', '.join(map(str, open_))} are open. Name one with --step."
            raise UsageError(several if open_ else f"No step of run {trace.id} is open. Leave out --{said[0]}.")
        chosen = trace.step(open_[0] if step is None else step)
        settle[chosen.number] = inputs.change_from(flags, chosen, imported=False)
    limits = supervision.given(flags)
    carry_on(
        trace.id,
        as_json,
        settle=settle,
        agent=agent,
        force=force,
        guardian=blackbox.Guardian(**limits) if limits else None,
    )


def carry_on(run: str, as_json: bool, **options: Any) -> None:
    trace: Trace
    try:
        with output.agent_output_aside():
            trace = blackbox.resume(run, **options)
    except blackbox.Divergence:
        trace = blackbox.load(run)
    if as_json:
        output.emit(trace.to_json())
    else:
        output.line(("Run ", "bold"), (trace.id, "cyan"), "  ", output.outcome(trace))
        story.ending(trace)
    sys.exit(0 if trace.status == "done" else 1)
