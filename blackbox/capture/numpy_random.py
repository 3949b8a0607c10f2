"""Observing numpy's generators. What is kept of a draw is the generator's state before it, however large the result.

A re-run makes the draw from that state, and then gives the generator its own back, so that a draw which the recording
lacks is fresh. A generator that the program has seeded repeats by itself. It is only put, once, where the recorded run
found it, and not even that if a fork has given it another seed.
"""

from __future__ import annotations

import base64
import ctypes
import hashlib
import sys
from collections.abc import Callable
from typing import Any

from blackbox.capture import seeds
from blackbox.capture.frames import users_frame
from blackbox.capture.hooks import Original
from blackbox.engine.scope import Scope, current
from blackbox.engine.session import session_of
from blackbox.trace.compare import ABSENT

# The methods that draw, in `Generator`, in `RandomState` or in both.
METHODS = """
    beta binomial bytes chisquare choice dirichlet exponential f gamma geometric gumbel hypergeometric integers laplace
    logistic lognormal logseries multinomial multivariate_hypergeometric multivariate_normal negative_binomial
    noncentral_chisquare noncentral_f normal pareto permutation permuted poisson power rand randint randn random
    random_integers random_sample rayleigh shuffle standard_cauchy standard_exponential standard_gamma standard_normal
    standard_t tomaxint triangular uniform vonmises wald weibull zipf
"""
_FORWARDING = frozenset({"numpy", "pandas", "scipy", "sklearn"})
_STATE, _KEY = "random numpy state", "numpy key"
# numpy takes 128 bits from the system where it is given no seed.
_MAX_SEED_BITS = 64
_TWISTER_WORDS, _TWISTER_SEEDING = 624, 1812433253
_TWISTER_LAG, _TWISTER_MATRIX = 227, 0x9908B0DF
_SEEDING_UNDONE = pow(_TWISTER_SEEDING, -1, 2**32)
# Kept for a draw that starts from the state which the same function's last draw left.
_GOES_ON = 0
# By the id of a twister: it, which cannot be referred to weakly, and the seed that it had when first seen.
_first_seeds: dict[int, tuple[Any, int | None]] = {}
_MAX_REMEMBERED = 64


def draw(original: Original, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    scope = current.get()
    if scope is None or scope.in_request or session_of(scope).closed or session_of(scope).is_auxiliary:
        return original(generator, *args, **kwargs)
    frame = users_frame(sys._getframe(1), _FORWARDING)
    if frame is None:
        return original(generator, *args, **kwargs)
    session, site = session_of(scope), frame.f_code.co_qualname
    known = session.memo.setdefault(("numpy", id(generator)), {"generator": generator})
    if session.replayer:
        return _draw_again(scope, site, known, lambda: original(generator, *args, **kwargs))
    # Reading a state takes far longer than a draw, so a loop of draws pays for it once.
    if known.get("last") != (scope, scope.turn, site, _glance_at(generator)):
        if real := _entry_for(known, _state_of(generator)):
            session.read(scope, _STATE, site, real)
            _unpacked(scope, real["state"], _state_of(generator))
    elif known["seed"] is None:
        session.read(scope, _STATE, site, _GOES_ON)
    result = original(generator, *args, **kwargs)
    known["last"] = (scope, scope.turn, site, _glance_at(generator))
    return result


def _entry_for(known: dict[str, Any], own: dict[str, Any]) -> dict[str, Any] | None:
    """Return what is kept of the next draw, or None if the generator is seeded and in its place."""
    generator = known["generator"]
    seed = known["seed"] = _seed_of(generator, own, known.get("seed"))
    origin = _first_seed_of(generator, own)
    if seed is not None and known.get("placed") == seed:
        return None
    known["placed"] = seed
    return {"seed": seed, "state": _packed(own), "origin": origin}


def _draw_again(scope: Scope, site: str, known: dict[Any, Any], make_draw: Callable[[], Any]) -> Any:
    generator = known["generator"]
    own = _state_of(generator)
    if (real := _entry_for(known, own)) is None:
        return make_draw()
    entry, place = session_of(scope).read(scope, _STATE, site, real), (scope.path, site)
    left = known.pop(place, None)
    if entry == _GOES_ON:
        entry, state = {"seed": None}, left
    else:
        state = _unpacked(scope, entry["state"], own)
    if entry is real or _is_other_seed(entry, real) or not state or state["bit_generator"] != own["bit_generator"]:
        return make_draw()
    _set_state(generator, state)
    if entry["seed"] is not None:
        known["seed"] = known["placed"] = entry["seed"]
        return make_draw()
    known["placed"] = None
    try:
        return make_draw()
    finally:
        known[place] = _state_of(generator)
        _set_state(generator, own)


def _is_other_seed(recorded: dict[str, Any], real: dict[str, Any]) -> bool:
    if real["seed"] is not None and recorded["seed"] is not None:
        return bool(real["seed"] != recorded["seed"])
    origin = real["origin"]
    return origin is not None and recorded.get("origin") not in (origin, None) and seeds.is_in_source(origin)


def _bits_of(generator: Any) -> Any:
    return getattr(generator, "bit_generator", None) or generator._bit_generator


def _glance_at(generator: Any) -> object:
    """Return, cheaply, something that changes whenever the generator's state does."""
    bits = _bits_of(generator)
    if type(bits).__name__ == "MT19937":  # its words, and the position among them
        return ctypes.string_at(bits.ctypes.state_address, 4 * (_TWISTER_WORDS + 1))
    return repr(bits.state)


def _first_seed_of(generator: Any, state: dict[str, Any]) -> int | None:
    """Return the number that a twister was seeded with before its first run, which later states no longer show."""
    if state["bit_generator"] != "MT19937":
        return None
    seed = _seed_behind(state["state"])
    if id(generator) not in _first_seeds and len(_first_seeds) < _MAX_REMEMBERED:
        _first_seeds[id(generator)] = generator, seed
    first = _first_seeds.get(id(generator), (generator, None))[1]
    if first is not None and seed not in (first, None):  # it has been seeded again
        _first_seeds[id(generator)] = generator, None
        return None
    return first


def _seed_behind(inner: dict[str, Any]) -> int | None:
    """Return n if `seed(n)` gave this key, or the key before it. That derives each word from the last."""
    key = inner["key"]

    def before_twist(place: int) -> int:
        """Return the top bit of the earlier key's word at `place`, with the other bits of the word after it."""
        mixed = int(key[place] ^ key[place - _TWISTER_LAG])
        return ((mixed ^ _TWISTER_MATRIX) << 1 | 1 if mixed >> 31 else mixed << 1) & 0xFFFFFFFF

    halves = [before_twist(_TWISTER_LAG + step) for step in range(3)]
    earlier = [halves[step + 1] & 0x80000000 | halves[step] & 0x7FFFFFFF for step in range(2)]
    for place, word, following in ((0, int(key[0]), int(key[1])), (_TWISTER_LAG + 1, *earlier)):
        if following == (_TWISTER_SEEDING * (word ^ word >> 30) + place + 1) & 0xFFFFFFFF:
            seed = word
            for step in range(place, 0, -1):
                seed = (seed - step) * _SEEDING_UNDONE & 0xFFFFFFFF
                seed ^= seed >> 30
            return seed
    return None


def _state_of(generator: Any) -> dict[str, Any]:
    if hasattr(generator, "get_state"):
        return dict(generator.get_state(legacy=False))
    return dict(generator.bit_generator.state)


def _set_state(generator: Any, state: dict[str, Any]) -> None:
    if hasattr(generator, "set_state"):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state


def _seed_of(generator: Any, state: dict[str, Any], earlier: str | None) -> str | None:
    """Return the seed that the program gave the generator, as far as that shows."""
    inner = state["state"]
    if inner.get("pos") == _TWISTER_WORDS:  # `seed(n)` starts the key with n, and derives each word from the last
        first, second = map(int, inner["key"][:2])
        if second == (_TWISTER_SEEDING * (first ^ first >> 30) + 1) & 0xFFFFFFFF:
            return str(first)
    sequence = getattr(_bits_of(generator), "seed_seq", None)
    entropy = getattr(sequence, "entropy", None)
    if entropy is None or (isinstance(entropy, int) and entropy.bit_length() > _MAX_SEED_BITS):
        return earlier
    return f"{entropy} {getattr(sequence, 'spawn_key', ())}"


def is_unseeded(generator: Any) -> bool:
    """Say whether a generator still has the seed that the system gave it."""
    sequence = getattr(_bits_of(generator), "seed_seq", None)
    entropy = getattr(sequence, "entropy", None)
    return isinstance(entropy, int) and entropy.bit_length() > _MAX_SEED_BITS


def reseed(generator: Any) -> None:
    bits = _bits_of(generator)
    bits.state = type(bits)().state


def _packed(state: dict[str, Any]) -> dict[str, Any]:
    """Return a state with a digest for the Mersenne Twister's key, which is large and lasts for hundreds of draws."""
    if state["bit_generator"] != "MT19937":
        return state
    digest = hashlib.blake2s(state["state"]["key"].tobytes(), digest_size=6).hexdigest()
    return state | {"state": state["state"] | {"key": digest}}


def _unpacked(scope: Scope, packed: dict[str, Any], own: dict[str, Any]) -> dict[str, Any] | None:
    """Return the state with its key again. Each key goes on the tape once, under its digest."""
    if packed["bit_generator"] != "MT19937":
        return packed
    session, digest = session_of(scope), packed["state"]["key"]
    place = (_KEY, scope.path, digest)
    if place not in session.memo:
        text = ABSENT
        if own["bit_generator"] == "MT19937" and digest == _packed(own)["state"]["key"]:
            text = base64.b64encode(own["state"]["key"].astype("<u4").tobytes()).decode()
        elif session.replayer:
            text = session.replayer.tape.anywhere(_KEY, digest)
        if text is ABSENT:
            return None
        session.steps.keep_read(scope, _KEY, digest, text)
        session.memo[place] = sys.modules["numpy"].frombuffer(base64.b64decode(text), "<u4")
    return packed | {"state": packed["state"] | {"key": session.memo[place]}}


def bind_again(function: Any) -> Any:
    """Return a function of `numpy.random` anew. Each is a method of one generator, bound before the patches."""
    generator = getattr(function, "__self__", None)
    return getattr(generator, function.__name__) if hasattr(generator, "get_state") else function
