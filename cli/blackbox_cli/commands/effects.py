from pathlib import Path
from typing import Any

import click

from blackbox.config.settings import EFFECTS, load_settings, save_effect
from blackbox.engine.effects import effect_of
from blackbox.store import Store
from blackbox.store.store import FOLDER
from blackbox.trace.errors import UsageError
from blackbox_cli import output

_MEANING = {"read": "executed", "local": "executed", "write": "held unless allowed", "money": "always held"}


@click.command("effects")
@click.argument("correction", nargs=-1, metavar="[TOOL read|local|write|money]")
@output.json_option
def command(correction: tuple[str, ...], as_json: bool) -> None:
    """List the recorded tools and what a re-run may do with each. With a tool and an effect, correct a guess.

    Corrections are saved in blackbox.toml. An effect declared in the code, with @blackbox.tool(effect=...), beats both.

    \b
    Example:
      blackbox effects
      blackbox effects run_query read
    """
    store = Store()
    tools = store.tools()
    if correction:
        name, effect = _parse(correction)
        if tools.get(name, {}).get("basis") == "declared":
            raise UsageError(
                f"`{name}` is declared `{tools[name]['effect']}` in the code, which wins. Change it there."
            )
        path = save_effect(
            name,
            effect,
            store.folder.parent
            if store.folder.name == FOLDER and store.folder.parent in Path.cwd().parents
            else Path.cwd(),
        )
        if not as_json:
            output.line(f"Saved in {path}: `{name}` is `{effect}`.")
            if name not in tools:
                output.line(("Note: ", "yellow"), "no recorded run has called a tool of that name.")
            return
    rows = _rows(tools)
    if as_json:
        output.emit(rows)
    elif not rows:
        output.line("No recorded run has called a tool yet.")
    else:
        cells: list[list[output.Part]] = [
            [r["name"], r["effect"], (r["basis"], "yellow" * r["guessed"]), str(r["calls"]), _MEANING[r["effect"]]]
            for r in rows
        ]
        output.table(["tool", "effect", "basis", "calls", "a new call in a re-run is"], cells)
        if any(row["guessed"] for row in rows):
            output.hint("To correct a guess", "blackbox effects TOOL read|local|write|money")


def _parse(words: tuple[str, ...]) -> tuple[str, str]:
    parts = words[0].rsplit("=", 1) if len(words) == 1 else list(words)
    if len(parts) != 2 or parts[1] not in EFFECTS:
        raise UsageError(f"Give a tool and one of {', '.join(EFFECTS)}, as in: blackbox effects run_query read")
    return parts[0], parts[1]


def _rows(tools: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    settings, rows = load_settings(), []
    for name in sorted({*tools, *settings.effects}):
        seen = tools.get(name, {})
        declared = seen["effect"] if seen.get("basis") == "declared" else None
        effect, basis = effect_of(name, declared, settings, seen["effect"] if seen.get("basis") == "hinted" else None)
        guessed = basis == "guessed"
        rows.append({"name": name, "effect": effect, "guessed": guessed, "basis": basis, "calls": seen.get("calls", 0)})
    return rows
