"""Starting a run, with a guardian if it is to have one."""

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
from blackbox.guardian.adviser import Adviser
from blackbox.guardian.containment.bounds import Bounds
from blackbox.guardian.settings import Guardian
from blackbox.guardian.supervisor import Supervisor
from blackbox.guardian.watch import Watch
from blackbox.runner import checks, record
from blackbox.runner.target import Target
from blackbox.trace.errors import StoreError, UsageError
from blackbox.trace.user_code import attribute


class Post:
    """A guardian that is ready to be put on a run. Making one refuses bad settings, before anything starts."""

    def __init__(self, guardian: Guardian) -> None:
        self.guardian = guardian
        self.channels = alerts.channels(guardian)
        if self.channels:
            alerts.require_apprise()
        Bounds(guardian.scope, guardian.rules, guardian.exceptions)
        self._adviser = Adviser(guardian, load_catalog())
        self.verify = _verifier(guardian.verify)

    @property
    def headers(self) -> dict[str, Any]:
        return {"guardian": self.guardian.to_stored()}

    def watch(self, session: Session, body: dict[str, Any] | None = None) -> Watch:
        with within(None):
            watch = Watch(session, self.guardian, self._adviser, self.channels)
            watch.heart.body = body
            watch.heart.start()
            with contextlib.suppress(StoreError):
                watch.check_environment()
        return watch

    def attach(self, session: Session, *, restartable: bool) -> Supervisor:
        supervisor = Supervisor(self.watch(session), self.verify, restartable=restartable)
        session.supervise(supervisor)
        return supervisor


def _verifier(given: Callable[..., Any] | str | None) -> Callable[..., Any] | None:
    if not isinstance(given, str):
        return given
    if not re.fullmatch(r"[\w.]+:[\w.]*", given):
        return checks.from_text(given, load_catalog())
    module, _, name = given.partition(":")
    try:
        function = attribute(importlib.import_module(module), name) if name else None
    except ImportError:
        function = None
    if not callable(function):
        raise UsageError(
            f"guardian.verify: there is no function `{given}`. Give it as module:function, or as a command."
        )
    verify: Callable[..., Any] = function
    return verify


def start(
    target: Target, guardian: Guardian, name: str | None, *, keep: bool, workspace: str | None, restartable: bool
) -> Session:
    post = Post(guardian)
    session = record.start_recording(target, name, keep=keep, workspace=workspace, headers=post.headers)
    session.trace.target = session.trace.target or target.frozen()
    post.attach(session, restartable=restartable)
    return session


def adopt(session: Session, guardian: Guardian) -> None:
    """In a program under `blackbox record`, it is the parent that supervises."""
    if session.adopt_guardian:
        session.adopt_guardian(session, guardian.to_stored())
    elif not session.resuming:
        Post(guardian).attach(session, restartable=False)
