"""Content in the database: kept once, by hash, compressed.

Much content is a near copy of what came just before: a tool's result inside the next message, one response much
like the last. Such a blob is compressed against that earlier blob, its base. A conversation's link is nothing but
hashes, which do not compress, so it is kept as the row numbers of what it names.
"""

from __future__ import annotations

import abc
import sqlite3
from collections import deque
from typing import Any, NamedTuple

import msgspec
import zstandard

from blackbox.trace.content import Blob, Chain, link_blob

_MAX_DEPTH = 24
_MAX_BASE = 1 << 18
_PROBE = 16
# In the `base` column of a link.
_LINK = 0


class Damage(Exception):
    """Stored bytes are missing, or are not what their hash says."""


def _dictionary(base: bytes | None) -> zstandard.ZstdCompressionDict | None:
    return zstandard.ZstdCompressionDict(base, dict_type=zstandard.DICT_TYPE_RAWCONTENT) if base else None


def compressor(base: bytes | None = None) -> zstandard.ZstdCompressor:
    return zstandard.ZstdCompressor(level=3, dict_data=_dictionary(base))


def decompressor(base: bytes | None = None) -> zstandard.ZstdDecompressor:
    return zstandard.ZstdDecompressor(dict_data=_dictionary(base))


def shrink(data: bytes, using: zstandard.ZstdCompressor) -> bytes:
    return using.compress(data).removeprefix(zstandard.FRAME_HEADER)


def expand(data: bytes, using: zstandard.ZstdDecompressor) -> bytes:
    try:
        # Streamed, so a damaged size field allocates nothing.
        return using.decompressobj().decompress(zstandard.FRAME_HEADER + data)
    except (zstandard.ZstdError, TypeError) as error:
        raise Damage("stored bytes do not decompress") from error


class _Base(NamedTuple):
    key: int
    depth: int
    data: bytes


class BlobWriter:
    """For one run. After a rollback, start a new one: this remembers what it has written."""

    def __init__(self, connection: sqlite3.Connection, *, bases: bool = True) -> None:
        """Without `bases` it is several times quicker, and takes more room."""
        self._connection = connection
        self._bases = bases
        self._written: dict[bytes, int] = {}
        self._recent: deque[_Base] = deque(maxlen=16)
        self._plain = compressor()

    def put(self, content: Blob | Chain) -> int:
        """Gives its row."""
        if isinstance(content, Blob):
            return self._put(content)
        links, link = [], content
        while link.blob.hash not in self._written:
            links.append(link)
            if link.parent is None:
                break
            link = link.parent
        for link in reversed(links):
            if row := self._find(link.blob):
                self._written[link.blob.hash] = row[0]
                continue
            keys = [self._written[link.parent.blob.hash] if link.parent else None, *map(self._put, link.added)]
            self._written[link.blob.hash] = self._insert(link.blob, _LINK, msgspec.msgpack.encode(keys))
        return self._written[content.blob.hash]

    def _find(self, blob: Blob) -> tuple[int, int | None] | None:
        row: tuple[int, int | None] | None = self._connection.execute(
            "SELECT key, base FROM blobs WHERE hash = ?", (blob.hash,)
        ).fetchone()
        return row

    def _insert(self, blob: Blob, base: int | None, data: bytes) -> int:
        added = self._connection.execute(
            "INSERT INTO blobs (hash, base, data) VALUES (?, ?, ?)", (blob.hash, base, data)
        )
        return added.lastrowid or 0

    def _put(self, blob: Blob) -> int:
        if blob.hash in self._written:
            return self._written[blob.hash]
        if row := self._find(blob):
            key, depth = row[0], _MAX_DEPTH if row[1] else 0
        elif self._bases and (base := self._base_for(blob.data)):
            key, depth = self._insert(blob, base.key, shrink(blob.data, compressor(base.data))), base.depth + 1
        else:
            key, depth = self._insert(blob, None, shrink(blob.data, self._plain)), 0
        if self._bases and depth < _MAX_DEPTH and 2 * _PROBE <= len(blob.data) <= _MAX_BASE:
            self._recent.appendleft(_Base(key, depth, blob.data))
        self._written[blob.hash] = key
        return key

    def _base_for(self, data: bytes) -> _Base | None:
        if not 2 * _PROBE <= len(data) <= _MAX_BASE:
            return None
        probes = [data[at : at + _PROBE] for at in range(0, len(data) - _PROBE, max(len(data) // 8, _PROBE))]
        # A shared opening saves little in a long value, and would use up the depth that its real copy needs.
        best, most = None, int(len(data) > 16 * _PROBE)
        for candidate in self._recent:
            if (hits := sum(map(candidate.data.__contains__, probes))) > most:
                best, most = candidate, hits
        return best


class Content(abc.ABC):
    """Blobs by hash, and the conversations that they make up."""

    def __init__(self) -> None:
        self._chains: dict[bytes, Chain] = {}

    @abc.abstractmethod
    def blob(self, name: bytes) -> Blob: ...

    def chain(self, name: bytes) -> Chain:
        links, cursor = [], name
        while cursor and cursor not in self._chains:
            links.append(self.blob(cursor))
            cursor = bytes.fromhex(links[-1].value["parent"] or "")
        for link in reversed(links):
            added = [self.blob(bytes.fromhex(message)) for message in link.value["added"]]
            self._chains[link.hash] = Chain(self._chains.get(cursor), added)
            cursor = link.hash
        return self._chains[name]


class BlobReader(Content):
    """Checks each blob against its hash, so damage is never mistaken for a recording."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__()
        self._connection = connection
        self._blobs: dict[bytes, Blob] = {}
        self._by_key: dict[int, Blob] = {}
        self._plain = decompressor()

    def blob(self, name: bytes) -> Blob:
        if name not in self._blobs:
            row = self._connection.execute("SELECT key, hash, base, data FROM blobs WHERE hash = ?", (name,)).fetchone()
            if row is None or self.by_key(row[0], row[1:]).hash != name:
                raise Damage(f"content {name.hex()} is missing")
        return self._blobs[name]

    def by_key(self, key: int, row: Any = None) -> Blob:
        if key not in self._by_key:
            row = row or self._connection.execute("SELECT hash, base, data FROM blobs WHERE key = ?", (key,)).fetchone()
            if row is None or not (row[1] is None or (isinstance(row[1], int) and row[1] < key)):
                raise Damage(f"content row {key} or its base is missing")
            name, base, data = row
            if base == _LINK:
                blob = self._link(data)
            else:
                blob = Blob(expand(data, decompressor(self.by_key(base).data) if base else self._plain))
            if blob.hash != name:
                raise Damage(f"content row {key} does not match its hash")
            self._by_key[key] = self._blobs[name] = blob
        return self._by_key[key]

    def _link(self, data: bytes) -> Blob:
        def name(key: int | None) -> bytes:
            if key in self._by_key:
                return self._by_key[key].hash
            return bytes(self._connection.execute("SELECT hash FROM blobs WHERE key = ?", (key,)).fetchone()[0])

        try:
            parent, *added = msgspec.msgpack.decode(data, type=list[int | None])
            return link_blob(name(parent) if parent else None, map(name, added))
        except (msgspec.DecodeError, ValueError, TypeError, OverflowError) as error:
            raise Damage("a conversation names content that is missing") from error
