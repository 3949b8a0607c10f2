import click

from blackbox.causes import group_failures
from blackbox.store import Store
from blackbox.trace import brief, count, parse_time
from blackbox_cli import output
from blackbox_cli.render.reports import print_repairs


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
    groups = group_failures(Store(), name, parse_time(new_since))
    if as_json:
        output.print_json([pattern.to_json() for pattern in groups])
        return
    if not groups:
        output.print_line("No run has failed.")
    for pattern in groups:
        fingerprint = pattern.fingerprint
        title: list[output.Part] = [
            (count(len(pattern.runs), "failure"), "bold"),
            f" of {brief(fingerprint.agent, 40)}",
            (f", last {output.format_age(pattern.last_seen)}", "dim"),
        ]
        if pattern.new:
            title.append(("  new", "bold yellow"))
        output.print_line(*title)
        facts = {
            "id": pattern.id,
            "cause": fingerprint.cause,
            "error": fingerprint.error,
            "tools": " → ".join(fingerprint.tools),
            "runs": " ".join(pattern.runs[:5]),
        }
        for label, text in facts.items():
            if text:
                output.print_line((f"  {label:<7}", "dim"), brief(text, 150))
        print_repairs(pattern.repairs)
        output.print_line()
