"""Erasing what a rewritten run held before, and counting its rewrites. Connections overwrite what they delete."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from blackbox.store.blobs import BlobReader, Damage, compress, compressor, linked_keys
from blackbox.store.events import content_keys
from blackbox.store.shipping import remember, remembered
from blackbox.store.writer import escape_surrogates
from blackbox.trace.content import digest, dumps, loads
from blackbox.trace.run import Trace

# In `facts`: how often an ended run was added to, and before a run's id, how often that run was rewritten.
_REOPENINGS = "reopenings"
REVISION = "revision "
# In `facts`: how many deletions still have to be erased from the files.
OWED = "erasures owed"
# With a slot's number, it names one of the latest reopenings: its number, a space, and the run's key.
_REOPENED = "reopened "
_REOPENINGS_KEPT = 1000


class Horizon(NamedTuple):
    """The store at one moment. Content that came later can only be used by runs that were written to later."""

    last_blob: int
    last_run: int
    running: list[int]
    reopenings: int | None

    @classmethod
    def now(cls, connection: sqlite3.Connection) -> Horizon:
        last_blob, last_run = connection.execute(
            "SELECT (SELECT max(key) FROM blobs), (SELECT max(key) FROM runs)"
        ).fetchone()
        running = [key for (key,) in connection.execute("SELECT key FROM runs WHERE status = 'running'")]
        return cls(last_blob or 0, last_run or 0, running, remembered(connection, _REOPENINGS))

    def runs_that_may_use(self, connection: sqlite3.Connection, first_blob: int) -> list[int]:
        """Return the keys of the runs that may use content from this row on, newest first."""
        # A ledger, which has a name under `store`, gives its runs keys in any order.
        is_in_order = remembered(connection, _REOPENINGS) == self.reopenings and not remembered(connection, "store")
        after = self.last_run if is_in_order and first_blob > self.last_blob else 0
        later = [key for (key,) in connection.execute("SELECT key FROM runs WHERE key > ?", (after,))]
        return sorted({*later, *self.running}, reverse=True)


def count_reopening(connection: sqlite3.Connection, run: int | None = None) -> None:
    """Note that a run which was not running is being added to, so that no `Horizon` and no search leaves it out.

    Without the run's key, the next search compares every run with its index.
    """
    number = remember(connection, _REOPENINGS, count_of_reopenings(connection) + 1)
    if run is not None:
        remember(connection, f"{_REOPENED}{number % _REOPENINGS_KEPT}", f"{number} {run}")


def count_of_reopenings(connection: sqlite3.Connection) -> int:
    return int(remembered(connection, _REOPENINGS) or 0)


def reopened_since(connection: sqlite3.Connection, count: int) -> list[int] | None:
    """Return the keys of the runs that were reopened since there had been `count`, or None if not all are known."""
    keys = []
    for number in range(count + 1, count_of_reopenings(connection) + 1):
        noted, _, key = (remembered(connection, f"{_REOPENED}{number % _REOPENINGS_KEPT}") or "").partition(" ")
        if noted != str(number):
            return None
        keys.append(int(key))
    return keys


def owe(connection: sqlite3.Connection) -> int:
    """Note that no copy may stay of what this transaction deletes, which `gc` sees to. Return `owed`."""
    return int(remember(connection, OWED, owed(connection) + 1))


def owed(connection: sqlite3.Connection) -> int:
    return int(remembered(connection, OWED) or 0)


def settle(connection: sqlite3.Connection, count: int) -> None:
    """Note that this many erasures are done. If more have come to be owed meanwhile, all stay owed."""
    connection.execute("DELETE FROM facts WHERE name = ? AND value = ?", (OWED, count))


def revision_of(connection: sqlite3.Connection, run: str) -> int:
    """Return how often the run has been rewritten."""
    return int(remembered(connection, REVISION + run) or 0)


def set_revision(connection: sqlite3.Connection, run: str, revision: int) -> None:
    remember(connection, REVISION + run, revision)


def finish_rewrite(
    connection: sqlite3.Connection, key: int, trace: Trace, outdated: Collection[bytes], horizon: Horizon
) -> None:
    """Delete the content that a run no longer uses, now that its events are replaced. Call inside a transaction."""
    erase_content(connection, outdated, horizon)
    # Kafka gets the whole run again, as a revision that takes the place of the one before.
    set_revision(connection, trace.id, revision_of(connection, trace.id) + 1)
    connection.execute("UPDATE runs SET name = ?, shipped = 0 WHERE key = ?", (escape_surrogates(trace.name), key))


def erase_content(connection: sqlite3.Connection, hashes: Collection[bytes], horizon: Horizon) -> None:
    """Delete those of these blobs that no run uses. Call inside a transaction."""
    execute = connection.execute
    keys = {key for name in hashes for (key,) in execute("SELECT key FROM blobs WHERE hash = ?", (name,))}
    if not keys:
        return
    first = min(keys)
    # A link is of no use without all that it names, and comes after all of that.
    members: dict[int, set[int]] = {}
    for key, data in execute("SELECT key, data FROM blobs WHERE key >= ? AND base = 0 ORDER BY key", (first,)):
        if named := keys.intersection(linked_keys(data)):
            members[key] = named
            keys.add(key)
    for run in horizon.runs_that_may_use(connection, first):
        used = list(keys.intersection(content_keys(connection, run)))
        while used:
            keys.discard(key := used.pop())
            used += members.pop(key, ())
        if not keys:
            return
    _delete_blobs(connection, keys)


def _delete_blobs(connection: sqlite3.Connection, keys: set[int]) -> None:
    """Delete these rows, and compress alone each blob that was compressed against one of them."""
    reader = BlobReader(connection)
    alone = []
    for key, base in connection.execute("SELECT key, base FROM blobs WHERE key > ?", (min(keys),)).fetchall():
        if base in keys and key not in keys:
            with contextlib.suppress(Damage):
                alone.append((compress(reader.by_key(key).data, compressor()), key))
    rows = [(key,) for key in keys]
    # First in place: a deletion moves the rows around it, which can leave copies of them in a page's unused space.
    connection.executemany("UPDATE blobs SET data = zeroblob(length(data)) WHERE key = ?", rows)
    connection.executemany("UPDATE blobs SET base = NULL, data = ? WHERE key = ?", alone)
    connection.executemany("DELETE FROM blobs WHERE key = ?", rows)


def rewrite_annotations(connection: sqlite3.Connection, run: int, clean: Callable[[Any], Any]) -> bool:
    """Replace each of a run's annotations that `clean` changes, and return whether there was any."""
    changed = []
    for key, data in connection.execute("SELECT key, data FROM annotations WHERE run = ?", (run,)).fetchall():
        note = loads(data)
        if (twin := clean(note)) is not note:
            changed.append((dumps(twin), digest(dumps(twin)), key))
    connection.executemany("UPDATE annotations SET data = ?, hash = ? WHERE key = ?", changed)
    return bool(changed)


def empty_log(connection: sqlite3.Connection) -> bool:
    """Move the write-ahead log into the database and cut it to nothing. Return False if it is in use by another."""
    is_busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    return not is_busy
