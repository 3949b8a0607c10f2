"""Observing the clock, `random` and `uuid` as an unmodified agent reads them.

Only the user's own code is observed, directly or through a library that merely formats or forwards the value. SDKs,
event loops and time-outs always get the real thing. `secrets` and `os.urandom` are left alone: what they give must
not reach the disk.
"""

from __future__ import annotations

import contextlib
import datetime as dt
import functools
import random
import sys
import time
import types
import uuid
from collections.abc import Callable
from typing import Any

from blackbox.capture.patching import put, users_frame
from blackbox.engine.replayer.tape import CLOCK
from blackbox.engine.scope import Caller, Scope, current
from blackbox.engine.session import session_of
from blackbox.engine.waiting import block
from blackbox.trace.user_code import is_users

_THROUGH = frozenset(
    {"random", "uuid", "datetime", "dataclasses", "email", "pydantic", "attr", "pendulum", "arrow", "dateutil", "faker"}
)
_DATETIME, _DATE, _LOCALTIME = dt.datetime, dt.date, time.localtime
# By the id of each function that was replaced: that function, and what stands in its place.
_replaced: dict[int, tuple[Any, Any]] = {}
Read = Callable[[str, Any], Any]


def _reader(scope: Scope) -> Read | None:
    """For a hook that was called in `scope`: how to read through the run, if the call is one to observe."""
    if session_of(scope).closed or scope.in_request:
        return None
    frame = users_frame(sys._getframe(2), _THROUGH)
    if frame is None:
        return None
    site = frame.f_code.co_qualname
    return lambda source, real: session_of(scope).read(scope, source, site, real)


class Hook:
    """Stands in for a module's function. An object, since a function kept in a class would bind as a method."""

    def __init__(self, module: Any, name: str, observe: Callable[..., Any]) -> None:
        self._original = getattr(module, name)
        self._observe = observe
        functools.update_wrapper(self, self._original)
        self.__module__, self._name = module.__name__, name
        _replaced[id(self._original)] = (self._original, self)
        setattr(module, name, self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        scope = current.get()
        if scope is None or (read := _reader(scope)) is None:
            return self._original(*args, **kwargs)
        return self._observe(read, self._original, *args, **kwargs)

    def __reduce__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return repr(self._original)


def _plainly(source: str) -> Callable[..., Any]:
    return lambda read, original, *args, **kwargs: read(source, original(*args, **kwargs))


def _local_time(read: Read) -> time.struct_time:
    real = _LOCALTIME()
    return time.struct_time(read("local time", [*real, real.tm_zone, real.tm_gmtoff]))


def _localtime(read: Read, original: Any, seconds: float | None = None) -> Any:
    return _local_time(read) if seconds is None else original(seconds)


def _gmtime(read: Read, original: Any, seconds: float | None = None) -> Any:
    return original(read(f"{CLOCK}time", time.time()) if seconds is None else seconds)


def _ctime(read: Read, original: Any, seconds: float | None = None) -> Any:
    return time.asctime(_local_time(read)) if seconds is None else original(seconds)


def _asctime(read: Read, original: Any, *when: Any) -> Any:
    return original(*when or (_local_time(read),))


def _strftime(read: Read, original: Any, form: str, *when: Any) -> Any:
    return original(form, *when or (_local_time(read),))


def _sleep(read: Read, original: Any, seconds: float) -> None:
    if scope := current.get():
        session_of(scope).steps.notice_sleep()
    original(seconds)
    if scope:
        block(session_of(scope).mark(Caller(scope, sync=True), "timer"))


def _hook_calendar(owner: type, name: str) -> None:
    original = vars(owner).get(name)
    if original is None:
        return

    @functools.wraps(original.__get__(None, owner))
    def hooked(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        real = original.__get__(None, cls)(*args, **kwargs)
        scope = current.get()
        if scope is None or (read := _reader(scope)) is None:
            return real
        timed = isinstance(real, _DATETIME)
        zone = real.tzinfo if timed else None
        moment = _DATETIME.combine(real, real.timetz() if timed else _DATETIME.now().time())
        moment = moment.astimezone(dt.UTC) if zone else moment
        got = read(CLOCK + ("instant" if zone else "utcnow" if name == "utcnow" else "now"), moment)
        if got is moment:
            return real
        got = got.astimezone(zone) if zone else got
        return cls.combine(got, got.timetz()) if timed else cls(got.year, got.month, got.day)

    del hooked.__wrapped__  # its signature lacks `cls`
    put(owner, name, classmethod(hooked))


def _hook_random() -> None:
    """On the class, which every method of every generator draws from, however it was imported."""
    draw, bits, seed = random.Random.random, random.Random.getrandbits, random.Random.seed

    def place(scope: Scope | None) -> tuple[str, str] | None:
        return (session_of(scope).trace.id, scope.path) if scope else None

    def hooked_seed(self: random.Random, a: Any = None, *args: Any, **kwargs: Any) -> None:
        seed(self, a, *args, **kwargs)
        # What the run itself has seeded repeats by itself, and must follow if a fork changes the seed.
        vars(self).pop("_blackbox_seeded", None)
        if a is not None and (here := place(current.get())):
            vars(self)["_blackbox_seeded"] = here

    def hooked_draw(self: random.Random) -> float:
        scope = current.get()
        if scope is None or vars(self).get("_blackbox_seeded") == place(scope) or (read := _reader(scope)) is None:
            return draw(self)
        return float(read("random", draw(self)))

    def hooked_bits(self: random.Random, k: int, /) -> int:
        scope = current.get()
        if scope is None or vars(self).get("_blackbox_seeded") == place(scope) or (read := _reader(scope)) is None:
            return bits(self, k)
        return int(read(f"random {k} bits", bits(self, k)))

    shared = random.seed.__self__  # type: ignore[attr-defined]
    for name, hook in (("random", hooked_draw), ("getrandbits", hooked_bits), ("seed", hooked_seed)):
        hook.__name__, hook.__qualname__ = name, f"Random.{name}"
        setattr(random.Random, name, hook)
        _replaced[id(getattr(random, name))] = (getattr(random, name), getattr(shared, name))
        setattr(random, name, getattr(shared, name))


def install() -> None:
    for name in ("time", "monotonic", "perf_counter", "process_time"):
        for clock in (name, f"{name}_ns"):
            Hook(time, clock, _plainly(CLOCK + clock))
    for observe in (_localtime, _gmtime, _ctime, _asctime, _strftime, _sleep):
        Hook(time, observe.__name__[1:], observe)
    for name in ("uuid1", "uuid4", "uuid6", "uuid7"):
        if hasattr(uuid, name):
            Hook(uuid, name, _plainly(name))
    for owner, name in ((_DATETIME, "now"), (_DATETIME, "utcnow"), (_DATE, "today")):
        _hook_calendar(owner, name)
    _hook_random()


def replaced(original: Any, hook: Any) -> None:
    """Have `catch_up` put the hook where the user's code has imported the function by name."""
    _replaced[id(original)] = (original, hook)


def catch_up() -> None:
    for module in list(sys.modules.values()):
        if isinstance(module, types.ModuleType) and is_users(vars(module)):
            rebind(vars(module))


def _hooked(value: Any) -> Any:
    """The hook for a function that was picked up before the hooks were in place; anything else as it is."""
    if id(value) in _replaced:
        return _replaced[id(value)][1]
    if type(value) is types.BuiltinMethodType and value.__name__ in ("now", "utcnow", "today"):
        return getattr(value.__self__, value.__name__) if value.__self__ in (_DATETIME, _DATE) else value
    return value


def rebind(namespace: dict[str, Any]) -> None:
    """Catch up a module that did `from time import time`, or set `default_factory=datetime.now`, earlier."""
    stale_models, models = False, []
    for name, value in list(namespace.items()):
        if (hook := _hooked(value)) is not value:
            namespace[name] = hook
        elif type(value) is types.FunctionType:
            _rebind_function(value)
        elif issubclass(type(value), type) and value.__module__ == namespace.get("__name__"):
            for member in vars(value).values():
                if type(member) is types.FunctionType:
                    _rebind_function(member)
            if fields := vars(value).get("__pydantic_fields__"):
                models.append(value)
                for field in fields.values():
                    hook = _hooked(field.default_factory)
                    stale_models |= hook is not field.default_factory
                    field.default_factory = hook
    for model in models if stale_models else ():
        with contextlib.suppress(Exception):
            model.model_rebuild(force=True)


def _rebind_function(function: types.FunctionType) -> None:
    if function.__defaults__:
        function.__defaults__ = tuple(map(_hooked, function.__defaults__))
    for cell in function.__closure__ or () if function.__name__ == "__init__" else ():
        with contextlib.suppress(ValueError):
            cell.cell_contents = _hooked(cell.cell_contents)
