import dataclasses

import click

import blackbox
from blackbox.causes import FailureFingerprint, look_alikes
from blackbox.trace import UsageError, brief
from blackbox_cli import output
from blackbox_cli.render.reports import print_repairs
from blackbox_cli.tables import print_table

_MAX_LISTED = 20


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
    matches = look_alikes(trace)
    if as_json:
        listed = [
            {"id": match.run.id, "name": match.run.name, "similarity": match.similarity, "repairs": match.repairs}
            for match in matches
        ]
        is_new = not any(match.run.started_at < trace.started_at for match in matches)
        fingerprint = dataclasses.asdict(FailureFingerprint.of(trace))
        output.print_json({"run": trace.id, "fingerprint": fingerprint, "new": is_new, "similar": listed})
        return
    if not matches:
        reason = f": no other run of {brief(trace.name, 40)} has failed like this."
        output.print_line(("A new kind of failure", "bold yellow"), reason)
        return
    rows: list[list[output.Part]] = [
        [
            (match.run.id, "cyan"),
            (output.format_age(match.run.started_at), "dim"),
            f"{match.similarity:.0%}",
            brief(match.run.error or match.run.plain_output, 200),
        ]
        for match in matches[:_MAX_LISTED]
    ]
    print_table(["run", "started", "alike", "output"], rows)
    if len(matches) > _MAX_LISTED:
        output.print_line((f"and {len(matches) - _MAX_LISTED} more, which --json lists", "dim"))
    if repairs := next((match.repairs for match in matches if match.repairs), None):
        print_repairs(repairs)
        output.print_hint("This tries it first", f"blackbox diagnose {trace.id}")
    output.print_hint("To try one fix on all of them", f"blackbox fleet {trace.id} --rule TEXT")
