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

_AGAIN = "To record it again: pytest --blackbox=record"
_REPLAY = RerunSpec(Rules(Mode.REPLAY, verify=True))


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
        try:
            pin = Pin.read(self._path, self._places)
        except UsageError as error:
            raise pytest.fail.Exception(f"{error} {_AGAIN}", pytrace=False) from None
        patches.install_for_rerun(pin.trace)
        return pin, Executor(Project.for_rerun(pin.trace), self.target)

    def start_recording(self) -> Session:
        project = Project.for_recording()
        log = sessions.new_log(project, stored=False)
        origin = describe(Target(self.target.agent), project.store.folder)
        origin.update(instrumented=True, script=None, argv=[])
        log.open(log.redactor.redact(self._item.name), {"origin": Blob.of(log.redactor.redact(origin))})
        return Session(project, log, sessions.RECORD, instrumented=True)

    def write_pin(self, trace: Trace, error: BaseException | None) -> None:
        __tracebackhide__ = True
        if error:
            raise error
        Pin(self._path, trace, self._item.config.rootpath, places=self._places).write()


def _judge_replay(pin: Pin, replayed: Trace) -> None:
    __tracebackhide__ = True
    if replayed.raised:  # the test's own failure says more than that it ended otherwise
        raise replayed.raised
    if replayed.status != "done":
        difference = describe_result(PinResult(pin, "changed", "", replayed.divergence)) or replayed.error
        pytest.fail(f"This test no longer makes its recorded calls. {difference}\n{_AGAIN}", False)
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
