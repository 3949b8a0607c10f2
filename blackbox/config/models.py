"""`models.yaml`: where models are and what they cost. A project's file adds to the one that ships."""

from __future__ import annotations

import functools
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from blackbox.config.files import dotenv, find_nearest, read_text
from blackbox.config.validation import validate
from blackbox.trace.errors import UsageError
from blackbox.trace.providers import Usage

FILE = "models.yaml"
_SECTIONS = ("models", "providers", "roles")
ROLES = ("repair", "judge", "guardian", "ask")
# The ending that makes a model's name that of one of its snapshots.
_SNAPSHOT = re.compile(r"-(\d{4}-\d{2}-\d{2}|\d{8}|latest)$")
_MAPPING_ADVICE = "It must be a mapping of `name: value` lines."
_MODEL_ADVICE = (
    "A model may have `provider`, `url` and `key` as text, and a `price` in dollars per million tokens, with `input` "
    "and `output` and optionally `cached` and `cache_write`."
)
_Rate = Annotated[float, msgspec.Meta(ge=0, lt=1e9)]


class Price(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Dollars per million tokens. Without rates of its own, the cache costs as much as other input."""

    input: _Rate
    output: _Rate
    cached: _Rate | None = None
    cache_write: _Rate | None = None

    def cost(self, usage: Usage) -> float:
        cached_rate = self.input if self.cached is None else self.cached
        write_rate = self.input if self.cache_write is None else self.cache_write
        return (
            (usage.input - usage.cached - usage.cache_write) * self.input
            + usage.cached * cached_rate
            + usage.cache_write * write_rate
            + usage.output * self.output
        ) / 1e6


class _ProviderEntry(msgspec.Struct, forbid_unknown_fields=True):
    url: str | None = None
    key: str | None = None


class _ModelEntry(_ProviderEntry):
    provider: str | None = None
    price: Price | None = None


@dataclass(frozen=True)
class Model:
    id: str
    provider: str | None = None
    url: str | None = None
    # The name of the environment variable that holds the key.
    key: str | None = None
    price: Price | None = None

    def secret(self) -> str | None:
        """Return the model's key, from the environment or from `.env`."""
        if not self.key:
            return None
        return os.environ.get(self.key) or dotenv().get(self.key)

    def cost(self, usage: Usage) -> float | None:
        return self.price.cost(usage) if self.price else None


@dataclass(frozen=True)
class Catalog:
    models: dict[str, Model]
    providers: dict[str, dict[str, str]]
    # The models that the user has chosen for Blackbox's own calls. None ships, so no trace leaves unasked.
    roles: dict[str, str] = field(default_factory=dict)
    # The models that the project's own file names.
    own: frozenset[str] = frozenset()

    def priced(self, name: str) -> Model | None:
        """Return the listed model of this name, or the one that it is a snapshot of, if it has a price."""
        model = self.models.get(name) or self.models.get(_SNAPSHOT.sub("", name))
        if model and model.price:
            return model
        return None

    def cost(self, name: str, usage: Usage | None) -> float | None:
        """Return a call's cost in dollars, or None when the price or the usage is unknown: unknown is never free."""
        model = self.priced(name)
        if model is None or model.price is None:
            return None
        if not any(msgspec.structs.astuple(model.price)):
            return 0.0
        return model.cost(usage) if usage else None

    def find(self, name: str) -> Model:
        """Return a listed model, or any model of a listed provider that is named as `provider/model`."""
        model = self.models.get(name)
        provider, _, rest = name.partition("/")
        if model is None and rest and provider in self.providers:
            model = Model(rest, provider, self.providers[provider].get("url"), self.providers[provider].get("key"))
        if model is None or model.url is None:
            raise UsageError(
                f"{FILE} does not say where to find the model `{name}`. Add it there, or name it as PROVIDER/MODEL "
                f"with one of: {', '.join(self.providers)}."
            )
        return model

    def ready(self, name: str) -> Model:
        """Return the model as `find` does, and raise if its key is not set."""
        model = self.find(name)
        if model.key and not model.secret():
            raise UsageError(f"The model `{name}` needs a key. Set {model.key} in the environment or in .env.")
        return model


def load_catalog(start: Path | None = None) -> Catalog:
    """Read the `models.yaml` that ships, and the project's nearest one over it."""
    here = Path(__file__)
    # The wheel carries the file beside this module; a checkout has it at the top.
    shipped = here.with_name(FILE)
    if not shipped.exists():
        shipped = here.parents[2] / FILE
    paths = [shipped]
    own = find_nearest(FILE, start)
    if own and own != shipped:
        paths.append(own)
    return _build_catalog(tuple((path, read_text(path)) for path in paths))


@functools.lru_cache(maxsize=8)
def _build_catalog(files: tuple[tuple[Path, str], ...]) -> Catalog:
    """Merge the files, each a path and its text. A later file overrides an earlier one field by field."""
    providers: dict[str, dict[str, str]] = {}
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
            validate(fields, _ProviderEntry, path, f"providers.{name}", "A provider has `url` and `key`, as text.")
            providers.setdefault(name, {}).update(_without_nulls(fields))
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


def _build_model(name: str, path: Path, fields: dict[str, Any], providers: dict[str, dict[str, str]]) -> Model:
    # Not strict, because YAML reads a number such as `1e1` as text.
    entry = validate(fields, _ModelEntry, path, f"models.{name}", _MODEL_ADVICE, strict=False)
    inherited: dict[str, Any] = {}
    if entry.provider is not None:
        if entry.provider not in providers:
            raise UsageError(f"{path}: models.{name} has an unknown provider. Use one of: {', '.join(providers)}.")
        inherited = providers[entry.provider]
    return Model(name, **inherited | _without_nulls(msgspec.structs.asdict(entry)))


def _mapping(value: Any, path: Path, key: str) -> dict[str, Any]:
    """Return a YAML mapping with its keys as text. One that was left blank is empty."""
    table = validate(value, dict | None, path, key, _MAPPING_ADVICE) or {}
    return {str(name): item for name, item in table.items()}


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
