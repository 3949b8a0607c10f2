"""The hooks that record and replay marked tests. The plugin adds them only to a session that has such a test."""

from __future__ import annotations

import hashlib
import inspect
import os
import re
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from blackbox.regression import pytest_fixtures, pytest_marker
from blackbox.trace.user_code import is_users
from blackbox_pytest.choice import given_mode, is_marked, recordings_of

# How pytest names the fixtures through which it calls `setup_method`, `setUpClass` and the like.
_SETUP_METHODS = ("_xunit_setup_", "_unittest_set")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, Any, None]:
    with pytest_marker.stand_in_keys(_recording_of(item) if is_marked(item) else None):
        yield


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, Any, None]:
    yield from pytest_runtest_setup(item)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_fixture_setup(fixturedef: Any, request: Any) -> Generator[None, Any, None]:
    """Record or replay one of the user's fixtures, if a marked test is going to use it."""
    tests = _marked_tests_using(request)
    if not tests:
        yield
        return
    function = fixturedef.func
    namespace = getattr(inspect.unwrap(function), "__globals__", None)
    if not ((namespace and is_users(namespace)) or fixturedef.argname.startswith(_SETUP_METHODS)):
        yield
        return
    defined_in = Path((namespace or {}).get("__file__") or request.session.path / "all")
    path = _recordings_of_fixture(fixturedef, request, defined_in)
    fixturedef.func = _recorded(function, request, fixturedef.argname, path, tests)
    try:
        yield
    finally:
        fixturedef.func = function


def _recorded(function: Any, request: Any, name: str, path: Path, tests: list[pytest.Item]) -> Any:
    """Return a fixture's function, made to record or replay, unless the pins of its tests are from before that."""
    mode, pins = _mode(request.config), list(map(_recording_of, tests))
    if mode != "record" and not any(map(pytest_marker.covers_fixtures, pins)):
        return function
    is_new = mode == "record" or (mode == "once" and not all(pin.exists() for pin in pins))
    if is_new and request.scope == "function":  # what is left of an earlier recording of the test is of no use
        mode = "record"
    return pytest_fixtures.RecordedFixture(request, name, path, mode, expects_calls=is_new).wrap(function)


def _record_unittest_methods(item: pytest.Function) -> None:
    """Treat a test case's own `setUp` and the like as fixtures. unittest calls them as a part of the test."""
    for name in ("setUp", "asyncSetUp", "asyncTearDown", "tearDown"):
        method = getattr(item.instance, name, None)
        if inspect.ismethod(method) and is_users(getattr(inspect.unwrap(method), "__globals__", {"__name__": "sys"})):
            path = _recording_of(item).with_suffix(".fixtures") / name
            setattr(item.instance, name, _recorded(method, item._request, name, path, [item]))


def _marked_tests_using(request: Any) -> list[pytest.Item]:
    """Return the marked tests that are going to share this instance of a fixture."""
    first = request._pyfuncitem
    tests = [first]
    if request.scope != "function":
        users = [item for item in request.session.items if request.fixturename in getattr(item, "fixturenames", ())]
        tests += [item for item in users if item is not first and request.node in item.listchain()]
    return [item for item in tests if is_marked(item)]


def _recordings_of_fixture(fixturedef: Any, request: Any, defined_in: Path) -> Path:
    """Return how the names of the pins of this instance of a fixture begin."""
    test, name = request._pyfuncitem, fixturedef.argname
    definitions = test._fixtureinfo.name2fixturedefs
    if fixturedef in definitions.get(name, ())[:-1]:  # another of its name overrides it, and asks for it
        name += f"-{definitions[name].index(fixturedef)}"
    if request.scope == "function":
        return _recording_of(test).with_suffix(".fixtures") / _file_name(name)
    needed = [fixturedef.argname]
    for one in needed:
        needed += [other for known in definitions.get(one, ()) for other in known.argnames if other not in needed]
    indices = test.callspec.indices if hasattr(test, "callspec") else {}
    name += "".join(f"-{one}{indices[one]}" for one in needed if one in indices)
    if request.scope == "class":
        name = f"{request.node.nodeid.partition('::')[2].replace('::', '.')}.{name}"
    module = request.node.path if request.scope in ("class", "module") else defined_in
    return recordings_of(module) / "fixtures" / _file_name(name)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    if not (is_marked(item) and isinstance(item, pytest.Function)):
        yield
        return
    test = item.obj
    item.obj = pytest_marker.wrap_test(item, _recording_of(item), _mode(item.config))
    is_unittest = hasattr(item.instance, "addCleanup")
    if is_unittest:
        _record_unittest_methods(item)
    if hasattr(item.instance, "asyncSetUp"):  # unittest looks an async test up on its own
        setattr(item.instance, item.name, item.obj)
    try:
        with pytest_marker.stand_in_keys(_recording_of(item) if is_unittest else None):
            yield
    finally:
        item.obj = test


def _mode(config: pytest.Config) -> str:
    if given := given_mode(config):
        return given
    in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
    return "replay" if in_ci else "once"


def _recording_of(item: pytest.Item) -> Path:
    name = item.nodeid.partition("::")[2].replace("::", ".")
    if item.get_closest_marker("xdist_group") and "@" in name:
        name = name.rpartition("@")[0]
    return recordings_of(item.path) / f"{_file_name(name)}.json"


def _file_name(name: str) -> str:
    file_name = re.sub(r"[^a-zA-Z0-9_.-]+", "_", name)[:80]
    if file_name != name:  # two names may have become one
        file_name += "-" + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return file_name
