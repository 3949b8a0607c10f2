"""A connection that stays open, that threads take turns at, and that nobody waits long for."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from blackbox.store import database, forks
from blackbox.trace.errors import StoreError

# How long an agent waits for a lock that was free until now. On an event loop, all other requests wait with it.
WAIT_SECONDS = 0.05
BRIEF_WAIT_SECONDS = 0.002
_RECENT_SECONDS = 2.0


class Locked(sqlite3.OperationalError):
    """The connection cannot be had just now."""

    sqlite_errorcode = sqlite3.SQLITE_BUSY


def is_on_event_loop() -> bool:
    asyncio, trio = sys.modules.get("asyncio.events"), sys.modules.get("trio.lowlevel")
    if asyncio and asyncio._get_running_loop():
        return True
    return bool(trio and getattr(trio, "in_trio_task", bool)())


def _stat(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def _is_same(before: os.stat_result | None, now: os.stat_result | None) -> bool:
    return bool(before and now and os.path.samestat(before, now))


class KeptConnection:
    def __init__(self, folder: Path, on_connect: Callable[[], None]) -> None:
        self.folder = folder
        self.path = str(folder / database.FILE)
        # It is another object once the database may be another one, of which a writer knows nothing.
        self.generation = object()
        # When the store's lock was first refused, unless it has been had since.
        self.locked_since: float | None = None
        self._on_connect = on_connect
        self._lock = threading.RLock()
        self._is_in_use = False
        self._connection: sqlite3.Connection | None = None
        self._file: os.stat_result | None = None
        self._log: os.stat_result | None = None
        self._busy_timeout: float | None = None

    def patience(self) -> float:
        """Return how long the calling agent may be kept waiting."""
        if self.locked_since is not None:
            return 0.0
        return BRIEF_WAIT_SECONDS if is_on_event_loop() else WAIT_SECONDS

    @contextlib.contextmanager
    def turn(self, wait: float) -> Iterator[None]:
        """Keep out forks, other threads, and a finalizer that runs in the middle of this thread's own turn."""
        with forks.operation(self.folder, self):
            if not self._lock.acquire(timeout=wait):
                raise Locked("another thread is writing")
            try:
                if self._is_in_use:
                    raise Locked("this thread is writing")
                try:
                    self._is_in_use = True
                    yield
                finally:
                    self._is_in_use = False
            finally:
                self._lock.release()

    @contextlib.contextmanager
    def borrow(self, wait: float) -> Iterator[sqlite3.Connection]:
        """Yield the connection, which waits this long for the store's lock."""
        if forks.is_inherited(self.folder):
            raise Locked("this process was forked in the middle of an operation")
        try:
            with self.turn(wait):
                try:
                    yield self._open(wait)
                except (sqlite3.Error, StoreError) as error:
                    if not (database.is_busy(error) or isinstance(error, sqlite3.IntegrityError)):
                        self._forget_file()  # the next connection sees a store that was mended, or made writable
                    raise
        except sqlite3.Error as error:
            if database.is_busy(error) and self.locked_since is None:
                self.locked_since = time.monotonic()
            raise

    def seconds_locked(self) -> float:
        since = self.locked_since
        return 0.0 if since is None else time.monotonic() - since

    def log_size(self) -> int:
        log = _stat(f"{self.path}-wal")
        return log.st_size if log else 0

    def has_other_writers(self) -> bool:
        """Say whether the store was written to just now, so that its lock is passing among many, and is not stuck."""
        log = _stat(f"{self.path}-wal")
        return bool(log and log.st_size and time.time() < log.st_mtime + _RECENT_SECONDS)

    def disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with contextlib.suppress(sqlite3.Error):
                connection.close()

    def _open(self, wait: float) -> sqlite3.Connection:
        if self._connection and not self._is_same_file():
            self._remove_outdated_log()
            self._forget_file()
        if self._connection is None:
            connection = database.connect(self.folder, create=True, timeout=wait)
            connection.execute("PRAGMA wal_autocheckpoint = 0")  # the backlog makes them
            connection.execute("PRAGMA user_version")  # a new database has no log until it is read
            if not self._is_same_file():
                self._file, self.generation = os.stat(self.path), object()
            self._connection, self._busy_timeout, self._log = connection, wait, _stat(f"{self.path}-wal")
            self._on_connect()
        if wait != self._busy_timeout:
            self._connection.execute(f"PRAGMA busy_timeout = {int(wait * 1000)}")
            self._busy_timeout = wait
        return self._connection

    def _is_same_file(self) -> bool:
        """Say whether the database is still in its place. SQLite goes on writing to one that was deleted."""
        return _is_same(self._file, _stat(self.path))

    def _remove_outdated_log(self) -> None:
        """Remove the log of a database that has been replaced, which SQLite would apply to the new one."""
        if _is_same(self._log, _stat(f"{self.path}-wal")):
            for suffix in ("-wal", "-shm"):
                with contextlib.suppress(OSError):
                    os.unlink(self.path + suffix)

    def _forget_file(self) -> None:
        self.disconnect()
        self._file = None
