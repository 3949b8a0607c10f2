import click

from blackbox.store import Store
from blackbox_cli import output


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
    if as_json:
        from blackbox.evidence.claims import with_staleness

        output.emit(with_staleness(trace) if step is None else trace.step(step).to_json())
        return
    from blackbox_cli import supervision
    from blackbox_cli.render import proof as findings
    from blackbox_cli.render import run as story

    if step is not None:
        story.detail(trace, trace.step(step))
        return
    with output.at_once():
        story.tell(trace)
    for fork in reversed(store.runs(parent=trace.id, limit=10)):
        output.line(("Fork ", "dim"), (fork.id, "cyan"), (f" at step {fork.forked_at}: ", "dim"), output.outcome(fork))
    for incident in trace.incidents[-10:]:
        supervision.incident(incident)
    findings.stored(trace)
    if trace.passed is False and trace.steps and not trace.annotation("diagnosis"):
        output.hint("Find the cause", f"blackbox diagnose {trace.id}")
