"""The fixtures of marked tests. Each set-up and each tear-down is a run of its own, with a pin if it makes a call.

A fixture that outlives one test has one pin for all of them, so each test finds the same value whichever comes first.
A fixture also starts what its tests need, so its programs and its plain connections are real in a replay too.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from blackbox.capture import patches
from blackbox.engine.project import Project
from blackbox.engine.rules import Mode, Rules
from blackbox.engine.scope import within
from blackbox.engine.session import Session, running_reruns
from blackbox.engine.sources import SLEPT, TIMED_OUT
from blackbox.regression import pytest_marker
from blackbox.regression.pins import Pin
from blackbox.runner import sessions
from blackbox.trace.events import Finished, Reads
from blackbox.trace.run import Trace

# pytest leaves these frames out of what it reports.
__tracebackhide__ = True


class _FixtureSession(Session):
    @property
    def online(self) -> bool:
        return True


class RecordedFixture:
    def __init__(self, request: Any, name: str, path: Path, mode: str, *, expects_calls: bool) -> None:
        """`path` is where its pins' names begin. Unless it `expects_calls`, a stage with no pin may make none."""
        self._request = request
        self._name = name
        self._path = path
        self._mode = mode
        self._expects_calls = expects_calls
        self._finalizers = itertools.count(1)
        self._places: dict[str, str] = {}

    def wrap(self, function: Any) -> Any:
        """Return the fixture's function, made to record or replay what it does."""
        if isinstance(function, types.MethodType):
            return types.MethodType(self.wrap(function.__func__), function.__self__)
        self._function = function

        def plain(*args: Any, **kwargs: Any) -> Any:
            with self._setting_up():
                return function(*args, **kwargs)

        def generator(*args: Any, **kwargs: Any) -> Any:
            stages = function(*args, **kwargs)
            with self._setting_up():
                values = list(itertools.islice(stages, 1))
            yield from values
            with self._stage("tear-down"):
                values = list(itertools.islice(stages, 1))
            yield from values  # pytest reports a fixture that yields twice

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with self._setting_up():
                return await function(*args, **kwargs)

        async def async_generator(*args: Any, **kwargs: Any) -> Any:
            stages = function(*args, **kwargs)
            for stage in (self._setting_up(), self._stage("tear-down")):
                with stage:
                    value = await anext(stages, stages)
                if value is stages:
                    return
                yield value

        kinds = (
            (inspect.isasyncgenfunction, async_generator),
            (inspect.iscoroutinefunction, coroutine),
            (inspect.isgeneratorfunction, generator),
        )
        return functools.wraps(function)(next((wrapper for is_kind, wrapper in kinds if is_kind(function)), plain))

    @contextlib.contextmanager
    def _setting_up(self) -> Iterator[None]:
        """Run the set-up, and make a stage of each finalizer that it adds."""
        request, add = self._request, self._request.addfinalizer
        temporary = request._fixture_defs.get("tmp_path")
        if request.scope == "function" and temporary and temporary.cached_result:
            self._places["tmp_path"] = str(temporary.cached_result[0])

        def add_finalizer(finalizer: Callable[[], object]) -> None:
            add(self._stage(f"finalizer-{next(self._finalizers)}")(finalizer))

        request.addfinalizer = add_finalizer
        try:
            with self._stage("set-up"):
                yield
        finally:
            del request.addfinalizer

    @contextlib.contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        path = self._path.with_name(f"{self._path.name}.{name}.json")
        label = f"The {name} of the fixture `{self._name}`"
        patches.install_for_recording()
        patches.install_instrumentation()
        root = self._request.config.rootpath
        pin = None
        if self._mode != "record" and path.exists():
            pin = pytest_marker.read_pin(path, self._places)
        elif not self._expects_calls:
            pin = Pin(path, _without_calls(), root)
        session = self._replay(pin) if pin else self._record(path)
        session.root.trusted = True
        try:
            with within(session.root):
                yield
        except BaseException as error:
            session.finish(None, error)
            if not (pin and session.halted):
                raise
        else:
            session.finish(None, None)
        finally:
            session.release()
        if pin:
            pytest_marker.require_same_calls(pin, session.trace, label)
        elif _is_worth_a_pin(session.trace):
            Pin(path, session.trace, root, places=self._places).write()
        else:
            path.unlink(missing_ok=True)
        pytest_marker.note_lookups(path, pin.trace if pin else session.trace)

    def _record(self, path: Path) -> Session:
        project = Project.for_recording()
        log = pytest_marker.open_log(project, self._name, self._function, path)
        return _FixtureSession(project, log, sessions.RECORD, instrumented=True)

    def _replay(self, pin: Pin) -> Session:
        project = pytest_marker.project_for(pin)
        log = sessions.new_log(project, stored=False)
        log.open(pin.trace.name, {})
        session = _FixtureSession(project, log, Rules(Mode.REPLAY), recording=pin.trace, instrumented=True)
        running_reruns.remove(session)  # or it would take the threads of other fixtures for its own
        return session


def _without_calls() -> Trace:
    project = Project.for_recording()
    log = sessions.new_log(project, stored=False)
    log.open("fixture", {})
    log.emit(Finished(status="done"))
    return log.trace


def _is_worth_a_pin(trace: Trace) -> bool:
    """Say whether the run made a call, or read something that its test may go on to send."""
    sources = {entry[2] for event in trace.events_of(Reads) for entry in event.reads}
    return bool(trace.steps or sources - {SLEPT, TIMED_OUT})
