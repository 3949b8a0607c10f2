"""The search index's file, and erasing runs from it. See docs/reference/search.md.

The index is derived from the store and can be deleted at any time. It only names candidates, which a search then reads.

A *document* is the distinct words of a run, or of one piece of content that runs share. Documents are kept in *shards*,
each a table of compressed words with an FTS5 table over it. FTS5 forgets deleted words only when it rewrites a whole
table, so shards bound what erasing a run costs.

Agents' processes import this module, so it must not import sqlite-utils.
"""

from __future__ import annotations

import contextlib
import json
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from blackbox.store import database, forks
from blackbox.store.blobs import Damage, decompress, decompressor
from blackbox.trace.errors import StoreError, say

FILE = f"{database.FILE}-search"
# Raise it with any change to the tables, or to the texts that a search reads. An index of another version is rebuilt.
_VERSION = 1
_LOCK_WAIT_SECONDS = 10.0
# What using an index that is damaged, locked or out of reach raises.
FAILURES = (sqlite3.Error, OSError, Damage, UnicodeError)
IN_LIST = "IN (SELECT value FROM json_each(?))"

_TABLES = (
    # What the store looked like when `pending` was last brought up to date.
    "CREATE TABLE state (name TEXT PRIMARY KEY, value) WITHOUT ROWID",
    # The keys of the runs that have to be read again.
    "CREATE TABLE pending (key INTEGER PRIMARY KEY)",
    # A run's own document has the run's key. One that is `open` had not ended.
    "CREATE TABLE runs (key INTEGER PRIMARY KEY, id TEXT, head BLOB, started_at REAL, open INTEGER, shard INTEGER)",
    "CREATE INDEX runs_by_id ON runs (id)",
    "CREATE INDEX runs_by_start ON runs (started_at)",
    "CREATE INDEX runs_open ON runs (key) WHERE open",
    # Long content. It has a `shard` once it has a document, under the same key.
    "CREATE TABLE texts (key INTEGER PRIMARY KEY AUTOINCREMENT, hash BLOB UNIQUE, shard INTEGER)",
    "CREATE TABLE uses (text INTEGER, run INTEGER, PRIMARY KEY (text, run)) WITHOUT ROWID",
    "CREATE INDEX uses_by_run ON uses (run)",
    "CREATE TABLE labels (hash BLOB, run INTEGER, PRIMARY KEY (hash, run)) WITHOUT ROWID",
    "CREATE INDEX labels_by_run ON labels (run)",
    "CREATE TABLE shards (key INTEGER PRIMARY KEY AUTOINCREMENT, shared INTEGER, coarse INTEGER, size INTEGER)",
)


def as_list(values: Iterable[int | str]) -> str:
    """Return the parameter for `IN_LIST`, which takes any number of values."""
    return json.dumps(list(values))


@contextlib.contextmanager
def connected(folder: Path, *, create: bool = False, wait: float = _LOCK_WAIT_SECONDS) -> Iterator[sqlite3.Connection]:
    """Yield a connection to the index. It has no write-ahead log, in which erased words would linger."""
    path = folder / FILE
    target = f"{path.absolute().as_uri()}?mode={'rwc' if create else 'rw'}"
    with (
        forks.operation(folder),
        contextlib.closing(sqlite3.connect(target, timeout=wait, uri=True, isolation_level=None)) as index,
    ):
        index.execute("PRAGMA secure_delete = ON")
        index.execute("PRAGMA temp_store = MEMORY")
        if create:
            database.match_mode(path)  # each time, since the store's mode may have been changed
            if not _read_version(index):
                _create_tables(index)
        if _read_version(index) != _VERSION:
            raise Damage("the search index is of another version")
        yield index


def _read_version(index: sqlite3.Connection) -> int:
    return int(index.execute("PRAGMA user_version").fetchone()[0])


def _create_tables(index: sqlite3.Connection) -> None:
    index.execute("PRAGMA auto_vacuum = FULL")
    with database.transaction(index):
        if not _read_version(index):  # another search may have been first
            for statement in _TABLES:
                index.execute(statement)
            index.execute(f"PRAGMA user_version = {_VERSION}")


def forget(folder: Path, run_ids: Iterable[str]) -> None:
    """Leave nothing in the index of the text that only these runs held, or raise `StoreError`.

    Call it after their removal is committed, since until then a search may index them again. If the index cannot be
    changed, it is deleted.
    """
    ids = list(run_ids)
    if not ids:
        return
    try:
        with connected(folder) as index, database.transaction(index):
            keys = [key for (key,) in index.execute(f"SELECT key FROM runs WHERE id {IN_LIST}", (as_list(ids),))]
            erase(index, keys)
            # The next search sees whether they have really left the store.
            index.executemany("INSERT OR IGNORE INTO pending VALUES (?)", [(key,) for key in keys])
    except FAILURES:
        discard(folder)


def forget_at_once(folder: Path, run_id: str) -> None:
    """Delete the index if it may hold this run, without waiting for anything. Call it after a rewrite is committed.

    An agent's process calls this, so a failure is only a warning.
    """
    with contextlib.suppress(*FAILURES), connected(folder, wait=0) as index:
        index.execute("BEGIN IMMEDIATE")  # fails if a search is adding runs, perhaps this one
        if not index.execute("SELECT 1 FROM runs WHERE id = ?", (run_id,)).fetchone():
            return
    try:
        discard(folder)
    except StoreError as error:
        say(f"warning: a secret was removed from run {run_id}. {error}")


def discard(folder: Path) -> None:
    """Delete the index, or raise `StoreError`. The next search builds another."""
    for path in (folder / FILE, folder / f"{FILE}-journal"):
        try:
            if path.exists():
                path.unlink(missing_ok=True)
        except OSError as error:
            raise StoreError(
                f"Cannot erase text from the search index {path}: {error.strerror}. Delete that file."
            ) from error


def erase(index: sqlite3.Connection, keys: Collection[int]) -> None:
    """Erase the runs with these keys, and the content that no other run uses. Call inside a transaction."""
    runs = (as_list(keys),)
    documents = index.execute(f"DELETE FROM runs WHERE key {IN_LIST} RETURNING shard, key", runs).fetchall()
    index.execute(f"DELETE FROM labels WHERE run {IN_LIST}", runs)
    texts = [text for (text,) in index.execute(f"DELETE FROM uses WHERE run {IN_LIST} RETURNING text", runs)]
    documents += index.execute(
        f"DELETE FROM texts WHERE key {IN_LIST} AND NOT EXISTS (SELECT 1 FROM uses WHERE text = texts.key) "
        "RETURNING shard, key",
        (as_list(texts),),
    )
    by_shard = defaultdict(list)
    for shard, key in documents:
        if shard:
            by_shard[shard].append(key)
    for shard, members in by_shard.items():
        _erase_documents(index, shard, members)


def shard_table(shard: int) -> str:
    """Return the name of a shard's table of words. Its FTS5 table has `_fts` after that."""
    return f"words_{shard:d}"


def _erase_documents(index: sqlite3.Connection, shard: int, keys: list[int]) -> None:
    table = shard_table(shard)
    query = f"DELETE FROM {table} WHERE key {IN_LIST} RETURNING key, words"
    erased = sorted(index.execute(query, (as_list(keys),)))
    if not index.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchone():
        index.execute(f"DROP TABLE {table}_fts")
        index.execute(f"DROP TABLE {table}")
        index.execute("DELETE FROM shards WHERE key = ?", (shard,))
        return
    using = decompressor()
    for key, packed in erased:
        words = decompress(packed, using).decode()
        index.execute(f"INSERT INTO {table}_fts ({table}_fts, rowid, words) VALUES ('delete', ?, ?)", (key, words))
        index.execute("UPDATE shards SET size = size - ? WHERE key = ?", (len(words), shard))
    merge_shard(index, shard)
    for name in (table, f"{table}_fts_data", f"{table}_fts_idx"):
        _move_to_fresh_pages(index, name)


def merge_shard(index: sqlite3.Connection, shard: int) -> None:
    """Rewrite a shard's FTS5 table in one piece, which is quickest to search and has nothing of deleted documents."""
    table = f"{shard_table(shard)}_fts"
    index.execute(f"INSERT INTO {table} ({table}) VALUES ('optimize')")


def _move_to_fresh_pages(index: sqlite3.Connection, table: str) -> None:
    """Write a table anew. Rows that SQLite once moved have left copies in the unused space of its pages."""
    index.execute(f"CREATE TEMP TABLE kept AS SELECT * FROM {table}")
    index.execute(f"DELETE FROM {table}")
    index.execute(f"INSERT INTO {table} SELECT * FROM kept")
    index.execute("DROP TABLE kept")
