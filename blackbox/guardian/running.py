"""Putting a guardian on a run."""

from __future__ import annotations

import contextlib
import importlib
import re
from collections.abc import Callable
from typing import Any

from blackbox.config.models import load_catalog
from blackbox.engine.scope import within
from blackbox.engine.session import Session
from blackbox.guardian import alerts
from blackbox.guardian.adviser import GuardianAdviser
from blackbox.guardian.containment.bounds import Bounds
from blackbox.guardian.live.monitor import RunMonitor
from blackbox.guardian.live.supervisor import AgentSupervisor
from blackbox.guardian.settings import Guardian
from blackbox.runner import checks, record
from blackbox.runner.process.launch import Launch
from blackbox.runner.target import Target
from blackbox.trace.errors import StoreError, UsageError
from blackbox.trace.user_code import attribute


class PreparedGuardian:
    """A guardian that is ready to be put on a run. Making one refuses bad settings, before anything starts."""

    def __init__(self, guardian: Guardian) -> None:
        self.guardian = guardian
        self._channels = alerts.list_channels(guardian)
        if self._channels:
            alerts.require_apprise()
        Bounds(guardian.scope, guardian.rules, guardian.exceptions)  # raises for a broken rule
        self._adviser = GuardianAdviser(guardian, load_catalog())
        self.verify = _load_verifier(guardian.verify)

    @property
    def headers(self) -> dict[str, Any]:
        return {"guardian": self.guardian.to_stored()}

    def start_monitor(self, session: Session, launch: Launch | None = None) -> RunMonitor:
        """Start following a session. `launch` is the program that its agent runs in, if that is another process."""
        with within(None):
            monitor = RunMonitor(session, self.guardian, self._adviser, self._channels)
            monitor.heartbeat.start(launch.body if launch else None)
            with contextlib.suppress(StoreError):
                monitor.check_environment()
        return monitor

    def attach(self, session: Session, *, restartable: bool, launch: Launch | None = None) -> None:
        """Supervise a session's calls. Only an agent that is `restartable` can be rolled back."""
        session.supervise(AgentSupervisor(self.start_monitor(session, launch), self.verify, restartable=restartable))


def _load_verifier(given: Callable[..., Any] | str | None) -> Callable[..., Any] | None:
    """Return the setting `verify` as a function. As text it is `module:function` or a shell command."""
    if not isinstance(given, str):
        return given
    if not re.fullmatch(r"[\w.]+:[\w.]*", given):
        return checks.from_text(given, load_catalog())
    module, _, name = given.partition(":")
    function: Callable[..., Any] | None = None
    if name:
        with contextlib.suppress(ImportError):
            function = attribute(importlib.import_module(module), name)
    if not callable(function):
        raise UsageError(
            f"guardian.verify: there is no function `{given}`. Give it as module:function, or as a command."
        )
    return function


def start(
    target: Target, guardian: Guardian, name: str | None, *, keep: bool, workspace: str | None, restartable: bool
) -> Session:
    """Start recording an agent under a guardian."""
    prepared = PreparedGuardian(guardian)
    session = record.start_recording(target, name, keep=keep, workspace=workspace, headers=prepared.headers)
    trace = session.trace
    if not trace.target:  # a rollback calls the agent again
        trace.target = target.frozen()
    prepared.attach(session, restartable=restartable)
    return session


def adopt(session: Session, guardian: Guardian) -> None:
    """Put a guardian on a session that is under way. Under `blackbox record`, it is the parent that supervises."""
    if session.adopt_guardian:
        session.adopt_guardian(session, guardian.to_stored())
    elif not session.resuming:
        PreparedGuardian(guardian).attach(session, restartable=False)
