"""The providers' list prices, from the table that comes with genai-prices. Nothing is fetched."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

from blackbox.config.prices import FREE, Price
from blackbox.config.tariffs import Tariff
from blackbox.trace.errors import say
from blackbox.trace.providers import Usage

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo, Provider

# The ids of Bedrock's models, as in `amazon.nova-lite-v1:0` or `us.anthropic.claude-sonnet-4-6`.
_ON_BEDROCK = re.compile(r"(?:^|/)(?:[a-z-]+\.){1,2}[a-z][\w.:-]+$")
# Ollama's names have a tag, as in `deepseek-r1:8b`. Such a model is not the one that its maker serves.
_TAGGED = re.compile(r"(?!ft:).*:")
# The table has no rates for these because they are free. For any other, that means that it does not know.
_FREE = re.compile(r":free$|^moderation$")
_RATES = {"input": "input", "output": "output", "cached": "cache_read", "cache_write": "cache_write"}
_RATES["cache_write_hour"] = "cache_write_1h"
# A call with some of everything that a `Tariff` counts.
_SAMPLE = Usage(input=1009, output=101, cached=211, cache_write=307, cache_write_hour=53, web_searches=3)


class _Terms(NamedTuple):
    rates: Price | None
    tariff: Tariff | None


class Listing:
    """A model as one provider lists it."""

    def __init__(self, provider: Provider, model: ModelInfo) -> None:
        self.provider = provider
        self.model = model
        variants = model.price_variants or []
        conditional = [*(model.prices if isinstance(model.prices, list) else ()), *variants]
        # The dates and the times of day on which its prices depend, and the kinds of service that have their own.
        self._constraints = [price.constraint for price in conditional if price.constraint]
        self._services = frozenset(service for variant in variants for service in variant.when.items())
        # By which of those apply. The table bounds how many there can be.
        self._terms: dict[tuple[object, ...], _Terms] = {}

    def rates(self) -> Price | None:
        """Return today's dollars per million tokens, for a short prompt, or None if it is not billed by tokens."""
        return self._terms_now({}).rates

    def cost(self, usage: Usage) -> float | None:
        tariff = self._terms_now(usage.service).tariff
        if tariff and (cost := tariff.cost(usage)) is not None:
            return cost
        return self._library_cost(usage, usage.service, datetime.now(UTC))

    def _terms_now(self, service: dict[str, str]) -> _Terms:
        key: tuple[object, ...] = (self._services.intersection(service.items()),)
        if not self._constraints and key in self._terms:
            return self._terms[key]
        now = datetime.now(UTC)
        for constraint in self._constraints:
            key += (constraint.active(now),)
        if key not in self._terms:
            self._terms[key] = _Terms(self._rates_at(now), self._tariff_at(now, service))
        return self._terms[key]

    def _rates_at(self, now: datetime) -> Price | None:
        if _FREE.search(self.model.id):
            return FREE
        prices = vars(self.model.get_prices(now))
        given = {name: prices.get(f"{unit}_mtok") for name, unit in _RATES.items()}
        rates = {name: float(getattr(rate, "base", rate)) for name, rate in given.items() if rate is not None}
        return Price(**{"output": 0.0} | rates) if rates.get("input") else None

    def _tariff_at(self, now: datetime, service: dict[str, str]) -> Tariff | None:
        """Return the tariff, unless the library has a rule for this model that a `Tariff` does not follow."""
        # A model that is borrowed from another provider's list does not bring that one's kinds of service along.
        is_own = any(model is self.model for model in self.provider.models)
        tariff = Tariff(vars(self.model.get_prices(now, service if is_own else None)))
        if tariff.cost(_SAMPLE) != self._library_cost(_SAMPLE, service, now):
            return None
        return tariff

    def _library_cost(self, usage: Usage, service: dict[str, str], now: datetime) -> float | None:
        from genai_prices import Usage as Counts

        counts: dict[str, int | Decimal] = {f"{unit}_tokens": getattr(usage, name) for name, unit in _RATES.items()}
        counts["web_searches"] = usage.web_searches
        media = {f"{name}_tokens": tokens for name, tokens in usage.media.items()}
        # The table refuses counts that may overlap, as audio and the cache do. Then all of it counts as text.
        for given in (counts | media, counts):
            with contextlib.suppress(ValueError):
                price = self.model.calc_price(
                    Counts(**given), self.provider, genai_request_timestamp=now, price_context=service
                )
                return float(price.total_price)
        return None


@functools.cache
def table() -> DataSnapshot | None:
    """Load the table, which takes about a tenth of a second. If it cannot be loaded, every list price is unknown."""
    try:
        from genai_prices.data_snapshot import get_snapshot

        return get_snapshot()
    except Exception as error:  # the agent's own environment may have a pydantic that is too old for it
        say(f"warning: the list prices could not be loaded ({error!r}). Give the prices in models.yaml.")
        return None


def listed_at(url: str, name: str) -> Listing | None:
    """Return the model as the provider at this address lists it."""
    return _find(name, url=url)


@functools.lru_cache(maxsize=256)
def listed_by_name(name: str) -> Listing | None:
    """Return the model as its maker lists it, or else the provider that its name points to."""
    return next(filter(None, _candidates(name)), None)


def is_provider(url: str) -> bool:
    prices = table()
    return prices is not None and any(re.match(provider.api_pattern, url) for provider in prices.providers)


def _candidates(name: str) -> Iterator[Listing | None]:
    name = name.removeprefix("models/")
    vendor, _, rest = name.partition("/")
    if _ON_BEDROCK.search(name):
        yield _find(name.rpartition("/")[2], provider="aws")
    if rest:  # a gateway's `VENDOR/MODEL`
        if not _TAGGED.match(rest):
            yield _find(rest, provider=vendor)
        yield _find(name, provider="openrouter")
    elif not _TAGGED.match(name):
        yield _find(name) or _find(name, provider="openai") or _find(name, provider="groq")


def _find(name: str, *, provider: str | None = None, url: str | None = None) -> Listing | None:
    prices = table()
    try:
        return Listing(*prices.find_provider_model(name, None, provider, url)) if prices else None
    except LookupError:
        return None
