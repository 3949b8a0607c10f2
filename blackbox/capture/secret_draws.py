"""Observing what the user's code draws from `secrets` and `os.urandom`. `engine/draws.py` says what is stored of it."""

from __future__ import annotations

import base64
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from blackbox.capture.frames import users_frame
from blackbox.capture.hooks import Original
from blackbox.engine import aliases, draws
from blackbox.engine.scope import Scope, current
from blackbox.engine.session import session_of
from blackbox.trace.compare import ABSENT

_FORWARDING = frozenset({"secrets"})
# Longer ones are keys or padding, and no part of a prompt.
_MAX_BYTES = 256
_MAX_OFFSETS, _MAX_OFFSET = 12, 10**40


class _Spelling(NamedTuple):
    write: Callable[[bytes], str]
    read: Callable[[str], bytes]


_SPELLINGS = {
    "hex": _Spelling(bytes.hex, bytes.fromhex),
    "HEX": _Spelling(lambda data: data.hex().upper(), bytes.fromhex),
    "urlsafe": _Spelling(
        lambda data: base64.urlsafe_b64encode(data).decode().rstrip("="),
        lambda text: base64.urlsafe_b64decode(text + "=="),
    ),
    "base64": _Spelling(
        lambda data: base64.b64encode(data).decode().rstrip("="), lambda text: base64.b64decode(text + "==")
    ),
}


class _Place:
    """One draw of the user's code, and what the recording has for it."""

    def __init__(self, scope: Scope, frame: FrameType) -> None:
        self.session = session_of(scope)
        self.frame = frame
        self._scope = scope
        self._site = f"{frame.f_code.co_qualname} {frame.f_lasti}"
        self._label = scope.label(f"draw of {frame.f_code.co_qualname}")
        self.spelling = self.recorded = ""
        replayer = self.session.replayer
        if replayer and (scope.turn is None or scope.turn.follows):
            with self.session.lock:
                entry = replayer.tape.take(scope.path, draws.SOURCE, self._label, None)
            if entry is not ABSENT:
                self.spelling, self.recorded = entry

    def hold(self, spellings: dict[str, str], sums: tuple[str, ...] = ()) -> None:
        if self.session.is_auxiliary:  # the program is being loaded
            aliases.add_drawn_on_import(*spellings.values())
            return
        with self.session.lock:
            self.session.steps.draws.hold(draws.Draw(self._scope, self._site, self._label, spellings, sums=sums))


def _find_place() -> _Place | None:
    scope = current.get()
    if scope is None or scope.in_request or session_of(scope).closed:
        return None
    frame = users_frame(sys._getframe(2), _FORWARDING)
    return _Place(scope, frame) if frame else None


def draw_bytes(original: Original, /, *args: Any, **kwargs: Any) -> bytes:
    data: bytes = original(*args, **kwargs)
    if len(data) > _MAX_BYTES or (place := _find_place()) is None:
        return data
    kind, _, name = place.spelling.rpartition(" ")
    if spelling := _SPELLINGS.get(name):
        fresh = spelling.write(data)
        if kind == draws.PLACEHOLDER:  # the secret itself is unknown, so the fresh one goes by its name
            place.session.redactor.adopt({fresh: place.recorded})
        elif len(place.recorded) <= len(fresh) and "<" not in place.recorded:
            data = spelling.read(place.recorded + fresh[len(place.recorded) :])
        elif place.recorded.startswith("<secret"):  # it was found to be a secret after it had been kept
            place.session.redactor.adopt({fresh: place.recorded})
    place.hold({name: spelling.write(data) for name, spelling in _SPELLINGS.items()})
    return data


def draw_number(original: Original, /, *args: Any, **kwargs: Any) -> int:
    number: int = original(*args, **kwargs)
    if (place := _find_place()) is None:
        return number
    if place.recorded.lstrip("-").isdecimal() and _could_give(original.function.__name__, args, int(place.recorded)):
        number = int(place.recorded)
    place.hold({draws.TEXT: str(number)}, tuple(str(number + offset) for offset in _offsets(place.frame, args)))
    return number


def _offsets(frame: FrameType, bounds: tuple[Any, ...]) -> list[int]:
    """Return what the code may add to its draw, as in `100000 + randbelow(900000)`."""
    code = frame.f_code
    at_hand: list[Any] = [bound // 9 for bound in bounds if type(bound) is int and bound % 9 == 0]
    at_hand += [*code.co_consts, *map(frame.f_globals.get, code.co_names), *frame.f_locals.values()]
    return list(dict.fromkeys(one for one in at_hand if type(one) is int and 0 < one < _MAX_OFFSET))[:_MAX_OFFSETS]


def _could_give(function: str, args: tuple[Any, ...], number: int) -> bool:
    """Say whether the call could have given this number. In a fork, its bounds may be other ones."""
    bounds = [bound for bound in args if isinstance(bound, int)]
    if not bounds:
        return True
    if function == "getrandbits":
        return number.bit_length() <= bounds[0]
    if function == "randint":
        return bounds[0] <= number <= bounds[-1]
    return number in range(*bounds)


def draw_choice(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    chosen = original(*args, **kwargs)
    if not isinstance(chosen, str | int) or (place := _find_place()) is None:
        return chosen
    if place.spelling == draws.TEXT:
        options = kwargs.get("seq") or args[-1]
        chosen = next((option for option in options if str(option) == place.recorded), chosen)
    place.hold({draws.TEXT: str(chosen)})
    return chosen
