"""The texts of a run that a search reads. A change to what they are needs a new version of the index."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from blackbox.store.blobs import BlobReader
from blackbox.store.events import content_of, read_events
from blackbox.trace.events import Remembered, SourceKept, StepEnded, StepStarted
from blackbox.trace.links import json_leaves
from blackbox.trace.providers import WRITABLE, Message, Reply, body_of, read_messages, read_reply, thinking_in
from blackbox.trace.providers.documents import with_documents_as_text

# Content that is about the run, as opposed to what went in or came out.
_UNSEARCHED_REFS = ("origin", "reads", "criteria", "ground", "sites", "guardian", "context")


class Piece(NamedTuple):
    """A blob that a run uses, and how it is read: as messages, as the reply of an `api`, or as a plain value."""

    name: bytes
    is_messages: bool
    api: str | None


def parts_of(connection: sqlite3.Connection, key: int, blobs: BlobReader) -> Iterator[str | Piece]:
    """Yield a run's names and errors, and each piece of its inputs and outputs."""
    seen: dict[tuple[bool, str | None], set[bytes]] = defaultdict(set)
    # By step, the API of a model call, whose reply is searched without what its provider wraps around it.
    apis: dict[int, str] = {}
    for event in read_events(connection, key):
        if isinstance(event, SourceKept | Remembered):
            continue
        for field in ("name", "error"):
            if text := getattr(event, field, None):
                yield str(text)
        if isinstance(event, StepStarted) and event.kind == "model":
            apis[event.number] = blobs.blob(bytes.fromhex(event.refs["input"])).value["api"]
        api = apis.get(event.number) if isinstance(event, StepEnded) else None
        for ref in event.refs.keys() - _UNSEARCHED_REFS:
            is_messages = ref.endswith("messages")
            for name in content_of({ref: event.refs[ref]}, blobs, seen[is_messages, api]):
                yield Piece(name, is_messages, api)


def run_contains(connection: sqlite3.Connection, key: int, needle: str, blobs: BlobReader, misses: set[Piece]) -> bool:
    """Return whether a run's names, errors, inputs or outputs hold the text, which is case-folded.

    `misses` collects the content that does not, so that runs which share it need not read it again.
    """
    for part in parts_of(connection, key, blobs):
        if isinstance(part, str):
            if needle in part.casefold():
                return True
        elif part not in misses:
            if any(needle in text.casefold() for text in texts_of(part, blobs)):
                return True
            misses.add(part)
    return False


def texts_of(piece: Piece, blobs: BlobReader) -> Iterator[str]:
    """Yield the texts in a piece of content."""
    blob, api = blobs.blob(piece.name), piece.api
    value = blob.value
    keys = value.keys() if isinstance(value, dict) else set()
    if keys == {"parent", "added"}:  # a conversation's link
        return
    if piece.is_messages:
        yield from thinking_in(value)
        for message in read_messages(with_documents_as_text(value)):
            yield from _said_in(message)
    elif api in WRITABLE and ("reply" in keys or value.get("status") == 200):
        yield from thinking_in(body_of(api, value))
        yield from _said_in(read_reply(api, value))
    elif keys >= {"status", "headers", "body"}:
        yield from map(str, json_leaves(value["body"]))
    else:
        if not isinstance(value, str) and "api" not in keys:
            yield blob.data.decode()
        yield from map(str, json_leaves(value))


def _said_in(said: Message | Reply) -> Iterator[str]:
    yield said.text
    yield from map(str, json_leaves([said.text, *([call.name, call.arguments] for call in said.tool_calls)]))
