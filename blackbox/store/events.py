"""A run's events in the database: an append-only list in which each hash covers all before it."""

from __future__ import annotations

import re
import sqlite3
import threading
from collections.abc import Callable, Iterator

from blackbox.store.blobs import BlobReader, BlobWriter, Content, Damage, compressor, decompressor, expand, shrink
from blackbox.trace.content import Chain, digest, dumps, loads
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
# JSON holds no such bytes.
_ROW = re.compile(rb"\x01(\d{1,18})\x02")
_thread = threading.local()


def is_chain(ref: str) -> bool:
    return ref.endswith(("messages", "files"))


def event_bytes(event: Event) -> bytes:
    """As it is hashed, with its content named by hash."""
    tree = event.to_json()
    if event.refs:
        tree = tree | {
            "refs": {ref: (c.blob if isinstance(c, Chain) else c).hash.hex() for ref, c in event.refs.items()}
        }
    return dumps(tree)


def parse_event(data: bytes) -> Event:
    """Return the event with these bytes. Its `refs` are still hashes in hex."""
    return Event.from_json(loads(data))


class Sealer:
    """Gives each of a run's events its position, hash and bytes."""

    def __init__(self) -> None:
        self.count = 0
        self.head = b""

    def skip(self, event: Event) -> None:
        """Count in an event that is stored already."""
        self.count, self.head = self.count + 1, digest(self.head + event_bytes(event))

    def seal(self, event: Event) -> tuple[int, bytes, bytes]:
        return self.seal_bytes(event_bytes(event))

    def seal_bytes(self, data: bytes) -> tuple[int, bytes, bytes]:
        self.count, self.head = self.count + 1, digest(self.head + data)
        return self.count, self.head, data


def pack(event: Event, data: bytes, blobs: BlobWriter) -> bytes:
    """Write its content, and give its bytes for a row. A hash does not compress, so the content's row stands for it."""
    for content in event.refs.values():
        name = (content.blob if isinstance(content, Chain) else content).hash
        data = data.replace(name.hex().encode(), b"\1%d\2" % blobs.put(content))
    if not hasattr(_thread, "compressor"):
        _thread.compressor = compressor(_VOCABULARY)
    return shrink(data, _thread.compressor)


def _unpacker(connection: sqlite3.Connection) -> Callable[[bytes], bytes]:
    using = decompressor(_VOCABULARY)

    def name(found: re.Match[bytes]) -> bytes:
        row = connection.execute("SELECT hash FROM blobs WHERE key = ?", (int(found[1]),)).fetchone()
        if row is None or not isinstance(row[0], bytes):
            raise Damage(f"content row {int(found[1])} is missing")
        return row[0].hex().encode()

    return lambda packed: _ROW.sub(name, expand(packed, using))


def read_events(connection: sqlite3.Connection, run: int) -> Iterator[Event]:
    """Verified events, whose `refs` are still hashes in hex. Call inside a transaction."""
    return (parse_event(data) for _, _, data in raw_events(connection, run))


def raw_events(
    connection: sqlite3.Connection, run: int, count: int = 0, head: bytes = b""
) -> Iterator[tuple[int, bytes, bytes]]:
    """The position, hash and bytes of each event after the first `count`, whose hash is `head`."""
    expected = connection.execute("SELECT events, head FROM runs WHERE key = ?", (run,)).fetchone()
    unpack = _unpacker(connection)
    rows = "SELECT hash, data FROM events WHERE run = ? AND position > ? ORDER BY position"
    for name, packed in connection.execute(rows, (run, count)):
        data = unpack(packed)
        count, head = count + 1, digest(head + data)
        if head[:ROW_HASH] != name:
            raise Damage(f"event {count} does not match its hash")
        yield count, head, data
    if (count, head) != tuple(expected):
        raise Damage(f"its events stop at {count} of {expected[0]}")


def last_events(connection: sqlite3.Connection, run: int, count: int) -> list[Event]:
    """Newest first, and not verified: that takes all of them."""
    rows = connection.execute("SELECT data FROM events WHERE run = ? ORDER BY position DESC LIMIT ?", (run, count))
    unpack = _unpacker(connection)
    return [parse_event(unpack(packed)) for (packed,) in rows]


def resolve(event: Event, blobs: Content) -> Event:
    refs = event.refs
    for ref, name in refs.items():
        refs[ref] = (blobs.chain if is_chain(ref) else blobs.blob)(bytes.fromhex(name))
    return event


def content_of(refs: dict[str, str], blobs: BlobReader, seen: set[bytes]) -> Iterator[bytes]:
    """The hashes that an event's unresolved `refs` rest on and that are not yet in `seen`, which takes them in."""
    for ref, text in refs.items():
        name = bytes.fromhex(text)
        while name and name not in seen:
            names, parent = [name], b""
            if is_chain(ref):
                link = blobs.blob(name).value
                names += map(bytes.fromhex, link["added"])
                parent = bytes.fromhex(link["parent"] or "")
            fresh = [one for one in names if one not in seen]
            seen.update(fresh)
            yield from fresh
            name = parent
