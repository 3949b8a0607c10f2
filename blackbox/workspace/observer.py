"""A session's workspace: the folder whose changes it keeps, and for a re-run the private copy that it works in."""

from __future__ import annotations

from pathlib import Path

from blackbox.engine.call import Call
from blackbox.engine.log import EventLog
from blackbox.engine.observers import Observer
from blackbox.engine.scope import Scope, within
from blackbox.engine.session import session_of
from blackbox.trace.files import Changes
from blackbox.workspace.copy import PrivateCopy
from blackbox.workspace.snapshots import Snapshots
from blackbox.workspace.tree import FileTree


class Workspace(Observer):
    def __init__(self, log: EventLog, store: Path, *, watch: str | None, copy: PrivateCopy | None = None) -> None:
        """Put the changes in the folder `watch` into the log. There is no such folder if a child process watches it."""
        self.copy = copy
        self._log = log
        self._store = store
        self._snapshots: Snapshots | None = None
        if copy:
            # A subprocess may print where it really ran.
            log.redactor.adopt(dict.fromkeys({copy.folder, copy.original} - {copy.recorded}, copy.recorded))
        if watch is None:
            return
        self._snapshots = snapshots = Snapshots(FileTree(watch, store, log.redactor), log.emit)
        if copy:
            snapshots.tree.adopt(copy.files)
            log.emit(copy.event)
        elif log.trace.workspace:  # a resume
            snapshots.tree.adopt(log.trace.files)
            snapshots.take()
        else:
            snapshots.take_first()
        snapshots.tree.rules.strict = False

    def without_watching(self) -> Workspace:
        """Return the same private copy for another session, such as that of the check."""
        return Workspace(self._log, self._store, watch=None, copy=self.copy)

    def current_hash(self) -> str | None:
        if self._snapshots is None:
            return None
        self._snapshots.take()
        return self._snapshots.tree.hash

    def restore(self, changes: Changes) -> None:
        if self.copy and changes:
            with within(None):
                self.copy.restore(changes, self._log.redactor, self._log.note)

    def step_starting(self, number: int, call: Call) -> None:
        if self._snapshots:
            self._snapshots.step_starting(number, call.kind == "tool")

    def step_ending(self, number: int) -> None:
        if self._snapshots:
            self._snapshots.step_ending(number)

    def run_ending(self, log: EventLog) -> None:
        if self._snapshots:
            self._snapshots.take()
            self._snapshots.tree.close()

    def after_fork(self) -> None:
        self._snapshots = None


def private_copy(scope: Scope) -> PrivateCopy | None:
    """Return the copy of the workspace that code in this scope works in, if it is part of a re-run that has one."""
    workspace = session_of(scope).observer(Workspace)
    return workspace.copy if workspace else None
