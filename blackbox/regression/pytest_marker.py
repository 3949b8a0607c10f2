"""A test that is marked `blackbox`, as a run that is recorded once and replayed from then on."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from blackbox.capture import patches
from blackbox.capture.memory.scratch import ScratchRecorder, real_files_at_fault
from blackbox.engine.log import EventLog
from blackbox.engine.project import Project
from blackbox.engine.rules import Mode, Rules
from blackbox.engine.session import Session
from blackbox.regression.checking import PinResult, changed_tools
from blackbox.regression.pins import Pin
from blackbox.regression.reports import describe_result
from blackbox.runner import sessions
from blackbox.runner.call_agent import acall_agent, call_agent
from blackbox.runner.origin import describe
from blackbox.runner.rerun import Executor, arerun, rerun
from blackbox.runner.spec import RerunSpec
from blackbox.runner.target import Target
from blackbox.trace.content import Blob
from blackbox.trace.errors import UsageError
from blackbox.trace.origin import stand_in
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

_AGAIN = "To record it again: pytest --blackbox=record"
_REPLAY = RerunSpec(Rules(Mode.REPLAY, verify=True))
_MAX_FILLING_PINS = 40
# The pins that were the first in this process to have some lookup, and the keys of those lookups.
_filling_pins: list[Path] = []
_lookups_made: set[bytes] = set()


@contextlib.contextmanager
def stand_in_keys(path: Path | None) -> Iterator[None]:
    """Set stand-ins, within the block, for the keys and addresses that a recording had and the environment lacks."""
    added = {}
    with contextlib.suppress(UsageError):  # the test itself reports it
        if path and path.exists():
            trace = Pin.read(path).trace
            dotenv = Project.for_recording().dotenv
            origin = trace.header("origin")
            names = {*origin["endpoints"], *origin["keys"]} - os.environ.keys()
            added = {name: stand_in(trace, name, dotenv) or "" for name in names}
    os.environ.update(added)
    try:
        yield
    finally:
        for name, value in added.items():
            if os.environ.get(name) == value:
                del os.environ[name]


def read_pin(path: Path, places: dict[str, str]) -> Pin:
    try:
        return Pin.read(path, places)
    except UsageError as error:
        raise pytest.fail.Exception(f"{error} {_AGAIN}", pytrace=False) from None


def covers_fixtures(path: Path) -> bool:
    """Say whether a test's fixtures are recorded with it. Those of a pin that does not say so run for real."""
    with contextlib.suppress(UsageError):  # it has no pin yet, or the test itself reports it
        return bool(Pin.read(path).trace.header("origin").get("fixtures"))
    return True


def open_log(project: Project, name: str, function: Callable[..., Any], path: Path) -> EventLog:
    """Open the log of a test or a fixture, whose pin is to be at `path`."""
    log = sessions.new_log(project, stored=False)
    origin = describe(Target(function), project.store.folder)
    origin.update(instrumented=True, script=None, argv=[], fixtures=True)
    origin["after"] = [Path(os.path.relpath(pin, path.parent)).as_posix() for pin in _filling_pins if pin != path]
    log.open(log.redactor.redact(name), {"origin": Blob.of(log.redactor.redact(origin))})
    return log


def note_lookups(path: Path, trace: Trace) -> None:
    """Keep in mind which pin was the first to have a lookup. The tests after it may find the answer in a cache."""
    made = {step.request.key for step in trace.steps if step.cacheable}
    if not made <= _lookups_made and path not in _filling_pins:
        _filling_pins.append(path)
        del _filling_pins[_MAX_FILLING_PINS // 2 : -_MAX_FILLING_PINS // 2]
    _lookups_made.update(made)


def project_for(pin: Pin) -> Project:
    """Get ready to replay a pin, with the lookups that the tests before it had made when it was recorded."""
    patches.install_for_rerun(pin.trace)
    project = Project.for_rerun(pin.trace)
    for earlier in (pin.trace.header("origin") or {}).get("after", ()):
        project.earlier_lookups += _lookups_in(Path(os.path.normpath(pin.path.parent / earlier)))
    return project


@functools.cache
def _lookups_in(path: Path) -> list[Step]:
    with contextlib.suppress(UsageError):
        return [step for step in Pin.read(path).trace.steps if step.cacheable and step.status == "done"]
    return []


def require_same_calls(pin: Pin, replayed: Trace, subject: str) -> None:
    __tracebackhide__ = True
    if replayed.status != "done":
        difference = describe_result(PinResult(pin, "changed", "", replayed.divergence)) or replayed.error
        lines = [f"{subject} no longer makes its recorded calls. {difference}", *_likely_causes(pin, replayed), _AGAIN]
        pytest.fail("\n".join(lines), False)


def _likely_causes(pin: Pin, replayed: Trace) -> list[str]:
    return [*real_files_at_fault(pin.trace), *replayed.notes]


class _MarkedTest:
    """One call of a marked test. It replays its pin if it has one, and is recorded otherwise."""

    def __init__(self, item: pytest.Function, path: Path, mode: str, target: Target) -> None:
        self._item = item
        self._path = path
        temporary = item.funcargs.get("tmp_path")
        self._places = {"tmp_path": str(temporary)} if temporary else {}
        self.target = target
        self.replays = mode != "record" and self._path.exists()
        if mode == "replay" and not self.replays:
            pytest.fail(
                f"This test has no recording at {self._path}. Run it where it has its key, and commit that.", False
            )
        patches.install_for_recording(target.agent)
        patches.install_instrumentation()

    def read_pin(self) -> tuple[Pin, Executor]:
        pin = read_pin(self._path, self._places)
        note_lookups(self._path, pin.trace)
        project = project_for(pin)
        project.temporary_folder = self._places.get("tmp_path")
        return pin, Executor(project, self.target)

    def start_recording(self) -> Session:
        project = Project.for_recording()
        log = open_log(project, self._item.name, self.target.agent, self._path)
        files = ScratchRecorder(log, self._places.get("tmp_path"))
        return Session(project, log, sessions.RECORD, observers=sessions.present(files), instrumented=True)

    def write_pin(self, trace: Trace, error: BaseException | None) -> None:
        __tracebackhide__ = True
        if error:
            raise error
        Pin(self._path, trace, self._item.config.rootpath, places=self._places).write()
        note_lookups(self._path, trace)


def _judge_replay(pin: Pin, replayed: Trace) -> None:
    __tracebackhide__ = True
    if replayed.raised:  # the test's own failure says more than that it ended otherwise
        for cause in _likely_causes(pin, replayed):
            replayed.raised.add_note(cause)
        raise replayed.raised
    require_same_calls(pin, replayed, "This test")
    for why in changed_tools(replayed)[1]:
        warnings.warn(f"{why}. {_AGAIN}", stacklevel=1)


def wrap_test(item: pytest.Function, path: Path, mode: str) -> Callable[..., Any]:
    """Return the test's function, made to record itself to `path` or to replay from there."""
    test = item.obj

    def plain(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        marked = _MarkedTest(item, path, mode, Target(test, args, kwargs, copies_arguments=False))
        if marked.replays:
            pin, executor = marked.read_pin()
            _judge_replay(pin, rerun(pin.trace, _REPLAY, executor))
        else:
            session = marked.start_recording()
            marked.write_pin(session.trace, call_agent(session, marked.target))

    async def awaited(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        marked = _MarkedTest(item, path, mode, Target(test, args, kwargs, copies_arguments=False))
        if marked.replays:
            pin, executor = marked.read_pin()
            _judge_replay(pin, await arerun(pin.trace, _REPLAY, executor))
        else:
            session = marked.start_recording()
            marked.write_pin(session.trace, await acall_agent(session, marked.target))

    return functools.wraps(test)(awaited if inspect.iscoroutinefunction(test) else plain)
