"""A span or a log record, whichever container it came in."""

from __future__ import annotations

import base64
import binascii
import datetime as dt
import re
from dataclasses import dataclass, field
from typing import Any, ClassVar

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_HEX = re.compile(r"[0-9a-fA-F]+")


@dataclass(slots=True)
class Span:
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
    trace: str
    name: str
    value: Any
    # One on the whole trace beats one on a part of it, and then the later one wins.
    rank: tuple[bool, int]


def identifier(value: Any, digits: int) -> str:
    """As lower-case hex, from hex, base64 or a number. Hex is valid base64 too, so the length decides."""
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:0{digits}x}" if value else ""
    text = value.strip().removeprefix("0x") if isinstance(value, str) else ""
    if _HEX.fullmatch(text):
        return text.lower().zfill(digits) if text.strip("0") else ""
    if len(text) == (24 if digits == 32 else 12) and text.endswith("="):
        try:
            return identifier(base64.b64decode(text, b"-_").hex(), digits)
        except (binascii.Error, ValueError):
            pass
    return text.encode(errors="replace").decode()


def moment(value: Any) -> int | None:
    """From an ISO time, which is UTC unless it says otherwise, or from a count of seconds or of any finer unit."""
    try:
        if isinstance(value, str) and not value.isdigit():
            value = float(value) if value.replace(".", "", 1).isdigit() else dt.datetime.fromisoformat(value.strip())
        if isinstance(value, dt.datetime):
            micros = (value.replace(tzinfo=value.tzinfo or dt.UTC) - _EPOCH) // dt.timedelta(microseconds=1)
        else:
            count = int(value) if isinstance(value, str) else value
            micros = int(
                (count + 500) // 1000
                if count > 1e17
                else count * (1 if count > 1e14 else 1000 if count > 1e11 else 10**6)
            )
    except (ValueError, TypeError, OverflowError):
        return None
    return micros if 0 < micros < 2e17 else None


def whole(value: Any) -> int | None:
    """A count, which an export may write as text."""
    try:
        number = None if isinstance(value, bool) else int(float(value))
    except (ValueError, TypeError, OverflowError):
        return None
    return number if number is not None and 0 <= number < 1 << 40 else None


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def first(record: dict[str, Any], *keys: str) -> Any:
    """The first of these that is set and not empty."""
    for key in keys:
        if value := record.get(key):
            return value
    return None
