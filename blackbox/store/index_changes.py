"""Finding the runs that the search index has not seen as they are now, without going through all of them.

A run differs from what the index has in one of three ways. It is new, and then its key is past the last that was seen.
It was running, and few are. Or it was written to out of turn, which `erasing.count_reopening` notes: it was resumed,
added to after its end, or came over Kafka. Where that record has a gap, or the store is not the one that the index was
built from, every run's hash is compared.
"""

from __future__ import annotations

import contextlib
import sqlite3
from pathlib import Path
from typing import Any, NamedTuple

from blackbox.store import database, erasing
from blackbox.store.index import IN_LIST, as_list, erase


class Changes(NamedTuple):
    """The keys of the runs that may differ, also of those that are gone, and how the store stands now."""

    keys: set[int]
    state: dict[str, Any]
    compared_all: bool


def find_changes(folder: Path, index: sqlite3.Connection, store: sqlite3.Connection) -> Changes:
    """Compare the two. Call inside a transaction on each, where that on the store has read nothing yet.

    The index is read first, so that the store is never seen at an earlier moment than the index.
    """
    before = dict(index.execute("SELECT name, value FROM state"))
    files = _describe_files(folder)
    (last_key,) = store.execute("SELECT max(key) FROM runs").fetchone()
    if before.get("files") == files == _describe_files(folder):
        runs = before["runs"]  # counting goes through a page for every hundred runs
    else:
        (runs,) = store.execute("SELECT count(*) FROM runs").fetchone()
    now = {"files": files, "last key": last_key or 0, "runs": runs, "reopenings": erasing.count_of_reopenings(store)}
    if before and before["reopenings"] <= now["reopenings"] and _has_newest_run(index, store):
        keys = _written_since(index, store, before)
        # Any other number means that runs came or went unnoticed, as when a backup is restored.
        if keys is not None and before["runs"] + _growth(index, store, keys) == runs:
            return Changes(keys, now, compared_all=False)
    return Changes(_differing(index, store, "TRUE"), now, compared_all=True)


def _describe_files(folder: Path) -> str:
    """Return a text that changes whenever the store's database is written to."""
    marks = []
    for name in (database.FILE, f"{database.FILE}-wal"):
        with contextlib.suppress(FileNotFoundError):
            status = (folder / name).stat()
            if status.st_size:
                marks.append((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return repr(marks)


def _has_newest_run(index: sqlite3.Connection, store: sqlite3.Connection) -> bool:
    """Return whether the store has the index's newest run, as no other store does."""
    newest = index.execute("SELECT key, id FROM runs ORDER BY key DESC LIMIT 1").fetchone()
    return bool(newest and store.execute("SELECT 1 FROM runs WHERE key = ? AND id = ?", newest).fetchone())


def _written_since(index: sqlite3.Connection, store: sqlite3.Connection, before: dict[str, Any]) -> set[int] | None:
    reopened = erasing.reopened_since(store, before["reopenings"])
    if reopened is None:
        return None
    keys = set(reopened)
    keys.update(key for (key,) in store.execute("SELECT key FROM runs WHERE key > ?", (before["last key"],)))
    running = set(store.execute("SELECT key, head FROM runs WHERE status = 'running'"))
    keys.update(key for key, _ in running.symmetric_difference(index.execute("SELECT key, head FROM runs WHERE open")))
    keys.update(key for (key,) in index.execute("SELECT key FROM pending"))
    return keys


def _growth(index: sqlite3.Connection, store: sqlite3.Connection, keys: set[int]) -> int:
    """Return how many more of these runs the store has than it had."""
    return len(_among(store, "runs", keys)) - len(_among(index, "runs", keys) | _among(index, "pending", keys))


def _among(connection: sqlite3.Connection, table: str, keys: set[int]) -> set[int]:
    if not keys:
        return set()
    return {key for (key,) in connection.execute(f"SELECT key FROM {table} WHERE key {IN_LIST}", (as_list(keys),))}


def _differing(index: sqlite3.Connection, store: sqlite3.Connection, where: str, *parameters: str) -> set[int]:
    indexed = set(index.execute(f"SELECT key, head, open FROM runs WHERE {where}", parameters))
    stored = store.execute(f"SELECT key, head, status = 'running' FROM runs WHERE {where}", parameters)
    return {key for key, _, _ in indexed.symmetric_difference(stored)}


def note_changes(folder: Path, index: sqlite3.Connection, store: sqlite3.Connection) -> set[int]:
    """Erase the runs that are gone, and return the others that differ. Call as `find_changes`, but to write."""
    changes = find_changes(folder, index, store)
    differing = _differing(index, store, f"key {IN_LIST}", as_list(changes.keys))
    pending = _among(store, "runs", differing)
    erase(index, differing - pending)
    index.execute("DELETE FROM pending")
    index.execute("INSERT INTO pending SELECT value FROM json_each(?)", (as_list(pending),))
    index.executemany("INSERT OR REPLACE INTO state VALUES (?, ?)", changes.state.items())
    return pending
