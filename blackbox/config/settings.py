"""The project's settings in `blackbox.toml`."""

from __future__ import annotations

import functools
import json
import os
import re
import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from blackbox.config.files import find_nearest, read_text
from blackbox.config.validation import validate
from blackbox.trace.errors import UsageError

FILE = "blackbox.toml"
TABLES = ("effects", "guardian", "evidence", "kafka", "retention", "source")
EFFECTS = ("read", "local", "write", "money")
_DEFAULT_TWEAKS = 5


class _EvidenceTable(msgspec.Struct, forbid_unknown_fields=True):
    tweaks: Annotated[int, msgspec.Meta(ge=0)] = _DEFAULT_TWEAKS


class SourceSettings(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    store: bool = True
    # Patterns of the files to keep whole whatever they hold, and of those never to keep.
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


@dataclass(frozen=True)
class Settings:
    path: Path | None = None
    effects: dict[str, str] = field(default_factory=dict)
    # How many runs of an experiment with small tweaks raise a decision.
    tweaks: int = _DEFAULT_TWEAKS
    # The other tables as they were written. Whoever uses one checks it.
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)
    source: SourceSettings = field(default_factory=SourceSettings)


def load_settings(start: Path | None = None, *, skipping: tuple[str, ...] = ()) -> Settings:
    """Read and check the nearest `blackbox.toml`, but for the tables in `skipping`. Without one, give the defaults."""
    path = find_nearest(FILE, start)
    if path is None:
        return Settings()
    return _parse_settings(path, read_text(path), skipping)


@functools.lru_cache(maxsize=8)
def _parse_settings(path: Path, text: str, skipping: tuple[str, ...]) -> Settings:
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Fix that line.") from None
    document = {name: table for name, table in document.items() if name not in skipping}
    for name, table in document.items():
        # A misspelt table would silently leave a paying tool to its guess.
        if name not in TABLES:
            raise UsageError(f"{path}: `{name}` is not a setting. The tables are [{'], ['.join(TABLES)}].")
        validate(table, dict, path, name, f"It must be a table: [{name}], with lines of `key = value` under it.")
    effects = document.pop("effects", {})
    for tool, effect in effects.items():
        validate(effect, Literal[EFFECTS], path, f"effects.{tool}", f"Use one of: {', '.join(EFFECTS)}.")
    evidence = document.pop("evidence", {})
    tweaks = validate(evidence, _EvidenceTable, path, "evidence", "It has only `tweaks`, a whole number.").tweaks
    hint = "It has `store`, true or false, and `include` and `exclude`, which are lists of patterns."
    source = validate(document.pop("source", {}), SourceSettings, path, "source", hint)
    return Settings(path, effects, tweaks, document, source)


def load_safety_settings() -> Settings:
    """Read only the guardian's limits and the tools' effects, which hold whatever is wrong with another table."""
    return load_settings(skipping=tuple(name for name in TABLES if name not in ("effects", "guardian")))


def fallback_settings() -> Settings:
    """Return the settings for a file that is broken. If it may keep source out of the store, all stays out."""
    try:
        sound = load_safety_settings()
    except (UsageError, OSError):
        sound = Settings()
    return replace(sound, source=SourceSettings(store=not mentions("source")))


def mentions(table: str) -> bool:
    """Return whether the file seems to have this table, even if it cannot be decoded or parsed."""
    try:
        path = find_nearest(FILE)
        data = path.read_bytes() if path else b""
    except OSError:
        return False
    text = data.decode(json.detect_encoding(data), "replace").replace("\r", "\n")
    return re.search(rf"^[^\w#\n]*{table}\b", text, re.MULTILINE) is not None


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
