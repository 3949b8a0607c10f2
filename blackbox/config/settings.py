"""`blackbox.toml`."""

from __future__ import annotations

import contextlib
import os
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from blackbox.config.files import nearest, read_text
from blackbox.trace.errors import UsageError

FILE = "blackbox.toml"
TABLES = ("effects", "guardian", "evidence", "kafka")
EFFECTS = ("read", "local", "write", "money")


@dataclass(frozen=True)
class Settings:
    path: Path | None = None
    effects: dict[str, str] = field(default_factory=dict)
    # How many runs of an experiment with small tweaks raise a decision.
    tweaks: int = 5
    # The other tables as they were written. Whoever uses one checks it.
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)


def load_settings(start: Path | None = None) -> Settings:
    path = nearest(FILE, start)
    if path is None:
        return Settings()
    try:
        document = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Fix that line.") from None
    # A misspelt table would silently leave a paying tool to its guess.
    if unknown := document.keys() - {*TABLES}:
        raise UsageError(f"{path}: `{min(unknown)}` is not a setting. The tables are [{'], ['.join(TABLES)}].")
    for name, table in document.items():
        if not isinstance(table, dict):
            raise UsageError(f"{path}: `{name}` must be a table: [{name}], with lines of `key = value` under it.")
    effects = document.pop("effects", {})
    for name, effect in effects.items():
        if effect not in EFFECTS:
            raise UsageError(f"{path}: effects.{name} is {effect!r}. Use one of: {', '.join(EFFECTS)}.")
    evidence = {"tweaks": Settings.tweaks} | document.pop("evidence", {})
    if type(tweaks := evidence.pop("tweaks")) is not int or tweaks < 0 or evidence:
        raise UsageError(
            f"{path}: evidence.{min(evidence, default='tweaks')} is wrong. It has only `tweaks`, a whole number."
        )
    return Settings(path, effects, tweaks, document)


def mentions(table: str) -> bool:
    """Whether the file seems to have this table, even if it cannot be parsed."""
    with contextlib.suppress(UsageError, OSError):
        return bool((path := nearest(FILE)) and re.search(rf"^[^\w#\n]*{table}\b", read_text(path), re.MULTILINE))
    return False


def save_effect(tool: str, effect: str, folder: Path) -> Path:
    """Set one tool's effect, keeping the file's comments and layout. A new file goes in `folder`."""
    import tomlkit

    path = load_settings().path or folder / FILE
    document = tomlkit.parse(read_text(path)) if path.exists() else tomlkit.document()
    document.setdefault("effects", tomlkit.table())[tool] = effect
    draft = path.with_name(f".{FILE}.{os.getpid()}")
    try:
        draft.write_text(tomlkit.dumps(document), encoding="utf-8")
        draft.replace(path.resolve())
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise UsageError(f"Cannot write {path}: {error.strerror}. Nothing was changed.") from None
    return path
