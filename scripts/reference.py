"""Write docs/commands.md anew from the commands themselves, below its heading "Reference"."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from blackbox_cli import inputs
from blackbox_cli.main import cli
from blackbox_cli.overview import COMMANDS

PAGE = Path(__file__).parents[1] / "docs" / "commands.md"
HEADING = "## Reference\n"
SHARED = {"Trial flags": inputs.trial_flags, "Re-run flags": inputs.rerun_flags, "Change flags": inputs.change_flags}


def rows(command: click.Command) -> list[str]:
    records = (one.get_help_record(click.Context(command)) for one in command.params if isinstance(one, click.Option))
    escaped = ([" ".join(text.replace("|", "\\|").split()) for text in record] for record in records if record)
    return [f"| `{flag}` | {meaning} |" for flag, meaning in escaped if flag != "--json"]


def shared(name: str) -> list[str]:
    return rows(click.command()(SHARED[name](lambda: None)))


def table(lines: list[str], without: dict[str, list[str]]) -> str:
    also = []
    for name, common in without.items():
        if set(common) <= set(lines):
            lines = [line for line in lines if line not in common]
            also.append(f"[{name.lower()}](#{name.lower().replace(' ', '-')})")
    parts = ["\n".join(["| flag | |", "|---|---|", *lines])] * bool(lines)
    return "\n\n".join(parts + [f"It also takes the {' and the '.join(also)}."] * bool(also))


def section(path: str, command: click.Command) -> Iterator[str]:
    about, _, example = inspect.cleandoc(command.help or "").replace("\b\n", "").partition("Example:\n")
    usage = " ".join(command.collect_usage_pieces(click.Context(command))).replace("[OPTIONS]", "").split()
    yield f"### `{' '.join([path, *usage])}`\n\n{about.strip()}"
    yield table(rows(command), {name: shared(name) for name in SHARED})
    yield "```sh\n" + "\n".join(line.strip() for line in example.splitlines()) + "\n```"
    for name, inner in getattr(command, "commands", {}).items():
        yield from section(f"{path} {name}", inner)


def page() -> str:
    parts = [PAGE.read_text().partition(HEADING)[0] + HEADING, "`make docs` writes the rest of this page."]
    parts += ["\n".join(f"- {title}: `{'`, `'.join(names)}`" for title, names in COMMANDS.items())]
    for name in (name for names in COMMANDS.values() for name in names):
        parts += section(name, cli.get_command(click.Context(cli), name))
    for name in SHARED:
        parts += [
            f"### {name}",
            table(shared(name), {"Re-run flags": shared("Re-run flags")} if "Trial" in name else {}),
        ]
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


if __name__ == "__main__":
    if "--print" in sys.argv:
        print(page(), end="")
    else:
        PAGE.write_text(page())
