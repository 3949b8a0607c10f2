"""Giving back what the agent read from the clock, `random` and `uuid`, in the order that it read them."""

from __future__ import annotations

import datetime as dt
from collections import defaultdict, deque
from typing import Any

from blackbox.engine.sources import CLOCK, TIMED_OUT
from blackbox.trace import values
from blackbox.trace.compare import ABSENT
from blackbox.trace.events import Reads
from blackbox.trace.run import Trace

_STOPWATCHES = tuple(CLOCK + name for name in ("monotonic", "perf_counter", "process_time"))


class Tape:
    """Reads are kept by lane and by the function that made them, so a new log line does not take the prompt's date.

    Past the end of the tape, a clock runs on from its last recorded reading at the real rate. A deadline worked out
    from a week-old reading so still expires when it should.
    """

    def __init__(self, recording: Trace) -> None:
        self._exact: dict[tuple[str, str, str], deque[Any]] = defaultdict(deque)
        self._by_site: dict[tuple[str, str], list[deque[Any]]] = defaultdict(list)
        self._by_lane: dict[tuple[str, str], deque[Any]] = defaultdict(deque)
        self._shift: dict[str, Any] = {}
        # Whether the agent drew a random number that the recording did not have.
        self.ran_out = False
        # The seconds of sleep that have been skipped.
        self.skipped = 0.0
        # Whether the run depended on how much time really passed.
        self.has_timeouts = any(step.late or step.status == "cancelled" for step in recording.steps)
        self.inside: dict[int | None, list[list[Any]]] = defaultdict(list)
        for event in recording.standing():
            if isinstance(event, Reads):
                for entry in event.reads:
                    self._add(entry)

    def _add(self, entry: list[Any]) -> None:
        step, lane, source, site, got = entry
        self.has_timeouts |= source == TIMED_OUT
        if (lane, source, site) not in self._exact:
            self._by_site[source, site].append(self._exact[lane, source, site])
        self._exact[lane, source, site].extend(got)
        self._by_lane[lane, source].extend(got)
        self.inside[step].append(entry)

    def read(self, lane: str, source: str, site: str, real: Any, *, borrow: bool) -> Any:
        """Return the next recorded value. With `borrow`, a read with no place of its own takes the nearest one."""
        queue = self._exact.get((lane, source, site))
        if not queue and borrow:
            if other_lanes := self._by_site.get((source, site)):
                queue = next(filter(None, other_lanes), None)
            else:
                queue = self._by_lane.get((lane, source))
        if queue:
            return self._next(queue, source, real)
        if source.startswith("random"):
            self.ran_out = True
        if source in self._shift:
            return real + self._shift[source]
        return real

    def take(self, lane: str, source: str, site: str, real: Any) -> Any:
        """Return the next value that was read at this very place, or ABSENT."""
        if queue := self._exact.get((lane, source, site)):
            return self._next(queue, source, real)
        return ABSENT

    def anywhere(self, source: str, site: str) -> Any:
        """Return a value that any lane has read at this site, and leave it on the tape. Return ABSENT if none has."""
        return next((queue[0] for queue in self._by_site.get((source, site), ()) if queue), ABSENT)

    def all_at(self, source: str, site: str) -> list[Any]:
        """Return all that any lane has read at this site, and leave it on the tape."""
        return [value for queue in self._by_site.get((source, site), ()) for value in queue]

    def skip(self, seconds: float) -> None:
        self.skipped += seconds
        self.pass_time(seconds)

    def elapsed(self, source: str, real: Any) -> Any:
        """Run a clock that has no fixed zero on from its last recorded reading. Return anything else as it is."""
        if source in self._shift and source.startswith(_STOPWATCHES):
            return real + self._shift[source]
        return real

    def pass_time(self, seconds: float) -> None:
        """Put the clocks that run on past the end of the tape forward, or back."""
        for source, shift in self._shift.items():
            if isinstance(shift, dt.timedelta):
                self._shift[source] += dt.timedelta(seconds=seconds)
            elif not source.startswith(CLOCK + "process_time"):
                self._shift[source] += round(seconds * 1e9) if source.endswith("_ns") else seconds

    def _next(self, queue: deque[Any], source: str, real: Any) -> Any:
        value = values.read(queue.popleft())
        if source.startswith(CLOCK):
            self._shift[source] = value - real
        return value
