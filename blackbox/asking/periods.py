"""The period that a question names, as the `since` and `until` of a query."""

from __future__ import annotations

import datetime as dt
import re

NUMBER_WORDS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
NUMBER = rf"(?:\d{{1,4}}|{'|'.join(NUMBER_WORDS)})"
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_HOURS_IN = {"minute": 1 / 60, "min": 1 / 60, "hour": 1, "hr": 1, "h": 1, "day": 24, "d": 24, "week": 168, "month": 720}
_DAY = rf"(?:today|yesterday|\d{{4}}-\d\d-\d\d|(?:last )?(?:{'|'.join(_WEEKDAYS)}))"
_BETWEEN_DAYS = re.compile(rf"\b(?:between|from) ({_DAY}) (?:and|to|until) ({_DAY})\b")
_ONE_DAY = re.compile(rf"\b(?:(since|after|before|until) )?({_DAY})\b")
_LAST_SPAN = re.compile(rf"\b(?:(?:last|past|previous) (?:({NUMBER}) ?)?|({NUMBER}) ?)({'|'.join(_HOURS_IN)})s?\b")
_SO_FAR = re.compile(r"\b(?:since )?(last night|overnight|this (?:morning|afternoon|week|month|year))\b")


def read_number(word: str) -> int:
    """Read a number that is written in digits or as a word."""
    return NUMBER_WORDS.index(word) + 1 if word in NUMBER_WORDS else int(word)


def take_period(text: str) -> tuple[str, dict[str, str]]:
    """Return a question without its first phrase of time, and the arguments that the phrase stands for."""
    now = dt.datetime.now()
    today = dt.datetime.combine(now, dt.time())
    day = dt.timedelta(days=1)
    try:
        if found := _BETWEEN_DAYS.search(text):
            period = {"since": _start_of(found[1], today), "until": _start_of(found[2], today) + day}
        elif found := _ONE_DAY.search(text):
            start = _start_of(found[2], today)
            by_preposition = {
                None: {"since": start} if start == today else {"since": start, "until": start + day},
                "since": {"since": start},
                "after": {"since": start + day},
                "before": {"until": start},
                "until": {"until": start + day},
            }
            period = by_preposition[found[1]]
        elif found := _SO_FAR.search(text):
            period = _named_period(found[1], today)
        elif found := _LAST_SPAN.search(text):
            # Without "last", as in "took 5 minutes", it is a period only after a word such as "within".
            if found[2] and not text[: found.start()].endswith(("within ", "in ")):
                return text, {}
            hours = read_number(found[1] or found[2] or "1") * _HOURS_IN[found[3]]
            period = {"since": now - dt.timedelta(hours=hours)}
        else:
            return text, {}
    except (ValueError, OverflowError):  # there is no such date
        return text, {}
    rest = f"{text[: found.start()]} {text[found.end() :]}"
    return rest, {name: moment.isoformat(timespec="seconds") for name, moment in period.items()}


def _start_of(day: str, today: dt.datetime) -> dt.datetime:
    """Return the midnight at which a named day began."""
    if day in ("today", "yesterday"):
        return today - dt.timedelta(days=day == "yesterday")
    if day[0].isdigit():
        return dt.datetime.fromisoformat(day)
    days_ago = (today.weekday() - _WEEKDAYS.index(day.removeprefix("last "))) % 7
    if day.startswith("last "):
        days_ago = days_ago or 7
    return today - dt.timedelta(days=days_ago)


def _named_period(name: str, today: dt.datetime) -> dict[str, dt.datetime]:
    noon, evening_before = today.replace(hour=12), today - dt.timedelta(hours=6)
    periods = {
        "last night": {"since": evening_before},
        "overnight": {"since": evening_before},
        "this morning": {"since": today, "until": noon},
        "this afternoon": {"since": noon},
        "this week": {"since": today - dt.timedelta(days=today.weekday())},
        "this month": {"since": today.replace(day=1)},
        "this year": {"since": today.replace(month=1, day=1)},
    }
    return periods[name]
