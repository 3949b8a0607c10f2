"""Looking for text in a run's content."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator

from blackbox.store.blobs import BlobReader
from blackbox.store.events import content_of, read_events
from blackbox.trace.content import Blob
from blackbox.trace.events import Remembered, SourceKept, StepEnded, StepStarted
from blackbox.trace.links import json_leaves
from blackbox.trace.providers import WRITABLE, Message, Reply, body_of, read_messages, read_reply, thinking_in
from blackbox.trace.providers.documents import with_documents_as_text

# Content that is about the run, as opposed to what went in or came out.
_UNSEARCHED_REFS = ("origin", "reads", "criteria", "ground", "sites", "guardian", "context")


def run_contains(connection: sqlite3.Connection, key: int, needle: str, blobs: BlobReader, misses: set[bytes]) -> bool:
    """Return whether a run's names, errors, inputs or outputs hold the text, which is case-folded.

    `misses` collects the content that does not, so that runs which share it need not read it again.
    """
    seen: set[bytes] = set()
    # By step, the API of a model call, whose reply is searched without what its provider wraps around it.
    apis: dict[int, str] = {}
    for event in read_events(connection, key):
        if isinstance(event, SourceKept | Remembered):
            continue
        if any(needle in str(getattr(event, field, None) or "").casefold() for field in ("name", "error")):
            return True
        if isinstance(event, StepStarted) and event.kind == "model":
            apis[event.number] = blobs.blob(bytes.fromhex(event.refs["input"])).value["api"]
        api = apis.get(event.number) if isinstance(event, StepEnded) else None
        for ref in event.refs.keys() - _UNSEARCHED_REFS:
            for name in content_of({ref: event.refs[ref]}, blobs, seen):
                if name not in misses and any(needle in text.casefold() for text in _texts(blobs.blob(name), ref, api)):
                    return True
                misses.add(name)
    return False


def _texts(blob: Blob, ref: str, api: str | None) -> Iterator[str]:
    value = blob.value
    keys = value.keys() if isinstance(value, dict) else set()
    if keys == {"parent", "added"}:  # a conversation's link
        return
    if ref.endswith("messages"):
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
