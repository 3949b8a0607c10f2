"""Telling whether the process that was writing a run is still there, even from another container or machine.

While it has runs open, a process keeps a lock on an empty file in the store's folder, which the system releases when
the process dies. A run that came over Kafka has only its host's messages to go by.
"""

from __future__ import annotations

import contextlib
import os
import sqlite3
import threading
import time
from pathlib import Path

from blackbox.store import database, owners
from blackbox.store.blobs import Damage
from blackbox.store.events import last_events
from blackbox.store.shipping import remember, remembered
from blackbox.trace.content import digest

try:
    import fcntl
except ImportError:  # Windows, where a process is known by its id alone
    _HAS_LOCKS = False
else:
    _HAS_LOCKS = True

# In `facts`, before an owner: when the ledger last had a message from it.
_HEARD = "heard "
_SUFFIX = ".owner.live"
# How often a host says that a quiet run is alive, and for how long a ledger waits to hear that.
SIGN_OF_LIFE_SECONDS = 10.0
_UNHEARD_SECONDS = 60.0
# How long a run may go without an event, if nothing else tells of its process.
_SILENT_SECONDS = 600.0


class Presence:
    """This process's lock in one store."""

    def __init__(self, folder: Path) -> None:
        self._path = _path_of(folder, owners.this_process())
        self._descriptor: int | None = None
        self._changing = threading.RLock()

    def hold(self) -> None:
        if self._descriptor is not None or not _HAS_LOCKS:
            return
        with self._changing:
            try:
                if self._descriptor is None:
                    self._descriptor = os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o600)
                    fcntl.flock(self._descriptor, fcntl.LOCK_EX)
                    database.match_mode(self._path)
            except OSError:  # a file without its lock would say that this process has died
                self.release()

    def renew(self) -> None:
        """Take the lock again if its file was deleted, as it is with the whole store."""
        with self._changing:
            if self._descriptor is not None and not self._path.exists():
                self.leave_to_parent()
                self.hold()

    def release(self) -> None:
        with self._changing:
            if self._descriptor is not None:
                with contextlib.suppress(OSError):
                    os.unlink(self._path)
                self.leave_to_parent()

    def leave_to_parent(self) -> None:
        """Close the descriptor alone. In a forked child, it would keep the lock after the parent's death."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(descriptor)


def _path_of(folder: Path, owner: str) -> Path:
    return folder / f"{digest(owner.encode(errors='replace')).hex()}{_SUFFIX}"


def _is_locked(path: Path) -> bool | None:
    """Return whether a process has the lock on this file, or None if there is no such file."""
    if not _HAS_LOCKS:
        return None
    try:
        with open(path, "rb", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            was_just_released = os.fstat(file.fileno()).st_nlink == 0
            return None if was_just_released else False
    except BlockingIOError:
        return True
    except OSError:
        return None


def has_died(folder: Path, owner: str | None) -> bool:
    """Return whether the process is known to have ended."""
    is_locked = _is_locked(_path_of(folder, owner or ""))
    return owners.is_gone(owner) if is_locked is None else not is_locked


def status_of_unended(folder: Path, connection: sqlite3.Connection, key: int, owner: str | None) -> str:
    """Return `running`, `crashed` or `lost` for a run whose events have no end. Only one of this machine crashes."""
    if owners.is_local(owner):
        return "crashed" if has_died(folder, owner) else "running"
    (started_at,) = connection.execute("SELECT started_at FROM runs WHERE key = ?", (key,)).fetchone()
    if owners.is_remote(owner):
        # By the ledger's own progress, so that one which lags or is stopped loses no run.
        heard = remembered(connection, f"{_HEARD}{owner}") or started_at
        is_lost = (remembered(connection, "caught up") or 0) > heard + _UNHEARD_SECONDS
    elif (is_locked := _is_locked(_path_of(folder, owner or ""))) is not None:
        is_lost = not is_locked
    else:
        is_lost = time.time() > started_at + _seconds_to_last_event(connection, key) + _SILENT_SECONDS
    return "lost" if is_lost else "running"


def _seconds_to_last_event(connection: sqlite3.Connection, key: int) -> float:
    with contextlib.suppress(Damage):
        return max((event.at or 0.0 for event in last_events(connection, key, 5)), default=0.0)
    return 0.0


def note_heard(connection: sqlite3.Connection, owner: str) -> None:
    """Note in a ledger that a message of this process has arrived."""
    remember(connection, _HEARD + owner, time.time())


def clear_away(folder: Path, connection: sqlite3.Connection) -> None:
    """Remove what tells of processes that no unended run belongs to. Call inside a transaction."""
    unended = "SELECT DISTINCT owner FROM runs WHERE status = 'running' AND owner NOT NULL"
    connection.execute(
        f"DELETE FROM facts WHERE name GLOB '{_HEARD}*' AND substr(name, {len(_HEARD) + 1}) NOT IN ({unended})"
    )
    needed = {_path_of(folder, owner) for (owner,) in connection.execute(unended)}
    for path in set(folder.glob(f"*{_SUFFIX}")) - needed:
        if _is_locked(path) is False:
            path.unlink(missing_ok=True)
