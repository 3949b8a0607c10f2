"""What all of a process's runs share to write one store: a connection, a backlog, and the sign that it is alive.

An agent waits only a moment for the store. A write that would take longer goes to a spool file or to the backlog.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import sqlite3
import weakref
from collections.abc import Iterator
from pathlib import Path

from blackbox.store import database, erasing
from blackbox.store.backlog import Backlog, Chore
from blackbox.store.kept_connection import KeptConnection, Locked, is_on_event_loop
from blackbox.store.presence import Presence
from blackbox.store.schema import FORMAT
from blackbox.trace.errors import StoreError

_RUNS_PER_HORIZON = 32
# A process that has recorded this many runs is taken for a service, and keeps its connection between them.
_RUNS_OF_A_SERVICE = 32

_by_folder: dict[Path, SharedStore] = {}


def shared_store(folder: Path) -> SharedStore:
    if found := _by_folder.get(folder):
        return found
    for other_folder, other in list(_by_folder.items()):
        if other.close_if_idle():
            _by_folder.pop(other_folder, None)
    return _by_folder.setdefault(folder, SharedStore(folder))


class SharedStore:
    def __init__(self, folder: Path) -> None:
        self._kept = KeptConnection(folder, self._connected)
        self.backlog = Backlog(self._kept, self._rest)
        self.presence = Presence(folder)
        self._writers: weakref.WeakSet[object] = weakref.WeakSet()
        self._runs = 0
        self._horizon: erasing.Horizon | None = None

    @property
    def generation(self) -> object:
        """Return an object that is another one once the database may be."""
        return self._kept.generation

    def join(self, writer: object) -> None:
        """Count in a run that is about to be written."""
        self._writers.add(writer)
        self._runs += 1
        if self._runs % _RUNS_PER_HORIZON == 0:
            self._horizon = None

    def leave(self, writer: object) -> None:
        self._writers.discard(writer)
        self._rest()

    @contextlib.contextmanager
    def transaction(self, *, starts_run: bool = False) -> Iterator[sqlite3.Connection]:
        """Yield the connection with the store's lock taken, or raise after a wait that the agent does not notice."""
        with self._kept.borrow(self._kept.patience()) as connection:
            if self._writers:
                self.presence.hold()
            if starts_run:
                self._prepare_for_run(connection)
            with database.transaction(connection):
                yield connection
            self._kept.locked_since = None
        self.backlog.count_commit()

    def horizon(self, connection: sqlite3.Connection) -> erasing.Horizon:
        """Return the store as it was at some recent moment. Call inside a transaction, before writing."""
        horizon = self._horizon = self._horizon or erasing.Horizon.now(connection)
        return horizon

    def soon(self, chore: Chore) -> None:
        """Call this in a transaction: now, or else in order once the store is free. Only the former can raise."""
        if not self.backlog.has_writes:  # it may be about a run that is still in a spool file
            try:
                with self.transaction() as connection:
                    chore(connection)
                return
            except (sqlite3.Error, OSError) as error:
                if not database.is_busy(error):
                    raise StoreError(f"Cannot write to the store in {self._kept.folder}: {error}.") from error
            finally:
                self._rest()
        self.backlog.add(chore)

    def close_if_idle(self) -> bool:
        """Let go of the store unless a run is open, and return whether nothing is left to do for it."""
        with contextlib.suppress(Locked), self._kept.turn(self._kept.patience()):
            if not self._writers:
                self._kept.disconnect()
                self.presence.release()
                return not self.backlog.has_work
        return False

    def _rest(self) -> None:
        if self._writers:
            return
        # Closing waits for the disk, and leaves the store whole in one file.
        if self._runs < (2 if is_on_event_loop() else _RUNS_OF_A_SERVICE):
            self.close_if_idle()
            return
        with contextlib.suppress(Locked), self._kept.turn(0):
            if not self._writers:
                self.presence.release()

    def _connected(self) -> None:
        self._horizon = None
        self.presence.renew()
        self.backlog.look_for_spool_files()

    def _prepare_for_run(self, connection: sqlite3.Connection) -> None:
        if connection.execute("PRAGMA user_version").fetchone()[0] != FORMAT:
            database.check_format(connection, self._kept.path)  # a later release has migrated it meanwhile
        if len(self._writers) == 1 and not is_on_event_loop():
            self.backlog.take_in_a_few(connection)  # the runs before this one, so that `last` is the last


@atexit.register
def _close_all() -> None:
    for shared in list(_by_folder.values()):
        shared.backlog.finish_at_exit()
        shared.close_if_idle()


def _start_child() -> None:
    for shared in _by_folder.values():
        shared.presence.leave_to_parent()
    _by_folder.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_child)
