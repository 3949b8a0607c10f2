"""A test that is marked `blackbox`, as a run that is recorded once and replayed from then on."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import os
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from blackbox.capture import patches
from blackbox.engine.policy import Plan
from blackbox.engine.project import Project
from blackbox.engine.rerun import Rerun
from blackbox.engine.session import Session
from blackbox.regression.checking import Checked, changed_tools
from blackbox.regression.pins import Pin
from blackbox.regression.plugin import FOLDER
from blackbox.regression.reports import details
from blackbox.runner.call_agent import aconduct, conduct
from blackbox.runner.origin import describe
from blackbox.runner.target import Target
from blackbox.trace.content import Blob
from blackbox.trace.errors import UsageError
from blackbox.trace.origin import stand_in

_AGAIN = "To record it again: pytest --blackbox=record"


def recording_of(item: pytest.Item) -> Path:
    name = item.nodeid.partition("::")[2].replace("::", ".")
    name = name.rpartition("@")[0] if item.get_closest_marker("xdist_group") and "@" in name else name
    plain = re.sub(r"[^a-zA-Z0-9_.-]+", "_", name)[:80]
    apart = "" if plain == name else f"-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"
    return item.path.parent / FOLDER / item.path.stem / f"{plain}{apart}.json"


@contextlib.contextmanager
def stand_ins(path: Path | None) -> Iterator[None]:
    """Meanwhile, the keys and addresses that a recording had and the environment lacks have stand-ins."""
    added = {}
    with contextlib.suppress(UsageError):  # the test itself reports it
        if path and path.exists():
            trace, dotenv = Pin.read(path).trace, Project.for_recording().dotenv
            origin = trace.header("origin")
            names = {*origin["endpoints"], *origin["keys"]} - os.environ.keys()
            added = {name: stand_in(trace, name, dotenv) or "" for name in names}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in (name for name, value in added.items() if os.environ.get(name) == value):
            del os.environ[name]


class _Take:
    def __init__(self, item: pytest.Function, mode: str, target: Target) -> None:
        path, temporary = recording_of(item), item.funcargs.get("tmp_path")
        places = {"tmp_path": str(temporary)} if temporary else {}
        self._replaying = mode != "record" and path.exists()
        if mode == "replay" and not self._replaying:
            pytest.fail(f"This test has no recording at {path}. Run it where it has its key, and commit that.", False)
        patches.for_recording(target.agent)
        patches.instruments()
        self.session: Session
        if self._replaying:
            try:
                self._pin = Pin.read(path, places)
            except UsageError as error:
                raise pytest.fail.Exception(f"{error} {_AGAIN}", pytrace=False) from None
            patches.for_rerun(self._pin.trace)
            self.session = Rerun(Project.for_rerun(self._pin.trace), self._pin.trace, Plan(verify=True), stored=False)
            self.session.open(item.name, {})
        else:
            self.session = Session(project := Project.for_recording(), stored=False)
            self.session.instrumented = True
            origin, redact = describe(Target(target.agent), project.store.folder), self.session.redactor.redact
            origin.update(instrumented=True, script=None, argv=[])
            self.session.open(redact(item.name), {"origin": Blob.of(redact(origin))})
            self._pin = Pin(path, self.session.trace, item.config.rootpath, places=places)

    def end(self, error: BaseException | None) -> None:
        __tracebackhide__ = True
        session = self.session
        if error and not session.halted:  # the test's own failure says more than that it ended otherwise
            raise error
        if isinstance(session, Rerun) and session.trace.status != "done":
            told = details(Checked(self._pin, "changed", "", session.divergence)) or session.trace.error
            pytest.fail(f"This test no longer makes its recorded calls. {told}\n{_AGAIN}", False)
        if not self._replaying:
            self._pin.write()
        for why in changed_tools(session.trace)[1]:
            warnings.warn(f"{why}. {_AGAIN}", stacklevel=1)


def wrapped(item: pytest.Function, mode: str) -> Callable[..., Any]:
    test = item.obj

    def plain(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        take = _Take(item, mode, target := Target(test, args, kwargs))
        take.end(conduct(take.session, target))

    async def awaited(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        take = _Take(item, mode, target := Target(test, args, kwargs))
        take.end(await aconduct(take.session, target))

    return functools.wraps(test)(awaited if inspect.iscoroutinefunction(test) else plain)
