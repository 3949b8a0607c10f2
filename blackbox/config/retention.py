"""The `[retention]` table of `blackbox.toml`, and the flags that stand for it. See docs/reference/retention.md."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from blackbox.config.settings import Settings
from blackbox.trace.errors import UsageError

TABLE = "retention"
# `m` is left out of the ages, since a month and a minute are both meant by it, and the mistake would delete runs.
_SECONDS_IN = {"s": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hour": 3600, "d": 86400, "day": 86400}
_SECONDS_IN |= {"w": 604800, "week": 604800}
_BYTES_IN = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_BYTES_IN |= {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40}
_AMOUNT = re.compile(r"([0-9]{1,15}(?:\.[0-9]+)?)\s*([a-z]+?)s?")


@dataclass(frozen=True)
class Retention:
    """How long runs are kept, in seconds, and how large the store may grow, in bytes. None is no limit."""

    max_age: float | None = None
    max_size: float | None = None
    keep_passes: float = 0.05
    max_failure_age: float | None = None
    # The seconds between two starts of `gc` by recording.
    every: float = 3600

    @property
    def has_limit(self) -> bool:
        return (self.max_age, self.max_size, self.max_failure_age) != (None, None, None)


def load_retention(settings: Settings, flags: Mapping[str, Any] | None = None) -> Retention:
    """Return the rules of the table, with those of the flags that are not None in their place."""
    table = settings.tables.get(TABLE, {})
    values = {}
    for name, given in table.items():
        if name not in _PARSERS:
            raise UsageError(f"{settings.path}: `{TABLE}.{name}` is not a setting. It has: {', '.join(_PARSERS)}.")
        values[name] = _parse(name, given, f"{settings.path}: {TABLE}.{name}")
    for name, given in (flags or {}).items():
        if given is not None:
            values[name] = _parse(name, given, f"--{name.replace('_', '-')}")
    rules = dataclasses.replace(Retention(), **values)
    if values and not rules.has_limit:
        raise UsageError("Retention has no limit to keep to. Set max_age, max_size or max_failure_age.")
    if rules.max_age is not None and rules.max_failure_age is not None and rules.max_failure_age < rules.max_age:
        raise UsageError("Retention would remove failures before passes. Make max_failure_age at least max_age.")
    return rules


def _parse(name: str, given: Any, place: str) -> float:
    parser, example = _PARSERS[name]
    value = parser(str(given).strip().lower())
    if value is None:
        raise UsageError(f"{place} is wrong: {given!r}. Write {example}.")
    return value


def _in_units(text: str, units: dict[str, int]) -> float | None:
    found = _AMOUNT.fullmatch(text)
    if not found or found[2] not in units:
        return None
    return float(found[1]) * units[found[2]]


def _age(text: str) -> float | None:
    return _in_units(text, _SECONDS_IN)


def _size(text: str) -> float | None:
    return _in_units(text, _BYTES_IN) or None


def _share(text: str) -> float | None:
    try:
        share = float(text.removesuffix("%"))
    except ValueError:
        return None
    if text.endswith("%"):
        share /= 100
    return share if 0 <= share <= 1 else None


_AN_AGE = (_age, 'a time with its unit, such as "90min", "12h", "30d" or "8w"')
_PARSERS: dict[str, tuple[Callable[[str], float | None], str]] = {
    "max_age": _AN_AGE,
    "max_size": (_size, 'a size above zero with its unit, such as "500MB" or "2GiB"'),
    "keep_passes": (_share, 'a share from 0 to 1, such as 0.05 or "5%"'),
    "max_failure_age": _AN_AGE,
    "every": _AN_AGE,
}
