"""Content in the database: kept once, by hash, compressed.

Much content is a near copy of what came just before: a tool's result inside the next message, one response much
like the last. Such a blob is compressed against that earlier blob, its base. A conversation's link is nothing but
hashes, which do not compress, so it is kept as the row numbers of what it names.
"""

from __future__ import annotations

import abc
import sqlite3
import threading
from collections import deque
from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec
import zstandard

from blackbox.trace.content import Blob, Chain, link_blob

# How many bases may have to be read before one blob can be.
_MAX_DEPTH = 24
_MAX_BASE_BYTES = 1 << 18
_PROBE_BYTES = 16
# In the `base` column of a link.
LINK = 0
_thread = threading.local()


class Damage(Exception):
    """Stored bytes are missing, or are not what their hash says."""


def _dictionary(base: bytes | None) -> zstandard.ZstdCompressionDict | None:
    if not base:
        return None
    return zstandard.ZstdCompressionDict(base, dict_type=zstandard.DICT_TYPE_RAWCONTENT)


def compressor(base: bytes | None = None, level: int = 3) -> zstandard.ZstdCompressor:
    return zstandard.ZstdCompressor(level=level, dict_data=_dictionary(base))


def decompressor(base: bytes | None = None) -> zstandard.ZstdDecompressor:
    return zstandard.ZstdDecompressor(dict_data=_dictionary(base))


def compress(data: bytes, using: zstandard.ZstdCompressor) -> bytes:
    """Return a zstd frame without its magic bytes, which are always the same."""
    return using.compress(data).removeprefix(zstandard.FRAME_HEADER)


def compress_quickly(data: bytes) -> bytes:
    """Compress alone, and at the lowest level, as an import does."""
    if not hasattr(_thread, "quick"):
        _thread.quick = compressor(level=1)
    return compress(data, _thread.quick)


def decompress(data: bytes, using: zstandard.ZstdDecompressor) -> bytes:
    try:
        # Streamed, so a damaged size field allocates nothing.
        return using.decompressobj().decompress(zstandard.FRAME_HEADER + data)
    except (zstandard.ZstdError, TypeError) as error:
        raise Damage("stored bytes do not decompress") from error


def linked_keys(data: bytes) -> list[int | None]:
    """Return the rows that a link's data names, or none if it is damaged."""
    try:
        return msgspec.msgpack.decode(data, type=list[int | None])
    except (msgspec.DecodeError, TypeError):
        return []


class _Base(NamedTuple):
    key: int
    depth: int
    data: bytes


class BlobWriter:
    """Writes one run's content. After a rollback, start a new one: this remembers what it has written."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._written: dict[bytes, int] = {}
        self._recent: deque[_Base] = deque(maxlen=16)
        self._plain = compressor()

    @property
    def written(self) -> Collection[bytes]:
        """Return the hashes of the content that is known to be in the store."""
        return self._written

    def reconnect(self, connection: sqlite3.Connection) -> None:
        """Carry on through another connection to the same store."""
        self._connection = connection

    def put(self, content: Blob | Chain) -> int:
        """Store the content unless it is stored already, and return the key of its row."""
        if isinstance(content, Blob):
            return self._written.get(content.hash) or self._put_blob(content)
        unwritten = []
        link: Chain | None = content
        while link and link.blob.hash not in self._written:
            unwritten.append(link)
            link = link.parent
        for link in reversed(unwritten):
            self._written[link.blob.hash] = self._put_link(link)
        return self._written[content.blob.hash]

    def _put_link(self, link: Chain) -> int:
        """Store one link of a conversation whose parent has been written."""
        if row := self._find(link.blob):
            return row[0]
        parent = self._written[link.parent.blob.hash] if link.parent else None
        keys = [parent, *map(self._put_blob, link.added)]
        return self._insert(link.blob, LINK, msgspec.msgpack.encode(keys))

    def _find(self, blob: Blob) -> tuple[int, int | None] | None:
        """Return the key and the base of the blob's row, if it has one."""
        row: tuple[int, int | None] | None = self._connection.execute(
            "SELECT key, base FROM blobs WHERE hash = ?", (blob.hash,)
        ).fetchone()
        return row

    def _insert(self, blob: Blob, base: int | None, data: bytes) -> int:
        added = self._connection.execute(
            "INSERT INTO blobs (hash, base, data) VALUES (?, ?, ?)", (blob.hash, base, data)
        )
        return added.lastrowid or 0

    def _put_blob(self, blob: Blob) -> int:
        if blob.hash in self._written:
            return self._written[blob.hash]
        takes_base = 2 * _PROBE_BYTES <= len(blob.data) <= _MAX_BASE_BYTES
        depth = 0
        if row := self._find(blob):
            key, has_base = row
            if has_base:  # how deep it lies is unknown, so nothing is put on top of it
                depth = _MAX_DEPTH
        elif takes_base and (base := self._choose_base(blob.data)):
            key = self._insert(blob, base.key, compress(blob.data, compressor(base.data)))
            depth = base.depth + 1
        else:
            key = self._insert(blob, None, compress(blob.data, self._plain))
        if takes_base and depth < _MAX_DEPTH:
            self._recent.appendleft(_Base(key, depth, blob.data))
        self._written[blob.hash] = key
        return key

    def _choose_base(self, data: bytes) -> _Base | None:
        """Return the recent blob that is most like `data`, if any is like it at all.

        Likeness is estimated with probes: about eight short slices, spread evenly over the data. A message that quotes
        a tool's result has most of its probes inside that result, and hardly any inside an unrelated blob.
        """
        stride = max(len(data) // 8, _PROBE_BYTES)
        probes = [data[at : at + _PROBE_BYTES] for at in range(0, len(data) - _PROBE_BYTES, stride)]
        best = None
        # A shared opening saves little in a long value, and would use up the depth that its real copy needs.
        hits_to_beat = 1 if len(data) > 16 * _PROBE_BYTES else 0
        for candidate in self._recent:
            hits = sum(map(candidate.data.__contains__, probes))
            if hits > hits_to_beat:
                best = candidate
                hits_to_beat = hits
                if hits == len(probes):
                    break
        return best


class Content(abc.ABC):
    """Blobs by hash, and the conversations that they make up."""

    def __init__(self) -> None:
        self._chains: dict[bytes, Chain] = {}

    @abc.abstractmethod
    def blob(self, name: bytes) -> Blob: ...

    def chain(self, name: bytes) -> Chain:
        """Return the conversation whose last link has this hash."""
        links = []
        cursor = name
        while cursor and cursor not in self._chains:
            links.append(self.blob(cursor))
            cursor = bytes.fromhex(links[-1].value["parent"] or "")
        for link in reversed(links):
            added = [self.blob(bytes.fromhex(message)) for message in link.value["added"]]
            self._chains[link.hash] = Chain(self._chains.get(cursor), added)
            cursor = link.hash
        return self._chains[name]


class BlobReader(Content):
    """Reads blobs and checks each against its hash, so damage is never mistaken for a recording."""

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
        """Return the blob in this row. A caller that has read its hash, base and data already passes them as `row`."""
        if key in self._by_key:
            return self._by_key[key]
        if row is None:
            row = self._connection.execute("SELECT hash, base, data FROM blobs WHERE key = ?", (key,)).fetchone()
        if row is None:
            raise Damage(f"content row {key} or its base is missing")
        name, base, data = row
        if base is None:
            blob = Blob(decompress(data, self._plain))
        elif not isinstance(base, int) or base >= key:  # a base is always an earlier row, so bases cannot loop
            raise Damage(f"content row {key} or its base is missing")
        elif base == LINK:
            blob = self._read_link(data)
        else:
            blob = Blob(decompress(data, decompressor(self.by_key(base).data)))
        if blob.hash != name:
            raise Damage(f"content row {key} does not match its hash")
        self._by_key[key] = self._blobs[name] = blob
        return blob

    def _read_link(self, data: bytes) -> Blob:
        def hash_of(key: int | None) -> bytes:
            if key in self._by_key:
                return self._by_key[key].hash
            return bytes(self._connection.execute("SELECT hash FROM blobs WHERE key = ?", (key,)).fetchone()[0])

        try:
            parent, *added = msgspec.msgpack.decode(data, type=list[int | None])
            return link_blob(hash_of(parent) if parent else None, map(hash_of, added))
        except (msgspec.DecodeError, ValueError, TypeError, OverflowError) as error:
            raise Damage("a conversation names content that is missing") from error
