import os
from pathlib import Path

import click

from blackbox.config.files import nearest
from blackbox.evidence import edits, setup
from blackbox.store import Store, log
from blackbox_cli import output


@click.command("init")
@click.option("--pre-commit", is_flag=True, help="Add a git hook that refuses a commit while edits are unreported.")
@click.option(
    "--stop-hook", is_flag=True, help="Add a hook to .claude/settings.json that sends an agent back to report them."
)
@click.option("--hooks", is_flag=True, help="Add both.")
@output.json_option
def command(pre_commit: bool, stop_hook: bool, hooks: bool, as_json: bool) -> None:
    """Set this repository up: settings, models.yaml, MCP, and a section of AGENTS.md. What is there is kept.

    \b
    Example:
      blackbox init --pre-commit
    """
    root = git.parent if (git := nearest(".git")) and git.parent != Path.home() else Path.cwd()
    planned = setup.plan(root, pre_commit=pre_commit or hooks, stop_hook=stop_hook or hooks)
    found = []
    for path, text in planned.items():
        found.append(
            {
                "file": str(path.relative_to(root)),
                "change": "kept" if text is None else "updated" if path.exists() else "created",
            }
        )
        if text is not None:
            setup.write(path, text)
    store = Store(os.environ.get("BLACKBOX_DIR") or root / ".blackbox")
    with store.open(write=True, create=True) as connection:
        edits.begin(connection, store, log.person("command line"))
    if as_json:
        output.emit(found)
        return
    for one in found:
        output.line((f"{one['change']:<8}", "dim" if one["change"] == "kept" else "green"), one["file"])
    output.hint("Next", "blackbox record -- python your_script.py")
