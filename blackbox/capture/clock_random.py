"""Observing the clock, `random` and `uuid` as an unmodified agent reads them.

Only the user's own code is observed, directly or through a library that merely formats or forwards the value. SDKs,
event loops and time-outs always get the real thing. `secrets` and `os.urandom` are left alone: what they give must
not reach the disk.
"""

from __future__ import annotations

import datetime as dt
import functools
import gc
import random
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any

from blackbox.capture.frames import users_frame
from blackbox.capture.hooks import Hook, Original
from blackbox.engine.replayer.tape import CLOCK
from blackbox.engine.scope import Caller, current
from blackbox.engine.session import session_of
from blackbox.engine.waiting import block

_FORWARDING = frozenset(
    {"random", "uuid", "datetime", "dataclasses", "email", "pydantic", "attr", "pendulum", "arrow", "dateutil", "faker"}
)
# The attribute in which a generator keeps the run and the scope that seeded it.
_SEEDED_AT = "_blackbox_seeded"
# These stay the real ones, whatever the program or a patch does to their modules.
_DATETIME, _DATE, _LOCALTIME, _TIME = dt.datetime, dt.date, time.localtime, time.time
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
    site = frame.f_code.co_qualname
    return lambda source, real: session_of(scope).read(scope, source, site, real)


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
    return _read_as(CLOCK + name)


def _local_time(read: Read) -> time.struct_time:
    real = _LOCALTIME()
    return time.struct_time(read("local time", [*real, real.tm_zone, real.tm_gmtoff]))


@observed
def localtime(read: Read, original: Original, seconds: float | None = None) -> Any:
    return _local_time(read) if seconds is None else original(seconds)


@observed
def gmtime(read: Read, original: Original, seconds: float | None = None) -> Any:
    if seconds is None:
        seconds = read(f"{CLOCK}time", _TIME())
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


@observed
def sleep(read: Read, original: Original, *args: Any, **kwargs: Any) -> None:
    scope = current.get()
    assert scope
    session_of(scope).steps.notice_sleep()
    original(*args, **kwargs)
    block(session_of(scope).mark(Caller(scope, sync=True), "timer"))


def calendar_method(bound: Any) -> Any:
    """Return what stands in for `datetime.now`, `datetime.utcnow` or `date.today`."""
    original = vars(bound.__self__).get(bound.__name__) if hasattr(bound, "__self__") else None
    if not hasattr(original, "__get__"):  # a test's mock, which knows best
        return bound

    @functools.wraps(bound)
    def method(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        real = original.__get__(None, cls)(*args, **kwargs)  # type: ignore[union-attr]
        read = _find_reader()
        if read is None:
            return real
        return _read_calendar(read, cls, real, bound.__name__)

    del method.__wrapped__  # its signature lacks `cls`
    return classmethod(method)


def _read_calendar(read: Read, cls: Any, real: dt.date, method: str) -> Any:
    """Return the recorded moment in the form of `real`: its class, and its zone if it has one."""
    if not isinstance(real, _DATETIME):
        day = read(CLOCK + "now", _DATETIME.combine(real, _DATETIME.now().time()))
        return cls(day.year, day.month, day.day)
    moment = _DATETIME.combine(real, real.timetz())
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
    vars(generator).pop(_SEEDED_AT, None)
    if a is not None and (place := _current_place()):
        vars(generator)[_SEEDED_AT] = place


def draw_float(original: Original, generator: random.Random) -> Any:
    real = original(generator)
    if _was_seeded_here(generator) or (read := _find_reader()) is None:
        return real
    return float(read("random", real))


def draw_bits(original: Original, generator: random.Random, count: int, /) -> Any:
    real = original(generator, count)
    if _was_seeded_here(generator) or (read := _find_reader()) is None:
        return real
    return int(read(f"random {count} bits", real))


def bind_again(function: Any) -> Any:
    """Return a function of the module `random` anew. Each is a method of one generator, bound before the patches."""
    generator = getattr(function, "__self__", None)
    return getattr(generator, function.__name__) if isinstance(generator, random.Random) else function


class UnseededGenerators:
    """The generators of this process that the program has given no seed. Each copy of the process needs its own."""

    def __init__(self) -> None:
        found = [one for one in gc.get_objects() if issubclass(type(one), random.Random)]
        self._generators = [one for one in found if _SEEDED_AT not in vars(one)]

    def reseed(self) -> None:
        for generator in self._generators:
            random.Random.seed(generator)


def _current_place() -> tuple[object, str] | None:
    scope = current.get()
    return (weakref.ref(scope.session), scope.path) if scope else None


def _was_seeded_here(generator: random.Random) -> bool:
    return vars(generator).get(_SEEDED_AT) == _current_place()
