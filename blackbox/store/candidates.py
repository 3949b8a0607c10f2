"""Asking the search index which runs may hold a text."""

from __future__ import annotations

import sqlite3

from blackbox.store.index import IN_LIST, as_list, shard_table
from blackbox.store.words import ANYTHING, TRIGRAM, fragments_of, quote, trigrams_of

# With more trigrams that start with a short text, it is so common that reading a shard's newest runs is quicker.
_MAX_COMPLETIONS = 200
# With more shared documents that match, going through the newest runs' uses is quicker than through each one's runs.
_MAX_SHARED_LOOKUPS = 200
# A filter that leaves more runs than this narrows nothing.
_FEW_RUNS = 1000
_LAST_CHARACTER = chr(0x10FFFF)


class Candidates:
    """The indexed runs that may hold one case-folded text. Every one that does is among them."""

    def __init__(self, index: sqlite3.Connection, needle: str) -> None:
        self._index = index
        self._fragments = fragments_of(needle)
        self._shards = index.execute("SELECT key, shared, coarse FROM shards").fetchall()

    def newest(self, last_key: int, count: int) -> set[int]:
        """Return the keys of at least the `count` newest candidates up to this key, or of all if there are fewer."""
        keys = self._users_of_shared(last_key, count)
        for shard, is_shared, is_coarse in self._shards:
            if not is_shared:
                keys.update(self._matches(shard, is_coarse, last_key, count))
        return keys

    def _users_of_shared(self, last_key: int, count: int) -> set[int]:
        execute = self._index.execute
        newest = "run <= ? ORDER BY run DESC LIMIT ?"
        shared = self._shared_matches()
        if len(shared) > _MAX_SHARED_LOOKUPS:
            query = f"SELECT DISTINCT run FROM uses WHERE +text {IN_LIST} AND {newest}"
            return {run for (run,) in execute(query, (as_list(shared), last_key, count))}
        query = f"SELECT run FROM uses WHERE text = ? AND {newest}"
        return {run for text in shared for (run,) in execute(query, (text, last_key, count))}

    def _shared_matches(self) -> list[int]:
        """Return the keys of the shared documents that match."""
        (last_key,) = self._index.execute("SELECT max(key) FROM texts").fetchone()
        shards = [(shard, is_coarse) for shard, is_shared, is_coarse in self._shards if is_shared]
        return [key for shard, is_coarse in shards for key in self._matches(shard, is_coarse, last_key, -1)]

    def _matches(self, shard: int, is_coarse: bool, last_key: int, count: int) -> list[int]:
        table = shard_table(shard)
        execute = self._index.execute
        query = self._query_for(table, is_coarse)
        if query is None:
            rows = execute(f"SELECT key FROM {table} WHERE key <= ? ORDER BY key DESC LIMIT ?", (last_key, count))
            return [key for (key,) in rows]
        # FTS5 goes forward about twice as fast as backward, and where few match, that finds them all.
        select = f"SELECT rowid FROM {table}_fts(?) WHERE rowid <= ? ORDER BY rowid"
        keys = [key for (key,) in execute(f"{select} LIMIT ?", (query, last_key, count))]
        if len(keys) == count:
            keys = [key for (key,) in execute(f"{select} DESC LIMIT ?", (query, last_key, count))]
        return keys

    def _query_for(self, table: str, is_coarse: bool) -> str | None:
        """Return the FTS5 query for a shard, or None if any of its documents may match."""
        if not self._fragments:
            return None
        phrases = [fragment for fragment in self._fragments if len(fragment) >= TRIGRAM]
        if not phrases:
            completions = self._trigrams_starting(table, self._fragments[0])
            if len(completions) > _MAX_COMPLETIONS:
                return None
            return " OR ".join(map(quote, [*completions, ANYTHING]))
        if is_coarse:
            return f"({' AND '.join(map(quote, trigrams_of(phrases)))}) OR {quote(ANYTHING)}"
        return " AND ".join(map(quote, phrases))

    def _trigrams_starting(self, table: str, start: str) -> list[str]:
        """Return a shard's trigrams that start with a text too short to be one, or more than are of use."""
        execute = self._index.execute
        execute(f"CREATE VIRTUAL TABLE IF NOT EXISTS temp.{table}_terms USING fts5vocab(main, {table}_fts, instance)")
        query = f"SELECT term FROM {table}_terms WHERE term >= ? AND term <= ? LIMIT 1"
        found: list[str] = []
        after = start
        while len(found) <= _MAX_COMPLETIONS:
            rows = execute(query, (after, start + _LAST_CHARACTER * 2)).fetchall()
            if not rows:
                break
            found.append(rows[0][0])
            after = found[-1] + "\1"
        return found


def narrow(index: sqlite3.Connection, labels: set[bytes], since: float | None) -> set[int] | None:
    """Return keys that include every indexed run with these labels and since this time, or None if there are many."""
    queries: list[tuple[str, object]] = [("SELECT run FROM labels WHERE hash = ?", label) for label in labels]
    if since is not None:
        queries.append(("SELECT key FROM runs WHERE started_at >= ?", since))
    for query, value in queries:
        keys = {key for (key,) in index.execute(f"{query} LIMIT {_FEW_RUNS + 1}", (value,))}
        if len(keys) <= _FEW_RUNS:
            return keys
    return None
