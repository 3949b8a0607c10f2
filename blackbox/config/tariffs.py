"""The arithmetic of a list price, for the calls that nearly all are: text, the cache and web searches.

genai-prices checks its table and sorts its units anew for each call, which takes a third of a millisecond. A `Tariff`
does the same sum in whole numbers, so it rounds once, to the very float that the library gives.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

from blackbox.trace.providers import Usage

_MILLION = 10**6
_THOUSAND = 10**3


class Tariff:
    """The rates that one model has at one time, for one kind of service."""

    def __init__(self, prices: dict[str, Any]) -> None:
        """Take the table's prices by their keys, each a `Decimal` or a base with tiers."""
        starts = {tier.start for price in prices.values() for tier in getattr(price, "tiers", ())}
        # The highest tier first: the fewest input tokens that reach it, its rates, and what those are to be divided by.
        self._tiers: list[tuple[int, list[int], int]] = []
        for fewest in sorted({0, *(start + 1 for start in starts)}, reverse=True):
            rates = _rates_at(prices, fewest)
            scale = math.lcm(*(rate.denominator for rate in rates))
            self._tiers.append((fewest, [int(rate * scale) for rate in rates], scale))

    def cost(self, usage: Usage) -> float | None:
        """Return the cost in dollars, or None for a call that has other media or counts that do not add up."""
        if usage.media:
            return None
        uncached = usage.input - usage.cached - usage.cache_write
        written = usage.cache_write - usage.cache_write_hour
        if min(uncached, usage.cached, written, usage.cache_write_hour, usage.output, usage.web_searches) < 0:
            return None
        for fewest, (input_rate, cached, write, hour, output, search, request), scale in self._tiers:
            if usage.input >= fewest:
                sent = uncached * input_rate + usage.cached * cached + written * write + usage.cache_write_hour * hour
                return (sent + usage.output * output + usage.web_searches * search + request) / scale
        return None


def _rates_at(prices: dict[str, Any], input_tokens: int) -> list[Fraction]:
    """Return the dollars for each thing that is counted. Tokens with no rate cost as those that they are part of."""

    def rate(key: str, per: int, otherwise: Fraction = Fraction(0)) -> Fraction:
        price = prices.get(key)
        if price is None:
            return otherwise
        reached = [tier.price for tier in getattr(price, "tiers", ()) if input_tokens > tier.start]
        return Fraction(reached[-1] if reached else getattr(price, "base", price)) / per

    uncached = rate("input_mtok", _MILLION)
    write = rate("cache_write_mtok", _MILLION, uncached)
    return [
        uncached,
        rate("cache_read_mtok", _MILLION, uncached),
        write,
        rate("cache_write_1h_mtok", _MILLION, write),
        rate("output_mtok", _MILLION),
        rate("web_searches_kcount", _THOUSAND),
        rate("requests_kcount", _THOUSAND),
    ]
