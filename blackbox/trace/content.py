"""Content by hash: a JSON value, a conversation, and the request made of them."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

CONVERSATION_FIELDS = ("messages", "input", "contents")
NO_CONVERSATION = ("embeddings", "moderations", "http")
MAX_DEPTH = 100
_UNPARSED = object()


def dumps(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # a lone surrogate, which only an escape can carry
        return json.dumps(value, separators=(",", ":")).encode()


def loads(data: bytes | memoryview | str) -> Any:
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeError):
        # Python's parser also takes lone surrogates and NaN. The latter is no JSON, so it stays a word.
        return json.loads(bytes(data) if isinstance(data, memoryview) else data, parse_constant=str)


def is_too_deep(value: Any) -> bool:
    """Return whether a JSON value nests deeper than `MAX_DEPTH`. It is walked level by level, without recursion."""
    level = [value]
    for _ in range(MAX_DEPTH):
        below: list[Any] = []
        for item in level:
            if isinstance(item, dict):
                below += item.values()
            elif isinstance(item, list):
                below += item
        if not below:
            return False
        level = below
    return True


def parse_if_json(value: Any) -> Any:
    """Parse text that holds a JSON object or list, as tools often return. Return anything else as it is."""
    if not isinstance(value, str) or value.lstrip()[:1] not in ("{", "["):
        return value
    try:
        inner = loads(value)
    except (ValueError, RecursionError):
        return value
    if len(value) > 2 * MAX_DEPTH and value.count("[") + value.count("{") > MAX_DEPTH and is_too_deep(inner):
        return value
    return inner


def digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]


class Blob:
    """A JSON value, named by the hash of its bytes. `value` is shared: never edit it."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.hash = digest(data)
        self._value: Any = _UNPARSED

    def __reduce__(self) -> tuple[Any, ...]:
        return Blob, (self.data,)

    @classmethod
    def of(cls, value: Any) -> Blob:
        return cls(dumps(value))

    @property
    def value(self) -> Any:
        if self._value is _UNPARSED:
            self._value = loads(self.data)
        return self._value


def link_blob(parent: bytes | None, added: Iterable[bytes]) -> Blob:
    """Return one link of a conversation, from the hashes of the link before it and of its messages."""
    return Blob.of({"parent": parent.hex() if parent else None, "added": list(map(bytes.hex, added))})


class Chain:
    """A conversation: an earlier one, and the messages added to it.

    `key` depends on the messages alone, however they were split over links.
    """

    def __init__(self, parent: Chain | None, added: Sequence[Blob]) -> None:
        self.parent = parent
        self.added = tuple(added)
        self.length: int = len(added)
        self.key: bytes = b""
        parent_hash = None
        if parent:
            self.length += parent.length
            self.key = parent.key
            parent_hash = parent.blob.hash
        for message in added:
            self.key = digest(self.key + message.hash)
        self.blob: Blob = link_blob(parent_hash, [message.hash for message in added])

    def messages(self) -> list[Blob]:
        links: list[Chain] = []
        link: Chain | None = self
        while link:
            links.append(link)
            link = link.parent
        return [message for link in reversed(links) for message in link.added]


class Request:
    """What a call asked for.

    A tool's body is its arguments. An HTTP call's body is `{"api", "params"}`, and if it carried a conversation,
    that is kept apart in `messages` and `field` names the parameter that held it.
    """

    def __init__(self, body: Blob, messages: Chain | None = None) -> None:
        self.body = body
        self.messages = messages
        self.key = body.hash
        if messages:
            self.key += messages.key

    @classmethod
    def of(cls, api: str, params: dict[str, Any]) -> Request:
        field = next((name for name in CONVERSATION_FIELDS if isinstance(params.get(name), list)), None)
        if field is None or api in NO_CONVERSATION:
            return cls(Blob.of({"api": api, "params": params}))
        rest = {name: value for name, value in params.items() if name != field}
        messages = Chain(None, [Blob.of(message) for message in params[field]])
        return cls(Blob.of({"api": api, "params": rest, "field": field}), messages)

    @property
    def model_in_address(self) -> dict[str, Any]:
        """Return `{"model": NAME}` for a call whose address names its model, and otherwise nothing."""
        body = self.body.value
        return {"model": body["model"]} if "model" in body else {}

    def params(self) -> dict[str, Any]:
        """Return an HTTP call's parameters, whole again. The values are shared: never edit them."""
        params = dict(self.body.value["params"])
        if self.messages:
            params[self.body.value["field"]] = [message.value for message in self.messages.messages()]
        return params
