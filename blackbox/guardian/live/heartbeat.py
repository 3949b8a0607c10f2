"""The heartbeats of this process's supervised runs, all sent from one thread.

A beat only says that the process lives. Whether the run moves is shown by its deadline, which only the agent's own
steps push forward. So a hung call is a stall although the thread beats on.
"""

from __future__ import annotations

import _thread
import contextlib
import functools
import os
import sqlite3
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from blackbox.store import Store, database, heartbeats, owners
from blackbox.store.backlog import Chore
from blackbox.store.shared import shared_store
from blackbox.trace.errors import StoreError

# Called at each beat, to read the store, with any reason to cancel the run. What it returns is called afterwards.
BeatListener = Callable[[sqlite3.Connection, str | None], Callable[[], None] | None]

_LONGEST_INTERVAL = 2.0
_BEATS_PER_LIMIT = 4

_senders: set[HeartbeatSender] = set()
_senders_lock = threading.Lock()
_senders_changed = threading.Event()
_thread_started = False


class HeartbeatSender:
    """Keeps one run's heartbeat and deadline up to date in the store."""

    def __init__(
        self,
        store: Store,
        run: str,
        stall_seconds: float,
        max_seconds: float | None,
        get_facts: Callable[[], dict[str, Any]],
        listener: BeatListener,
    ) -> None:
        self.interval = min(_LONGEST_INTERVAL, stall_seconds / _BEATS_PER_LIMIT)
        if max_seconds:  # that limit is kept from the beats too
            self.interval = min(self.interval, max(0.1, max_seconds / _BEATS_PER_LIMIT))
        self.next_beat = time.monotonic() + self.interval
        self.pulse = heartbeats.Pulse(run, os.urandom(8).hex(), time.time(), time.time() + stall_seconds, {})
        # These may have to wait for the store, and so must not keep the run alive.
        self._begin = functools.partial(heartbeats.begin, pulse=self.pulse)
        self._update = functools.partial(heartbeats.beat, pulse=self.pulse)
        self._store = store
        self._stall_seconds = stall_seconds
        self._get_facts = get_facts
        self._listener = listener
        self._on_main_thread = threading.current_thread() is threading.main_thread()
        self._child: dict[str, Any] | None = None
        # By step number, when each call under way times out.
        self._call_deadlines: dict[int, float] = {}
        self._idle_deadline = self.pulse.deadline
        self._label: IO[bytes] | None = None
        self._has_stopped = False
        self._changing = threading.Lock()

    def start(self, child: dict[str, Any] | None) -> None:
        """Start beating. `child` describes the process or container to kill, if the agent is not in this process."""
        global _thread_started
        self._child = child
        self._refresh_pulse()
        self._write(self._begin)
        with _senders_lock:
            _senders.add(self)
            if not _thread_started:
                _thread_started = True
                _thread.start_new_thread(_beat_forever, ())
        _senders_changed.set()

    def stop(self, *, keep_row: bool) -> None:
        with _senders_lock:
            _senders.discard(self)
        with self._changing, contextlib.suppress(OSError):
            self._has_stopped = True
            if self._label:
                self._label.close()
                os.unlink(self._label.name)
        if not keep_row:
            backlog = shared_store(self._store.folder).backlog
            backlog.withdraw(self._update)
            if not backlog.withdraw(self._begin):
                self._write(functools.partial(heartbeats.drop, pulse=self.pulse))

    def call_started(self, number: int, timeout: float | None) -> None:
        self._call_deadlines[number] = time.time() + (timeout or 0.0)
        self.postpone_stall(0.0, until=self._call_deadlines[number])

    def call_ended(self, number: int) -> None:
        self._call_deadlines.pop(number, None)
        self.postpone_stall(0.0)

    def postpone_stall(self, idle_seconds: float, until: float = 0.0) -> None:
        """Push the deadline forward: the agent is alive, and expects to be quiet for this long."""
        self._idle_deadline = max(self._idle_deadline, time.time() + idle_seconds + self._stall_seconds)
        # Native code may keep the thread from beating, so a long call is announced before it begins.
        if max(until, self._idle_deadline) > self.pulse.deadline + self._stall_seconds / 2:
            self.beat(listen=False)

    def beat(self, *, listen: bool = True) -> None:
        self._refresh_pulse()
        self._write(self._update)
        reaction = None
        if listen:
            with contextlib.suppress(StoreError), self._store.glance() as connection:
                reaction = self._listener(connection, heartbeats.reason_to_cancel(connection, self.pulse))
        if reaction:
            reaction()

    def _write(self, chore: Chore) -> None:
        with contextlib.suppress(StoreError):  # the run's writer meets the same problem, and warns
            shared_store(self._store.folder).soon(chore)

    def _refresh_pulse(self) -> None:
        # The process has no other work, so it may be killed.
        is_alone = self._on_main_thread and _senders <= {self}
        with self._changing:
            if is_alone and not (self._label or self._has_stopped):
                self._open_label()
            self.pulse.beat = time.time()
            self.pulse.deadline = max([self._idle_deadline, *list(self._call_deadlines.values())])
            self.pulse.facts = self._get_facts() | {
                "process": owners.this_process(),
                "alone": is_alone,
                "body": self._child,
                "interval": self.interval,
            }

    def _open_label(self) -> None:
        """Open the file by which the watcher knows this process, so that it never kills another with the same id."""
        with contextlib.suppress(OSError):
            self._label = open(self._store.folder / f"{self.pulse.instance}.live", "wb")  # noqa: SIM115
            database.match_mode(Path(self._label.name))


def _beat_forever() -> None:
    while True:
        with _senders_lock:
            senders = list(_senders)
        for sender in senders:
            if sender.next_beat <= time.monotonic():
                sender.next_beat = time.monotonic() + sender.interval
                with contextlib.suppress(Exception):
                    sender.beat()
        timeout = None
        if senders:
            timeout = max(0.0, min(sender.next_beat for sender in senders) - time.monotonic())
        _senders_changed.wait(timeout)
        _senders_changed.clear()


def _reset_after_fork() -> None:
    global _thread_started, _senders_lock, _senders_changed
    _senders.clear()
    _thread_started = False
    _senders_lock = threading.Lock()
    _senders_changed = threading.Event()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
