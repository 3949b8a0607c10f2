"""Which tests the pytest plugin takes. A project may have a `blackbox` marker or flag of its own, and keeps them."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pytest

MARKER = "blackbox: record this test's model and tool calls once, and replay them after"
MODE_OPTION = "blackbox_recording_mode"


def given_mode(config: pytest.Config) -> str | None:
    mode: str | None = config.getoption(MODE_OPTION, None)
    return mode


def is_marked(item: pytest.Item) -> bool:
    """Say whether a test has Blackbox's marker, and not another of that name.

    Where the project declares the marker itself, it is Blackbox's only beside recordings, or with Blackbox's flag.
    """
    marker = item.get_closest_marker("blackbox")
    if marker is None or marker.args or marker.kwargs:
        return False
    if given_mode(item.config) or not _has_own_marker(item.config):
        return True
    return first_recording(path_of(item)) is not None


def _has_own_marker(config: pytest.Config) -> bool:
    others = [line for line in config.getini("markers") if line != MARKER]
    return any(line.partition(":")[0].partition("(")[0].strip() == "blackbox" for line in others)


def path_of(node: Any) -> Path:
    """Return a node's file. Before pytest 7, it has only `fspath`."""
    return Path(getattr(node, "path", None) or node.fspath)


def recordings_of(module: Path) -> Path:
    return module.parent / "recordings" / module.stem


def first_recording(module: Path) -> Path | None:
    """Return the first pin of a module's tests. Other tools keep their files in a folder of the same name."""
    with contextlib.suppress(OSError):
        for path in sorted(recordings_of(module).glob("*.json")):
            if b'"blackbox_pin"' in path.read_bytes():
                return path
    return None
