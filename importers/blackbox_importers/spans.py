"""A span, a log record or a score, whichever container it came in, and readers for fields that may hold anything."""

from __future__ import annotations

import base64
import binascii
import datetime as dt
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from blackbox.trace.text import replace_surrogates

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_HEX = re.compile(r"[0-9a-fA-F]+")
_USUAL_ID = re.compile(r"0*[1-9a-f][0-9a-f]*")
# By the hex digits of an id, its length in base64.
_BASE64_LENGTH = {32: 24, 16: 12}
_MAX_MICROSECONDS = 2e17
_MAX_COUNT = 1 << 40


@dataclass(slots=True)
class Span:
    """One node of a trace. Its `attributes` are in any dialect that is imported, such as OpenInference."""

    # The id of a stand-in that carries what an export says about the trace as a whole.
    ABOUT_TRACE: ClassVar[str] = "(trace)"

    trace: str
    id: str
    parent: str = ""
    name: str = ""
    # Microseconds since 1970, which is as fine as every container is.
    start: int | None = None
    end: int | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    # Each a name and its attributes.
    events: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    error: str | None = None
    dropped: bool = False
    service: str = ""
    # The file ends in the middle of it.
    cut: bool = False
    # What a reader has found that it says, in the form of `SpanFields`. This counts before any attribute.
    fields: Mapping[str, Any] | None = None


@dataclass(slots=True)
class Log:
    trace: str
    span: str
    name: str
    time: int | None
    body: Any
    attributes: dict[str, Any]


@dataclass(slots=True)
class Score:
    """A score of the trace with this id. One named `passed` whose value is a bool is the run's outcome."""

    trace: str
    name: str
    value: Any
    # One on the whole trace beats one on a part of it, and then the later one wins.
    rank: tuple[bool, int] = (True, 0)


def identifier(value: Any, digits: int) -> str:
    """Return an id as lower-case hex, from hex, base64 or a number. Hex is valid base64 too, so the length decides.

    An id of zeros is no id, and gives an empty text.
    """
    if type(value) is int and value:
        return f"{value:0{digits}x}"
    given = text(value)
    if len(given) == digits and _USUAL_ID.fullmatch(given):
        return given
    given = given.strip().removeprefix("0x")
    if not given.strip("0"):
        return ""
    if _HEX.fullmatch(given):
        return given.lower().zfill(digits)
    if len(given) == _BASE64_LENGTH[digits] and given.endswith("="):
        try:
            return identifier(base64.b64decode(given, b"-_").hex(), digits)
        except (binascii.Error, ValueError):
            pass
    return replace_surrogates(given)


def microseconds(value: Any) -> int | None:
    """Return microseconds since 1970, from an ISO time (UTC unless it says otherwise) or from a number."""
    try:
        if isinstance(value, str):
            value = _parse_time(value)
        if isinstance(value, dt.datetime):
            micros = (value.replace(tzinfo=value.tzinfo or dt.UTC) - _EPOCH) // dt.timedelta(microseconds=1)
        else:
            micros = _scale_to_microseconds(value)
    except (ValueError, TypeError, OverflowError):
        return None
    return micros if 0 < micros < _MAX_MICROSECONDS else None


def _parse_time(given: str) -> float | dt.datetime:
    if given.isdigit():
        return int(given)
    if given.replace(".", "", 1).isdigit():
        return float(given)
    return dt.datetime.fromisoformat(given.strip())


def _scale_to_microseconds(count: float) -> int:
    """Tell the unit of a time from its size, which works for any time after 1973."""
    if count > 1e17:  # nanoseconds
        return int((count + 500) // 1000)
    if count > 1e14:
        return int(count)
    if count > 1e11:  # milliseconds
        return int(count * 1000)
    return int(count * 10**6)


def as_count(value: Any) -> int | None:
    """Return a count, which an export may write as text, or None if it is no count."""
    if value is None or isinstance(value, bool):
        return None
    try:
        number = int(float(value))
    except (ValueError, TypeError, OverflowError):
        return None
    return number if 0 <= number < _MAX_COUNT else None


def mapping(value: Any) -> dict[str, Any]:
    """Return the value if it is an object, or else an empty one."""
    return value if isinstance(value, dict) else {}


def objects(value: Any) -> list[dict[str, Any]]:
    """Return the objects in a list, or none if the value is no list."""
    if not isinstance(value, list):
        return []
    return [item for item in value if isinstance(item, dict)]


def items_of(value: Any) -> list[Any]:
    """Return the value if it is a list, or else an empty one."""
    return value if isinstance(value, list) else []


def text(value: Any) -> str:
    """Return the value if it is text, or else an empty one."""
    return value if isinstance(value, str) else ""


def first(record: dict[str, Any], *keys: str) -> Any:
    """Return the value of the first of these keys that is set and not empty."""
    for key in keys:
        if value := record.get(key):
            return value
    return None


def first_present(record: dict[str, Any], *keys: str) -> Any:
    """Return the value of the first of these keys that the record has, even if it is empty."""
    for key in keys:
        if key in record:
            return record[key]
    return None
