"""Putting the process-wide hooks in place, once each."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

from blackbox.capture import clock_random, concurrency, outside, races, shortcut, unrecorded
from blackbox.capture.http import sdks
from blackbox.capture.importhook import when_imported
from blackbox.source import collector
from blackbox.trace.origin import needs_instruments
from blackbox.trace.run import Trace
from blackbox.trace.user_code import claim

_lock = threading.RLock()
_done: set[Any] = set()


def once(key: Any, action: Callable[[], None]) -> None:
    if key not in _done:
        with _lock:
            if key not in _done:
                action()
                _done.add(key)


def for_recording(agent: object = None) -> None:
    for step in (
        collector.install,
        clock_random.install,
        concurrency.install,
        races.install,
        unrecorded.install,
        clock_random.catch_up,
        _adapt_sdks,
    ):
        once(step, step)
    if isinstance(module := getattr(agent, "__module__", None), str):
        once(("agent", module.partition(".")[0]), lambda: _claim(module))


def _adapt_sdks() -> None:
    for adapter, telltale in ((sdks, "AsyncAPIClient"), (shortcut, "async_transform")):
        for name in adapter.MODULES:
            when_imported(name, functools.partial(_adapt_sdk, adapter.install, telltale))


def _adapt_sdk(install: Callable[[Any], None], telltale: str, module: Any) -> None:
    if hasattr(module, telltale):
        install(module)


def instruments() -> None:
    """They do nothing in a run that is not instrumented."""
    from blackbox.capture import frameworks, subprocesses
    from blackbox.capture.http import clients

    for name in ("httpx", "httpx2"):
        once(name, functools.partial(when_imported, name, clients.wrap_all))
    for step in (subprocesses.install, frameworks.install):
        once(step, step)


def for_rerun(recording: Trace) -> None:
    for_recording()
    once(outside.install, outside.install)
    if needs_instruments(recording):
        instruments()
    if recording.workspace:
        from blackbox.capture import redirect

        once(redirect.install, redirect.install)


def _claim(module: str) -> None:
    """An agent that is installed like a library was passed over when the hooks went in."""
    package = module.partition(".")[0]
    if claim(module):
        for name, loaded in list(sys.modules.items()):
            if name.partition(".")[0] == package and loaded:
                clock_random.rebind(vars(loaded))
