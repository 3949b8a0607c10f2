import sys
from typing import Any

import click

import blackbox
from blackbox.guardian import plan_resume
from blackbox.store import Store
from blackbox.trace import Trace, UsageError
from blackbox_cli import inputs, output, supervision
from blackbox_cli.render.run import print_ending


@click.command("resume")
@click.argument("run")
@click.option("--result", metavar="JSON", help="The write that was under way did happen, and gave this.")
@click.option("--error", metavar="TEXT", help="It failed, and the agent is to get this error.")
@click.option("--rerun", is_flag=True, help="It did not happen. Make it again.")
@click.option("--step", type=int, help="Which write is meant, if several were under way.")
@click.option("--agent", metavar="MODULE:FUNCTION", help="The agent to run, if it has moved.")
@click.option("--force", is_flag=True, help="Resume even if some of its calls were not recorded, and will run again.")
@supervision.budget_flags
@output.json_option
def command(run: str, step: int | None, agent: str | None, force: bool, as_json: bool, **flags: Any) -> None:
    """Continue a crashed, stopped or held run. Its finished calls are replayed, and new ones really execute.

    A write or payment that was under way waits until you say what happened. Exit 1 unless the run then finishes.

    \b
    Example:
      blackbox resume last
      blackbox resume 7c1e --result '{"charge": "ch_19"}'
    """
    store = Store()
    trace = store.load(run)
    settle = {}
    if given := inputs.given_change_flags(flags):
        if step is None:
            step = _only_open_step(store, trace, given[0])
        chosen = trace.step(step)
        settle[chosen.number] = inputs.change_from(flags, chosen, imported=False)
    budgets = supervision.given_settings(flags)
    guardian = blackbox.Guardian(**budgets) if budgets else None
    resume_and_print(trace.id, as_json, settle=settle, agent=agent, force=force, guardian=guardian)


def _only_open_step(store: Store, trace: Trace, flag: str) -> int:
    """Return the step that waits for a person to say what happened, and refuse if there is not exactly one."""
    state = plan_resume(store, trace)
    numbers = [step.number for step in state.doubts]
    numbers += [decision["step"] for decision in state.waiting if decision["about"] == "call"]
    # An answer that has been given may be repeated, and another one is refused with what it was.
    numbers = numbers or list(state.answered)
    if not numbers:
        raise UsageError(f"No step of run {trace.id} is open. Leave out --{flag}.")
    if len(numbers) > 1:
        raise UsageError(f"Steps {output.format_numbers(numbers)} are open. Name one with --step.")
    return numbers[0]


def resume_and_print(run: str, as_json: bool, **options: Any) -> None:
    """Resume a run and print how it ended. Exit 1 unless it finished."""
    try:
        with output.agent_output_to_stderr():
            trace = blackbox.resume(run, **options)
    except blackbox.Divergence:
        trace = blackbox.load(run)
    if as_json:
        output.print_json(trace.to_json())
    else:
        output.print_line(("Run ", "bold"), (trace.id, "cyan"), "  ", output.outcome_label(trace))
        print_ending(trace)
    if trace.status != "done":
        sys.exit(1)
