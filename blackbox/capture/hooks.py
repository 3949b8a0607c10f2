"""Putting the process-wide hooks in place, once each."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import Any

from blackbox.capture import ambient, lanes, races, sdks, shortcut
from blackbox.trace.sources import claim

_lock = threading.RLock()
_done: set[Any] = set()


def _once(key: Any, action: Callable[[], None]) -> None:
    if key not in _done:
        with _lock:
            if key not in _done:
                action()
                _done.add(key)


def for_recording(agent: object = None) -> None:
    for step in (ambient.install, lanes.install, races.install, ambient.catch_up):
        _once(step, step)
    for name in sdks.MODULES:
        if hasattr(sys.modules.get(name), "AsyncAPIClient"):
            _once(name, lambda: sdks.install(sys.modules[name]))  # noqa: B023 (called at once)
    for name in shortcut.MODULES:
        if hasattr(sys.modules.get(name), "async_transform"):
            _once(name, lambda: shortcut.install(sys.modules[name]))  # noqa: B023 (called at once)
    if isinstance(module := getattr(agent, "__module__", None), str):
        _once(("agent", module.partition(".")[0]), lambda: _claim(module))


def for_rerun() -> None:
    from blackbox.capture import outside

    for_recording()
    _once("outside", outside.install)


def _claim(module: str) -> None:
    """An agent that is installed like a library was passed over when the hooks went in."""
    package = module.partition(".")[0]
    if claim(module):
        for name, loaded in list(sys.modules.items()):
            if name.partition(".")[0] == package and loaded:
                ambient.rebind(vars(loaded))
