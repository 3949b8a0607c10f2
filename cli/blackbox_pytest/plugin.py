"""The pytest plugin, which pytest loads into every project that has Blackbox installed.

So it has to load in any pytest and pluggy, claim no name that the project may have, and import nothing more until a
test is marked. Its wrappers are `hookwrapper`s, the only kind that pluggy 1.0 has.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from blackbox_pytest.choice import MARKER, MODE_OPTION, first_recording, is_marked, path_of

# The second is for a project that has the first for itself.
_FLAGS = ("--blackbox", "--blackbox-mode")
_IS_TOO_OLD = not hasattr(pytest, "version_tuple")  # which came with pytest 7


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    # When a conftest.py's `pytest_plugins` loads the plugin, the hook below has begun without it.
    if any(name.endswith("conftest.py") for name, _ in pluginmanager.list_name_plugin()):
        _add_free_flags(parser, _FLAGS)


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(parser: pytest.Parser, args: list[str]) -> Generator[None, Any, None]:
    """Add a flag after the project has added its own, and only if it is given, as a later conftest.py may add it."""
    yield
    given = {str(argument).partition("=")[0] for argument in args}
    needs_all = any(argument in ("-h", "--help") or argument.startswith("@") for argument in given)
    _add_free_flags(parser, tuple(flag for flag in _FLAGS if needs_all or flag in given))


def _add_free_flags(parser: pytest.Parser, flags: tuple[str, ...]) -> None:
    if not flags:
        return
    groups = (*parser._groups, parser._anonymous)
    taken = {name for group in groups for option in group.options for name in option.names()}
    if free := [flag for flag in flags if flag not in taken]:
        parser.addoption(
            *free,
            dest=MODE_OPTION,
            choices=("once", "replay", "record"),
            help="For tests marked `blackbox`: record those with no recording (the default), only replay (the default "
            "when $CI is set), or record all again.",
        )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", MARKER)


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, None]:
    """Import a module with stand-in keys: it may build its client on import, and an SDK insists on a key."""
    pin = first_recording(path_of(collector)) if isinstance(collector, pytest.Module) else None
    if pin is None:
        yield
        return
    from blackbox.regression import pytest_marker

    with pytest_marker.stand_in_keys(pin):
        yield


def pytest_collection_finish(session: pytest.Session) -> None:
    if not any(map(is_marked, session.items)):
        return
    plugins = session.config.pluginmanager
    if _IS_TOO_OLD:
        plugins.register(_RefusesMarkedTests())
        return
    from blackbox_pytest import hooks

    if not plugins.is_registered(hooks):
        plugins.register(hooks)


class _RefusesMarkedTests:
    """Fails the marked tests in a pytest that cannot replay them, where they would call the real model and tools."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if is_marked(item):
            pytest.fail(f"The `blackbox` marker needs pytest 7 or later, and this is {pytest.__version__}.", False)
