"""Noticing that the seed which a program gives a generator on import has been edited since the recording.

What such a generator gives depends on how many runs came before, so its draws are recorded like any others. But they
hold only for that seed. The seeding itself may come before `import blackbox`, so a recording keeps a digest of the
earliest state that it saw. A re-run does see the seeding, and looks for that state among those that its seed leads to.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import hashlib
import os
import random
import sys
import weakref
from _random import Random as Twister
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from blackbox import exports
from blackbox.engine.scope import Scope, current
from blackbox.engine.session import session_of
from blackbox.source import parsing
from blackbox.trace.user_code import is_users

_SOURCE = "seed"
_ATTRIBUTE = "_blackbox_seeding"
# The twister renews its state after this many bits.
_BLOCK_BITS = 624 * 32
_BLOCKS_SEARCHED = 2000


@dataclass
class _Seeding:
    # The digest of the earliest state that was seen, unless that is known not to come from the program's loading.
    origin: str | None
    # The seed and the state that it gave, if the seeding was seen.
    seed: Any = None
    state: tuple[int, ...] = ()
    # For each run: by the function that draws, whether the recording had another seed there.
    edited: weakref.WeakKeyDictionary[Any, dict[str, bool]] = field(default_factory=weakref.WeakKeyDictionary)


def note(generator: random.Random, seed: Any) -> None:
    """Take note that the generator has just been seeded."""
    scope = current.get()
    if seed is None or (scope and not session_of(scope).is_auxiliary):
        vars(generator)[_ATTRIBUTE] = _Seeding(None)
    else:
        vars(generator)[_ATTRIBUTE] = _Seeding(_digest(generator), seed, Twister.getstate(generator))


def was_edited(generator: random.Random, scope: Scope, site: str) -> bool:
    """Say whether the recorded draws at `site` came from another seed than the one that the source now has."""
    session = session_of(scope)
    if _ATTRIBUTE not in vars(generator):
        vars(generator)[_ATTRIBUTE] = _Seeding(_digest(generator))
    seeding: _Seeding = vars(generator)[_ATTRIBUTE]
    edited = seeding.edited.setdefault(session, {})
    if site not in edited and not session.is_auxiliary:
        # `random` seeds itself anew in a forked process, such as a server's worker.
        session.steps.keep_read(scope, _SOURCE, site, seeding.origin if os.getpid() == exports.LOADED_BY else None)
        recorded = session.replayer.tape.all_at(_SOURCE, site) if session.replayer and session.rerun else []
        edited[site] = bool(seeding.state and recorded and all(recorded)) and _is_other(generator, seeding, recorded)
    return edited.get(site, False)


def _is_other(generator: random.Random, seeding: _Seeding, origins: list[str]) -> bool:
    twin = Twister()
    for start in (seeding.state, Twister.getstate(generator)):
        twin.setstate(start)
        for _ in range(_BLOCKS_SEARCHED):
            if _digest(twin) in origins:
                return False
            twin.getrandbits(_BLOCK_BITS)
    return is_in_source(seeding.seed)


def _digest(generator: Twister) -> str:
    return hashlib.blake2s(repr(Twister.getstate(generator)[1:5]).encode(), digest_size=6).hexdigest()


def is_in_source(seed: Any) -> bool:
    """Say whether the user's code spells this seed out. One that comes from the clock, say, is chance after all."""
    namespaces = [vars(module) for module in list(sys.modules.values()) if type(module) is type(sys)]
    paths = [str(namespace.get("__file__")) for namespace in namespaces if is_users(namespace)]
    return any(seed in _constants_in(path) for path in paths if path.endswith(".py"))


@functools.cache
def _constants_in(path: str) -> list[Any]:
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        tree = parsing.parse(Path(path).read_text(encoding="utf-8"))
        return [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    return []
