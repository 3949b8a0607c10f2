"""A span as it is kept: only what steps are built from, in one form whatever its dialect."""

from __future__ import annotations

import functools
import re
from typing import Any

import msgspec

from blackbox.trace.content import digest, loads
from blackbox.trace.text import as_text
from blackbox_importers import dialects, messages
from blackbox_importers.dialects import events
from blackbox_importers.dialects.reading import Reading
from blackbox_importers.files.limits import CUT
from blackbox_importers.files.texts import salvaged
from blackbox_importers.payloads import call_id_in, opened, packed
from blackbox_importers.spans import Log, Span, first, mapping, objects, text, whole

CALLS = ("model", "embedding", "tool", "retrieval")
_SAMPLING = ("temperature", "top_p", "frequency_penalty", "presence_penalty")
_PREFIX = re.compile(r"^(?:execute_tool|running tool:?|invoke_agent|invoke_workflow|Tool:|Function:) +")
_HIDDEN = "__REDACTED__"
# A span of no known kind is kept with its content only if it is small enough to be a tool's.
_SMALL = 8000
_entries = msgspec.json.Decoder(list[msgspec.Raw]).decode


class Node(msgspec.Struct, omit_defaults=True):
    """Every `bytes` is JSON. The names of the fields are part of the store's format."""

    id: str
    parent: str = ""
    name: str = ""
    start: int | None = None
    end: int | None = None
    kind: str = ""
    error: str | None = None
    # The name of its model, tool or agent.
    label: str = ""
    # A model's id for its response, or the id of a tool's call.
    key: str = ""
    messages: list[bytes] | None = None
    reply: bytes | None = None
    tools: bytes | None = None
    params: bytes | None = None
    usage: tuple[int, int, int] | None = None
    truncated: bool = False
    input: bytes | None = None
    output: bytes | None = None
    # `cut` by a limit on length, or `dropped` by a limit on the number of attributes.
    damage: str = ""
    session: str = ""
    title: str = ""
    setting: str = ""
    exact: bytes | None = None


def from_span(span: Span) -> tuple[Node, list[Node]]:
    """The span, and what its events say, as log records would."""
    reading = dialects.read(span)
    kind = reading.get("kind") or ""
    node = Node(span.id, span.parent, _clean(span.name), span.start, span.end, kind, _error(span, reading))
    node.session, node.title = _clean(reading.get("session")), _clean(reading.get("title"))
    if "exact" in reading:
        node.exact = packed(reading["exact"])
    if kind in CALLS:
        node.setting, node.damage = reading.get("setting") or "", "dropped" * span.dropped
    if kind in ("model", "embedding"):
        call_node(node, reading)
        node.title = node.title or (_clean(span.service) if not span.parent else "")
    else:
        node.label = _clean(reading.get("agent" if kind == "agent" else "tool")) or _PREFIX.sub("", node.name)
        for side in ("input", "output"):
            data = None if reading.get(side) in (None, _HIDDEN) else packed(reading.get(side))
            if data and (kind in CALLS or not span.parent or len(data) < _SMALL):
                setattr(node, side, data)
        if kind == "tool":
            wrapped = call_id_in(reading.get("input")) or call_id_in(reading.get("output"))
            node.key = _clean(reading.get("call_id") or wrapped)
    node.id = node.id or digest(msgspec.msgpack.encode(node)).hex()
    listed = [(text(one.get("event.name")), one) for one in objects(opened(span.attributes.get("events")))]
    logs = (Log(span.trace, node.id, name, None, None, values) for name, values in (*span.events, *listed))
    return node, [said for log in logs if (said := from_log(log))]


def from_log(log: Log) -> Node | None:
    """Part of the model call whose id it has."""
    reading = events.read(log.name, log.body, log.attributes)
    if reading is None:
        return None
    return call_node(Node(log.span, start=log.time), reading)


def size(node: Node) -> int:
    """About how much memory it takes."""
    return (
        600
        + sum(map(len, node.messages or ()))
        + len(node.reply or b"")
        + len(node.input or b"")
        + len(node.output or b"")
    )


def _clean(value: Any) -> str:
    return value.encode(errors="replace").decode() if isinstance(value, str) else ""


def _error(span: Span, reading: Reading) -> str | None:
    if span.error is None and "error" not in reading:
        return None
    for name, values in span.events:
        if name == "exception":
            kind = text(values.get("exception.type")).rpartition(".")[2]
            return _clean(": ".join(filter(None, (kind, text(values.get("exception.message")))))) or "Error"
    told = (span.error or text(reading.get("error"))).partition("Traceback (most recent call last)")[0]
    return _clean(told.strip()) or "Error"


def call_node(node: Node, reading: Reading) -> Node:
    """Fill the node in as a model call."""
    node.kind = node.kind or "model"
    params = mapping(opened(reading.get("params")))
    given, said = (_whole(node, reading.get(side)) for side in ("messages", "reply"))
    beside: dict[str, Any] = {}
    defined: list[Any] = []
    if isinstance(given, str) and given.startswith('[{"role"') and (quick := _quickly(given)):
        node.messages, defined = quick
    elif given is not None:
        entries, beside = messages.request(given)
        if entries is not None:
            node.messages, defined = _conversation(list(map(packed, entries)))
    params = beside | params
    system = reading.get("system") or first(params, "system", "instructions", "system_instruction", "systemInstruction")
    if system and node.messages is not None and not any(m.startswith(b'{"role":"system"') for m in node.messages[:1]):
        node.messages[:0] = _system(packed(system))
    if said is not None:
        reply, node.truncated = messages.reply(said)
        node.reply = packed(reply) if reply else None
    node.truncated |= any(reason in as_text(reading.get("finish", "")).lower() for reason in ("length", "max_tokens"))
    if offered := reading.get("tools") or params.get("tools") or defined:
        node.tools = _tools(offered if isinstance(offered, str) else packed(offered))
    node.params = packed(kept) if (kept := _params(params)) else None
    node.label = _clean(params.get("model")) or _clean(reading.get("model"))
    node.key, node.usage = _clean(reading.get("response_id")), reading.get("usage")
    return node


def _whole(node: Node, value: Any) -> Any:
    """What is left of JSON that a limit has cut short."""
    if value == _HIDDEN:
        return None
    if isinstance(value, str) and value.startswith(('[{"', '{"')) and not _is_json(value):
        left = salvaged(value)
        if any(CUT in one and one.keys() & {"role", "messages", "contents"} for one in objects([left]) + objects(left)):
            node.damage = "cut"
            return left
    return value


def _is_json(value: str) -> bool:
    try:
        msgspec.json.decode(value, type=msgspec.Raw)
    except (msgspec.DecodeError, UnicodeError):
        return not isinstance(opened(value), str)
    return True


def _quickly(given: str) -> tuple[list[bytes], list[Any]] | None:
    """A conversation is sent again at every turn, so each message is looked up by its text before it is parsed."""
    try:
        return _conversation(list(map(bytes, _entries(given))))
    except (msgspec.DecodeError, UnicodeError):
        return None


def _conversation(entries: list[bytes]) -> tuple[list[bytes], list[Any]]:
    """Its messages, and the tools' definitions that LangChain's exports put among them."""
    read = [_entry(entry) if len(entry) < 50_000 else _entry.__wrapped__(entry) for entry in entries]
    return [message for found, _ in read for message in found], [tool for _, tool in read if tool]


@functools.lru_cache(maxsize=1024)
def _entry(data: bytes) -> tuple[tuple[bytes, ...], Any]:
    raw = loads(data)
    if data.count(b"[") + data.count(b"{") > 100:
        packed(raw)
    if mapping(raw).get("role") == "tool" and not raw.get("tool_call_id"):
        content = mapping(opened(raw.get("content")))
        if "function" in content or content.keys() >= {"name", "input_schema"}:
            return (), content
    return tuple(map(packed, messages.read(raw))), None


@functools.lru_cache(maxsize=64)
def _system(data: bytes) -> tuple[bytes, ...]:
    given = loads(data)
    parts = opened(given)
    content = mapping(parts).get("parts") or (parts if isinstance(parts, list) else given)
    return tuple(map(packed, messages.read({"role": "system", "content": content})))


@functools.lru_cache(maxsize=64)
def _tools(data: bytes | str) -> bytes | None:
    found = messages.tools(data if isinstance(data, str) else loads(data))
    return packed(found) if found else None


def _params(params: dict[str, Any]) -> dict[str, Any]:
    """Those that any provider of chat completions takes."""
    kept: dict[str, Any] = {}
    for name in _SAMPLING:
        if type(value := params.get(name)) in (int, float) or re.fullmatch(r"-?\d{1,3}(\.\d+)?", text(value)):
            kept[name] = float(value or 0)
    for name in ("max_tokens", "max_completion_tokens"):
        if most := whole(params.get(name)):
            kept[name] = most
    if isinstance(form := opened(params.get("response_format")), dict) and "type" in form:
        kept["response_format"] = form
    if stop := [word for word in _listed(first(params, "stop", "stop_sequences")) if isinstance(word, str)]:
        kept["stop"] = stop
    return kept | ({"tool_choice": "required"} if params.get("tool_choice") == "required" else {})


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
