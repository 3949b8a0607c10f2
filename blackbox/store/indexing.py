"""Adding runs to the search index, a batch to a transaction, so that an interrupted build goes on where it stopped."""

from __future__ import annotations

import contextlib
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from blackbox.store import database, lookups, owners, presence
from blackbox.store.blobs import BlobReader, Damage, compress, compressor
from blackbox.store.index import IN_LIST, as_list, erase, merge_shard, shard_table
from blackbox.store.index_changes import note_changes
from blackbox.store.texts import Piece, parts_of, texts_of
from blackbox.store.words import TOKENIZER, Document, make_document, words_in
from blackbox.trace.content import digest, dumps, loads
from blackbox.trace.errors import say
from blackbox.trace.text import count

# Sizes are in characters of words.
_BATCH_SIZE = 1_000_000
_CACHE_SIZE = 2_000_000
# Shorter content costs less inside each run's own document than as a shared one.
_SHAREABLE_SIZE = 200
# A shard is full at this size, or at this share of the index if that is more. So shards stay few, and the oldest, which
# retention erases from, stay small.
_SHARD_SIZE = 4_000_000
_SHARD_SHARE = 0.2
# While the store is being read, nothing can be erased from its write-ahead log.
_SNAPSHOT_SECONDS = 0.1
# A run that cannot be read stays pending, and the search that comes to it reports the fault.
_UNREADABLE = (Damage, sqlite3.DatabaseError, LookupError, TypeError, AttributeError)
_QUIET_SECONDS = 2.0
_MANY_RUNS = 2000
# After this long, a run that has not ended and whose process is on another machine is indexed as it stands.
_ABANDONED_SECONDS = 3600
# A label's hash only narrows a search, so it is too short to tell which label it was.
_LABEL_HASH_BYTES = 3


@dataclass
class _Run:
    """A run as it was read for the index."""

    key: int
    id: str
    head: bytes
    started_at: float
    is_open: bool
    labels: set[bytes]
    words: set[str] = field(default_factory=set)
    # By a hash, the words of each long piece of content.
    shareable: dict[bytes, set[str]] = field(default_factory=dict)


def label_hashes(session: str | None, user: str | None, tags: Sequence[str]) -> set[bytes]:
    """Return the hashes under which the index lists a run with these labels."""
    labels = [("session", session), ("user", user), *(("tag", tag) for tag in tags)]
    return {digest(dumps([kind, value]))[:_LABEL_HASH_BYTES] for kind, value in labels if value}


@contextlib.contextmanager
def snapshot(connection: sqlite3.Connection) -> Iterator[None]:
    """Read a database as it is at the first statement inside."""
    connection.execute("BEGIN")
    try:
        yield
    finally:
        connection.rollback()


def still_growing(folder: Path, store: sqlite3.Connection, keys: Iterable[int]) -> set[int]:
    """Return those of the runs that are being recorded. They are read at each search, and not indexed."""
    query = f"SELECT key, owner, started_at FROM runs WHERE status = 'running' AND key {IN_LIST}"
    rows = store.execute(query, (as_list(keys),)).fetchall()
    processes = {owner for _, owner, _ in rows}
    gone = {owner for owner in processes if presence.has_died(folder, owner)}
    long_ago = time.time() - _ABANDONED_SECONDS
    return {key for key, owner, start in rows if owner not in gone and (owners.is_local(owner) or start > long_ago)}


def update(folder: Path, index: sqlite3.Connection, store: sqlite3.Connection) -> None:
    """Index the runs that are new or have changed. Call outside any transaction."""
    with database.transaction(index), snapshot(store):
        pending = note_changes(folder, index, store)
        due = sorted(pending - still_growing(folder, store, pending), reverse=True)
    reader = _Reader(store)
    started, total, has_told = time.monotonic(), len(due), False
    while due:
        if not has_told and (total >= _MANY_RUNS or time.monotonic() > started + _QUIET_SECONDS):
            say(f"indexing {count(total, 'run')} for search, which takes a while. Later searches add only what is new.")
            has_told = True
        batch = reader.read_batch(due, index)
        with database.transaction(index):
            _Writer(index).add([run for run in batch if _is_still_due(run, index, store)])


def _is_pending(index: sqlite3.Connection, key: int) -> bool:
    """Return False if another search has indexed the run meanwhile."""
    return bool(index.execute("SELECT 1 FROM pending WHERE key = ?", (key,)).fetchall())


def _is_still_due(run: _Run, index: sqlite3.Connection, store: sqlite3.Connection) -> bool:
    """Check under the index's lock, so that a run which was removed or rewritten since it was read never gets in."""
    is_unchanged = store.execute("SELECT 1 FROM runs WHERE key = ? AND head = ?", (run.key, run.head)).fetchall()
    return bool(is_unchanged) and _is_pending(index, run.key)


class _Reader:
    """Reads runs, and remembers the words of content that they have in common."""

    def __init__(self, store: sqlite3.Connection) -> None:
        self._store = store
        self._cache: dict[Piece, tuple[set[str], int]] = {}
        self._cached_size = 0
        self._batch_size = 0
        self._blobs = BlobReader(store)
        self._bytes_read = 0

    def read_batch(self, due: list[int], index: sqlite3.Connection) -> list[_Run]:
        """Take keys from the end of the list, and return their runs."""
        batch: list[_Run] = []
        self._batch_size = 0
        while self._wants_more(batch, due):
            self._forget_blobs()  # they are of an earlier transaction
            deadline = time.monotonic() + _SNAPSHOT_SECONDS
            with snapshot(self._store):
                while self._wants_more(batch, due) and time.monotonic() < deadline:
                    if _is_pending(index, key := due.pop()):
                        with contextlib.suppress(*_UNREADABLE):
                            batch += self._read(key)
        return batch

    def _wants_more(self, batch: list[_Run], due: list[int]) -> bool:
        return bool(due) and self._batch_size < _BATCH_SIZE and len(batch) < _MANY_RUNS

    def _read(self, key: int) -> list[_Run]:
        """Return the run with this key, or none if it has been removed."""
        row = self._store.execute(
            "SELECT id, head, started_at, status = 'running', (SELECT value FROM facts WHERE facts.name = ? || id) "
            "FROM runs WHERE key = ?",
            (lookups.LABELS, key),
        ).fetchone()
        if row is None:
            return []
        name, head, started_at, is_open, labeled = row
        labels = loads(labeled or "{}")
        hashes = label_hashes(labels.get("session"), labels.get("user"), labels.get("tags") or ())
        run = _Run(key, name, head, started_at, is_open, hashes)
        if self._bytes_read > _CACHE_SIZE:
            self._forget_blobs()
        names = []
        for part in parts_of(self._store, key, self._blobs):
            if isinstance(part, str):
                names.append(part)
                continue
            words, size = self._words_of(part)
            if size < _SHAREABLE_SIZE:
                run.words |= words
            else:
                run.shareable[digest(repr(part).encode())] = words
        run.words |= words_in(names)
        return [run]

    def _forget_blobs(self) -> None:
        self._blobs = BlobReader(self._store)
        self._bytes_read = 0

    def _words_of(self, piece: Piece) -> tuple[set[str], int]:
        if piece not in self._cache:
            if self._cached_size > _CACHE_SIZE:
                self._cache.clear()
                self._cached_size = 0
            words = words_in(texts_of(piece, self._blobs))
            self._bytes_read += len(self._blobs.blob(piece.name).data)
            size = sum(map(len, words)) + len(words) + 1
            self._cache[piece] = (words, size)
            self._cached_size += size
            self._batch_size += size
        return self._cache[piece]


class _Writer:
    """Writes one batch, inside a transaction."""

    def __init__(self, index: sqlite3.Connection) -> None:
        self._index = index
        self._compressor = compressor()
        # By whether it is shared and whether it is coarse, the shard that takes new documents.
        self._shards: dict[tuple[bool, bool], int] = {}
        self._documents: list[tuple[int, int, str]] = []

    def add(self, runs: list[_Run]) -> None:
        execute = self._index.execute
        erase(self._index, [run.key for run in runs])
        for run in runs:
            for name, words in run.shareable.items():
                if not self._share(name, words, run.key):
                    run.words |= words
            shard = self._add_document(run.key, make_document(run.words), is_shared=False)
            row = (run.key, run.id, run.head, run.started_at, run.is_open, shard)
            execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?)", row)
            self._index.executemany("INSERT INTO labels VALUES (?, ?)", [(label, run.key) for label in run.labels])
            execute("DELETE FROM pending WHERE key = ?", (run.key,))
        # Last and in order, since FTS5 starts a new segment when a key goes down or another statement comes between.
        for shard, key, text in sorted(self._documents):
            execute(f"INSERT INTO {shard_table(shard)}_fts (rowid, words) VALUES (?, ?)", (key, text))

    def _share(self, name: bytes, words: set[str], run: int) -> bool:
        """Note that the run uses this content, and return whether a shared document has its words.

        Most content belongs to one run, whose own document takes it. It gets a document when a second run uses it.
        """
        execute = self._index.execute
        known = execute("SELECT key, shard FROM texts WHERE hash = ?", (name,)).fetchone()
        if known is None:
            key = execute("INSERT INTO texts (hash) VALUES (?)", (name,)).lastrowid
        else:
            key, shard = known
            if shard is None:
                shard = self._add_document(key, make_document(words), is_shared=True)
                execute("UPDATE texts SET shard = ? WHERE key = ?", (shard, key))
        execute("INSERT INTO uses VALUES (?, ?)", (key, run))
        return known is not None

    def _add_document(self, key: int, document: Document, *, is_shared: bool) -> int:
        """Add a document, and return its shard."""
        kind = (is_shared, document.is_coarse)
        if kind not in self._shards:
            self._shards[kind] = self._shard_with_room(*kind)
        shard = self._shards[kind]
        packed = compress(document.text.encode(), self._compressor)
        self._index.execute(f"INSERT INTO {shard_table(shard)} VALUES (?, ?)", (key, packed))
        self._index.execute("UPDATE shards SET size = size + ? WHERE key = ?", (len(document.text), shard))
        self._documents.append((shard, key, document.text))
        return shard

    def _shard_with_room(self, is_shared: bool, is_coarse: bool) -> int:
        query = "SELECT key, size FROM shards WHERE shared = ? AND coarse = ? ORDER BY key"
        if shards := self._index.execute(query, (is_shared, is_coarse)).fetchall():
            last, size = shards[-1]
            if size < max(_SHARD_SIZE, _SHARD_SHARE * sum(size for _, size in shards)):
                return int(last)
            merge_shard(self._index, last)
        return self._create_shard(is_shared, is_coarse)

    def _create_shard(self, is_shared: bool, is_coarse: bool) -> int:
        """Create a shard's tables. Only this needs sqlite-utils, which is slow to import."""
        from sqlite_utils import Database

        db = Database(self._index, execute_plugins=False)
        shard = db.table("shards").insert({"shared": is_shared, "coarse": is_coarse, "size": 0}).last_rowid
        assert shard
        table = db.table(shard_table(shard)).create({"key": int, "words": bytes}, pk="key")
        # FTS5 never reads this table, whose words are compressed. It is handed them to add, and again to delete.
        table.enable_fts(["words"], tokenize=TOKENIZER)
        return int(shard)
