"""Shuffling, sampling and choosing many items with `random`. All the draws of one call are kept as one read."""

from __future__ import annotations

import base64
import random
import struct
import types
from _random import Random as Twister
from collections.abc import Iterator, Sized
from typing import Any

from blackbox.capture import clock_random
from blackbox.capture.hooks import Original
from blackbox.engine.session import session_of
from blackbox.trace.compare import ABSENT

_LEAST_DRAWS = 64
_MAX_ITEMS = 2**32


class _Drawer:
    """Takes a generator's place in one of its methods. It draws from that generator, past the hooks."""

    def __init__(self, generator: random.Random, recorded: Iterator[Any]) -> None:
        self.drawn: list[Any] = []
        self.getrandbits = types.MethodType(Twister.getrandbits, generator)
        self._generator = generator
        self._recorded = recorded

    def _randbelow(self, bound: int) -> int:
        number: int | None = next(self._recorded, None)
        if number is None:
            number = random.Random._randbelow(self, bound)  # type: ignore[attr-defined]
        self.drawn.append(number)
        return number

    def random(self) -> float:
        number: float | None = next(self._recorded, None)
        if number is None:
            number = Twister.random(self._generator)
        self.drawn.append(number)
        return number


def draw_many(original: Original, generator: random.Random, /, *args: Any, **kwargs: Any) -> Any:
    name = original.function.__name__
    size = len(args[0]) if args and isinstance(args[0], Sized) else 0
    count = kwargs.get("k", args[1] if len(args) > 1 else 1) if name != "shuffle" else size
    is_many = isinstance(count, int) and count >= _LEAST_DRAWS and 0 < size < _MAX_ITEMS
    if not is_many or type(generator) is not random.Random or "counts" in kwargs:
        return original(generator, *args, **kwargs)
    place = clock_random.place_of_draw(generator)
    drawer = _Drawer(generator, iter(()))
    if place is None:
        return original(drawer, *args, **kwargs)
    scope, site = place
    session, source, code = session_of(scope), f"random {name} {count} of {size}", "d" if name == "choices" else "I"
    if session.replayer is None:
        result = original(drawer, *args, **kwargs)
        packed = struct.pack(f"<{len(drawer.drawn)}{code}", *drawer.drawn)
        session.read(scope, source, site, base64.b64encode(packed).decode())
        return result
    if session.replayer.tape.anywhere(source, site) is ABSENT or not (text := session.read(scope, source, site, None)):
        return original(generator, *args, **kwargs)  # the recording may have these draws one by one
    recorded = (number for (number,) in struct.iter_unpack(f"<{code}", base64.b64decode(text)))
    return original(_Drawer(generator, recorded), *args, **kwargs)
