"""Putting a session together from its parts."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from blackbox.engine.budget import Meter
from blackbox.engine.log import EventLog, Writer
from blackbox.engine.observers import Observer
from blackbox.engine.project import Project
from blackbox.engine.rules import Mode, Permissions, Rules
from blackbox.engine.scope import within
from blackbox.engine.session import Session
from blackbox.store import shipping
from blackbox.store.maintenance import background
from blackbox.store.recording import RunWriter
from blackbox.store.redaction import Redactor
from blackbox.trace.events import Finished, Resumed
from blackbox.trace.run import Trace
from blackbox.workspace.observer import Workspace

RECORD = Rules(Mode.RECORD)


class Shipping(Observer):
    """Wakes the shipper when a stored run begins and when it is over, and then retention too."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._in_owner = True
        self._wake()

    def concluded(self) -> None:
        if self._in_owner:
            self._wake()
            with within(None):
                background.wake(self._project.store.folder, self._project.settings)

    def after_fork(self) -> None:
        self._in_owner = False

    def _wake(self) -> None:
        with within(None):
            shipping.wake(self._project.store.folder, self._project.settings)


def new_log(project: Project, *, stored: bool, writer: Writer | None = None) -> EventLog:
    """Return the log for a run that has no events yet. With a `writer`, another process stores it."""
    trace = Trace(store=project.store.folder)
    if writer is None and stored:
        writer = RunWriter(project.store.folder, trace)
    return EventLog(trace, Redactor.for_run(project.dotenv), writer)


def continued_log(project: Project, trace: Trace, writer: Writer, seconds: float) -> EventLog:
    """Return a log that adds to a run which has been going for that long."""
    return EventLog(trace, Redactor.for_run(project.dotenv), writer, seconds)


def reopen(project: Project, trace: Trace, rollback: int | None = None) -> EventLog:
    """Become the writer of a stored run that nobody is writing. With `rollback`, the steps from that one are undone."""
    writer = RunWriter(project.store.folder, trace)
    seconds = max(event.at or 0.0 for event in trace.events)
    with project.store.connection():
        writer.take_over(Resumed(at=seconds, rollback=rollback))
    return continued_log(project, trace, writer, seconds)


def end_stored_run(project: Project, trace: Trace, ending: Finished, passed: bool | None) -> None:
    """Give an ending to a stored run that nobody is writing."""
    log = reopen(project, trace)
    log.emit(ending)
    Session(project, log, RECORD, observers=(Shipping(project),)).conclude(passed)


def present(*observers: Observer | None) -> tuple[Observer, ...]:
    return tuple(observer for observer in observers if observer)


def offline_session(project: Project, recording: Trace, permissions: Permissions, *observers: Observer) -> Session:
    """Return a session for a script on its way to the agent, or for a check that has to stay free.

    No write is allowed there, whatever the user allows the re-run: the script made those when it was recorded.
    """
    allowed = Permissions(permissions.allow & {"subprocess"}, permissions.allow_hosts)
    log = new_log(project, stored=False)
    return Session(project, log, Rules(Mode.OFFLINE, allowed), recording=recording, observers=observers)


def check_session(
    project: Project,
    recording: Trace,
    permissions: Permissions,
    *,
    observers: tuple[Observer, ...],
    meter: Meter | None,
) -> Session:
    """Return a session for the check of a re-run. It is instrumented, so an unwrapped request is a call too."""
    return Session(
        project,
        new_log(project, stored=False),
        Rules(Mode.CHECK, dataclasses.replace(permissions, stubs={})),
        recording=recording,
        observers=observers,
        meter=meter,
        instrumented=True,
    )


def workspace_observer(log: EventLog, store: Path, folder: str | None) -> Observer | None:
    """Return an observer that keeps the changes in this folder, if there is one."""
    if folder is None:
        return None

    return Workspace(log, store, watch=folder)
