"""What a program read from the clock while it was imported, before any run had begun.

    SYSTEM = f"You book trips. Today is {date.today()}."

Nothing can have observed that, since it may come before `import blackbox`. But a run's origin says when its program was
loaded, and in which time zone. A re-run imports the program with the clock at that moment, which gives the same date.
For the very second, or for an id that was made on import, the recorded requests are searched. That is a guess, and the
match of those requests tests it. Where the program is loaded already, as under pytest, the date is matched as an alias.
"""

from __future__ import annotations

import contextlib
import datetime as dt
import functools
import re
import time
import uuid
from collections.abc import Iterator
from typing import Any

from blackbox import exports
from blackbox.engine import aliases
from blackbox.engine.sources import CLOCK
from blackbox.trace.content import Blob
from blackbox.trace.events import Reads
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

_TIME_OF_DAY = re.compile(r"(?<![\d:+-])(\d?\d):(\d\d)(?::(\d\d)(?:[.,](\d{1,6}))?)?(?: ?([AP])M)?(?![\d:])", re.I)
_TIMESTAMP = re.compile(r"(?<![\d.])\d{10}(?:\.\d+)?(?!\d)")
_UUID = re.compile(r"\b[0-9a-f]{8}-?[0-9a-f]{4}-?4[0-9a-f]{3}-?[89ab][0-9a-f]{3}-?[0-9a-f]{12}\b")
# How long before or after Blackbox the program's own modules may have been imported.
_WINDOW_SECONDS = 600
# After this many readings the clock runs again, or a loop that waits for a deadline would never end.
_STILL_READINGS = 50
# The longer of two that overlap comes first. `{day}` has no leading zero.
_DATE_FORMATS = (
    *("%A, %B %d, %Y", "%A, %B {day}, %Y", "%A, %d %B %Y", "%A %d %B %Y", "%a %b %d %Y", "%A, %Y-%m-%d", "%A %Y-%m-%d"),
    *("%Y-%m-%d (%A)", "%B %d, %Y", "%B {day}, %Y", "%b %d, %Y", "%d %B %Y", "{day} %B %Y", "%d %b %Y", "%B %Y"),
    *("%Y-%m-%d", "%Y/%m/%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%Y%m%d"),
)


def of_this_process() -> str:
    """Return when this process loaded Blackbox, in its own time zone."""
    return _local(exports.LOADED_AT).isoformat()


def _local(seconds: float) -> dt.datetime:
    return dt.datetime.fromtimestamp(seconds, dt.timezone(dt.timedelta(seconds=time.localtime(seconds).tm_gmtoff)))


def _loaded(recording: Trace) -> dt.datetime | None:
    if loaded := (recording.header("origin") or {}).get("loaded"):
        with contextlib.suppress(ValueError, TypeError):
            return dt.datetime.fromisoformat(loaded)
    return None


def date_aliases(recording: Trace) -> dict[str, str]:
    """Return the recorded date of loading by that of this process, in the usual spellings, unless they are the same."""
    then, now = _loaded(recording), _local(exports.LOADED_AT)
    dates: dict[str, str] = {}
    for zone in (None, dt.UTC) if then else ():
        old, new = (moment.astimezone(zone) if zone and moment else moment for moment in (then, now))
        if old and new and old.date() != new.date():
            for form in _DATE_FORMATS:
                dates.setdefault(new.strftime(form.format(day=new.day)), old.strftime(form.format(day=old.day)))
    return dates


def may_matter(recording: Trace) -> bool:
    """Say whether the run's requests seem to mention when its program was loaded."""
    loaded = _loaded(recording)
    if loaded is None:
        return False
    text = LoadClock(recording).sent
    mentions = [moment.strftime(form) for moment in (loaded, loaded.astimezone(dt.UTC)) for form in ("%Y", "%A", "%B")]
    return any(re.search(rf"(?<![\d.]){mention}", text) for mention in mentions) or bool(_TIME_OF_DAY.search(text))


def _new_in_request(step: Step) -> list[Blob]:
    request = step.asked or step.request
    return [request.body, *(request.messages.added if request.messages else ())]


def _ids_in(blob: Blob | None) -> list[uuid.UUID]:
    text = blob.data.decode(errors="replace").replace("\\n", " ") if blob else ""
    return list(map(uuid.UUID, _UUID.findall(text)))


class LoadClock:
    """Answers the reads of a program that is being imported again for this recording."""

    def __init__(self, recording: Trace) -> None:
        self._recording = recording
        self._loaded = _loaded(recording)
        if self._loaded is None and recording.started_at and not recording.imported:
            self._loaded = _local(recording.started_at)
        self._readings = 0
        self._began = time.perf_counter()

    def read(self, source: str, real: Any) -> Any:
        if self._loaded is None:
            return real
        if source == "uuid4" and self._ids:
            return self._ids.pop(0)
        if source.startswith("uuid"):
            aliases.add_drawn_on_import(str(real), real.hex)
        if source in (CLOCK + "time", CLOCK + "time_ns"):
            seconds = self._next_moment(self._loaded).timestamp()
            return seconds if isinstance(real, float) else round(seconds * 1e9)
        if source == "local time":
            moment = self._next_moment(self._loaded)
            offset = int((moment.utcoffset() or dt.timedelta()).total_seconds())
            is_same_zone = offset == real[-1]
            return [*moment.timetuple()[:8], *(real[8:] if is_same_zone else [0, moment.tzname(), offset])]
        if source == CLOCK + "now":
            return self._next_moment(self._loaded).replace(tzinfo=None)
        if source in (CLOCK + "instant", CLOCK + "utcnow"):
            return self._next_moment(self._loaded).astimezone(dt.UTC).replace(tzinfo=real.tzinfo)
        return real

    def _next_moment(self, loaded: dt.datetime) -> dt.datetime:
        count = self._readings
        self._readings += 1
        moment = self._moments[min(count, len(self._moments) - 1)] if self._moments else loaded
        if count >= _STILL_READINGS:
            moment += dt.timedelta(seconds=time.perf_counter() - self._began)
        return moment

    @functools.cached_property
    def sent(self) -> str:
        """Return all that the agent asked for or returned, as JSON."""
        blobs = [self._recording.result] if self._recording.result else []
        for step in self._recording.steps:
            blobs += _new_in_request(step)
        return b" ".join(blob.data for blob in blobs).decode(errors="replace").replace("\\n", " ")

    @functools.cached_property
    def _ids(self) -> list[uuid.UUID]:
        """Return the ids that the agent used before anything in its run had given them to it."""
        recording = self._recording
        inputs = [recording.header("arguments"), *(event.reads for event in recording.events_of(Reads))]
        given, made = set(_ids_in(Blob.of(inputs))), []
        for step in recording.steps:
            made += [one for blob in _new_in_request(step) for one in _ids_in(blob) if one not in given]
            given.update(_ids_in(step.response))
        return list(dict.fromkeys([*made, *(one for one in _ids_in(recording.result) if one not in given)]))

    @functools.cached_property
    def _moments(self) -> list[dt.datetime]:
        """Return the moments near the loading that the requests name, earliest first."""
        assert self._loaded
        loaded = self._loaded.timestamp()
        latest = min(loaded + _WINDOW_SECONDS, self._recording.started_at or float("inf"))
        named = {one for one in self._named(self._loaded) if loaded - _WINDOW_SECONDS <= one[0].timestamp() <= latest}
        # A time that is given to the minute is left out if another one within that minute is given to the second.
        exact = [
            moment
            for moment, span in named
            if not any(finer < span and 0 <= (other - moment).total_seconds() < span for other, finer in named)
        ]
        return sorted(exact)

    def _named(self, loaded: dt.datetime) -> Iterator[tuple[dt.datetime, float]]:
        """Yield each moment that the requests may mean, with the seconds to which it is given."""
        for stamp in _TIMESTAMP.findall(self.sent):
            yield dt.datetime.fromtimestamp(float(stamp), loaded.tzinfo), 1e-6 if "." in stamp else 1.0
        for hour, minute, second, fraction, half in _TIME_OF_DAY.findall(self.sent):
            hours = int(hour) % 12 + 12 * (half.upper() == "P") if half else int(hour)
            span = 10.0 ** -len(fraction) if second else 60.0
            for day in (loaded, loaded.astimezone(dt.UTC)):
                with contextlib.suppress(ValueError):
                    moment = day.replace(
                        hour=hours, minute=int(minute), second=int(second or 0), microsecond=int(fraction.ljust(6, "0"))
                    )
                    yield moment.astimezone(loaded.tzinfo), span
