import click

from blackbox.causes import StepCheck, check_steps
from blackbox.store import Store
from blackbox.trace import Trace, UsageError
from blackbox_cli import output
from blackbox_cli.render.checks import print_check, print_flagged_steps, run_with_checks, step_with_check
from blackbox_cli.render.conversation import print_conversation, print_place_in_conversation
from blackbox_cli.render.guardian import print_incident
from blackbox_cli.render.proof import note_later_attempt, print_stored_findings, warn_if_stale
from blackbox_cli.render.run import print_run, print_whole_step

_MAX_LISTED = 10


@click.command("show")
@click.argument("run", required=False)
@click.argument("step", type=int, required=False)
@click.option("--session", metavar="ID", help="In place of RUN: a whole conversation, turn by turn.")
@output.json_option
def command(run: str | None, step: int | None, session: str | None, as_json: bool) -> None:
    """Read a run as a story: each step's new input, its output, links, time and cost. With STEP, all of that step.

    \b
    Example:
      blackbox show last
      blackbox show 7c1e 4
      blackbox show --session c-17
    """
    store = Store()
    if session is not None and run is None:
        _show_conversation(store, session, as_json)
        return
    if run is None or session is not None:
        raise UsageError("Give either a RUN, such as `last`, or --session ID.")
    trace = store.load(run)
    checks = check_steps(trace)
    if step is None and as_json:
        from blackbox.evidence import with_staleness

        output.print_json(run_with_checks(with_staleness(trace), checks))
    elif step is None:
        _print_run_and_findings(store, trace, checks)
    elif as_json:
        output.print_json(step_with_check(trace.step(step).to_json(), checks))
    else:
        print_whole_step(trace, trace.step(step))
        if step in checks:
            output.print_line()
            print_check(step, checks[step])


def _show_conversation(store: Store, session: str, as_json: bool) -> None:
    turns = [store.load(turn.id) for turn in reversed(store.runs(session=session))]
    if not turns:
        raise UsageError(f"No run has the session `{session}`. List the runs with: blackbox runs")
    if as_json:
        output.print_json([turn.to_json() for turn in turns])
        return
    with output.buffered():
        print_conversation(turns)


def _print_run_and_findings(store: Store, trace: Trace, checks: dict[int, StepCheck]) -> None:
    with output.buffered():
        print_run(trace)
    if trace.session is not None:
        print_place_in_conversation(trace, store.runs(session=trace.session)[::-1])
    for fork in reversed(store.runs(parent=trace.id, limit=_MAX_LISTED)):
        where = (f" at step {fork.forked_at}: ", "dim")
        output.print_line(("Fork ", "dim"), (fork.id, "cyan"), where, output.outcome_label(fork))
    print_flagged_steps(checks)
    for incident in trace.incidents[-_MAX_LISTED:]:
        print_incident(incident)
    print_stored_findings(trace)
    if (latest := trace.annotation("fix")) and latest["fix"]["verification"]:
        from blackbox_cli.render.fix import print_stored_patch

        output.print_line()
        print_stored_patch(trace, latest)
        note_later_attempt(trace, "fix")
    if latest := trace.annotation("verification"):
        from blackbox_cli.render.verification import print_verification

        output.print_line()
        print_verification(latest["verification"])
        warn_if_stale(trace, latest)
        note_later_attempt(trace, "verification")
    if trace.passed is False and trace.steps and not trace.annotation("diagnosis"):
        output.print_hint("Find the cause", f"blackbox diagnose {trace.id}")
