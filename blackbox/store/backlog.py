"""The work on a store that an agent must not wait for: spool files, writes that were put off, and checkpoints.

A thread does it, which lives just as long as there is any.
"""

from __future__ import annotations

import _thread
import contextlib
import os
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from blackbox.store import database, erasing, forks, handover, spool
from blackbox.store.blobs import Damage
from blackbox.store.kept_connection import BRIEF_WAIT_SECONDS, WAIT_SECONDS, KeptConnection
from blackbox.store.shipping import remember
from blackbox.trace.errors import StoreError, say

Chore = Callable[[sqlite3.Connection], object]

_COMMITS_PER_CHECKPOINT = 1000
_BYTES_PER_CHECKPOINT = 32 << 20
_LARGE_LOG_BYTES = 256 << 20
_MAX_CHORES = 10_000
_MAX_FILES_BEFORE_A_RUN = 20
_LONGEST_PAUSE_SECONDS = 0.1
# For how long after the last spooled event a run is left to commit its events itself, which is less work.
_QUIET_SECONDS = 0.5
_TRIES_FOR_A_FILE = 20
_TRIES_AT_EXIT = 15
# How long the store must have been locked for a warning.
_STUCK_SECONDS = 2.0
_STUCK_SECONDS_AT_EXIT = 0.5
_WARN_AGAIN_SECONDS = 3600.0
# By folder and topic, when the last warning was given.
_warned_at: dict[tuple[Path, str], float] = {}


def warn(folder: Path, message: str, *, topic: str = "writing") -> None:
    """Tell of trouble with a store, unless that has been done lately."""
    now, before = time.monotonic(), _warned_at.get((folder, topic))
    if before is None or now > before + _WARN_AGAIN_SECONDS:
        _warned_at[folder, topic] = now
        say(f"warning: {message}")


def warn_of_secret(folder: Path) -> None:
    message = (
        f"a secret was removed from a run, but the files in {folder} hold it until the programs that are reading that "
        "store have closed it."
    )
    warn(folder, message, topic="secret")


def _warn_of_lock(folder: Path) -> None:
    message = (
        f"another program has locked the store in {folder}. The agent carries on. Its steps are kept in files beside "
        "the store, and appear in it once the lock is gone."
    )
    warn(folder, message)


class Backlog:
    def __init__(self, kept: KeptConnection, on_done: Callable[[], object]) -> None:
        # The write-ahead log still has something that was erased.
        self.log_has_secret = False
        self._kept = kept
        self._folder = kept.folder
        self._on_done = on_done
        self._commits = 0
        self._log_size_at_checkpoint = 0
        self._after_recovery: deque[Chore] = deque(maxlen=_MAX_CHORES)
        self._has_spool_files = False
        self._spooled_at = -_QUIET_SECONDS
        # In their order.
        self._chores: dict[Chore, None] = {}
        self._thread_lock = threading.Lock()

    @property
    def has_writes(self) -> bool:
        return self._has_spool_files or bool(self._chores)

    @property
    def has_work(self) -> bool:
        return self.has_writes or self.log_has_secret or self._commits >= _COMMITS_PER_CHECKPOINT

    def count_commit(self) -> None:
        self._commits += 1
        size = self._kept.log_size()
        self._log_size_at_checkpoint = min(size, self._log_size_at_checkpoint)
        if size > self._log_size_at_checkpoint + _BYTES_PER_CHECKPOINT:
            self._commits = _COMMITS_PER_CHECKPOINT
        while self._after_recovery:
            with contextlib.suppress(IndexError):  # another thread was first
                self.add(self._after_recovery.popleft())
        if self._commits >= _COMMITS_PER_CHECKPOINT:
            self._start_thread()

    def add(self, chore: Chore) -> None:
        """Have this called in a transaction once the store is free, unless it is waiting already."""
        if len(self._chores) < _MAX_CHORES:
            self._chores[chore] = None
        self._start_thread()

    def withdraw(self, chore: Chore) -> bool:
        """Take a chore back, and return whether it was still waiting."""
        return self._chores.pop(chore, False) is None

    def add_after_recovery(self, chore: Chore) -> None:
        """Have this called in a transaction once a store that fails has taken a commit again."""
        self._after_recovery.append(chore)

    def note_spooled(self) -> None:
        self._spooled_at = time.monotonic()
        self._has_spool_files = True
        self._start_thread()

    def look_for_spool_files(self) -> None:
        if spool.names_in(self._folder):
            self._has_spool_files = True
            self._start_thread()

    def take_in_a_few(self, connection: sqlite3.Connection) -> None:
        if self._has_spool_files and self._kept.locked_since is None:
            for file in self._files_to_take_in()[:_MAX_FILES_BEFORE_A_RUN]:
                with contextlib.suppress(Damage):
                    spool.take_in(connection, file)

    def empty_log(self, wait: float) -> None:
        """Empty the write-ahead log if it holds what was erased. If a reader is in the way, it is tried again."""
        if self.log_has_secret:
            with contextlib.suppress(sqlite3.Error, OSError, StoreError), self._kept.borrow(wait) as connection:
                self.log_has_secret = not erasing.empty_log(connection)
        if self.log_has_secret:
            self._start_thread()

    def finish_at_exit(self) -> None:
        """Do what can be done in a moment. Spool files that remain are for whoever opens the store next."""
        self._commits, self._spooled_at = 0, -_QUIET_SECONDS
        if forks.is_inherited(self._folder):
            return
        for _ in range(_TRIES_AT_EXIT):
            if self.has_work and self._kept.seconds_locked() < _STUCK_SECONDS_AT_EXIT:
                self._try_work(WAIT_SECONDS)
        if self.log_has_secret:
            warn_of_secret(self._folder)
        elif self.has_work and self._is_stuck_for(_STUCK_SECONDS_AT_EXIT):
            _warn_of_lock(self._folder)
        self._forget_work()

    def _is_stuck_for(self, seconds: float) -> bool:
        return self._kept.seconds_locked() >= seconds and not self._kept.has_other_writers()

    def _files_to_take_in(self) -> list[spool.Waiting]:
        """List this process's spool files, and those of processes that have ended. The others see to their own."""
        return [file for file in spool.waiting_in(self._folder) if file.is_own or not file.has_live_owner]

    def _start_thread(self) -> None:
        if self._thread_lock.acquire(blocking=False):
            try:
                # Not through `threading`, where the agent would see it, and it would be taken for the agent's.
                _thread.start_new_thread(self._work_until_done, ())
            except RuntimeError:  # Python is exiting, or has no thread to spare
                self._thread_lock.release()

    def _work_until_done(self) -> None:
        try:
            pause = BRIEF_WAIT_SECONDS
            while self.has_work:
                time.sleep(pause)
                self._try_work(BRIEF_WAIT_SECONDS)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
                if self._is_stuck_for(_STUCK_SECONDS):
                    _warn_of_lock(self._folder)
            self._on_done()
        finally:
            self._thread_lock.release()
        if self.has_work:
            self._start_thread()

    def _try_work(self, wait: float) -> None:
        """Do all that is waiting, as far as the store's lock can be had."""
        try:
            if forks.is_inherited(self._folder):
                self._forget_work()
                handover.hand_over(self._folder)
            elif os.path.exists(self._kept.path):
                self._work(wait)
            else:  # the store was deleted, and only a run may start another
                self._forget_work()
        except Exception as error:
            if not database.is_busy(error):
                self._forget_work()
                warn(self._folder, f"cannot write to the store in {self._folder} ({str(error).rstrip('.')}).")

    def _work(self, wait: float) -> None:
        self._checkpoint_if_due()
        chores = list(self._chores)  # the runs that these are about have been stored or spooled by now
        if self._has_spool_files:
            is_quiet = time.monotonic() > self._spooled_at + _QUIET_SECONDS
            self._take_in_spool_files(wait, in_use_too=is_quiet or bool(chores))
        for chore in chores:
            with self._kept.borrow(wait) as connection:
                self._do_chore(connection, chore)
            time.sleep(0)
        self.empty_log(wait)
        self._kept.locked_since = None

    def _take_in_spool_files(self, wait: float, *, in_use_too: bool) -> None:
        with self._kept.borrow(wait) as connection, database.transaction(connection):
            self._has_spool_files = False  # there may be many files, which are not listed while the store is locked
        try:
            for file in self._files_to_take_in():
                if file.is_in_use and not in_use_too:
                    self._has_spool_files = True
                    continue
                self._take_in(file, wait)
                self._checkpoint_if_due()
        except BaseException:
            self._has_spool_files = True
            raise

    def _take_in(self, file: spool.Waiting, wait: float) -> None:
        """Take in one file. Among many writers that takes several tries, which is less work than listing again."""
        for tries_left in reversed(range(_TRIES_FOR_A_FILE)):
            time.sleep(BRIEF_WAIT_SECONDS)  # a turn for the runs
            try:
                with contextlib.suppress(Damage), self._kept.borrow(wait) as connection:
                    spool.take_in(connection, file)
            except sqlite3.Error as error:
                if not (database.is_busy(error) and tries_left):
                    raise
            else:
                self._kept.locked_since = None
                self._commits += 1
                return

    def _do_chore(self, connection: sqlite3.Connection, chore: Chore) -> None:
        try:
            with database.transaction(connection):
                if self.withdraw(chore):
                    chore(connection)
        except Exception as error:
            if database.is_busy(error):
                raise
            self.withdraw(chore)
            warn(self._folder, f"a write to the store in {self._folder} was lost ({str(error).rstrip('.')}).")

    def _checkpoint_if_due(self) -> None:
        """Move the write-ahead log into the database: most of it beside the runs, and the rest while they pause."""
        if self._commits < _COMMITS_PER_CHECKPOINT:
            return
        self._commits, self._log_size_at_checkpoint = 0, self._kept.log_size()
        with database.connected(self._folder, create=False, timeout=0) as other:
            other.execute("PRAGMA wal_checkpoint(PASSIVE)")
        # Among other writers, it takes a longer wait to get the lock and to see their reads end.
        is_overdue = self._log_size_at_checkpoint > _BYTES_PER_CHECKPOINT
        with self._kept.borrow(WAIT_SECONDS if is_overdue else BRIEF_WAIT_SECONDS) as connection:
            connection.execute("PRAGMA wal_checkpoint(RESTART)")
            remember(connection, "checkpoint", time.time())  # the first write to a fresh log waits for the disk
        if (size := self._kept.log_size()) > _LARGE_LOG_BYTES:
            message = f"a program has long been reading the store in {self._folder}, whose log grows until it is done"
            warn(self._folder, f"{message}: {size / 1e6:.0f} MB so far.", topic="log")

    def _forget_work(self) -> None:
        self._has_spool_files = self.log_has_secret = False
        self._commits = 0
        self._kept.locked_since = None
        self._chores.clear()
