"""The heartbeats of this process's supervised runs, from one thread.

A beat only says that the process lives. Whether the run moves is told by its deadline, which only the agent's own
steps push forward. So a hung call is a stall although the thread beats on.
"""

from __future__ import annotations

import _thread
import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Callable
from typing import Any

from blackbox.store import Store, heartbeats, owners
from blackbox.trace.errors import StoreError

_hearts: set[Heart] = set()
_lock = threading.Lock()
_wake = threading.Event()
_beating = False


class Heart:
    def __init__(
        self,
        store: Store,
        run: str,
        stall: float,
        facts: Callable[[], dict[str, Any]],
        listen: Callable[[sqlite3.Connection, str | None], Callable[[], None] | None],
    ) -> None:
        """`listen` is given any reason to cancel at each beat. What it returns is called after the transaction."""
        self.interval = min(2.0, stall / 4)
        self.due = time.monotonic() + self.interval
        # Which process or container to end, if that is not this process.
        self.body: dict[str, Any] | None = None
        self.pulse = heartbeats.Pulse(run, os.urandom(8).hex(), time.time(), time.time() + stall, {})
        self._store, self._stall, self._facts, self._listen = store, stall, facts, listen
        self._main = threading.current_thread() is threading.main_thread()
        self._calls: dict[int, float] = {}
        self._quiet_until = self.pulse.deadline
        self._label: Any = None
        self._writing = threading.Lock()

    def pace(self, seconds: float | None) -> None:
        """Beat often enough to keep a limit of that many seconds."""
        self.interval = min(self.interval, max(0.1, (seconds or 1e9) / 4))
        self.due = time.monotonic() + self.interval

    def start(self) -> None:
        global _beating
        with contextlib.suppress(StoreError, OSError), self._store.open(write=True) as connection:
            # That this process holds the file open is its label.
            self._label = open(self._store.folder / f"{self.pulse.instance}.live", "wb")  # noqa: SIM115
            self._refresh()
            heartbeats.begin(connection, self.pulse)
        with _lock:
            _hearts.add(self)
            if not _beating:
                _beating = True
                _thread.start_new_thread(_beat, ())
        _wake.set()

    def stop(self, *, keep: bool) -> None:
        with _lock:
            _hearts.discard(self)
        with self._writing, contextlib.suppress(StoreError, OSError):
            if self._label:
                self._label.close()
                os.unlink(self._label.name)
            with self._store.open(write=True) as connection:
                if not keep:
                    heartbeats.drop(connection, self.pulse)

    def started(self, number: int, timeout: float | None) -> None:
        self._calls[number] = time.time() + (timeout or 0.0)
        self.stirs(0.0, self._calls[number])

    def ended(self, number: int) -> None:
        self._calls.pop(number, None)
        self.stirs(0.0)

    def stirs(self, seconds: float, until: float = 0.0) -> None:
        self._quiet_until = max(self._quiet_until, time.time() + seconds + self._stall)
        # Native code may keep the thread from beating, so a long call is announced before it begins.
        if max(until, self._quiet_until) > self.pulse.deadline + self._stall / 2:
            self.beat(listening=False)

    def _refresh(self) -> None:
        pulse = self.pulse
        pulse.beat, pulse.deadline = time.time(), max([self._quiet_until, *list(self._calls.values())])
        alone = self._main and _hearts <= {self}
        place = {"process": owners.this_process(), "alone": alone, "body": self.body, "interval": self.interval}
        pulse.facts = self._facts() | place

    def beat(self, *, listening: bool = True) -> None:
        then = None
        with self._writing, contextlib.suppress(StoreError):
            self._refresh()
            with self._store.open(write=True) as connection:
                why = heartbeats.beat(connection, self.pulse)
                then = self._listen(connection, why) if listening else None
        if then:
            then()


def _beat() -> None:
    while True:
        with _lock:
            hearts = list(_hearts)
        for heart in hearts:
            if heart.due <= time.monotonic():
                heart.due = time.monotonic() + heart.interval
                with contextlib.suppress(Exception):
                    heart.beat()
        _wake.wait(max(0.0, min(heart.due for heart in hearts) - time.monotonic()) if hearts else None)
        _wake.clear()


def _after_fork() -> None:
    global _beating, _lock, _wake
    _hearts.clear()
    _beating, _lock, _wake = False, threading.Lock(), threading.Event()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
