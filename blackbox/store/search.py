"""Looking for text in a run's content."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator

from blackbox.store.blobs import BlobReader
from blackbox.store.events import content_of, read_events
from blackbox.trace.content import Blob
from blackbox.trace.links import leaves
from blackbox.trace.providers import WRITABLE, read_reply


def mentions(connection: sqlite3.Connection, key: int, needle: str, blobs: BlobReader, misses: set[bytes]) -> bool:
    """Whether a run's names, errors, inputs or outputs hold the text. `misses` spares runs that share content."""
    seen: set[bytes] = set()
    for event in read_events(connection, key):
        if any(needle in str(getattr(event, field, None) or "").casefold() for field in ("name", "error")):
            return True
        refs = {
            ref: name
            for ref, name in event.refs.items()
            if ref not in ("origin", "reads", "criteria", "ground", "guardian")
        }
        for name in content_of(refs, blobs, seen):
            if name not in misses and any(needle in text.casefold() for text in _texts(blobs.blob(name))):
                return True
            misses.add(name)
    return False


def _texts(blob: Blob) -> Iterator[str]:
    value = blob.value
    if isinstance(value, dict) and value.keys() == {"parent", "added"}:
        return
    if isinstance(value, dict) and value.keys() >= {"status", "headers", "body"}:
        # A stream holds its words in pieces.
        value = [read_reply(api, value).to_json() for api in WRITABLE] if value.get("stream") else value["body"]
    elif not isinstance(value, str):
        yield blob.data.decode()
    yield from map(str, leaves(value))
