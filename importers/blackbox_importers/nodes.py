"""A span as it is kept: only what steps are built from, in one form whatever its dialect."""

from __future__ import annotations

import functools
import re
from typing import Any

import msgspec

from blackbox.trace.content import MAX_DEPTH, digest, loads
from blackbox.trace.text import as_text, replace_surrogates
from blackbox_importers import dialects, messages
from blackbox_importers.dialects import events
from blackbox_importers.dialects.fields import SpanFields
from blackbox_importers.files.json_text import salvage
from blackbox_importers.files.limits import CUT
from blackbox_importers.payloads import call_id_in, parse_loosely, to_json
from blackbox_importers.spans import Log, Span, as_count, first, items_of, mapping, objects, text

CALLS = ("model", "embedding", "tool", "retrieval")
_SAMPLING = ("temperature", "top_p", "frequency_penalty", "presence_penalty")
_SAMPLING_VALUE = re.compile(r"-?\d{1,3}(\.\d+)?")
_PREFIX = re.compile(r"^(?:execute_tool|running tool:?|invoke_agent|invoke_workflow|Tool:|Function:) +")
_HOSTED_TOOLS = (
    "web_search",
    "web_fetch",
    "file_search",
    "code_interpreter",
    "code_execution",
    "image_generation",
    "mcp",
)
_SIGNS_OF_GAPS = frozenset({"related", "left_out", "trace_spans", "trace_output_tokens"})
_HIDDEN = "__REDACTED__"
# A span of no known kind is kept with its content only if it is small enough to be a tool's.
_MAX_UNKNOWN_CONTENT = 8000
_MAX_CACHED_ENTRY = 50_000
# About how much memory a node takes without its content.
_NODE_BYTES = 600
_split_json_list = msgspec.json.Decoder(list[msgspec.Raw]).decode


class Node(msgspec.Struct, omit_defaults=True):
    """A span as it is stored. Every `bytes` is JSON. The names of the fields are part of the store's format."""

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
    # `cut` by a limit on length, or `dropped` by a limit on the number of attributes, or what its request `lacks`.
    damage: str = ""
    session: str = ""
    title: str = ""
    setting: str = ""
    exact: bytes | None = None
    # What else decides a call's cost: the tokens written to the cache, the model that answered, and its provider.
    cache_write: int = 0
    answered_by: str = ""
    provider: str = ""
    cache_write_hour: int = 0
    # These are as in `SpanFields`.
    related: list[str] | None = None
    trace_spans: int = 0
    trace_output_tokens: int = 0
    left_out: list[str] | None = None


def from_span(span: Span) -> tuple[Node, list[Node]]:
    """Return the span's node, and what its events say, as log records would."""
    fields = dialects.read(span)
    kind = fields.get("kind") or ""
    node = Node(span.id, span.parent, _clean_text(span.name), span.start, span.end, kind, _error_of(span, fields))
    node.session = _clean_text(fields.get("session"))
    node.title = _clean_text(fields.get("title"))
    if "exact" in fields:
        node.exact = to_json(fields["exact"])
    if not _SIGNS_OF_GAPS.isdisjoint(fields):
        node.related = list(map(_clean_text, fields.get("related") or ())) or None
        node.left_out = list(map(_clean_text, fields.get("left_out") or ())) or None
        node.trace_spans = as_count(fields.get("trace_spans")) or 0
        node.trace_output_tokens = as_count(fields.get("trace_output_tokens")) or 0
    if kind in CALLS:
        node.setting = fields.get("setting") or ""
        node.damage = fields.get("lacks") or ""
        if span.dropped:
            node.damage = "dropped"
    if kind in ("model", "embedding"):
        fill_model_call(node, fields)
        if not node.title and not span.parent:
            node.title = _clean_text(span.service)
    else:
        _fill_other_span(node, fields)
    node.id = node.id or digest(msgspec.msgpack.encode(node)).hex()
    if not span.events and "events" not in span.attributes:
        return node, []
    listed = [(text(one.get("event.name")), one) for one in objects(parse_loosely(span.attributes.get("events")))]
    parts = [from_log(Log(span.trace, node.id, name, None, None, values)) for name, values in (*span.events, *listed)]
    return node, [part for part in parts if part]


def _fill_other_span(node: Node, fields: SpanFields) -> None:
    label = fields.get("agent") if node.kind == "agent" else fields.get("tool")
    node.label = _clean_text(label) or _PREFIX.sub("", node.name)
    for side in ("input", "output"):
        if fields.get(side) not in (None, _HIDDEN):
            data = to_json(fields.get(side))
            if node.kind in CALLS or not node.parent or len(data) < _MAX_UNKNOWN_CONTENT:
                setattr(node, side, data)
    if node.kind == "tool":
        wrapped = call_id_in(fields.get("input")) or call_id_in(fields.get("output"))
        node.key = _clean_text(fields.get("call_id") or wrapped)


def from_log(log: Log) -> Node | None:
    """Return a log record as a part of the model call whose id it has, or None if it is about something else."""
    fields = events.read(log.name, log.body, log.attributes)
    if fields is None:
        return None
    return fill_model_call(Node(log.span, start=log.time), fields)


def size(node: Node) -> int:
    """Return about how many bytes of memory a node takes."""
    return (
        _NODE_BYTES
        + sum(map(len, node.messages or ()))
        + len(node.reply or b"")
        + len(node.input or b"")
        + len(node.output or b"")
    )


def _clean_text(value: Any) -> str:
    return replace_surrogates(value) if isinstance(value, str) else ""


def _error_of(span: Span, fields: SpanFields) -> str | None:
    if span.error is None and "error" not in fields:
        return None
    for name, values in span.events:
        if name == "exception":
            kind = text(values.get("exception.type")).rpartition(".")[2]
            return _clean_text(": ".join(filter(None, (kind, text(values.get("exception.message")))))) or "Error"
    message = (span.error or text(fields.get("error"))).partition("Traceback (most recent call last)")[0]
    return _clean_text(message.strip()) or "Error"


def fill_model_call(node: Node, fields: SpanFields) -> Node:
    """Fill the node in as a model call, and return it."""
    node.kind = node.kind or "model"
    beside, defined = _fill_messages(node, fields.get("messages"))
    params = beside | mapping(parse_loosely(fields.get("params")))
    system = fields.get("system") or first(params, "system", "instructions", "system_instruction", "systemInstruction")
    if system and node.messages is not None and not any(m.startswith(b'{"role":"system"') for m in node.messages[:1]):
        node.messages[:0] = read_system(to_json(system))
    output = _salvage_if_cut(node, fields.get("reply"))
    if output is not None:
        reply, node.truncated = messages.read_reply(output)
        if reply:
            node.reply = to_json(reply)
    finish = as_text(fields.get("finish", "")).lower()
    node.truncated |= "length" in finish or "max_tokens" in finish
    if offered := fields.get("tools") or params.get("tools") or defined:
        node.tools = _read_tools(offered if isinstance(offered, str) else to_json(offered))
    node.damage = node.damage or _left_to_provider(params, offered)
    if portable := _portable_params(params):
        node.params = to_json(portable)
    node.label = _clean_text(params.get("model")) or _clean_text(fields.get("model"))
    node.key = _clean_text(fields.get("response_id"))
    node.usage = fields.get("usage")
    node.cache_write = as_count(fields.get("cache_write")) or 0
    node.answered_by = _clean_text(fields.get("answered_by"))
    node.provider = _clean_text(fields.get("provider"))
    return node


def _left_to_provider(params: dict[str, Any], offered: Any) -> str:
    """Return what a request only refers to: `history` that the provider kept, a `hosted` tool, or nothing."""
    if text(params.get("previous_response_id")).startswith("resp"):
        return "history"
    for tool in items_of(offered):
        if isinstance(tool, str) and '"parameters"' not in tool:  # so a function's definition is not parsed again
            tool = parse_loosely(tool)
        if text(mapping(tool).get("type")).startswith(_HOSTED_TOOLS):
            return "hosted"
    return ""


def _fill_messages(node: Node, request: Any) -> tuple[dict[str, Any], list[Any]]:
    """Give the node its messages. Return the parameters beside them, and the tools' definitions among them."""
    if isinstance(request, str) and request.startswith('[{"role"') and (found := _read_conversation_text(request)):
        node.messages, defined = found
        return {}, defined
    entries, beside = messages.read_request(_salvage_if_cut(node, request))
    if entries is None:
        return beside, []
    node.messages, defined = _read_conversation(list(map(to_json, entries)))
    return beside, defined


def _salvage_if_cut(node: Node, value: Any) -> Any:
    """Return the value, or what is left of JSON that a limit has cut short, in which case mark the node."""
    if value == _HIDDEN:
        return None
    if isinstance(value, str) and value.startswith(('[{"', '{"')) and not _is_json(value):
        left = salvage(value)
        if any(CUT in one and one.keys() & {"role", "messages", "contents"} for one in objects([left]) + objects(left)):
            node.damage = "cut"
            return left
    return value


def _is_json(value: str) -> bool:
    try:
        msgspec.json.decode(value, type=msgspec.Raw)
    except (msgspec.DecodeError, UnicodeError):
        return not isinstance(parse_loosely(value), str)
    return True


def _read_conversation_text(given: str) -> tuple[list[bytes], list[Any]] | None:
    """Read a JSON list of messages, or return None if it is not valid.

    A conversation is sent again at every turn, so each message is looked up by its text before it is parsed.
    """
    try:
        return _read_conversation(list(map(bytes, _split_json_list(given))))
    except (msgspec.DecodeError, UnicodeError):
        return None


def _read_conversation(entries: list[bytes]) -> tuple[list[bytes], list[Any]]:
    """Return a conversation's messages, and the tools' definitions that LangChain's exports put among them."""
    conversation: list[bytes] = []
    tools = []
    for entry in entries:
        read = _read_entry if len(entry) < _MAX_CACHED_ENTRY else _read_entry.__wrapped__
        found, tool = read(entry)
        conversation += found
        if tool:
            tools.append(tool)
    return conversation, tools


@functools.lru_cache(maxsize=1024)
def _read_entry(data: bytes) -> tuple[tuple[bytes, ...], Any]:
    """Return an entry's messages, or else the tool's definition that it is."""
    raw = loads(data)
    if len(data) > 2 * MAX_DEPTH and data.count(b"[") + data.count(b"{") > MAX_DEPTH:
        to_json(raw)  # raises if it is too deep
    if mapping(raw).get("role") == "tool" and not raw.get("tool_call_id"):
        content = mapping(parse_loosely(raw.get("content")))
        if "function" in content or content.keys() >= {"name", "input_schema"}:
            return (), content
    return tuple(map(to_json, messages.read(raw))), None


@functools.lru_cache(maxsize=64)
def read_system(data: bytes) -> tuple[bytes, ...]:
    given = loads(data)
    parts = parse_loosely(given)
    content = parts if isinstance(parts, list) else mapping(parts).get("parts") or given
    return tuple(map(to_json, messages.read({"role": "system", "content": content})))


@functools.lru_cache(maxsize=64)
def _read_tools(data: bytes | str) -> bytes | None:
    found = messages.read_tools(data if isinstance(data, str) else loads(data))
    return to_json(found) if found else None


def _portable_params(params: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters that any provider of chat completions takes."""
    kept: dict[str, Any] = {}
    if params.keys() <= {"model"}:
        return kept
    for name in _SAMPLING:
        if type(value := params.get(name)) in (int, float) or _SAMPLING_VALUE.fullmatch(text(value)):
            kept[name] = float(value or 0)
    for name in ("max_tokens", "max_completion_tokens"):
        if most := as_count(params.get(name)):
            kept[name] = most
    if isinstance(form := parse_loosely(params.get("response_format")), dict) and "type" in form:
        kept["response_format"] = form
    if stop := [word for word in items_of(first(params, "stop", "stop_sequences")) if isinstance(word, str)]:
        kept["stop"] = stop
    if params.get("tool_choice") == "required":
        kept["tool_choice"] = "required"
    return kept
