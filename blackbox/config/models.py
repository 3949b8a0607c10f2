"""`models.yaml`: where models are and what they cost. A project's file adds to the one that ships."""

from __future__ import annotations

import functools
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from blackbox.config.files import dotenv, nearest, read_text
from blackbox.trace.errors import UsageError
from blackbox.trace.providers import Usage

FILE = "models.yaml"
ROLES = ("repair", "judge", "guardian", "ask")
_SNAPSHOT = re.compile(r"-(\d{4}-\d{2}-\d{2}|\d{8}|latest)$")


@dataclass(frozen=True)
class Model:
    id: str
    provider: str | None = None
    url: str | None = None
    # The name of the environment variable that holds the key.
    key: str | None = None
    price: dict[str, float] | None = None

    def secret(self) -> str | None:
        return (os.environ.get(self.key) or dotenv().get(self.key)) if self.key else None

    def cost(self, usage: Usage) -> float | None:
        if self.price is None:
            return None
        rate = self.price["input"]
        return (
            (usage.input - usage.cached - usage.cache_write) * rate
            + usage.cached * self.price.get("cached", rate)
            + usage.cache_write * self.price.get("cache_write", rate)
            + usage.output * self.price["output"]
        ) / 1e6


@dataclass(frozen=True)
class Catalog:
    models: dict[str, Model]
    providers: dict[str, dict[str, str]]
    # The models that the user has chosen for Blackbox's own calls. None ships, so no trace leaves unasked.
    roles: dict[str, str] = field(default_factory=dict)
    # The models that the project's own file names.
    own: frozenset[str] = frozenset()

    def priced(self, name: str) -> Model | None:
        model = self.models.get(name) or self.models.get(_SNAPSHOT.sub("", name))
        return model if model and model.price else None

    def cost(self, name: str, usage: Usage | None) -> float | None:
        """None when the price or the usage is unknown: unknown is never free."""
        model = self.priced(name)
        if model and model.price and not any(model.price.values()):
            return 0.0
        return model.cost(usage) if model and usage else None

    def find(self, name: str) -> Model:
        """A listed model, or any model of a listed provider as `provider/model`."""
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
        """A model that can be called now."""
        model = self.find(name)
        if model.key and not model.secret():
            raise UsageError(f"The model `{name}` needs a key. Set {model.key} in the environment or in .env.")
        return model


def load_catalog(start: Path | None = None) -> Catalog:
    here = Path(__file__)
    # The wheel carries the file beside this module; a checkout has it at the top.
    shipped = here.with_name(FILE) if here.with_name(FILE).exists() else here.parents[2] / FILE
    paths = dict.fromkeys(filter(None, (shipped, nearest(FILE, start))))
    return _catalog(tuple((path, read_text(path)) for path in paths))


@functools.lru_cache(maxsize=8)
def _catalog(files: tuple[tuple[Path, str], ...]) -> Catalog:
    providers: dict[str, dict[str, str]] = {}
    roles: dict[str, str] = {}
    entries: dict[str, tuple[Path, dict[str, Any]]] = {}
    for path, text in files:
        document = _table(_parse(path, text), path, "the top level", {"providers", "models", "roles"})
        roles |= _texts(document.get("roles"), path, "roles", set(ROLES))
        for name, entry in _table(document.get("providers"), path, "providers").items():
            providers[name] = providers.get(name, {}) | _texts(entry, path, f"providers.{name}", {"url", "key"})
        for name, entry in _table(document.get("models"), path, "models").items():
            fields = _table(entry, path, f"models.{name}", {"provider", "url", "key", "price"})
            entries[name] = (path, entries.get(name, (path, {}))[1] | fields)
    own = frozenset(name for name, (path, _) in entries.items() if path != files[0][0])
    return Catalog({name: _model(name, *entry, providers) for name, entry in entries.items()}, providers, roles, own)


def _parse(path: Path, text: str) -> Any:
    import yaml

    try:
        return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise UsageError(f"{path} is not valid YAML{where}: {getattr(error, 'problem', error)}. Fix it.") from None


def _model(name: str, path: Path, entry: dict[str, Any], providers: dict[str, dict[str, str]]) -> Model:
    where = f"models.{name}"
    fields = _texts({key: value for key, value in entry.items() if key != "price"}, path, where)
    if "provider" in fields and fields["provider"] not in providers:
        raise UsageError(f"{path}: {where} has an unknown provider. Use one of: {', '.join(providers)}.")
    price = None
    if entry.get("price") is not None:
        rates = _table(entry["price"], path, f"{where}.price", {"input", "output", "cached", "cache_write"})
        try:
            price = {key: float(rate) for key, rate in rates.items()}
        except (TypeError, ValueError):
            price = {}
        if not {"input", "output"} <= price.keys() or not all(0 <= rate < 1e9 for rate in price.values()):
            raise UsageError(
                f"{path}: {where}.price needs `input` and `output` as numbers: dollars per million tokens."
            )
    return Model(name, price=price, **providers.get(fields.get("provider", ""), {}) | fields)


def _table(value: Any, path: Path, where: str, keys: set[str] | None = None) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise UsageError(f"{path}: {where} must be a mapping of `name: value` lines.")
    table = {str(key): item for key, item in (value or {}).items()}
    if keys and (unknown := table.keys() - keys):
        raise UsageError(f"{path}: {where} has the unknown key `{min(unknown)}`. Use: {', '.join(sorted(keys))}.")
    return table


def _texts(value: Any, path: Path, where: str, keys: set[str] | None = None) -> dict[str, str]:
    table = {key: item for key, item in _table(value, path, where, keys).items() if item is not None}
    for key, item in table.items():
        if not isinstance(item, str):
            raise UsageError(f"{path}: {where}.{key} must be text.")
    return table
