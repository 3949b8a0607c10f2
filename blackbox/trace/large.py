"""Reading a large JSON value without parsing all of it: a sample, a search, and where it differs from another.

Links, signs and a step's few lines in `show` take a value apart word by word, which for a result of 20 MB would take
many seconds. They read its sample, which has its shape, its start and its end. What the sample leaves out still
counts: when a later step names an id or a number that nothing else explains, a `Haystack` looks for it in all the text.
"""

from __future__ import annotations

import re
import weakref
from collections.abc import Iterator
from typing import Any, TypeGuard

import msgspec

from blackbox.trace.content import Blob, dumps, loads

# In bytes of JSON, or characters of text. A value up to this size is its own sample.
LARGE = 250_000
_LONGEST_TEXT = 50_000
_FIRST_ITEMS = 200
_LAST_ITEMS = 5
# An item of this size is never cut.
_ITEM_ROOM = 200
# An object with more keys than this, or with less room than that for each, is a collection and is cut as a list is.
_MOST_FIELDS = 500
_FIELD_ROOM = 20
_ALWAYS_KEPT = ("$", "error", "status")
_MAX_DEPTH = 12
_GAP = " … "
# How much a haystack reads in all its searches, and how many places and characters around each it gives for one.
_SEARCH_BYTES = 1 << 30
MAX_PLACES = 200
_AROUND = 100
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])?")
# What stands in JSON as it is, however often that was quoted.
_UNESCAPED = re.compile(r"[ !#-.0-\[\]-~]+")
_split = msgspec.json.Decoder(list[msgspec.Raw] | dict[str, msgspec.Raw]).decode
_samples: weakref.WeakKeyDictionary[Blob, Any] = weakref.WeakKeyDictionary()

Parts = list[msgspec.Raw] | dict[str, msgspec.Raw]


def parts_of(data: bytes | str | msgspec.Raw) -> Parts | None:
    """Return the items of a JSON list or object, each still unparsed, or None for anything else."""
    try:
        return _split(data)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def is_large(blob: Blob | None) -> TypeGuard[Blob]:
    return blob is not None and len(blob.data) > LARGE


def sample_of(blob: Blob) -> Any:
    """Return the blob's value or, if it is large, a smaller one of the same shape. It is shared: never edit it."""
    if len(blob.data) <= LARGE:
        return blob.value
    if blob not in _samples:
        _samples[blob] = _sample(blob.data, LARGE, 0)
    return _samples[blob]


def sample_text(text: str) -> str:
    """Return the text or, if it is large, its start and its end."""
    return text if len(text) <= LARGE else _cut(text, _LONGEST_TEXT)


def _cut(text: str, room: int) -> str:
    if len(text) <= room:
        return text
    start, end = text[: room * 4 // 5], text[-room // 5 :]
    # Half a word would pass for an id that the text does not have.
    return (start.rpartition(" ")[0] or start) + _GAP + (end.partition(" ")[2] or end)


def _sample(data: bytes | msgspec.Raw, room: int, depth: int) -> Any:
    if len(data) <= room:
        return loads(bytes(data))
    if depth > _MAX_DEPTH:
        return _cut(bytes(data).decode(errors="replace"), room)
    if (parts := parts_of(data)) is not None:
        return _sample_parts(parts, room, depth + 1)
    value = loads(memoryview(data))
    if not isinstance(value, str):  # a lone surrogate in a key keeps it from being split
        return value
    if (parts := parts_of(value)) is not None:  # JSON in a string stays that
        return dumps(_sample_parts(parts, room, depth + 1)).decode()
    return _cut(value, min(room, _LONGEST_TEXT))


def _sample_parts(parts: Parts, room: int, depth: int) -> Any:
    if isinstance(parts, list):
        return _sample_each([parts[at] for at in _ends_of(parts, room)], room, depth)
    keys = list(parts)
    if len(keys) > min(room // _FIELD_ROOM, _MOST_FIELDS):
        keys = [keys[at] for at in _ends_of(list(parts.values()), room)]
        keys += [key for key in _ALWAYS_KEPT if key in parts and key not in keys]
    return dict(zip(keys, _sample_each([parts[key] for key in keys], room, depth), strict=True))


def _ends_of(items: list[msgspec.Raw], room: int) -> list[int]:
    """Return the indexes of the first items and of the last few."""
    first = min(_FIRST_ITEMS, max(1, room // _ITEM_ROOM), len(items))
    return [*range(first), *range(max(first, len(items) - _LAST_ITEMS), len(items))]


def _sample_each(items: list[msgspec.Raw], room: int, depth: int) -> list[Any]:
    """Return the items' samples. The short ones stay whole, and the others share the room."""
    long = sum(len(item) > _ITEM_ROOM for item in items)
    share = max(room // max(long, 1), _ITEM_ROOM)
    return [_sample(item, share, depth) for item in items]


class Haystack:
    """The whole text of a large value. Its searches are limited, so that a long run is read in a bounded time."""

    def __init__(self, content: bytes | str) -> None:
        self._content = content
        self._lowered = b""
        self._searches_left = max(_SEARCH_BYTES // len(content), 8)

    @property
    def is_spent(self) -> bool:
        return self._searches_left <= 0

    def around(self, wanted: str) -> Iterator[str]:
        """Yield the text around the first places that may hold `wanted`, in lower case and without JSON's escapes."""
        needle = max(_UNESCAPED.findall(wanted.lower()), key=len, default="").encode()
        if not needle or self.is_spent:
            return
        self._searches_left -= 1
        if not self._lowered:
            content = self._content
            self._lowered = (content.encode(errors="replace") if isinstance(content, str) else content).lower()
        reach = _AROUND + 6 * (len(wanted) - len(needle))  # an escape takes up to six bytes
        at = -1
        for _ in range(MAX_PLACES):
            at = self._lowered.find(needle, at + 1)
            if at < 0:
                return
            text = self._lowered[max(at - reach, 0) : at + len(needle) + reach].decode(errors="ignore")
            yield _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else " ", text).lower()
