"""Reading `models.yaml`. A project's file adds to the one that ships."""

from __future__ import annotations

import dataclasses
import functools
from pathlib import Path
from typing import Any, Literal

import msgspec

from blackbox.config.catalog import FILE, Catalog, Model
from blackbox.config.files import find_nearest, read_text
from blackbox.config.prices import Price
from blackbox.config.validation import validate
from blackbox.trace.errors import UsageError

_SECTIONS = ("models", "providers", "roles")
ROLES = ("repair", "judge", "guardian", "ask")
_MAPPING_ADVICE = "It must be a mapping of `name: value` lines."
_PRICE_ADVICE = (
    "a `price` in dollars per million tokens, with `input` and `output` and optionally `cached`, `cache_write` and "
    "`cache_write_hour`."
)
_PROVIDER_ADVICE = f"A provider has `url` and `key`, as text, and may have {_PRICE_ADVICE}"
_MODEL_ADVICE = f"A model may have `provider`, `url` and `key` as text, and {_PRICE_ADVICE}"


class _ProviderEntry(msgspec.Struct, forbid_unknown_fields=True):
    url: str | None = None
    key: str | None = None
    price: Price | None = None


class _ModelEntry(_ProviderEntry):
    provider: str | None = None


def load_catalog(start: Path | None = None) -> Catalog:
    """Read the `models.yaml` that ships, and the project's nearest one over it."""
    files = [_shipped_file()]
    own = find_nearest(FILE, start)
    if own and own != files[0][0]:
        files.append((own, read_text(own)))
    return _build_catalog(tuple(files))


@functools.cache
def _shipped_file() -> tuple[Path, str]:
    """Return the path and the text of the file that ships. Like the code beside it, it is read once."""
    here = Path(__file__)
    # The wheel carries the file beside this module; a checkout has it at the top.
    path = here.with_name(FILE)
    if not path.exists():
        path = here.parents[2] / FILE
    return path, read_text(path)


@functools.lru_cache(maxsize=8)
def _build_catalog(files: tuple[tuple[Path, str], ...]) -> Catalog:
    """Merge the files, each a path and its text. A later file overrides an earlier one field by field."""
    providers: dict[str, Model] = {}
    roles: dict[str, str] = {}
    entries: dict[str, dict[str, Any]] = {}
    last_named_in: dict[str, Path] = {}
    for path, text in files:
        document = _mapping(_parse_yaml(path, text), path, "the top level")
        for section in document:
            validate(section, Literal[_SECTIONS], path, "the top level", f"Use: {', '.join(_SECTIONS)}.")
        for role, name in _mapping(document.get("roles"), path, "roles").items():
            validate(role, Literal[ROLES], path, "roles", f"Use: {', '.join(ROLES)}.")
            if name is not None:
                roles[role] = validate(name, str, path, f"roles.{role}", "Give the name of a model.")
        for name, entry in _mapping(document.get("providers"), path, "providers").items():
            fields = _mapping(entry, path, f"providers.{name}")
            given = validate(fields, _ProviderEntry, path, f"providers.{name}", _PROVIDER_ADVICE, strict=False)
            providers[name] = dataclasses.replace(providers.get(name, Model(name, name)), **_without_nulls(given))
        for name, entry in _mapping(document.get("models"), path, "models").items():
            entries.setdefault(name, {}).update(_mapping(entry, path, f"models.{name}"))
            last_named_in[name] = path
    models = {name: _build_model(name, last_named_in[name], entry, providers) for name, entry in entries.items()}
    shipped, _ = files[0]
    own = frozenset(name for name, path in last_named_in.items() if path != shipped)
    return Catalog(models, providers, roles, own)


def _parse_yaml(path: Path, text: str) -> Any:
    import yaml

    try:
        return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise UsageError(f"{path} is not valid YAML{where}: {getattr(error, 'problem', error)}. Fix it.") from None


def _build_model(name: str, path: Path, fields: dict[str, Any], providers: dict[str, Model]) -> Model:
    # Not strict, because YAML reads a number such as `1e1` as text.
    entry = validate(fields, _ModelEntry, path, f"models.{name}", _MODEL_ADVICE, strict=False)
    inherited = Model(name)
    if entry.provider is not None:
        if entry.provider not in providers:
            raise UsageError(f"{path}: models.{name} has an unknown provider. Use one of: {', '.join(providers)}.")
        inherited = providers[entry.provider]
    return dataclasses.replace(inherited, id=name, **_without_nulls(entry))


def _mapping(value: Any, path: Path, key: str) -> dict[str, Any]:
    """Return a YAML mapping with its keys as text. One that was left blank is empty."""
    table = validate(value, dict | None, path, key, _MAPPING_ADVICE) or {}
    return {str(name): item for name, item in table.items()}


def _without_nulls(entry: _ProviderEntry) -> dict[str, Any]:
    return {name: value for name, value in msgspec.structs.asdict(entry).items() if value is not None}
