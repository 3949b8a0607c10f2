"""All that is known of one trace. Its spans may come in any order, more than once, and days apart."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from blackbox.store.redaction import Redactor
from blackbox.trace.content import digest, dumps, loads, parsed
from blackbox_importers.nodes import Node

_DOCUMENTS = ("reply", "tools", "params", "input", "output", "exact")
_TEXTS = ("name", "error", "label", "session", "title")
# Containers round times differently. Further apart than this, one id stands for two spans.
_SAME_START = 2000


class Source(msgspec.Struct, omit_defaults=True):
    format: str = "otel"
    nodes: list[Node] = []
    # What log records say of the span with the same id.
    said: list[Node] = []
    # By name: its rank, and its value as JSON.
    scores: dict[str, tuple[bool, int, bytes]] = {}

    @classmethod
    def unpack(cls, data: bytes) -> Source:
        return _decode(data)

    def pack(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @property
    def start(self) -> int:
        return min((node.start for node in self.nodes if node.start), default=0)

    @property
    def session(self) -> str:
        return next((node.session for node in self.nodes if node.session), "")

    def absorb(self, newer: Source) -> None:
        """Take in spans. One that is known already is replaced if it has changed, unless it has lost content."""
        places: dict[str, list[int]] = {}
        nodes: list[Node] = []
        for node in (*self.nodes, *newer.nodes):
            namesakes = places.setdefault(node.id, [])
            at = next((at for at in namesakes[-8:] if _same_start(nodes[at], node)), None)
            if at is None:
                namesakes.append(len(nodes))
                nodes.append(node)
            elif _has_changed(nodes[at], node) and _fullness(node) >= _fullness(nodes[at]):
                nodes[at] = node
        self.nodes = nodes
        for name, score in newer.scores.items():
            self.score(name, score)
        if self.said and newer.said:
            # A request may well hold the same message twice, so only as many copies as are known already are repeats.
            known = Counter(map(_timeless, self.said))
            for part in newer.said:
                known[key := _timeless(part)] -= 1
                if known[key] < 0:
                    self.said.append(part)
        else:
            self.said = self.said or newer.said

    def score(self, name: str, score: tuple[bool, int, bytes]) -> None:
        if score[:2] >= self.scores.get(name, score)[:2]:
            self.scores[name] = score

    def redact(self, redactor: Redactor) -> None:
        nodes = [*self.nodes, *self.said]
        texts = list({text: None for node in nodes for field in _TEXTS if (text := getattr(node, field))})
        documents = {data: None for node in nodes for data in _documents(node)}
        changed = redactor.redact_all([*documents, listed := dumps(texts)])
        hidden = dict(zip(texts, loads(changed[listed]), strict=True)) if listed in changed else {}
        for node in nodes if changed else ():
            node.messages = node.messages and [changed.get(data, data) for data in node.messages]
            for field in _DOCUMENTS:
                setattr(node, field, changed.get(getattr(node, field), getattr(node, field)))
            for field in _TEXTS:
                setattr(node, field, hidden.get(getattr(node, field), getattr(node, field)))

    def spans(self) -> list[Node]:
        """With what their log records say filled in."""
        if not self.said:
            return self.nodes
        parts: dict[str, list[Node]] = {}
        for part in sorted(self.said, key=lambda part: part.start or 0):
            parts.setdefault(part.id, []).append(part)
        return [_told(node, parts[node.id]) if node.id in parts else node for node in self.nodes]

    def joints(self) -> list[tuple[bytes, bool]]:
        """The conversations that the trace was handed (true), and those that it leaves off (false)."""
        opens, closes = set(), set()
        for node in self.spans():
            if node.kind == "model" and node.messages:
                turns = [at for at, message in enumerate(node.messages) if message.startswith(_ASSISTANT)]
                if turns:
                    opens.add(_joint(node.messages[: turns[-1]], node.messages[turns[-1]]))
                if node.reply:
                    closes.add(_joint(node.messages, node.reply))
        return [(name, name in opens) for name in sorted(opens ^ closes) if name]


_decode = msgspec.msgpack.Decoder(Source).decode
_ASSISTANT = b'{"role":"assistant"'


def _joint(history: list[bytes], reply: bytes) -> bytes:
    """The user's words and the last reply. An agent may change the rest between calls."""
    said = loads(reply)
    calls = [call["id"] or call["function"]["name"] for call in said.get("tool_calls", ())]
    if not (calls or said["content"]):
        return b""
    words = hashlib.sha256(dumps(calls or said["content"]))
    for message in history:
        if message.startswith(b'{"role":"user"'):
            words.update(message)
    return words.digest()[:16]


def _documents(node: Node) -> Iterator[bytes]:
    yield from node.messages or ()
    yield from filter(None, (node.reply, node.tools, node.params, node.input, node.output, node.exact))


def _same_start(one: Node, other: Node) -> bool:
    return not (one.start and other.start) or abs(one.start - other.start) < _SAME_START


def _timeless(node: Node) -> bytes:
    return digest(msgspec.msgpack.encode(msgspec.structs.replace(node, start=None, end=node.end and 1)))


def _has_changed(old: Node, new: Node) -> bool:
    """In more than its times and the order of its keys."""

    def opened(value: Any) -> Any:
        value = parsed(loads(value) if isinstance(value, bytes) else value)
        if isinstance(value, dict):
            return {key: opened(item) for key, item in value.items()}
        return list(map(opened, value)) if isinstance(value, list | tuple) else value

    if _timeless(old) == _timeless(new):
        return False
    was, now = (
        msgspec.structs.astuple(msgspec.structs.replace(one, start=None, end=one.end and 1)) for one in (old, new)
    )
    return bool(opened(was) != opened(now))


def _fullness(node: Node) -> int:
    return sum(map(bool, msgspec.structs.astuple(node))) - 2 * bool(node.damage)


def _told(node: Node, parts: list[Node]) -> Node:
    node = msgspec.structs.replace(node, kind=node.kind or "model")
    if not node.messages and any(part.messages for part in parts):
        node.messages = [message for part in parts for message in part.messages or ()]
    for part in parts:
        fill(node, part)
    return node


def fill(node: Node, other: Node) -> None:
    """Give a call what it lacks, from another account of the same call."""
    for field in ("messages", "reply", "tools", "params", "usage", "truncated", "label", "key", "input", "output"):
        if not getattr(node, field):
            setattr(node, field, getattr(other, field))
