"""All that is known of one trace. Its spans may come in any order, more than once, and days apart."""

from __future__ import annotations

import hashlib
import itertools
import operator
from collections import Counter
from typing import Any

import msgspec

from blackbox.store.bulk_hints import hints_in_bulk
from blackbox.store.redaction import Redactor
from blackbox.trace.content import digest, dumps, loads, parse_if_json
from blackbox_importers.nodes import Node

_DOCUMENTS = ("reply", "tools", "params", "input", "output", "exact")
_TEXTS = ("name", "error", "label", "session", "title")
_documents_of = operator.attrgetter(*_DOCUMENTS)
_texts_of = operator.attrgetter(*_TEXTS)
# Containers round times differently. Further apart than this, one id stands for two spans.
_SAME_START_MICROSECONDS = 2000
# How many of the latest spans with one id a new one is compared with.
_MAX_NAMESAKES = 8
_ASSISTANT = b'{"role":"assistant"'


class TraceSpans(msgspec.Struct, omit_defaults=True):
    """A trace's spans, log records and scores. The names of the fields are part of the store's format."""

    format: str = "otel"
    nodes: list[Node] = []
    # What log records say of the span with the same id.
    logged: list[Node] = msgspec.field(default_factory=list, name="said")
    # By name: its rank, and its value as JSON.
    scores: dict[str, tuple[bool, int, bytes]] = {}

    @classmethod
    def unpack(cls, data: bytes) -> TraceSpans:
        return _decode(data)

    def pack(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @property
    def start(self) -> int:
        return min((node.start for node in self.nodes if node.start), default=0)

    @property
    def session(self) -> str:
        return next((node.session for node in self.nodes if node.session), "")

    def absorb(self, newer: TraceSpans) -> None:
        """Take in what has arrived of the same trace."""
        self._add_spans(newer.nodes)
        for name, score in newer.scores.items():
            self.add_score(name, score)
        self._add_log_records(newer.logged)

    def _add_spans(self, newer: list[Node]) -> None:
        """Add spans. One that is known already is replaced if it has changed, unless it has lost content."""
        if not self.nodes and len({node.id for node in newer}) == len(newer):
            self.nodes = newer
            return
        places: dict[str, list[int]] = {}
        nodes: list[Node] = []
        for node in (*self.nodes, *newer):
            namesakes = places.setdefault(node.id, [])
            at = next((at for at in namesakes[-_MAX_NAMESAKES:] if _same_start(nodes[at], node)), None)
            if at is None:
                namesakes.append(len(nodes))
                nodes.append(node)
            elif _has_changed(nodes[at], node) and _fullness(node) >= _fullness(nodes[at]):
                nodes[at] = node
        self.nodes = nodes

    def _add_log_records(self, newer: list[Node]) -> None:
        if not (self.logged and newer):
            self.logged = self.logged or newer
            return
        # A request may well hold the same message twice, so only as many copies as are known already are repeats.
        known = Counter(map(_hash_without_times, self.logged))
        for part in newer:
            key = _hash_without_times(part)
            if known[key]:
                known[key] -= 1
            else:
                self.logged.append(part)

    def add_score(self, name: str, score: tuple[bool, int, bytes]) -> None:
        """Keep the score, unless one of the same name has a higher rank."""
        if score[:2] >= self.scores.get(name, score)[:2]:
            self.scores[name] = score

    def redact(self, redactor: Redactor) -> None:
        """Take the secrets out of every span and log record, in place."""
        nodes = [*self.nodes, *self.logged]
        texts = list(filter(None, dict.fromkeys(itertools.chain.from_iterable(map(_texts_of, nodes)))))
        texts_document = dumps(texts)
        every: list[bytes | None] = []
        for node in nodes:
            every += node.messages or ()
            every += _documents_of(node)
        documents = filter(None, dict.fromkeys(every))
        changed = redactor.redact_all([*documents, texts_document], hints_in_bulk)
        if not changed:
            return
        changed_texts = dict(zip(texts, loads(changed.get(texts_document, texts_document)), strict=True))
        for node in nodes:
            if node.messages:
                node.messages = [changed.get(data, data) for data in node.messages]
            for field in _DOCUMENTS:
                setattr(node, field, changed.get(getattr(node, field), getattr(node, field)))
            for field in _TEXTS:
                setattr(node, field, changed_texts.get(getattr(node, field), getattr(node, field)))

    def spans(self) -> list[Node]:
        """Return the spans, with what their log records say filled in."""
        if not self.logged:
            return self.nodes
        parts: dict[str, list[Node]] = {}
        for part in self.logged:
            parts.setdefault(part.id, []).append(part)
        ordered = {span: sorted(_one_copy(given), key=lambda part: part.start or 0) for span, given in parts.items()}
        return [_with_log_records(node, ordered[node.id]) if node.id in parts else node for node in self.nodes]

    def joints(self) -> list[tuple[bytes, bool]]:
        """Return hashes of the conversations that the trace was handed (true) and that it leaves off (false).

        One that it both leaves off and carries on is inside the trace, and is no joint.
        """
        opens, closes = set(), set()
        for node in self.spans():
            if node.kind == "model" and node.messages:
                turns = [at for at, message in enumerate(node.messages) if message.startswith(_ASSISTANT)]
                if turns:
                    opens.add(_joint(node.messages[: turns[-1]], node.messages[turns[-1]]))
                if node.reply:
                    closes.add(_joint(node.messages, node.reply))
        return [(name, name in opens) for name in sorted(opens ^ closes) if name]


_decode = msgspec.msgpack.Decoder(TraceSpans).decode


def _joint(history: list[bytes], reply: bytes) -> bytes:
    """Hash the user's words and the last reply. An agent may change the rest between calls."""
    message = loads(reply)
    calls = [call["id"] or call["function"]["name"] for call in message.get("tool_calls", ())]
    if not (calls or message["content"]):
        return b""
    words = hashlib.sha256(dumps(calls or message["content"]))
    for earlier in history:
        if earlier.startswith(b'{"role":"user"'):
            words.update(earlier)
    return words.digest()[:16]


def _same_start(one: Node, other: Node) -> bool:
    return not (one.start and other.start) or abs(one.start - other.start) < _SAME_START_MICROSECONDS


def _without_times(node: Node) -> Node:
    """Return a copy that says only whether the span has ended."""
    return msgspec.structs.replace(node, start=None, end=node.end and 1)


def _hash_without_times(node: Node) -> bytes:
    return digest(msgspec.msgpack.encode(_without_times(node)))


def _has_changed(old: Node, new: Node) -> bool:
    """Return whether two copies of a span differ in more than their times and the order of their keys."""
    if _hash_without_times(old) == _hash_without_times(new):
        return False
    was, now = (_parse_deeply(msgspec.structs.astuple(_without_times(node))) for node in (old, new))
    return bool(was != now)


def _parse_deeply(value: Any) -> Any:
    if isinstance(value, bytes):
        value = loads(value)
    value = parse_if_json(value)
    if isinstance(value, dict):
        return {key: _parse_deeply(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_parse_deeply(item) for item in value]
    return value


def _fullness(node: Node) -> int:
    """Count the fields that are set. Damage counts against the span instead of for it."""
    return sum(map(bool, msgspec.structs.astuple(node))) - 2 * bool(node.damage) - 2 * bool(node.left_out)


def _one_copy(parts: list[Node]) -> list[Node]:
    """Return a span's log records once, if all of them were given again. One alone may be a message sent twice."""
    keys = list(map(_hash_without_times, parts))
    given = Counter(keys)
    copies = min(given.values()) if len(given) > 1 else 1
    seen: Counter[bytes] = Counter()
    kept = []
    for key, part in zip(keys, parts, strict=True):
        seen[key] += 1
        if seen[key] * copies <= given[key]:
            kept.append(part)
    return kept


def _with_log_records(node: Node, parts: list[Node]) -> Node:
    node = msgspec.structs.replace(node, kind=node.kind or "model")
    if not node.messages and any(part.messages for part in parts):
        node.messages = [message for part in parts for message in part.messages or ()]
    for part in parts:
        fill_gaps(node, part)
    return node


def fill_gaps(node: Node, other: Node) -> None:
    """Give a call what it lacks, from another account of the same call."""
    content = ("messages", "reply", "tools", "params", "truncated", "label", "key", "input", "output")
    for field in (*content, "usage", "cache_write", "answered_by", "provider"):
        if not getattr(node, field):
            setattr(node, field, getattr(other, field))
