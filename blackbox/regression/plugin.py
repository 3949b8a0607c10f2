"""The pytest plugin. A project that marks no test pays for nothing but these few hooks."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--blackbox",
        choices=("once", "replay", "record"),
        help="For tests marked `blackbox`: record those with no recording (the default), only replay (the default when "
        "$CI is set), or record all again.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "blackbox: record this test's model and tool calls once, and replay them after")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, Any]:
    """Import a module with stand-in keys: it may build its client on import, and an SDK insists on a key."""
    if not isinstance(collector, pytest.Module) or not _recordings_of(collector.path).is_dir():
        return (yield)
    from blackbox.regression import pytest_marker

    with pytest_marker.stand_in_keys(min(_recordings_of(collector.path).glob("*.json"), default=None)):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, Any, Any]:
    if item.get_closest_marker("blackbox") is None:
        return (yield)
    from blackbox.regression import pytest_marker

    with pytest_marker.stand_in_keys(_recording_of(item)):
        return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, Any]:
    if item.get_closest_marker("blackbox") is None or not isinstance(item, pytest.Function):
        return (yield)
    from blackbox.regression import pytest_marker

    test = item.obj
    item.obj = pytest_marker.wrap_test(item, _recording_of(item), _mode(item.config))
    if hasattr(item.instance, "asyncSetUp"):  # unittest looks an async test up on its own
        setattr(item.instance, item.name, item.obj)
    try:
        return (yield)
    finally:
        item.obj = test


def _mode(config: pytest.Config) -> str:
    if given := config.getoption("--blackbox"):
        return str(given)
    in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
    return "replay" if in_ci else "once"


def _recordings_of(module: Path) -> Path:
    return module.parent / "recordings" / module.stem


def _recording_of(item: pytest.Item) -> Path:
    name = item.nodeid.partition("::")[2].replace("::", ".")
    if item.get_closest_marker("xdist_group") and "@" in name:
        name = name.rpartition("@")[0]
    file_name = re.sub(r"[^a-zA-Z0-9_.-]+", "_", name)[:80]
    if file_name != name:  # two names may have become one
        file_name += "-" + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return _recordings_of(item.path) / f"{file_name}.json"
