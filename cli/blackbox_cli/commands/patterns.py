import click

from blackbox.causes.similar import patterns
from blackbox.store import Store
from blackbox.trace.text import brief, count
from blackbox.trace.times import moment
from blackbox_cli import output
from blackbox_cli.render import reports as surveys


@click.command("patterns")
@click.option("--name", help="Only runs of this name.")
@click.option("--new-since", default="1d", show_default=True, metavar="TIME", help="Flag kinds first seen since then.")
@output.json_option
def command(name: str | None, new_since: str, as_json: bool) -> None:
    """Group the latest 1,000 failures by agent, cause, the shape of their error and the tools that they called.

    \b
    Example:
      blackbox patterns --new-since 2h
    """
    found = patterns(Store(), name, moment(new_since))
    if as_json:
        output.emit([pattern.to_json() for pattern in found])
        return
    if not found:
        output.line("No run has failed.")
    for pattern in found:
        mark = pattern.fingerprint
        title = (count(len(pattern.runs), "failure"), "bold")
        output.line(
            title,
            f" of {brief(mark.agent, 40)}",
            (f", last {output.ago(pattern.last_seen)}", "dim"),
            ("  new" * pattern.new, "bold yellow"),
        )
        shown = {
            "cause": mark.cause,
            "error": mark.error,
            "tools": " → ".join(mark.tools),
            "runs": " ".join(pattern.runs[:5]),
        }
        for label, text in shown.items():
            if text:
                output.line((f"  {label:<7}", "dim"), brief(text, 150))
        surveys.repairs(pattern.repairs)
        output.line()
