"""The providers' list prices, from the table that comes with genai-prices. Nothing is fetched."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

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


class Listing(NamedTuple):
    """A model as one provider lists it."""

    provider: Provider
    model: ModelInfo

    def rates(self) -> dict[str, float] | None:
        """Return today's dollars per million tokens, for a short prompt, or None if it is not billed by tokens."""
        if _FREE.search(self.model.id):
            return {"input": 0.0, "output": 0.0}
        prices = vars(self.model.get_prices(datetime.now(UTC)))
        given = {name: prices.get(f"{unit}_mtok") for name, unit in _RATES.items()}
        rates = {name: float(getattr(rate, "base", rate)) for name, rate in given.items() if rate is not None}
        return {"output": 0.0} | rates if rates.get("input") else None

    def cost(self, usage: Usage) -> float | None:
        from genai_prices import Usage as Counts

        counts: dict[str, int | Decimal] = {f"{unit}_tokens": getattr(usage, name) for name, unit in _RATES.items()}
        counts["web_searches"] = usage.web_searches
        media = {f"{name}_tokens": tokens for name, tokens in usage.media.items()}
        # The table refuses counts that may overlap, as audio and the cache do. Then all of it counts as text.
        for given in (counts | media, counts):
            with contextlib.suppress(ValueError):
                price = self.model.calc_price(Counts(**given), self.provider, price_context=usage.service)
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


@functools.lru_cache(maxsize=256)
def listed_at(url: str, name: str) -> Listing | None:
    """Return the model as the provider at this address lists it."""
    return _find(name, url=url)


@functools.lru_cache(maxsize=256)
def listed_by_name(name: str) -> Listing | None:
    """Return the model as its maker lists it, or else the provider that its name points to."""
    return next(filter(None, _candidates(name)), None)


@functools.lru_cache(maxsize=256)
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
