"""Starting `gc` from recording, now and then, if retention is set. An agent only ever starts the process."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from pathlib import Path

from blackbox.config.retention import TABLE, load_retention
from blackbox.config.settings import Settings, load_settings
from blackbox.store import database, shipping
from blackbox.trace.errors import BlackboxError, UsageError, say

_COLLECTOR = "from blackbox.store.maintenance.background import in_background; in_background()"
# Its time is when `gc` was last started, and its text is why that one failed, if it did.
_STAMP = "retention.live"
_LOOK_AGAIN_SECONDS = 60
_LOWEST_PRIORITY = 19
# By store, when this process next looks at the stamp.
_next_look: dict[Path, float] = {}
_warned: set[str] = set()


def wake(folder: Path, settings: Settings) -> None:
    """Start `gc` in another process, if retention is set and it is due."""
    if TABLE not in settings.tables or time.monotonic() < _next_look.get(folder, 0):
        return
    _next_look[folder] = time.monotonic() + _LOOK_AGAIN_SECONDS
    try:
        rules = load_retention(settings)
    except UsageError as error:
        _warn(f"{error} No run is removed until then.")
        return
    _next_look[folder] = time.monotonic() + min(rules.every, _LOOK_AGAIN_SECONDS)
    if rules.has_limit:
        with contextlib.suppress(OSError):
            _start_if_due(folder, settings, rules.every)


def _start_if_due(folder: Path, settings: Settings, every: float) -> None:
    stamp = folder / _STAMP
    with contextlib.suppress(FileNotFoundError):
        if abs(time.time() - stamp.stat().st_mtime) < every:
            return
        if problem := stamp.read_text(encoding="utf-8", errors="replace"):
            _warn(f"retention in {folder}: {problem}")
    stamp.write_bytes(b"")
    database.match_mode(stamp)
    shipping.start_orphan(_COLLECTOR, str(folder), str(settings.path))


def _warn(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        say(f"warning: {message}")


def in_background() -> None:
    """Apply the retention of the settings' file to the store, both of which the command line names."""
    if hasattr(os, "nice"):
        os.nice(_LOWEST_PRIORITY)
    from blackbox.store.maintenance.collecting import collect_garbage
    from blackbox.store.maintenance.pacing import Busy
    from blackbox.store.store import Store

    folder, settings_file = map(Path, sys.argv[1:])
    try:
        settings = load_settings(settings_file.parent)
        report = collect_garbage(Store(folder), load_retention(settings), settings, patience=0)
        problem = report.notes[-1] if report.over_max_size else ""
    except Busy:
        return
    except BlackboxError as error:
        problem = str(error)
    if problem:
        (folder / _STAMP).write_text(problem, encoding="utf-8", errors="replace")
