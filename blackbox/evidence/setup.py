"""Setting a repository up. Nothing is written unless all can be, nothing outside it, and what is there is kept."""

from __future__ import annotations

import functools
import json
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from blackbox.config.files import read_text
from blackbox.config.settings import load_settings
from blackbox.trace.errors import UsageError

_SETTINGS = """[evidence]
# This many runs of one experiment with small tweaks raise a decision. 0 never does.
tweaks = 5
"""
_MODELS = """# This adds to what `blackbox models` lists. No model is asked until it has a role.
# roles: {repair: MODEL, judge: MODEL, guardian: MODEL, ask: MODEL}
# models:
#   my-model: {url: "http://127.0.0.1:8080/v1", key: MY_KEY, price: {input: 0.1, output: 0.4}}
"""
_GUIDE = """<!-- blackbox -->
## Evidence

- Start with `blackbox claim list`, or the MCP tool `overview`. Do not build on a stale claim.
- Run experiments as `blackbox record -- COMMAND`.
- State a result as `blackbox claim add "TEXT" --run last --cite FILE#FIELD`.
- Account for your edits with `blackbox edits report FILE... --why "REASON"`.
- Leave a choice to a person with `blackbox decide ask`. Never answer a decision yourself.
<!-- /blackbox -->
"""
_CHECK_COMMAND = "blackbox edits --check"
_STOP_COMMAND = "blackbox edits --hook"


def plan_setup(root: Path, *, pre_commit: bool, stop_hook: bool) -> dict[Path, str | None]:
    """Return each file with its new text, or with None if it is as it should be."""
    load_settings(root)  # refuses a blackbox.toml that is wrong
    servers, hooks = root / ".mcp.json", root / ".claude/settings.json"
    merges: dict[Path, Callable[[str], str]] = {
        root / "blackbox.toml": _with_settings,
        root / "models.yaml": lambda text: text or _MODELS,
        servers: functools.partial(_change_json, servers, _add_server),
        root / "AGENTS.md": _with_guide,
    }
    if stop_hook:
        merges[hooks] = functools.partial(_change_json, hooks, _add_stop_hook)
    if pre_commit:
        merges[_pre_commit_path(root)] = _with_check
    planned: dict[Path, str | None] = {}
    for path, merge in merges.items():
        if not path.resolve().is_relative_to(root.resolve()):
            raise UsageError(f"{path} leads outside this repository, so nothing was written.")
        before = read_text(path) if path.exists() else ""
        after = merge(before)
        planned[path] = None if after == before else after
    return planned


def write_setup_file(path: Path, text: str) -> None:
    """Write a file, in the encoding and with the line endings that it had."""
    before = path.read_bytes() if path.exists() else b""
    encoding = json.detect_encoding(before)
    newline = "\r\n" if "\r\n" in before.decode(encoding) else "\n"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding, newline=newline)
        if path.name == "pre-commit":
            path.chmod(path.stat().st_mode | 0o111)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None


def _with_settings(text: str) -> str:
    if re.search(r"^\W*evidence\b", text, re.MULTILINE):
        return text
    return _append(text, _SETTINGS)


def _with_guide(text: str) -> str:
    if "<!-- blackbox -->" in text:
        return text
    return _append(text, _GUIDE)


def _append(text: str, more: str) -> str:
    if not text.strip():
        return more
    return f"{text.rstrip()}\n\n{more}"


def _change_json(path: Path, change: Callable[[Any], bool], text: str) -> str:
    """Return the text after `change`, which says whether it has changed the document."""
    try:
        document = json.loads(text.strip() or "{}")
        if not change(document):
            return text
    except (ValueError, AttributeError, TypeError) as error:
        raise UsageError(f"{path} is not the JSON that is expected there ({error}). Nothing was written.") from None
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def _add_server(document: Any) -> bool:
    server = {"command": "blackbox", "args": ["mcp"]}
    return document.setdefault("mcpServers", {}).setdefault("blackbox", server) is server


def _add_stop_hook(document: Any) -> bool:
    hooks = document.setdefault("hooks", {}).setdefault("Stop", [])
    if _STOP_COMMAND in json.dumps(hooks):
        return False
    hooks.append({"hooks": [{"type": "command", "command": _STOP_COMMAND}]})
    return True


def _pre_commit_path(root: Path) -> Path:
    if shutil.which("git"):
        command = ["git", "rev-parse", "--git-path", "hooks/pre-commit"]
        result = subprocess.run(command, cwd=root, capture_output=True, text=True)
        if result.returncode == 0:
            return root / result.stdout.strip()
    raise UsageError("--pre-commit needs a git repository. Run `git init` first.")


def _with_check(text: str) -> str:
    """Put the check first in a shell script, since the script may end with `exec` or `exit`."""
    script = text if text.startswith("#!") else f"#!/bin/sh\n{text}"
    shebang, _, rest = script.partition("\n")
    if not re.search(r"\b(?:ba|z|da)?sh\b", shebang):
        raise UsageError(f"The pre-commit hook is not a shell script. Have it call `{_CHECK_COMMAND}` yourself.")
    if _CHECK_COMMAND in text:
        return text
    return f"{shebang}\n{_CHECK_COMMAND} || exit 1\n{rest}"
