"""Giving the space of deleted rows back to the disk, and leaving no copy of those that were erased."""

from __future__ import annotations

import contextlib
import sqlite3
import time
from pathlib import Path

from blackbox.store import database, erasing, index
from blackbox.store.maintenance.pacing import step
from blackbox.trace.errors import StoreError

_INCREMENTAL = 2
_READER_WAIT_SECONDS = 1.0
_ERASING_WAIT_SECONDS = 10.0


def shrink(connection: sqlite3.Connection, folder: Path, owed: int) -> list[str]:
    """Cut the free pages off the file and empty the write-ahead log. Return a note on what had to be left.

    If erasures were `owed` before the sweep, leave nothing of what was deleted, or else raise `StoreError`.
    """
    if owed:
        _finish_erasing(connection, folder)
        erasing.settle(connection, owed)
        return []
    notes = []
    if _pragma(connection, "auto_vacuum") == _INCREMENTAL:
        _release_free_pages(connection)
    elif _pragma(connection, "freelist_count"):
        try:
            _rewrite(connection)
        except sqlite3.OperationalError as error:
            notes.append(f"The file could not be shrunk ({error}). New runs will use its free pages.")
    if not _empty_log(connection, _READER_WAIT_SECONDS):
        notes.append("Another program is reading the store, so its files shrink only when that read has ended.")
    return notes


def _finish_erasing(connection: sqlite3.Connection, folder: Path) -> None:
    """Write the database anew. Moving a row can leave a copy of it in a page's gap, which nothing else clears."""
    unfinished = "The runs are removed, but their text is still in the files of"
    try:
        _rewrite(connection)
    except sqlite3.OperationalError as error:
        raise StoreError(f"{unfinished} {folder}: {error}. Put that right, then run: blackbox gc") from None
    if not _empty_log(connection, _ERASING_WAIT_SECONDS):
        raise StoreError(
            f"{unfinished} {folder}, because another program is in the middle of reading it. Close that program, "
            "then run: blackbox gc"
        )


def _rewrite(connection: sqlite3.Connection) -> None:
    """Copy every row to new pages. This also lets an older store shrink in steps from now on."""
    connection.execute(f"PRAGMA auto_vacuum = {_INCREMENTAL}")
    connection.execute("VACUUM")


def _release_free_pages(connection: sqlite3.Connection) -> None:
    left = _pragma(connection, "freelist_count")
    while left > 0:
        with step(connection) as has_time:
            while left > 0:
                connection.execute("PRAGMA incremental_vacuum(1)").fetchall()
                left -= 1
                if not has_time():
                    break


def _empty_log(connection: sqlite3.Connection, patience: float) -> bool:
    """Empty the write-ahead log, and return whether that could be done in time.

    SQLite would wait for readers with the write lock held, so the waiting is done here.
    """
    deadline = time.monotonic() + patience
    timeout = _pragma(connection, "busy_timeout")
    connection.execute("PRAGMA busy_timeout = 0")
    try:
        while True:
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()  # the bulk of it, without the lock
            if erasing.empty_log(connection):
                return True
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.005)
    finally:
        connection.execute(f"PRAGMA busy_timeout = {timeout}")


def _pragma(connection: sqlite3.Connection, name: str) -> int:
    return int(connection.execute(f"PRAGMA {name}").fetchone()[0])


def bytes_on_disk(folder: Path) -> int:
    return sum(_size_of(folder / name) for name in (database.FILE, f"{database.FILE}-wal", index.FILE))


def bytes_in_use(connection: sqlite3.Connection, folder: Path) -> int:
    """Return what the store and its index would take once shrunk."""
    pages = _pragma(connection, "page_count") - _pragma(connection, "freelist_count")
    return pages * _pragma(connection, "page_size") + _size_of(folder / index.FILE)


def _size_of(path: Path) -> int:
    with contextlib.suppress(OSError):
        return path.stat().st_size
    return 0
