"""A run's events in the database: an append-only list in which each hash covers all before it."""

from __future__ import annotations

import contextlib
import re
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from blackbox.store.blobs import BlobReader, BlobWriter, Content, Damage, compress, compressor, decompress, decompressor
from blackbox.trace.content import Blob, Chain, digest, dumps, loads
from blackbox.trace.events import Event

# Events are too short to compress alone. This text is part of the format: changing it needs a migration.
_VOCABULARY = (
    b'{"type":"finish","status":"error","error":"","partial":true,"parent":"altered":"lane":"cached_tokens":'
    b'{"type":"reads","refs":{"reads":"{"type":"mark","source":"recorded","recorded_cost":0.000,"recorded_seconds":0.'
    b'{"type":"start","number":1,"kind":"tool","name":"get_","effect":"write","effect":"read","effect_basis":"declared",'
    b'"effect_basis":"guessed",'
    b'"executed":true,"at":0.0,"refs":{"input":"{"type":"start","number":2,"kind":"model","name":"gpt-4o-mini",'
    b'"executed":true,"at":1.0,"refs":{"input":"","messages":""}}{"type":"end","number":1,"input_tokens":10,'
    b'"output_tokens":10,"cost":0.0000,"cost":null,"at":0.0,"refs":{"output":"'
)
# An event's row keeps only the start of its hash, which places any damage. The run's row has the last one whole.
ROW_HASH = 6
# A blob's row number, in place of its hash. JSON holds no such bytes.
_ROW_REFERENCE = re.compile(rb"\x01(\d{1,18})\x02")
_thread = threading.local()


def is_chain(ref: str) -> bool:
    return ref.endswith(("messages", "files"))


def content_hash(content: Blob | Chain) -> bytes:
    return content.blob.hash if isinstance(content, Chain) else content.hash


def event_bytes(event: Event) -> bytes:
    """Return the event as it is hashed: JSON, with its content named by hash."""
    tree = event.to_json()
    if event.refs:
        tree = tree | {"refs": {ref: content_hash(content).hex() for ref, content in event.refs.items()}}
    return dumps(tree)


def parse_event(data: bytes) -> Event:
    """Return the event with these bytes. Its `refs` are still hashes in hex."""
    return Event.from_json(loads(data))


class Seal(NamedTuple):
    """An event's position in its run, the hash of the run up to and including it, and its bytes."""

    position: int
    head: bytes
    data: bytes


class Sealer:
    """Gives each of a run's events its `Seal`, in order."""

    def __init__(self) -> None:
        self.count = 0
        self.head = b""

    def skip(self, event: Event) -> None:
        """Count in an event that is stored already."""
        self.seal(event)

    def seal(self, event: Event) -> Seal:
        return self.seal_bytes(event_bytes(event))

    def seal_bytes(self, data: bytes) -> Seal:
        # One statement, so that an interrupt cannot leave the count ahead of the hash.
        self.count, self.head = self.count + 1, digest(self.head + data)
        return Seal(self.count, self.head, data)


def pack(event: Event, data: bytes, blobs: BlobWriter) -> bytes:
    """Write the event's content, and return its bytes as a row holds them."""
    keys = {content_hash(content): blobs.put(content) for content in event.refs.values()}
    return pack_with_keys(data, keys, keys)


def pack_with_keys(data: bytes, names: Iterable[bytes], keys: dict[bytes, int]) -> bytes:
    """Return an event's bytes as a row holds them. A hash does not compress, so the key of its row stands for it."""
    for name in names:
        data = data.replace(name.hex().encode(), b"\1%d\2" % keys[name])
    if not hasattr(_thread, "compressor"):
        _thread.compressor = compressor(_VOCABULARY, level=5)  # a tenth smaller than at level 3, and as quick
    return compress(data, _thread.compressor)


def _unpacker(connection: sqlite3.Connection) -> Callable[[bytes], bytes]:
    """Return a function that undoes `pack`."""
    using = decompressor(_VOCABULARY)

    def hash_of(found: re.Match[bytes]) -> bytes:
        row = connection.execute("SELECT hash FROM blobs WHERE key = ?", (int(found[1]),)).fetchone()
        if row is None or not isinstance(row[0], bytes):
            raise Damage(f"content row {int(found[1])} is missing")
        return row[0].hex().encode()

    return lambda packed: _ROW_REFERENCE.sub(hash_of, decompress(packed, using))


def content_keys(connection: sqlite3.Connection, run: int) -> Iterator[int]:
    """Yield the row of each blob and link that a run's events name themselves. Damaged events are passed over."""
    for (packed,) in connection.execute("SELECT data FROM events WHERE run = ?", (run,)):
        with contextlib.suppress(Damage):
            yield from keys_in(packed)


def keys_in(packed: bytes) -> Iterator[int]:
    """Return the rows of the blobs and links that the data of an event's row names."""
    if not hasattr(_thread, "decompressor"):
        _thread.decompressor = decompressor(_VOCABULARY)
    return map(int, _ROW_REFERENCE.findall(decompress(packed, _thread.decompressor)))


def read_events(connection: sqlite3.Connection, run: int) -> Iterator[Event]:
    """Yield a run's verified events, whose `refs` are still hashes in hex. Call inside a transaction."""
    return (parse_event(data) for _, _, data in raw_events(connection, run))


def raw_events(
    connection: sqlite3.Connection, run: int, count: int = 0, head: bytes = b""
) -> Iterator[tuple[int, bytes, bytes]]:
    """Yield the verified position, hash and bytes of each event after the first `count`, whose hash is `head`."""
    expected = connection.execute("SELECT events, head FROM runs WHERE key = ?", (run,)).fetchone()
    reached = (count, head)
    for sealed in chained_events(connection, run, count, head):
        reached = sealed[:2]
        yield sealed
    if reached != tuple(expected):
        raise Damage(f"its events stop at {reached[0]} of {expected[0]}")


def chained_events(
    connection: sqlite3.Connection, run: int, count: int = 0, head: bytes = b""
) -> Iterator[tuple[int, bytes, bytes]]:
    """Yield what `raw_events` does, without asking the run's row whether those are all of them."""
    unpack = _unpacker(connection)
    rows = "SELECT hash, data FROM events WHERE run = ? AND position > ? ORDER BY position"
    for name, packed in connection.execute(rows, (run, count)):
        data = unpack(packed)
        count += 1
        head = digest(head + data)
        if head[:ROW_HASH] != name:
            raise Damage(f"event {count} does not match its hash")
        yield count, head, data


def last_events(connection: sqlite3.Connection, run: int, count: int) -> list[Event]:
    """Return a run's last events, newest first. They are not verified, since that takes all of them."""
    rows = connection.execute("SELECT data FROM events WHERE run = ? ORDER BY position DESC LIMIT ?", (run, count))
    unpack = _unpacker(connection)
    return [parse_event(unpack(packed)) for (packed,) in rows]


def resolve(event: Event, blobs: Content) -> Event:
    """Replace the hashes in the event's `refs` with the content that they name, and return the event."""
    refs = event.refs
    for ref, name in refs.items():
        if is_chain(ref):
            refs[ref] = blobs.chain(bytes.fromhex(name))
        else:
            refs[ref] = blobs.blob(bytes.fromhex(name))
    return event


def content_of(refs: dict[str, str], blobs: BlobReader, seen: set[bytes]) -> Iterator[bytes]:
    """Yield the hashes that an event's unresolved `refs` lead to and that are not in `seen`, and add them to it."""
    for ref, text in refs.items():
        name = bytes.fromhex(text)
        while name and name not in seen:
            names = [name]
            parent = b""
            if is_chain(ref):
                link = blobs.blob(name).value
                names += map(bytes.fromhex, link["added"])
                parent = bytes.fromhex(link["parent"] or "")
            fresh = [one for one in names if one not in seen]
            seen.update(fresh)
            yield from fresh
            name = parent
