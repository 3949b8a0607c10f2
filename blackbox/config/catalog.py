"""Where each model is, and what its calls cost."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from blackbox.config import list_prices
from blackbox.config.files import dotenv
from blackbox.config.list_prices import Listing
from blackbox.config.prices import FREE, Price
from blackbox.trace.errors import UsageError
from blackbox.trace.providers import Usage

FILE = "models.yaml"
# The ending that makes a model's name that of one of its snapshots.
_SNAPSHOT = re.compile(r"-(\d{4}-\d{2}-\d{2}|\d{8}|latest)$")
_OLLAMA_PATHS = ("/api/chat", "/api/generate", "/api/embed", "/api/embeddings")
# The price table's names for the providers that are called otherwise here.
_PROVIDER_NAMES = {"google": "gemini"}


@dataclass(frozen=True)
class Model:
    id: str
    provider: str | None = None
    url: str | None = None
    # The name of the environment variable that holds the key.
    key: str | None = None
    # Only one that models.yaml gives. `Catalog.price` also knows list prices.
    price: Price | None = None

    def secret(self) -> str | None:
        """Return the model's key, from the environment or from `.env`."""
        if not self.key:
            return None
        return os.environ.get(self.key) or dotenv().get(self.key)


@dataclass(frozen=True)
class Catalog:
    models: dict[str, Model]
    # What each provider's models have in common.
    providers: dict[str, Model]
    # The models that the user has chosen for Blackbox's own calls. None ships, so no trace leaves unasked.
    roles: dict[str, str] = field(default_factory=dict)
    # The models that the project's own file names.
    own: frozenset[str] = frozenset()

    def price(self, name: str, url: str | None = None) -> Price | None:
        """Return the rates of a model, at this address if that is known, or None if they are unknown."""
        if given := self._given_price(name, url):
            return given
        if url and urlsplit(url).path.endswith(_OLLAMA_PATHS) and _runs_locally(name, url):
            return FREE
        listing = _listing(name, url)
        return listing.rates() if listing else None

    def estimate(self, name: str, usage: Usage, url: str | None = None) -> float | None:
        """Return what a call that has not been made would cost."""
        price = self.price(name, url)
        return 0.0 if price and price.is_free else self.cost(name, usage, url)

    def cost(self, name: str, usage: Usage | None, url: str | None = None) -> float | None:
        """Return a call's cost in dollars, or None when the price or the usage is unknown: unknown is never free."""
        if usage and usage.billed is not None:
            return usage.billed
        if usage and not usage.is_final:
            usage = None
        if usage and usage.parts:
            costs = [self.cost(name if part.model == usage.model else part.model, part, url) for part in usage.parts]
            return None if None in costs else sum(filter(None, costs))
        # An alias or a deployment says less than the name of the model that answered.
        answered = usage.model if usage and usage.model else name
        names = (name,) if answered == name else (name, answered)
        for one in names:
            if given := self._given_price(one, url):
                return _cost_at(given, given, usage)
        if usage and usage.is_ollamas:
            return 0.0 if _runs_locally(name, url or "") else None
        for one in reversed(names):
            if (listing := _listing(one, url)) and (rates := listing.rates()):
                return _cost_at(rates, listing, usage)
        return None

    def _given_price(self, name: str, url: str | None) -> Price | None:
        """Return the price that models.yaml gives the model, the one that it is a snapshot of, or its provider."""
        model = self.models.get(name) or self.models.get(_without_snapshot(name))
        if model and model.price:
            return model.price
        url = url or (model.url if model else None)
        for provider in self.providers.values():
            if not (provider.price or provider.id == "ollama"):
                continue
            is_there = url and provider.url and _server_of(url) == _server_of(provider.url)
            if not (is_there or name.startswith(f"{provider.id}/")):
                continue
            if provider.price:
                return provider.price
            if provider.id == "ollama" and _runs_locally(name, provider.url or ""):
                return FREE
        return None

    def provider_of(self, name: str) -> str | None:
        """Return the provider that models.yaml gives a model, or else the one of its providers that lists it."""
        if (model := self.models.get(name)) and model.provider:
            return model.provider
        if "/" not in name and (listing := list_prices.listed_by_name(name)):
            provider = _PROVIDER_NAMES.get(listing.provider.id, listing.provider.id)
            return provider if provider in self.providers else None
        return None

    def find(self, name: str) -> Model:
        """Return a model that is listed here or by one of the providers, or any that is named as `provider/model`."""
        model = self.models.get(name) or Model(name)
        if model.url:
            return model
        provider, _, rest = name.partition("/")
        if not (rest and provider in self.providers):
            provider, rest = self.provider_of(name) or "", name
        home = self.providers.get(provider)
        if home is None or home.url is None:
            raise UsageError(
                f"{FILE} does not say where to find the model `{name}`. Add it there, or name it as PROVIDER/MODEL "
                f"with one of: {', '.join(self.providers)}."
            )
        return dataclasses.replace(home, id=rest, key=model.key or home.key, price=model.price or home.price)

    def ready(self, name: str) -> Model:
        """Return the model as `find` does, and raise if its key is not set."""
        model = self.find(name)
        if model.key and not model.secret():
            raise UsageError(f"The model `{name}` needs a key. Set {model.key} in the environment or in .env.")
        return model


def _cost_at(rates: Price, tariff: Price | Listing, usage: Usage | None) -> float | None:
    if rates.is_free:
        return 0.0
    return tariff.cost(usage) if usage else None


@functools.lru_cache(maxsize=256)
def _listing(name: str, url: str | None) -> Listing | None:
    """Return the model's entry in the price table. Behind a proxy or a gateway, only its name can tell."""
    if url and list_prices.is_provider(url):
        return list_prices.listed_at(url.partition("?")[0], name.removeprefix("models/"))
    return list_prices.listed_by_name(name)


@functools.lru_cache(maxsize=256)
def _without_snapshot(name: str) -> str:
    return _SNAPSHOT.sub("", name)


@functools.lru_cache(maxsize=256)
def _server_of(url: str) -> str:
    return urlsplit(url).netloc.replace("localhost", "127.0.0.1")


def _runs_locally(name: str, url: str) -> bool:
    """Say whether the Ollama at this address runs the model itself, as opposed to Ollama's paid servers."""
    return not (name.endswith((":cloud", "-cloud")) or urlsplit(url).netloc.endswith("ollama.com"))
