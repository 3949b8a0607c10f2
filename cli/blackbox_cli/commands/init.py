import os
from pathlib import Path

import click

from blackbox.config import find_nearest
from blackbox.evidence import plan_setup, take_baseline, write_setup_file
from blackbox.store import Store, current_author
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
    root = _repository_root()
    planned = plan_setup(root, pre_commit=pre_commit or hooks, stop_hook=stop_hook or hooks)
    changes = []
    for path, text in planned.items():
        change = "kept"
        if text is not None:
            change = "updated" if path.exists() else "created"
            write_setup_file(path, text)
        changes.append({"file": str(path.relative_to(root)), "change": change})
    store = Store(os.environ.get("BLACKBOX_DIR") or root / ".blackbox")
    with store.open(write=True, create=True) as connection:
        take_baseline(connection, store, current_author("command line"))
    if as_json:
        output.print_json(changes)
        return
    for entry in changes:
        output.print_line((f"{entry['change']:<8}", "dim" if entry["change"] == "kept" else "green"), entry["file"])
    output.print_hint("Next", "blackbox record -- python your_script.py")


def _repository_root() -> Path:
    """Return the top of the git repository, unless that is the home folder, or else the current folder."""
    git = find_nearest(".git")
    if git and git.parent != Path.home():
        return git.parent
    return Path.cwd()
