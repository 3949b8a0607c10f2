"""Values that have an exact form as text."""

from __future__ import annotations

import datetime as dt
import pathlib
import uuid
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

from blackbox.trace.times import CALENDAR

TAG = "$"

_WRITERS: dict[type, tuple[str, Callable[[Any], Any]]] = {
    float: ("float", lambda value: {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}[repr(value)]),
    int: ("int", hex),
    complex: ("complex", repr),
    Decimal: ("decimal", str),
    Fraction: ("fraction", str),
    uuid.UUID: ("uuid", str),
    CALENDAR.date: ("date", CALENDAR.date.isoformat),
    dt.time: ("time", dt.time.isoformat),
    dt.timedelta: ("timedelta", lambda value: [value.days, value.seconds, value.microseconds]),
    range: ("range", lambda value: [value.start, value.stop, value.step]),
    type(pathlib.Path()): ("path", str),
    pathlib.PurePosixPath: ("posixpath", str),
    pathlib.PureWindowsPath: ("windowspath", str),
}

_READERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "int": lambda text: int(text, 16),
    "complex": complex,
    "decimal": Decimal,
    "fraction": Fraction,
    "uuid": uuid.UUID,
    "date": CALENDAR.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "timedelta": lambda parts: dt.timedelta(*parts),
    "range": lambda parts: range(*parts),
    "path": pathlib.Path,
    "posixpath": pathlib.PurePosixPath,
    "windowspath": pathlib.PureWindowsPath,
}

_DATE_FIELDS, _TIME_FIELDS = ("year", "month", "day"), ("hour", "minute", "second", "microsecond", "tzinfo", "fold")
_CALENDAR_FIELDS: dict[type, tuple[str, ...]] = {
    CALENDAR.datetime: _DATE_FIELDS + _TIME_FIELDS,
    CALENDAR.date: _DATE_FIELDS,
    dt.time: _TIME_FIELDS,
    dt.timedelta: ("days", "seconds", "microseconds"),
}

TAGS = {*_READERS, "datetime", "bytes", "bytearray"}


def write(value: Any) -> dict[str, Any] | None:
    """Return the value as tagged JSON, or None if it is of no type known here."""
    kind = type(value)
    if kind in _WRITERS:
        tag, writer = _WRITERS[kind]
        return {TAG: tag, "value": writer(value)}
    if kind is bytes or kind is bytearray:
        # As text rather than base64, so that redaction can see inside.
        try:
            return {TAG: kind.__name__, "value": value.decode()}
        except UnicodeDecodeError:
            return {TAG: kind.__name__, "value": value.decode("latin-1"), "binary": True}
    if kind is CALENDAR.datetime:
        tree = {TAG: "datetime", "value": value.isoformat()}
        if zone := getattr(value.tzinfo, "key", None):
            tree["zone"] = zone
        elif value.fold:
            tree["fold"] = 1
        return tree
    return None


def calendar_class_of(cls: type) -> Any:
    """Return the class of `datetime`'s that this one is or derives from, if any."""
    return next((base for base in cls.__mro__ if base in _CALENDAR_FIELDS), None)


def calendar_copy(value: Any, cls: type) -> Any:
    """Return a date, time or duration as an instance of a class above or below its own, and run none of their code."""
    base = calendar_class_of(cls)
    fields = {name: getattr(base, name).__get__(value) for name in _CALENDAR_FIELDS[base]}
    return base.__new__(cls, **fields)


def read(tree: dict[str, Any]) -> Any:
    tag, value = tree[TAG], tree["value"]
    if tag in _READERS:
        return _READERS[tag](value)
    if tag == "datetime":
        moment = CALENDAR.datetime.fromisoformat(value)
        if "zone" in tree:
            from zoneinfo import ZoneInfo

            return moment.astimezone(ZoneInfo(tree["zone"]))
        return moment.replace(fold=tree.get("fold", 0))
    data = value.encode("latin-1" if tree.get("binary") else "utf-8")
    return data if tag == "bytes" else bytearray(data)
