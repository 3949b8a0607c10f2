"""The store as an outbox for Kafka. An agent only ever starts the process that sends; it never meets the broker."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

from blackbox.config.settings import Settings, load_settings
from blackbox.store import database, forks, owners
from blackbox.trace.errors import UsageError

_SHIPPER = "from blackbox.cluster.shipper import in_background; in_background()"
_LAUNCHER = "import subprocess, sys; subprocess.Popen([sys.executable, '-P', '-c', *sys.argv[1:]])"
# A shipper may take this long to take its lock, and it stays for longer than that.
_STARTING_SECONDS = 2
# By store, when this process last started a shipper.
_started: dict[Path, float] = {}


class _Openable(Protocol):
    """A `Store`, which cannot be named here because it imports this module."""

    def open(self, *, write: bool = False) -> contextlib.AbstractContextManager[sqlite3.Connection]: ...


@contextlib.contextmanager
def job_lock(folder: Path, job: str = "shipper") -> Iterator[sqlite3.Connection | None]:
    """Hold the lock for a job, and yield it, or yield None if another process has it.

    The lock is an exclusive transaction on an empty database, so on any system it ends with its process.
    """
    path = folder / f"{job}.live"
    with forks.operation(folder), contextlib.closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as lock:
        database.match_mode(path)
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            yield None
        else:
            yield lock


def wake(folder: Path, settings: Settings | None = None) -> None:
    """Start the shipper, if Kafka is set and none is running."""
    with contextlib.suppress(UsageError):
        settings = settings or load_settings()
    if not (os.environ.get("BLACKBOX_KAFKA") or (settings and "kafka" in settings.tables)):
        return
    if folder in _started and time.monotonic() < _started[folder] + _STARTING_SECONDS:
        return
    with contextlib.suppress(OSError, sqlite3.Error):
        with job_lock(folder) as free:
            pass
        if free:
            _started[folder] = time.monotonic()
            start_orphan(_SHIPPER, str(folder))


def start_apart(code: str, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
    """Start a Python process that outlives this one, and holds none of its streams."""
    quiet: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL) | options
    process = subprocess.Popen([sys.executable, "-P", "-c", code, *arguments], start_new_session=True, **quiet)
    threading.Thread(target=process.wait, daemon=True).start()
    return process


def start_orphan(code: str, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
    """Start a Python process that is no descendant of this one, and return the launcher that starts it.

    A cancelled agent is killed with all its descendants.
    """
    return start_apart(_LAUNCHER, code, *arguments, **options)


def has_running(store: _Openable) -> bool:
    """Return whether a live process on this machine is writing a run."""
    with store.open() as connection:
        return any(
            owners.is_alive(owner) for (owner,) in connection.execute("SELECT owner FROM runs WHERE status = 'running'")
        )


def send_again(store: _Openable) -> None:
    """Mark every run that was recorded here, and its annotations, as not yet shipped."""
    with store.open(write=True) as connection:
        connection.execute("UPDATE runs SET shipped = 0 WHERE place IS NULL")
        connection.execute("UPDATE annotations SET shipped = 0 WHERE run IN (SELECT key FROM runs WHERE place IS NULL)")


def remembered(connection: sqlite3.Connection, name: str) -> Any:
    """Return a value from the table `facts`, or None."""
    row = connection.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
    return row[0] if row else None


def remember(connection: sqlite3.Connection, name: str, value: Any) -> Any:
    """Keep a value in the table `facts`, and return it."""
    connection.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, value))
    return value
