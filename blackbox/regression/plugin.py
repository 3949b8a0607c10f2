"""The pytest plugin. A project that marks no test pays for nothing but these few hooks."""

from __future__ import annotations

import os
from collections.abc import Generator
from typing import Any

import pytest

FOLDER = "recordings"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--blackbox",
        choices=("once", "replay", "record"),
        help="For tests marked `blackbox`: record those with no recording (the default), only replay (the default when "
        "$CI is set), or record all again.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "blackbox: record this test's model and tool calls once, and replay them after")


def mode(config: pytest.Config) -> str:
    in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
    return str(config.getoption("--blackbox") or ("replay" if in_ci else "once"))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, Any]:
    """A module may build its client on import, and an SDK insists on a key."""
    folder = collector.path.parent / FOLDER / collector.path.stem if isinstance(collector, pytest.Module) else None
    if folder is None or not folder.is_dir():
        return (yield)
    from blackbox.regression import pytest_marker

    with pytest_marker.stand_ins(next(iter(sorted(folder.glob("*.json"))), None)):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, Any, Any]:
    if item.get_closest_marker("blackbox") is None:
        return (yield)
    from blackbox.regression import pytest_marker

    with pytest_marker.stand_ins(pytest_marker.recording_of(item)):
        return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, Any]:
    if item.get_closest_marker("blackbox") is None or not isinstance(item, pytest.Function):
        return (yield)
    from blackbox.regression import pytest_marker

    test, item.obj = item.obj, pytest_marker.wrapped(item, mode(item.config))
    if hasattr(item.instance, "asyncSetUp"):  # unittest looks an async test up on its own
        setattr(item.instance, item.name, item.obj)
    try:
        return (yield)
    finally:
        item.obj = test
