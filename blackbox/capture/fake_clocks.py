"""Making way for freezegun and time-machine, which replace the same functions as the patches for the clock do.

Both expect to find Python's own. time-machine rewrites those in place, so it is shown them while it does that.
freezegun swaps them in every module that holds one, but cannot know our stand-ins, so those call its fakes meanwhile.
"""

from __future__ import annotations

import contextlib
import datetime
import importlib
import inspect
import sys
import time
from collections.abc import Iterator
from typing import Any

from blackbox.capture import patching
from blackbox.capture.hooks import Original
from blackbox.capture.patching import Replacement
from blackbox.capture.rebinding import rebind_users_code

FROZEN_FUNCTIONS = "time time_ns monotonic monotonic_ns perf_counter perf_counter_ns localtime gmtime strftime"


def _of_clock() -> list[Replacement]:
    owners = ("time", "datetime", "date")
    return [one for one in patching.replacements if getattr(one.owner, "__name__", None) in owners]


def travel(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    with patching.lifted(_of_clock()):
        return original(*args, **kwargs)


def pythons_own(function: Any) -> Any:
    """Return what freezegun is to take for a real function: Python's own, though it was imported after the patches."""
    return inspect.unwrap(function)


def with_ids_of_pythons_own(known: set[int]) -> set[int]:
    return known | {id(one.previous) for one in _of_clock() if one.owner is time}


def start_freezing(original: Original, freezer: Any) -> Any:
    factory = original(freezer)
    _follow_freezegun()
    return factory


def stop_freezing(original: Original, freezer: Any) -> None:
    original(freezer)
    if _is_frozen():
        return
    ours = [one for one in _of_clock() if one.owner is time]
    for replacement in ours:
        replacement.function = replacement.previous
        if vars(time)[replacement.attribute] is replacement.previous:
            setattr(time, replacement.attribute, replacement.value)
    rebind_users_code((one.previous, one.value) for one in ours)


def _is_frozen() -> bool:
    return bool(getattr(sys.modules.get("freezegun.api"), "freeze_factories", None))


def _follow_freezegun() -> None:
    for replacement in _of_clock():
        if replacement.owner is time and replacement.attribute in FROZEN_FUNCTIONS.split():
            replacement.function = getattr(sys.modules["freezegun.api"], f"fake_{replacement.attribute}")


def _load_time_machine() -> None:
    """Load its native part before the patches, since that picks up the functions to rewrite when it is loaded."""
    if not _of_clock():
        with contextlib.suppress(ImportError):
            importlib.import_module("_time_machine")


@contextlib.contextmanager
def thawed() -> Iterator[None]:
    """Show the real clock within the block, so that patches go on that and outlast a freeze."""
    if not _is_frozen():
        _load_time_machine()
        yield
        return
    places = [(time, name) for name in FROZEN_FUNCTIONS.split()] + [(datetime, "datetime"), (datetime, "date")]
    fakes = [getattr(module, name) for module, name in places]
    for module, name in places:
        setattr(module, name, getattr(sys.modules["freezegun.api"], f"real_{name}"))
    try:
        _load_time_machine()
        yield
    finally:
        for (module, name), fake in zip(places, fakes, strict=True):
            setattr(module, name, fake)
        _follow_freezegun()
