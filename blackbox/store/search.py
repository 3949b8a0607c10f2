"""Finding the runs that hold a text: the index names candidates, and each is read to make sure.

Nothing depends on the index being there. Runs that it lacks are candidates too, and if it fails, all runs are.
"""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from blackbox.store import forks, index, indexing, lookups
from blackbox.store.blobs import BlobReader
from blackbox.store.candidates import Candidates, narrow
from blackbox.store.index_changes import Changes, find_changes
from blackbox.store.texts import Piece, run_contains
from blackbox.trace.content import dumps
from blackbox.trace.errors import StoreError, say

# A run's labels, looked up for that run alone. Its parameters are a session, a user and a JSON list of tags.
_HAS_LABELS = f"""EXISTS (
    SELECT 1 FROM (SELECT ? AS session, ? AS user, ? AS tags) AS wanted, facts
    WHERE facts.name = '{lookups.LABELS}' || runs.id
        AND (wanted.session IS NULL OR json_extract(facts.value, '$.session') = wanted.session)
        AND (wanted.user IS NULL OR json_extract(facts.value, '$.user') = wanted.user)
        AND NOT EXISTS (
            SELECT value FROM json_each(wanted.tags)
            EXCEPT SELECT tag.value FROM json_each(facts.value, '$.tags') AS tag))"""
_LARGEST_KEY = 2**63 - 1
_FIRST_WINDOW = 32
_LARGEST_WINDOW = 4096
_MAX_MISSES = 100_000
# What SQLite says of an index that is sound, but cannot be used or changed just now.
_OUT_OF_REACH = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
)


class Scope(NamedTuple):
    """The runs to look in: a condition on the table `runs`, and labels. `since` repeats a part of the condition."""

    where: str
    parameters: list[Any]
    session: str | None
    user: str | None
    tags: Sequence[str]
    since: float | None

    def condition(self) -> tuple[str, list[Any]]:
        """Return the whole scope as SQL, and its parameters."""
        if self.session is None and self.user is None and not self.tags:
            return self.where, self.parameters
        labels = [self.session, self.user, dumps(list(self.tags)).decode()]
        return f"{self.where} AND {_HAS_LABELS}", self.parameters + labels


def find_runs(folder: Path, store: sqlite3.Connection, text: str, scope: Scope) -> Generator[int, None, None]:
    """Yield the keys of the runs that hold the text, newest first.

    Call outside a transaction. This begins one, which stays open for the caller to read those runs in.
    """
    needle = text.casefold()
    misses: set[Piece] = set()
    with contextlib.closing(_candidates(folder, store, needle, scope)) as keys:
        for key in keys:
            if run_contains(store, key, needle, BlobReader(store), misses):
                yield key
            if len(misses) > _MAX_MISSES:
                misses.clear()


def _candidates(folder: Path, store: sqlite3.Connection, needle: str, scope: Scope) -> Generator[int, None, None]:
    last_key = _LARGEST_KEY
    if store.execute("SELECT 1 FROM runs LIMIT 1").fetchall() and not forks.is_inherited(folder):
        try:
            with index.connected(folder, create=True) as connection:
                unindexed = _catch_up(folder, connection, store)
                for key in _candidates_from(connection, store, needle, scope, unindexed):
                    yield key
                    last_key = key - 1
            return
        except index.FAILURES as error:
            if not _is_out_of_reach(error):
                with contextlib.suppress(StoreError):
                    index.discard(folder)
                    say(f"the search index is unusable ({error}), so every run is read. The next search rebuilds it.")
    if not store.in_transaction:
        store.execute("BEGIN")
    where, parameters = scope.condition()
    query = f"SELECT key FROM runs WHERE key <= ? AND {where} ORDER BY key DESC"
    yield from (key for (key,) in store.execute(query, (last_key, *parameters)))


def _is_out_of_reach(error: Exception) -> bool:
    return isinstance(error, OSError) or getattr(error, "sqlite_errorcode", 0) & 0xFF in _OUT_OF_REACH


def _catch_up(folder: Path, connection: sqlite3.Connection, store: sqlite3.Connection) -> set[int]:
    """Update the index if it can be, begin the search's transaction on the store, and return the runs that it lacks."""
    changes = _begin(folder, connection, store)
    if not changes.compared_all and changes.keys == indexing.still_growing(folder, store, changes.keys):
        return changes.keys
    store.rollback()
    try:
        indexing.update(folder, connection, store)
    except sqlite3.Error as error:
        if not _is_out_of_reach(error):
            raise
    return _begin(folder, connection, store).keys


def _begin(folder: Path, connection: sqlite3.Connection, store: sqlite3.Connection) -> Changes:
    store.execute("BEGIN")
    with indexing.snapshot(connection):
        return find_changes(folder, connection, store)


def _candidates_from(
    connection: sqlite3.Connection, store: sqlite3.Connection, needle: str, scope: Scope, unindexed: set[int]
) -> Iterator[int]:
    """Yield the candidates that are in scope, newest first.

    The index and the store take turns: one names its next candidates, and the other skips to its next run in scope. So
    neither a common word nor a wide scope makes the search long, as long as the other is narrow.
    """
    where, parameters = scope.condition()
    with indexing.snapshot(connection):
        few = narrow(connection, indexing.label_hashes(scope.session, scope.user, scope.tags), scope.since)
    window = _FIRST_WINDOW
    last_key = _LARGEST_KEY
    while True:
        # The index is locked only for a moment at a time, since reading the candidates may take long.
        with indexing.snapshot(connection):
            keys = Candidates(connection, needle).newest(last_key, window)
        keys.update(key for key in unindexed if key <= last_key)
        newest = sorted(keys, reverse=True)[:window]
        query = f"SELECT key FROM runs WHERE key {index.IN_LIST} AND {where} ORDER BY key DESC"
        yield from [key for (key,) in store.execute(query, (index.as_list(newest), *parameters))]
        if len(newest) < window:
            return
        query = f"SELECT key FROM runs WHERE key < ? AND {where}"
        values = [newest[-1], *parameters]
        if few is not None:
            query += f" AND key {index.IN_LIST}"
            values.append(index.as_list(few | unindexed))
        following = store.execute(f"{query} ORDER BY key DESC LIMIT 1", values).fetchall()
        if not following:
            return
        last_key = following[0][0]
        window = min(2 * window, _LARGEST_WINDOW)
