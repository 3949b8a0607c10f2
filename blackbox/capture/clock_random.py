"""Observing the clock, `random` and `uuid` as an unmodified agent reads them.

Only the user's own code is observed, directly or through a library that merely formats or forwards the value. SDKs,
event loops and time-outs always get the real thing. For `secrets`, see `secret_draws.py`.
"""

from __future__ import annotations

import datetime as dt
import gc
import random
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any

from blackbox.capture import numpy_random, seeds
from blackbox.capture.frames import users_frame
from blackbox.capture.hooks import Hook, Original
from blackbox.engine.load_time import LoadClock
from blackbox.engine.rules import Mode
from blackbox.engine.scope import Scope, current
from blackbox.engine.session import session_of
from blackbox.engine.sources import CLOCK
from blackbox.trace.times import CALENDAR

_FORWARDING = frozenset(
    {"random", "uuid", "datetime", "dataclasses", "email", "pydantic", "attr", "pendulum", "arrow", "dateutil", "faker"}
)
# The attribute in which a generator keeps the run and the scope that seeded it.
_SEEDED_AT = "_blackbox_seeded"
# Their clocks decide when time-outs run out, which skipped sleeps must not change.
_SCHEDULERS = {"blackbox", "anyio", "trio", "uvloop", "gevent", "freezegun", *sys.stdlib_module_names}
# Takes the name of a source and the value that it really gave, and returns the value that the agent is to get.
Read = Callable[[str, Any], Any]


def _find_reader() -> Read | None:
    """Return how to read through the run, if the call that the calling hook has caught is one to observe."""
    scope = current.get()
    if scope is None or scope.in_request or session_of(scope).closed:
        return None
    frame = users_frame(sys._getframe(2), _FORWARDING)
    if frame is None:
        return None
    session, site = session_of(scope), frame.f_code.co_qualname
    if session.rules.mode is Mode.OFFLINE and session.recording:  # the program is being loaded
        if LoadClock not in session.memo:
            session.memo[LoadClock] = LoadClock(session.recording)
        clock: LoadClock = session.memo[LoadClock]
        return clock.read
    return lambda source, real: session.read(scope, source, site, real)


def observed(observe: Callable[..., Any]) -> Hook:
    """Make a hook that calls `observe(read, original, ...)` for the user's calls, and the original for all others."""

    def hook(original: Original, /, *args: Any, **kwargs: Any) -> Any:
        read = _find_reader()
        if read is None:
            return original(*args, **kwargs)
        return observe(read, original, *args, **kwargs)

    return hook


def _read_as(source: str) -> Hook:
    return observed(lambda read, original, /, *args, **kwargs: read(source, original(*args, **kwargs)))


# The clock


def read_clock(name: str) -> Hook:
    def hook(original: Original, /, *args: Any, **kwargs: Any) -> Any:
        real = original(*args, **kwargs)
        if read := _find_reader():
            return read(CLOCK + name, real)
        scope = current.get()
        replayer = session_of(scope).replayer if scope else None
        if not (replayer and replayer.tape.skipped) or name.startswith("process_time"):
            return real
        # A library's cache or rate limit has to see the time pass that the agent has slept.
        if str(sys._getframe(3).f_globals.get("__name__")).partition(".")[0] in _SCHEDULERS:
            return real
        return real + (round(replayer.tape.skipped * 1e9) if name.endswith("_ns") else replayer.tape.skipped)

    return hook


def _local_time(read: Read) -> time.struct_time:
    real = time.localtime(time.time())
    return time.struct_time(read("local time", [*real, real.tm_zone, real.tm_gmtoff]))


@observed
def localtime(read: Read, original: Original, seconds: float | None = None) -> Any:
    return _local_time(read) if seconds is None else original(seconds)


@observed
def gmtime(read: Read, original: Original, seconds: float | None = None) -> Any:
    if seconds is None:
        seconds = read(f"{CLOCK}time", time.time())
    return original(seconds)


@observed
def ctime(read: Read, original: Original, seconds: float | None = None) -> Any:
    return time.asctime(_local_time(read)) if seconds is None else original(seconds)


@observed
def asctime(read: Read, original: Original, *when: Any) -> Any:
    return original(*when or [_local_time(read)])


@observed
def strftime(read: Read, original: Original, form: str, *when: Any) -> Any:
    return original(form, *when or [_local_time(read)])


def calendar_method(bound: Any) -> Any:
    """Return what stands in for `datetime.now`, `datetime.utcnow` or `date.today`."""
    original = vars(bound.__self__).get(bound.__name__) if hasattr(bound, "__self__") else None
    if not hasattr(original, "__get__"):  # a test's mock, which knows best
        return bound
    return _CalendarMethod(original)


class _CalendarMethod:
    def __init__(self, original: Any) -> None:
        self._original = original

    def __get__(self, instance: object, cls: type | None = None) -> _BoundCalendarMethod:
        return _BoundCalendarMethod(self._original.__get__(instance, cls))


class _BoundCalendarMethod:
    """Like the built-in method, this is pickled by its class and its name, and not with its code."""

    def __init__(self, bound: Any) -> None:
        self.__wrapped__ = bound

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        real = self.__wrapped__(*args, **kwargs)
        read = _find_reader()
        if read is None:
            return real
        return _read_calendar(read, self.__self__, real, self.__name__)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.__self__, self.__name__)

    def __eq__(self, other: object) -> bool:
        return bool(self.__wrapped__ == getattr(other, "__wrapped__", other))

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def _read_calendar(read: Read, cls: Any, real: dt.date, method: str) -> Any:
    """Return the recorded moment in the form of `real`: its class, and its zone if it has one."""
    if not isinstance(real, CALENDAR.datetime):
        day = read(CLOCK + "now", CALENDAR.datetime.combine(real, CALENDAR.datetime.now().time()))
        return cls(day.year, day.month, day.day)
    moment = CALENDAR.datetime.combine(real, real.timetz())
    source = "utcnow" if method == "utcnow" else "now"
    if real.tzinfo:
        moment, source = moment.astimezone(dt.UTC), "instant"
    recorded = read(CLOCK + source, moment)
    if recorded is moment:
        return real
    if real.tzinfo:
        recorded = recorded.astimezone(real.tzinfo)
    return cls.combine(recorded, recorded.timetz())


# Random numbers


def read_uuid(name: str) -> Hook:
    return _read_as(name)


def seed(original: Original, generator: random.Random, a: Any = None, *args: Any, **kwargs: Any) -> None:
    """Note where a generator was seeded. What the run has seeded repeats by itself, and follows a fork's new seed."""
    original(generator, a, *args, **kwargs)
    seeds.note(generator, a)
    vars(generator).pop(_SEEDED_AT, None)
    if a is not None and (place := _current_place()):
        vars(generator)[_SEEDED_AT] = place


def place_of_draw(generator: random.Random) -> tuple[Scope, str] | None:
    """Return the scope and the user's function behind the draw that the calling hook has caught, if it is chance."""
    scope = current.get()
    if scope is None or scope.in_request or session_of(scope).closed or _was_seeded_here(generator):
        return None
    frame = users_frame(sys._getframe(2), _FORWARDING)
    if frame is None or seeds.was_edited(generator, scope, frame.f_code.co_qualname):
        return None
    return scope, frame.f_code.co_qualname


def draw_float(original: Original, generator: random.Random) -> Any:
    if (place := place_of_draw(generator)) is None:
        return original(generator)
    scope, site = place
    return float(session_of(scope).read(scope, "random", site, original(generator)))


def draw_bits(original: Original, generator: random.Random, count: int, /) -> Any:
    if (place := place_of_draw(generator)) is None:
        return original(generator, count)
    scope, site = place
    return int(session_of(scope).read(scope, f"random {count} bits", site, original(generator, count)))


def bind_again(function: Any) -> Any:
    """Return a function of the module `random` anew. Each is a method of one generator, bound before the patches."""
    generator = getattr(function, "__self__", None)
    return getattr(generator, function.__name__) if isinstance(generator, random.Random) else function


class UnseededGenerators:
    """The generators of this process that the program has given no seed. Each copy of the process needs its own."""

    def __init__(self) -> None:
        found = [one for one in gc.get_objects() if issubclass(type(one), random.Random)]
        self._generators = [one for one in found if _SEEDED_AT not in vars(one)]
        numpy = sys.modules.get("numpy.random")
        kinds = (numpy.Generator, numpy.RandomState) if numpy else ()
        self._of_numpy = [one for one in gc.get_objects() if type(one) in kinds and numpy_random.is_unseeded(one)]

    def reseed(self) -> None:
        for generator in self._generators:
            random.Random.seed(generator)
        for generator in self._of_numpy:
            numpy_random.reseed(generator)


def _current_place() -> tuple[object, str] | None:
    scope = current.get()
    return (weakref.ref(scope.session), scope.path) if scope else None


def _was_seeded_here(generator: random.Random) -> bool:
    return vars(generator).get(_SEEDED_AT) == _current_place()
