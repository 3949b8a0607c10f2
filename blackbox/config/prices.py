"""A price that `models.yaml` gives."""

from __future__ import annotations

from typing import Annotated

import msgspec

from blackbox.trace.providers import Usage

_Rate = Annotated[float, msgspec.Meta(ge=0, lt=1e9)]
# Where a write to the cache costs extra, one that is kept for an hour costs twice the input's rate.
_HOUR_TO_INPUT = 2


class Price(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Dollars per million tokens. Without rates of its own, the cache costs as much as other input."""

    input: _Rate
    output: _Rate
    cached: _Rate | None = None
    cache_write: _Rate | None = None
    cache_write_hour: _Rate | None = None

    @property
    def is_free(self) -> bool:
        return not any(msgspec.structs.astuple(self))

    def cost(self, usage: Usage) -> float:
        cached_rate = self.input if self.cached is None else self.cached
        write_rate = hour_rate = self.input
        if self.cache_write is not None:
            write_rate, hour_rate = self.cache_write, max(self.cache_write, _HOUR_TO_INPUT * self.input)
        if self.cache_write_hour is not None:
            hour_rate = self.cache_write_hour
        return (
            max(0, usage.input - usage.cached - usage.cache_write) * self.input
            + usage.cached * cached_rate
            + max(0, usage.cache_write - usage.cache_write_hour) * write_rate
            + usage.cache_write_hour * hour_rate
            + usage.output * self.output
        ) / 1e6


FREE = Price(0, 0)
