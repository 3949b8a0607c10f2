"""Putting a re-run in the time zone that its recording was made in, so that every local time comes out the same."""

from __future__ import annotations

import functools
import os
import re
import threading
import time

from blackbox.trace.run import Trace

# A name from the database of zones, or a rule such as `EST5EDT`. It is no path that leads elsewhere.
_ZONE = re.compile(r"[\w<][\w<>+:,/-]*(?:\.\d[\w:,/+-]*)*")
_lock = threading.Lock()
_guests: set[object] = set()
# What `TZ` was before the first of them came.
_own: list[str | None] = []


def of_this_process(now: float) -> list[str]:
    """Return the zone's name, and a rule with its offset at this moment for a machine that lacks the name."""
    name = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
    rule = _rule_at(now)
    return [_name_of_file(name, rule) if name.startswith("/") else name, rule]


@functools.lru_cache(maxsize=4)
def _name_of_file(path: str, rule: str) -> str:
    """Return the name of the zone that a file links to. The link is followed again once the `rule` in force differs."""
    return os.path.realpath(path).partition("/zoneinfo/")[2]


def _rule_at(seconds: float) -> str:
    local = time.localtime(seconds)
    hours, minutes = divmod(abs(local.tm_gmtoff) // 60, 60)
    return f"<{local.tm_zone}>{'-' if local.tm_gmtoff > 0 else '+'}{hours}:{minutes:02}"


def enter(guest: object, recording: Trace) -> None:
    """Put the process in the recording's zone until `leave`, unless it is there already."""
    zone = (recording.header("origin") or {}).get("zone")
    if not zone or not hasattr(time, "tzset"):
        return
    name, rule = zone
    moment = recording.started_at or time.time()
    with _lock:
        if zone == of_this_process(moment) and not _guests:
            return
        if not _guests:
            _own[:] = [os.environ.get("TZ")]
        _guests.add(guest)
        if _ZONE.fullmatch(name):
            _set(name)
        if _rule_at(moment) != rule and _ZONE.fullmatch(rule):
            _set(rule)


def leave(guest: object) -> None:
    with _lock:
        if guest in _guests:
            _guests.remove(guest)
            if not _guests:
                _set(_own[0])


def _set(zone: str | None) -> None:
    if zone is None:
        os.environ.pop("TZ", None)
    else:
        os.environ["TZ"] = zone
    time.tzset()
