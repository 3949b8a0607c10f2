"""Telling whether a run used a value, from whether its text went into one of the run's calls or came out of one."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from blackbox.capture.memory.copies import Copy
from blackbox.trace.content import dumps
from blackbox.trace.run import Trace

# An agent may send only the end of its history.
_LATEST = 4
# The start of a message's text in MessagePack, as a LangGraph checkpoint has it.
_PACKED_TEXT = re.compile(rb"\xa7content(?:[\xa0-\xbf]|\xd9.|\xda..)([ -~]{1,60})", re.DOTALL)
CONTENT_FIELD = re.compile(r"(?:^|_)(?:content|text|message|msg|body|question|answer|reply|query|said)$", re.IGNORECASE)


class Usage:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        # What the run has returned, as JSON.
        self.output = b""

    @cached_property
    def _content(self) -> bytes:
        blobs: dict[bytes, bytes] = {}
        for step in self._trace.steps:
            messages = step.request.messages.messages() if step.request.messages else []
            blobs |= {blob.hash: blob.data for blob in (step.request.body, step.response, *messages) if blob}
        return b"".join([*blobs.values(), self.output])

    def has_all(self, texts: list[str]) -> bool:
        return all(dumps(text)[1:-1] in self._content for text in texts)

    def has_used(self, part: Any) -> bool:
        """Go by the longest text in a copied value, or in each of a list's latest items. Without any, it is used."""
        is_list = type(part) is Copy and isinstance(part.parts, list)
        parts = part.parts[-_LATEST:] if is_list else [part]
        return self.has_all([max(_leaves_of(one, str), key=len, default="") for one in parts])

    def has_sent(self, part: Any, owner: Any = None) -> bool:
        """Go by what is said in a record, or in the latest of a list of them. The name of its `owner` is no sign."""
        parts = part.parts if type(part) is Copy else part
        is_history = owner is None and type(parts) is list
        return self.has_all([_said_in(one, owner) for one in (parts[-_LATEST:] if is_history else [part])])

    def has_used_packed(self, parts: list[Any]) -> bool:
        """Go by the latest messages among the bytes in these copied values."""
        texts = [
            text.decode() for part in parts for data in _leaves_of(part, bytes) for text in _PACKED_TEXT.findall(data)
        ]
        return bool(texts) and self.has_all(texts[-_LATEST:])


def _said_in(record: Any, owner: Any) -> str:
    """Return a record's content, or else its longest phrase. An id or a date may be longer, and is not sent."""
    fields = record.parts if type(record) is Copy else record
    named = [part for name, part in fields.items() if CONTENT_FIELD.search(str(name))] if type(fields) is dict else []
    texts = [text for text in _leaves_of(named, str) if text] or [
        text for text in _leaves_of(record, str) if text != owner
    ]
    return str(max(texts, key=lambda text: (" " in text, len(text)), default=""))


def is_packed(part: Any) -> bool:
    return any(True for _ in _leaves_of(part, bytes))


def _leaves_of(part: Any, cls: type) -> Iterator[Any]:
    if type(part) is Copy:
        part = part.parts
    if type(part) is cls:
        yield part
    elif type(part) in (dict, list, tuple):
        for inner in list(part.values() if type(part) is dict else part):
            yield from _leaves_of(inner, cls)
