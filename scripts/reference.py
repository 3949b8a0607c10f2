"""Write docs/commands.md anew from the commands themselves, below its heading "Reference"."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from blackbox_cli import inputs
from blackbox_cli.main import cli
from blackbox_cli.overview import COMMANDS

PAGE = Path(__file__).parents[1] / "docs" / "commands.md"
HEADING = "## Reference\n"
SHARED = {"Trial flags": inputs.trial_flags, "Re-run flags": inputs.rerun_flags, "Change flags": inputs.change_flags}


def rows(command: click.Command) -> list[str]:
    """Return a table row for each of the command's flags, apart from the `--json` that all have."""
    found = []
    for parameter in command.params:
        record = parameter.get_help_record(click.Context(command))
        if isinstance(parameter, click.Option) and record and record[0] != "--json":
            flag, meaning = (" ".join(text.replace("|", "\\|").split()) for text in record)
            found.append(f"| `{flag}` | {meaning} |")
    return found


def shared_rows(name: str) -> list[str]:
    return rows(click.command()(SHARED[name](lambda: None)))


def link(text: str, heading: str) -> str:
    anchor = re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
    return f"[{text}](#{anchor})"


def flags(lines: list[str], groups: Iterable[str]) -> Iterator[str]:
    """Yield a table of these rows, with a link in place of each of the shared groups that they hold whole."""
    links = []
    for name in groups:
        common = shared_rows(name)
        if set(common) <= set(lines):
            lines = [line for line in lines if line not in common]
            links.append(link(name.lower(), name))
    if lines:
        yield "\n".join(["| flag | meaning |", "|---|---|", *lines])
    if links:
        yield f"It takes the {' and the '.join(links)}."


def usage(path: str, command: click.Command) -> str:
    pieces = " ".join(command.collect_usage_pieces(click.Context(command))).replace("[OPTIONS]", "")
    return " ".join([path, *pieces.split()])


def section(path: str, command: click.Command) -> Iterator[str]:
    about, _, example = inspect.cleandoc(command.help or "").replace("\b\n", "").partition("Example:\n")
    yield f"### `{usage(path, command)}`"
    yield "\n".join(["```sh", *(line.strip() for line in example.splitlines()), "```"])
    yield about.strip()
    yield from flags(rows(command), SHARED)
    for name, inner in getattr(command, "commands", {}).items():
        yield from section(f"{path} {name}", inner)


def page() -> str:
    commands = {name: cli.get_command(click.Context(cli), name) for names in COMMANDS.values() for name in names}
    parts = [PAGE.read_text().partition(HEADING)[0] + HEADING, "`make docs` writes the rest of this page."]
    for title, summaries in COMMANDS.items():
        lines = [f"| {link(f'`{name}`', usage(name, commands[name]))} | {text} |" for name, text in summaries.items()]
        parts.append("\n".join([f"| {title} | |", "|---|---|", *lines]))
    for name, command in commands.items():
        parts += section(name, command)
    for name in SHARED:
        parts += [f"### {name}", *flags(shared_rows(name), [other for other in SHARED if other != name])]
    return "\n\n".join(part.strip() for part in parts) + "\n"


if __name__ == "__main__":
    if "--print" in sys.argv:
        print(page(), end="")
    else:
        PAGE.write_text(page())
