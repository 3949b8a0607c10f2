"""Times as people write them."""

from __future__ import annotations

import datetime as dt
import re
import time
from typing import Any, NamedTuple

from blackbox.trace.errors import UsageError

_SECONDS_IN = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600}
_SECONDS_IN |= {"d": 86400, "day": 86400, "w": 604800, "week": 604800}
_DAYS_AGO = {"today": 0, "yesterday": 1}


def parse_time(given: str) -> float:
    """Parse a time ago (`90m`, `2h`, `3 days`), `today`, `yesterday`, or an ISO date or time, as seconds since 1970."""
    words = given.strip().lower().removesuffix(" ago")
    ago = re.fullmatch(r"(?P<amount>\d+(?:\.\d+)?) *(?P<unit>[a-z]+?)s?", words)
    if ago and ago["unit"] in _SECONDS_IN:
        return time.time() - float(ago["amount"]) * _SECONDS_IN[ago["unit"]]
    if words in _DAYS_AGO:
        day = dt.date.today() - dt.timedelta(days=_DAYS_AGO[words])
        return dt.datetime.combine(day, dt.time()).timestamp()
    try:
        return dt.datetime.fromisoformat(given.strip()).timestamp()
    except (ValueError, OverflowError, OSError):
        raise UsageError(
            f"`{given}` is not a time. Write 90m, 2h, 3d, yesterday, or a date such as 2026-12-24."
        ) from None


class _Calendar(NamedTuple):
    datetime: type[dt.datetime]
    date: type[dt.date]


def _pythons_own(cls: Any) -> Any:
    return next(base for base in cls.__mro__ if base.__module__ == "datetime")


# Python's own classes, whatever a test's fake clock has put into their module or into this one.
CALENDAR = _Calendar(_pythons_own(dt.datetime), _pythons_own(dt.date))
