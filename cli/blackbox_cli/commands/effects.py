from pathlib import Path
from typing import Any

import click

from blackbox.config import EFFECTS, load_settings, save_effect
from blackbox.engine import effect_of
from blackbox.store import STORE_FOLDER, Store
from blackbox.trace import UsageError
from blackbox_cli import output
from blackbox_cli.tables import print_table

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
        name, effect = _parse_correction(correction)
        if declared := _recorded_effect(tools.get(name, {}), "declared"):
            raise UsageError(f"`{name}` is declared `{declared}` in the code, which wins. Change it there.")
        path = save_effect(name, effect, _settings_folder(store))
        if not as_json:
            output.print_line(f"Saved in {path}: `{name}` is `{effect}`.")
            if name not in tools:
                output.print_note("no recorded run has called a tool of that name.")
            return
    described = _describe_tools(tools)
    if as_json:
        output.print_json(described)
    elif described:
        headers = ["tool", "effect", "basis", "calls", "a new call in a re-run is"]
        print_table(headers, [_row(tool) for tool in described])
        if any(tool["guessed"] for tool in described):
            output.print_hint("To correct a guess", "blackbox effects TOOL read|local|write|money")
    else:
        output.print_line("No recorded run has called a tool yet.")


def _settings_folder(store: Store) -> Path:
    """Return the folder of the project whose store this is, if we are inside it, or else the current folder."""
    if store.folder.name == STORE_FOLDER and store.folder.parent in Path.cwd().parents:
        return store.folder.parent
    return Path.cwd()


def _parse_correction(words: tuple[str, ...]) -> tuple[str, str]:
    parts = words[0].rsplit("=", 1) if len(words) == 1 else list(words)
    if len(parts) != 2 or parts[1] not in EFFECTS:
        raise UsageError(f"Give a tool and one of {', '.join(EFFECTS)}, as in: blackbox effects run_query read")
    return parts[0], parts[1]


def _recorded_effect(tool: dict[str, Any], basis: str) -> Any:
    """Return the effect that a tool was recorded with, if it had this basis."""
    return tool["effect"] if tool.get("basis") == basis else None


def _describe_tools(tools: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    settings = load_settings()
    described = []
    for name in sorted({*tools, *settings.effects}):
        tool = tools.get(name, {})
        effect, basis = effect_of(name, _recorded_effect(tool, "declared"), settings, _recorded_effect(tool, "hinted"))
        calls = tool.get("calls", 0)
        described.append(
            {"name": name, "effect": effect, "guessed": basis == "guessed", "basis": basis, "calls": calls}
        )
    return described


def _row(tool: dict[str, Any]) -> list[output.Part]:
    basis = (tool["basis"], "yellow" if tool["guessed"] else "")
    return [tool["name"], tool["effect"], basis, str(tool["calls"]), _MEANING[tool["effect"]]]
