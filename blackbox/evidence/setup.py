"""Setting a repository up. Nothing is written unless all can be, nothing outside it, and what is there is kept."""

from __future__ import annotations

import codecs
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
_CHECK = "blackbox edits --check"
_STOP = "blackbox edits --hook"


def plan(root: Path, *, pre_commit: bool, stop_hook: bool) -> dict[Path, str | None]:
    """Each file with its new text, or None if it is as it should be."""
    load_settings(root)
    merges: dict[Path, Callable[[str], str]] = {
        root / "blackbox.toml": lambda text: (
            text if re.search(r"^\W*evidence\b", text, re.MULTILINE) else _after(text, _SETTINGS)
        ),
        root / "models.yaml": lambda text: text or _MODELS,
        root / ".mcp.json": lambda text: _json(text, root / ".mcp.json", _with_server),
        root / "AGENTS.md": lambda text: text if "<!-- blackbox -->" in text else _after(text, _GUIDE),
    }
    if stop_hook:
        merges[root / ".claude/settings.json"] = lambda text: _json(text, root / ".claude/settings.json", _with_hook)
    if pre_commit:
        merges[_hook_path(root)] = _with_check
    planned: dict[Path, str | None] = {}
    for path, merge in merges.items():
        if not path.resolve().is_relative_to(root.resolve()):
            raise UsageError(f"{path} leads outside this repository, so nothing was written.")
        before = read_text(path) if path.exists() else ""
        planned[path] = None if (after := merge(before)) == before else after
    return planned


def write(path: Path, text: str) -> None:
    """In the encoding and with the line endings that it had."""
    before = path.read_bytes() if path.exists() else b""
    marks = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
    encoding = next((name for mark, name in marks.items() if before.startswith(mark)), "utf-8")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding, newline="\r\n" if b"\r\n" in before.replace(b"\0", b"") else "\n")
        if path.name == "pre-commit":
            path.chmod(path.stat().st_mode | 0o111)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None


def _after(text: str, more: str) -> str:
    return f"{text.rstrip()}\n\n{more}" if text.strip() else more


def _json(text: str, path: Path, change: Callable[[Any], bool]) -> str:
    try:
        document = json.loads(text.strip() or "{}")
        return json.dumps(document, indent=2, ensure_ascii=False) + "\n" if change(document) else text
    except (ValueError, AttributeError, TypeError) as error:
        raise UsageError(f"{path} is not the JSON that is expected there ({error}). Nothing was written.") from None


def _with_server(document: Any) -> bool:
    server = {"command": "blackbox", "args": ["mcp"]}
    return document.setdefault("mcpServers", {}).setdefault("blackbox", server) is server


def _with_hook(document: Any) -> bool:
    hooks = document.setdefault("hooks", {}).setdefault("Stop", [])
    lacking = _STOP not in json.dumps(hooks)
    hooks.extend([{"hooks": [{"type": "command", "command": _STOP}]}] * lacking)
    return lacking


def _hook_path(root: Path) -> Path:
    asked = ["git", "rev-parse", "--git-path", "hooks/pre-commit"]
    found = subprocess.run(asked, cwd=root, capture_output=True, text=True) if shutil.which("git") else None
    if found is None or found.returncode:
        raise UsageError("--pre-commit needs a git repository. Run `git init` first.")
    return root / found.stdout.strip()


def _with_check(text: str) -> str:
    """First, since the script that is there may end with `exec` or `exit`."""
    first, _, rest = (text if text.startswith("#!") else f"#!/bin/sh\n{text}").partition("\n")
    if not re.search(r"\b(?:ba|z|da)?sh\b", first):
        raise UsageError(f"The pre-commit hook is not a shell script. Have it call `{_CHECK}` yourself.")
    return text if _CHECK in text else f"{first}\n{_CHECK} || exit 1\n{rest}"
