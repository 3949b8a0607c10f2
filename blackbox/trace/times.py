"""Times as people write them."""

from __future__ import annotations

import datetime as dt
import re
import time

from blackbox.trace.errors import UsageError

_UNITS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600}
_UNITS |= {"d": 86400, "day": 86400, "w": 604800, "week": 604800}


def moment(given: str) -> float:
    """A time ago (`90m`, `2h`, `3 days`), `today`, `yesterday`, or an ISO date or time."""
    words = given.strip().lower().removesuffix(" ago")
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) *([a-z]+?)s?", words):
        if match[2] in _UNITS:
            return time.time() - float(match[1]) * _UNITS[match[2]]
    elif words in ("today", "yesterday"):
        return dt.datetime.combine(dt.date.today() - dt.timedelta(words == "yesterday"), dt.time()).timestamp()
    try:
        return dt.datetime.fromisoformat(given.strip()).timestamp()
    except (ValueError, OverflowError, OSError):
        raise UsageError(
            f"`{given}` is not a time. Write 90m, 2h, 3d, yesterday, or a date such as 2026-12-24."
        ) from None
