"""Observing numpy's generators. What is kept of a draw is the generator's state before it, however large the result.

A re-run makes the draw from that state, and then gives the generator its own back, so that a draw which the recording
lacks is fresh. A generator that the program has seeded repeats by itself. It is only put, once, where the recorded run
found it, and not even that if a fork has given it another seed.
"""

from __future__ import annotations

import base64
import hashlib
import sys
from typing import Any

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


def draw(original: Original, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    scope = current.get()
    if scope is None or scope.in_request or session_of(scope).closed or session_of(scope).is_auxiliary:
        return original(generator, *args, **kwargs)
    frame = users_frame(sys._getframe(1), _FORWARDING)
    if frame is None:
        return original(generator, *args, **kwargs)
    session, own = session_of(scope), _state_of(generator)
    known = session.memo.setdefault(("numpy", id(generator)), {"generator": generator})
    seed = known["seed"] = _seed_of(generator, own, known.get("seed"))
    if seed is not None and known.get("placed") == seed:
        return original(generator, *args, **kwargs)
    known["placed"] = seed
    real = {"seed": seed, "state": _packed(own)}
    entry = session.read(scope, _STATE, frame.f_code.co_qualname, real)
    state = _unpacked(scope, entry["state"], own)
    is_other_seed = seed is not None and entry["seed"] not in (seed, None)
    if entry is real or is_other_seed or state is None or state["bit_generator"] != own["bit_generator"]:
        return original(generator, *args, **kwargs)
    _set_state(generator, state)
    if entry["seed"] is not None:
        known["seed"] = known["placed"] = entry["seed"]
        return original(generator, *args, **kwargs)
    try:
        return original(generator, *args, **kwargs)
    finally:
        _set_state(generator, own)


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
    sequence = getattr(getattr(generator, "bit_generator", None) or generator._bit_generator, "seed_seq", None)
    entropy = getattr(sequence, "entropy", None)
    if entropy is None or (isinstance(entropy, int) and entropy.bit_length() > _MAX_SEED_BITS):
        return earlier
    return f"{entropy} {getattr(sequence, 'spawn_key', ())}"


def is_unseeded(generator: Any) -> bool:
    """Say whether a generator still has the seed that the system gave it."""
    sequence = getattr(getattr(generator, "bit_generator", None) or generator._bit_generator, "seed_seq", None)
    entropy = getattr(sequence, "entropy", None)
    return isinstance(entropy, int) and entropy.bit_length() > _MAX_SEED_BITS


def reseed(generator: Any) -> None:
    bits = getattr(generator, "bit_generator", None) or generator._bit_generator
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
