import dataclasses

import click

import blackbox
from blackbox.causes.similar import Fingerprint, look_alikes
from blackbox.trace.errors import UsageError
from blackbox.trace.text import brief
from blackbox_cli import output
from blackbox_cli.render import reports as surveys


@click.command("similar")
@click.argument("run")
@output.json_option
def command(run: str, as_json: bool) -> None:
    """List the failures that look like RUN, with any repair that was proven on one of them.

    \b
    Example:
      blackbox similar last
    """
    trace = blackbox.load(run)
    if trace.passed:
        raise UsageError(f"Run {trace.id} passed, so no failure is like it. See the failures with: blackbox patterns")
    found = look_alikes(trace)
    if as_json:
        listed = [
            {"id": one.run.id, "name": one.run.name, "similarity": one.similarity, "repairs": one.repairs}
            for one in found
        ]
        new = not any(one.run.started_at < trace.started_at for one in found)
        output.emit(
            {"run": trace.id, "fingerprint": dataclasses.asdict(Fingerprint.of(trace)), "new": new, "similar": listed}
        )
        return
    if not found:
        output.line(
            ("A new kind of failure", "bold yellow"), f": no other run of {brief(trace.name, 40)} has failed like this."
        )
        return
    rows: list[list[output.Part]] = [
        [
            (o.run.id, "cyan"),
            (output.ago(o.run.started_at), "dim"),
            f"{o.similarity:.0%}",
            brief(o.run.error or o.run.plain_output, 200),
        ]
        for o in found[:20]
    ]
    output.table(["run", "started", "alike", "output"], rows)
    if len(found) > 20:
        output.line((f"and {len(found) - 20} more, which --json lists", "dim"))
    if proven := next((one.repairs for one in found if one.repairs), None):
        surveys.repairs(proven)
        output.hint("This tries it first", f"blackbox diagnose {trace.id}")
    output.hint("To try one fix on all of them", f"blackbox fleet {trace.id} --rule TEXT")
