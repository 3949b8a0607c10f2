import click

from blackbox.store import Store
from blackbox.trace import Trace
from blackbox_cli import output
from blackbox_cli.render.guardian import print_incident
from blackbox_cli.render.proof import print_stored_findings
from blackbox_cli.render.run import print_run, print_whole_step

_MAX_LISTED = 10


@click.command("show")
@click.argument("run")
@click.argument("step", type=int, required=False)
@output.json_option
def command(run: str, step: int | None, as_json: bool) -> None:
    """Read a run as a story: each step's new input, its output, links, time and cost. With STEP, all of that step.

    \b
    Example:
      blackbox show last
      blackbox show 7c1e 4
    """
    store = Store()
    trace = store.load(run)
    if step is None and as_json:
        from blackbox.evidence import with_staleness

        output.print_json(with_staleness(trace))
    elif step is None:
        _print_run_and_findings(store, trace)
    elif as_json:
        output.print_json(trace.step(step).to_json())
    else:
        print_whole_step(trace, trace.step(step))


def _print_run_and_findings(store: Store, trace: Trace) -> None:
    with output.buffered():
        print_run(trace)
    for fork in reversed(store.runs(parent=trace.id, limit=_MAX_LISTED)):
        where = (f" at step {fork.forked_at}: ", "dim")
        output.print_line(("Fork ", "dim"), (fork.id, "cyan"), where, output.outcome_label(fork))
    for incident in trace.incidents[-_MAX_LISTED:]:
        print_incident(incident)
    print_stored_findings(trace)
    if trace.passed is False and trace.steps and not trace.annotation("diagnosis"):
        output.print_hint("Find the cause", f"blackbox diagnose {trace.id}")
