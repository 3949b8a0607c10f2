"""The one connection that all of a process's runs write a store through, and the slow work that is kept from them.

An agent waits only a moment for the store. Whatever may take longer is done by a thread that lives just as long as
there is such work: taking in spool files, writes that were put off, and checkpoints, which wait for the disk.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import os
import sqlite3
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path

from blackbox.store import database, erasing, forks, handover, spool
from blackbox.store.blobs import Damage
from blackbox.store.presence import Presence
from blackbox.store.schema import FORMAT
from blackbox.store.shipping import remember
from blackbox.trace.errors import StoreError, say

Chore = Callable[[sqlite3.Connection], object]

# How long an agent waits for a lock that was free until now. On an event loop, all other requests wait with it.
_WAIT_SECONDS = 0.05
_WAIT_SECONDS_ON_LOOP = 0.002
_WARN_AFTER_SECONDS = 2.0
_WARN_AGAIN_SECONDS = 3600.0
_WARN_AT_EXIT_SECONDS = 0.5
_WAITS_AT_EXIT = 15
_LONGEST_PAUSE_SECONDS = 0.1
_QUIET_SECONDS = 0.5
_COMMITS_PER_CHECKPOINT = 1000
# Past this, as after a very large result, a commit makes the checkpoint itself.
_MAX_PAGES_IN_LOG = 20_000
_RUNS_PER_HORIZON = 32
# A process that has recorded this many runs is taken for a service, and keeps its connection between them.
_RUNS_OF_A_SERVICE = 32
_MAX_CHORES = 10_000
_MAX_FILES_BEFORE_A_RUN = 20

_by_folder: dict[Path, SharedConnection] = {}
# By folder and topic, when the last warning was given.
_warned_at: dict[tuple[Path, str], float] = {}


class Locked(sqlite3.OperationalError):
    """The connection cannot be had just now."""

    sqlite_errorcode = sqlite3.SQLITE_BUSY


def is_on_event_loop() -> bool:
    asyncio, trio = sys.modules.get("asyncio.events"), sys.modules.get("trio.lowlevel")
    if asyncio and asyncio._get_running_loop():
        return True
    return bool(trio and getattr(trio, "in_trio_task", bool)())


def connection_to(folder: Path) -> SharedConnection:
    if found := _by_folder.get(folder):
        return found
    for other in list(_by_folder.values()):
        if other.close_if_idle():
            _by_folder.pop(other.folder, None)
    return _by_folder.setdefault(folder, SharedConnection(folder))


class SharedConnection:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # It is another object once the database may be another one, of which a writer knows nothing.
        self.generation = object()
        # The write-ahead log still has something that was erased.
        self.log_has_secret = False
        self._path = str(folder / database.FILE)
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._file: os.stat_result | None = None
        self._busy_timeout: float | None = None
        self._is_in_use = False
        self._presence = Presence(folder)
        self._writers: weakref.WeakSet[object] = weakref.WeakSet()
        self._runs = 0
        self._horizon: erasing.Horizon | None = None
        self._commits = 0
        self._locked_since: float | None = None
        # When another program was last seen to commit, with the count by which SQLite tells that.
        self._progress = (0.0, 0)
        self._has_spool_files = False
        self._spooled_at = 0.0
        # In their order.
        self._chores: dict[Chore, None] = {}
        self._thread_lock = threading.Lock()

    # For writers

    def join(self, writer: object) -> None:
        """Count in a run that is about to be written."""
        self._writers.add(writer)
        self._runs += 1
        if self._runs % _RUNS_PER_HORIZON == 0:
            self._horizon = None

    def leave(self, writer: object) -> None:
        self._writers.discard(writer)
        self._rest()

    def _rest(self) -> None:
        if self._writers:
            return
        # Closing waits for the disk, and leaves the store whole in one file.
        if self._runs < (2 if is_on_event_loop() else _RUNS_OF_A_SERVICE):
            self.close_if_idle()
        else:
            with contextlib.suppress(Locked), self._turn(0):
                if not self._writers:
                    self._presence.release()

    @contextlib.contextmanager
    def transaction(self, *, starts_run: bool = False) -> Iterator[sqlite3.Connection]:
        """Yield the connection with the store's lock taken, or raise after a wait that the agent does not notice."""
        with self._borrow(self._patience()) as connection:
            if self._writers:
                self._presence.hold()
            if starts_run:
                if connection.execute("PRAGMA user_version").fetchone()[0] != FORMAT:
                    database.check_format(connection, self._path)  # a later release has migrated it meanwhile
                self._take_in_earlier_runs(connection)
            with database.transaction(connection):
                yield connection
            self._locked_since = None
            self._commits += 1
        if self._commits >= _COMMITS_PER_CHECKPOINT:
            self._start_thread()

    def horizon(self, connection: sqlite3.Connection) -> erasing.Horizon:
        """Return the store as it was at some recent moment. Call inside a transaction, before writing."""
        horizon = self._horizon = self._horizon or erasing.Horizon.now(connection)
        return horizon

    def soon(self, chore: Chore) -> None:
        """Call this in a transaction: now, or else in order once the store is free. Only the former can raise."""
        if not (self._chores or self._has_spool_files):  # it may be about a run that is still in such a file
            try:
                with self.transaction() as connection:
                    chore(connection)
                return
            except (sqlite3.Error, OSError) as error:
                if not database.is_busy(error):
                    raise StoreError(f"Cannot write to the store in {self.folder}: {error}.") from error
            finally:
                self._rest()
        if len(self._chores) < _MAX_CHORES:
            self._chores[chore] = None
        self._start_thread()

    def announce(self) -> None:
        """Show other processes that this one is alive, ahead of its next transaction."""
        self._presence.hold()

    def note_spooled(self) -> None:
        self._spooled_at = time.monotonic()
        self._has_spool_files = True
        self._start_thread()

    def empty_log(self, wait: float) -> None:
        """Empty the write-ahead log if it holds what was erased. If a reader is in the way, it is tried again."""
        if self.log_has_secret:
            with contextlib.suppress(sqlite3.Error, OSError, StoreError), self._borrow(wait) as connection:
                self.log_has_secret = not erasing.empty_log(connection)
        if self.log_has_secret:
            self._start_thread()

    def warn(self, message: str, *, topic: str = "writing") -> None:
        """Tell of trouble with this store, unless that has been done lately."""
        now, before = time.monotonic(), _warned_at.get((self.folder, topic))
        if before is None or now > before + _WARN_AGAIN_SECONDS:
            _warned_at[self.folder, topic] = now
            say(f"warning: {message}")

    # The connection

    def _patience(self) -> float:
        if self._locked_since is not None:
            return 0.0
        return _WAIT_SECONDS_ON_LOOP if is_on_event_loop() else _WAIT_SECONDS

    @contextlib.contextmanager
    def _turn(self, wait: float) -> Iterator[None]:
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
    def _borrow(self, wait: float) -> Iterator[sqlite3.Connection]:
        if forks.is_inherited(self.folder):
            raise Locked("this process was forked in the middle of an operation")
        try:
            with self._turn(wait):
                try:
                    yield self._open(wait)
                except (sqlite3.Error, StoreError) as error:
                    if not (database.is_busy(error) or isinstance(error, sqlite3.IntegrityError)):
                        self._forget_file()  # the next connection sees a store that was mended, or made writable
                    raise
        except sqlite3.Error as error:
            if database.is_busy(error) and self._locked_since is None:
                self._locked_since = time.monotonic()
            raise

    def _open(self, wait: float) -> sqlite3.Connection:
        if self._connection and not self._is_same_file():
            self._forget_file()
            self._presence.release()
        if self._connection is None:
            connection = database.connect(self.folder, create=True, timeout=wait)
            connection.execute(f"PRAGMA wal_autocheckpoint = {_MAX_PAGES_IN_LOG}")
            if not self._is_same_file():
                self._file, self.generation = os.stat(self._path), object()
            self._connection, self._busy_timeout, self._horizon = connection, wait, None
            self._has_spool_files |= bool(self._files_to_take_in())
            if self._has_spool_files:
                self._start_thread()
        if wait != self._busy_timeout:
            self._connection.execute(f"PRAGMA busy_timeout = {int(wait * 1000)}")
            self._busy_timeout = wait
        return self._connection

    def _is_same_file(self) -> bool:
        """Say whether the database is still in its place. SQLite goes on writing to one that was deleted."""
        try:
            return self._file is not None and os.path.samestat(os.stat(self._path), self._file)
        except OSError:
            return False

    def _forget_file(self) -> None:
        self.disconnect()
        self._file = None

    def disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with contextlib.suppress(sqlite3.Error):
                connection.close()

    def close_if_idle(self) -> bool:
        """Let go of the store unless a run is open, and return whether nothing is left to do for it."""
        with contextlib.suppress(Locked), self._turn(self._patience()):
            if not self._writers:
                self.disconnect()
                self._presence.release()
                return not self._has_work()
        return False

    def _take_in_earlier_runs(self, connection: sqlite3.Connection) -> None:
        """Store the runs that ended in spool files before this one begins, so that `last` is the last."""
        if self._has_spool_files and len(self._writers) == 1 and not self._locked_since and not is_on_event_loop():
            for file in self._files_to_take_in()[:_MAX_FILES_BEFORE_A_RUN]:
                with contextlib.suppress(Damage):
                    spool.take_in(connection, file)

    def _files_to_take_in(self) -> list[spool.Waiting]:
        """List this process's spool files, and those of processes that have ended. The others see to their own."""
        return [file for file in spool.waiting_in(self.folder) if file.is_own or not file.has_live_owner]

    # In the background

    def _has_work(self) -> bool:
        is_checkpoint_due = self._commits >= _COMMITS_PER_CHECKPOINT
        return self._has_spool_files or bool(self._chores) or self.log_has_secret or is_checkpoint_due

    def _start_thread(self) -> None:
        if self._thread_lock.acquire(blocking=False):
            try:
                # Not through `threading`, where the agent would see it, and it would be taken for the agent's.
                _thread.start_new_thread(self._work_until_done, ())
            except RuntimeError:  # Python is exiting, or has no thread to spare
                self._thread_lock.release()

    def _work_until_done(self) -> None:
        try:
            pause = _WAIT_SECONDS_ON_LOOP
            while self._has_work():
                time.sleep(pause)
                self._try_work(_WAIT_SECONDS_ON_LOOP)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
                if self._seconds_stuck() > _WARN_AFTER_SECONDS:
                    self._warn_of_lock()
            if self._runs < _RUNS_OF_A_SERVICE:
                self.close_if_idle()
        finally:
            self._thread_lock.release()
        if self._has_work():
            self._start_thread()

    def _seconds_stuck(self) -> float:
        """Return for how long the store has been locked with nobody committing. Many writers at once are no trouble."""
        if (since := self._locked_since) is None:
            return 0.0
        with contextlib.suppress(sqlite3.Error), self._turn(_WAIT_SECONDS):
            if self._connection:
                (version,) = self._connection.execute("PRAGMA data_version").fetchone()
                if version != self._progress[1]:
                    self._progress = (time.monotonic(), version)
        return time.monotonic() - max(since, self._progress[0])

    def _try_work(self, wait: float) -> None:
        """Do all that is waiting, as far as the store's lock can be had."""
        try:
            if forks.is_inherited(self.folder):
                self._hand_over()
            elif os.path.exists(self._path) or self._writers:
                self._work(wait)
            else:  # the store was deleted, and only a run may start another
                self._forget_work()
        except Exception as error:
            if not database.is_busy(error):
                self._forget_work()  # spool files stay for whoever opens the store next
                self.warn(f"cannot write to the store in {self.folder} ({str(error).rstrip('.')}).")

    def _work(self, wait: float) -> None:
        chores = list(self._chores)  # the runs that these are about have been stored or spooled by now
        if self._has_spool_files:
            self._take_in_spool_files(wait, in_use_too=bool(chores))
        for chore in chores:
            with self._borrow(wait) as connection:
                if chore in self._chores:
                    self._do_chore(connection, chore)
            time.sleep(0)
        if self._commits >= _COMMITS_PER_CHECKPOINT:
            self._checkpoint()
        self.empty_log(wait)
        self._locked_since = None

    def _take_in_spool_files(self, wait: float, *, in_use_too: bool) -> None:
        with self._borrow(wait) as connection, database.transaction(connection):
            self._has_spool_files = False  # there may be many files, which are not listed while the store is locked
        try:
            for file in self._files_to_take_in():
                # A run that is moving commits its events itself, which is less work.
                if file.is_in_use and not in_use_too and time.monotonic() < self._spooled_at + _QUIET_SECONDS:
                    self._has_spool_files = True
                    continue
                with contextlib.suppress(Damage), self._borrow(wait) as connection:
                    spool.take_in(connection, file)
                    self._locked_since = None
                    self._commits += 1
                time.sleep(_WAIT_SECONDS_ON_LOOP)  # a turn for the runs
        except BaseException:
            self._has_spool_files = True
            raise

    def _do_chore(self, connection: sqlite3.Connection, chore: Chore) -> None:
        try:
            with database.transaction(connection):
                chore(connection)
        except Exception as error:
            if database.is_busy(error):
                raise
            self.warn(f"a write to the store in {self.folder} was lost ({str(error).rstrip('.')}).")
        self._chores.pop(chore, None)

    def _checkpoint(self) -> None:
        """Move the write-ahead log into the database: most of it beside the runs, and the rest while they pause."""
        self._commits = 0
        with database.connected(self.folder, create=False, timeout=0) as other:
            other.execute("PRAGMA wal_checkpoint(PASSIVE)")
        with self._borrow(_WAIT_SECONDS_ON_LOOP) as connection:
            connection.execute("PRAGMA wal_checkpoint(RESTART)")
            remember(connection, "checkpoint", time.time())  # the first write to a fresh log waits for the disk

    def _hand_over(self) -> None:
        self._forget_work()
        handover.hand_over(self.folder)

    def _forget_work(self) -> None:
        self._has_spool_files = self.log_has_secret = False
        self._commits = 0
        self._locked_since = None
        self._chores.clear()

    def _warn_of_lock(self) -> None:
        self.warn(
            f"another program has locked the store in {self.folder}. The agent carries on. Its steps are kept in files "
            "beside the store, and appear in it once the lock is gone."
        )

    def close_at_exit(self) -> None:
        self._commits, self._spooled_at = 0, -_QUIET_SECONDS
        if forks.is_inherited(self.folder):
            return
        for _ in range(_WAITS_AT_EXIT):
            if self._has_work() and self._seconds_stuck() < _WARN_AT_EXIT_SECONDS:
                self._try_work(_WAIT_SECONDS)
        if self.log_has_secret:
            self.warn_of_secret()
        elif self._has_work() and self._seconds_stuck() >= _WARN_AT_EXIT_SECONDS:
            self._warn_of_lock()
        self._forget_work()
        self.close_if_idle()

    def warn_of_secret(self) -> None:
        self.warn(
            f"a secret was removed from a run, but the files in {self.folder} hold it until the programs that are "
            "reading that store have closed it.",
            topic="secret",
        )

    def leave_to_parent(self) -> None:
        self._presence.leave_to_parent()


@atexit.register
def _close_all() -> None:
    for shared in list(_by_folder.values()):
        shared.close_at_exit()


def _start_child() -> None:
    for shared in _by_folder.values():
        shared.leave_to_parent()
    _by_folder.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_child)
