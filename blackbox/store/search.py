"""Looking for text in a run's content."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from typing import Any

from blackbox.store.blobs import BlobReader
from blackbox.store.events import content_of, read_events
from blackbox.trace.content import Blob
from blackbox.trace.events import SourceKept
from blackbox.trace.links import json_leaves
from blackbox.trace.providers import FORMATS, read_reply

# Content that is about the run, as opposed to what went in or came out.
_UNSEARCHED_REFS = ("origin", "reads", "criteria", "ground", "sites", "guardian")


def run_contains(connection: sqlite3.Connection, key: int, needle: str, blobs: BlobReader, misses: set[bytes]) -> bool:
    """Return whether a run's names, errors, inputs or outputs hold the text, which is case-folded.

    `misses` collects the content that does not, so that runs which share it need not read it again.
    """
    seen: set[bytes] = set()
    for event in read_events(connection, key):
        if isinstance(event, SourceKept):
            continue
        if any(needle in str(getattr(event, field, None) or "").casefold() for field in ("name", "error")):
            return True
        refs = {ref: name for ref, name in event.refs.items() if ref not in _UNSEARCHED_REFS}
        for name in content_of(refs, blobs, seen):
            if name not in misses and any(needle in text.casefold() for text in _texts(blobs.blob(name))):
                return True
            misses.add(name)
    return False


def _response_content(response: dict[str, Any]) -> Any:
    if response.get("stream"):  # it holds its words in pieces
        return [read_reply(wire.apis[0], response).to_json() for wire in FORMATS]
    return response["body"]


def _texts(blob: Blob) -> Iterator[str]:
    value = blob.value
    if isinstance(value, dict) and value.keys() == {"parent", "added"}:  # a conversation's link
        return
    if isinstance(value, dict) and value.keys() >= {"status", "headers", "body"}:
        value = _response_content(value)
    elif not isinstance(value, str):
        yield blob.data.decode()
    yield from map(str, json_leaves(value))
