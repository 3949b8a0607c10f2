"""A run that has ended, made ready for the store without touching it.

Hashing and compressing are most of the work of writing a run. An import does them first, perhaps in another process,
and holds the write lock only to add the rows. Each blob is compressed alone, which is quicker but takes more room.
"""

from __future__ import annotations

import functools
import sqlite3
from typing import NamedTuple

import msgspec

from blackbox.store import lookups
from blackbox.store.blobs import LINK, compress_quickly
from blackbox.store.events import ROW_HASH, Seal, Sealer, content_hash, pack_with_keys
from blackbox.store.writer import SUMMARY, insert_run
from blackbox.trace.content import Blob, Chain
from blackbox.trace.events import RunStarted, StepEnded, StepStarted
from blackbox.trace.run import Trace

_HASHES_IN_A_QUERY = 100
# Every run of an agent has its system prompt and its tools, so blobs of about their size are compressed only once.
_RECURRING_SIZES = range(1000, 100_000)
_compress_recurring = functools.lru_cache(maxsize=64)(compress_quickly)

# By hash: a blob's compressed data, or for a conversation's link, the hashes of its parent and of its messages.
_Content = dict[bytes, bytes | list[bytes | None]]


class PackedRun(NamedTuple):
    # The run without its steps and their events.
    summary: Trace
    # For each event, the start of its hash, its bytes, and the hashes of the content that it names.
    events: list[tuple[bytes, bytes, list[bytes]]]
    last: Seal
    # Whatever a link names comes before it.
    content: _Content

    @classmethod
    def of(cls, trace: Trace) -> PackedRun:
        sealer = Sealer()
        content: _Content = {}
        events = []
        for event in trace.events:
            seal = sealer.seal(event)
            names = []
            for one in event.refs.values():
                names.append(content_hash(one))
                _add_content(one, content)
            events.append((seal.head[:ROW_HASH], seal.data, names))
        summary = Trace(**{name: getattr(trace, name) for name in (*SUMMARY, "labels", "missing")})
        summary.events = [one for one in trace.events if not isinstance(one, (RunStarted, StepStarted, StepEnded))]
        return cls(summary, events, seal, content)

    def write(self, connection: sqlite3.Connection) -> int:
        """Add the run to the store, and return its key. Call inside a transaction."""
        run = insert_run(connection, self.summary, self.last)
        keys = _write_content(connection, self.content)
        rows = [
            (run, position, head, pack_with_keys(data, names, keys))
            for position, (head, data, names) in enumerate(self.events, 1)
        ]
        connection.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", rows)
        lookups.write(connection, self.summary, self.summary.events)
        return run


def _add_content(given: Blob | Chain, content: _Content) -> None:
    if isinstance(given, Blob):
        if given.hash not in content:
            compress = _compress_recurring if len(given.data) in _RECURRING_SIZES else compress_quickly
            content[given.hash] = compress(given.data)
        return
    links = []
    link: Chain | None = given
    while link and link.blob.hash not in content:
        links.append(link)
        link = link.parent
    for link in reversed(links):
        named: list[bytes | None] = [link.parent.blob.hash if link.parent else None]
        for message in link.added:
            _add_content(message, content)
            named.append(message.hash)
        content[link.blob.hash] = named


def _write_content(connection: sqlite3.Connection, content: _Content) -> dict[bytes, int]:
    """Add the content that the store lacks, and return the key of each row by its hash."""
    names = list(content)
    keys: dict[bytes, int] = {}
    for start in range(0, len(names), _HASHES_IN_A_QUERY):
        some = names[start : start + _HASHES_IN_A_QUERY]
        marks = ",".join("?" * len(some))
        keys.update(connection.execute(f"SELECT hash, key FROM blobs WHERE hash IN ({marks})", some))
    (key,) = connection.execute("SELECT coalesce(max(key), 0) FROM blobs").fetchone()
    rows: list[tuple[int, bytes, int | None, bytes]] = []
    for name, data in content.items():
        if name in keys:
            continue
        keys[name] = key = key + 1
        if isinstance(data, bytes):
            rows.append((key, name, None, data))
        else:
            rows.append((key, name, LINK, msgspec.msgpack.encode([keys[one] if one else None for one in data])))
    connection.executemany("INSERT INTO blobs (key, hash, base, data) VALUES (?, ?, ?, ?)", rows)
    return keys
