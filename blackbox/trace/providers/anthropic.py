"""Anthropic Messages, on Anthropic's own servers, Bedrock and Vertex."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from blackbox.trace.content import dumps, parse_if_json
from blackbox.trace.providers import sse
from blackbox.trace.providers.blocks import Blocks, stop_reason
from blackbox.trace.providers.format import Format, History, text_blocks
from blackbox.trace.providers.neutral import (
    Image,
    Json,
    Message,
    Reply,
    ToolCall,
    Usage,
    count_at,
    objects,
    text_of,
    texts_at,
    without,
)
from blackbox.trace.providers.openai_usage import billed_in

_IN_PIECES = ("text", "thinking", "signature", "partial_json")
_WITH_INPUT = ("tool_use", "server_tool_use", "mcp_tool_use")
_VERSION = re.compile(r"claude-[a-z]+-(\d+)(?:[-.](\d\d?)(?!\d))?")
# From this version on, a thinking block is bound to the system prompt, the tools and the messages before it.
_BINDS_SINCE = (5, 1)


class _Blocks(Blocks):
    def text_in(self, block: Json) -> str | None:
        return block["text"] if block.get("type") == "text" else None

    def call_in(self, block: Json) -> ToolCall | None:
        if block.get("type") != "tool_use":
            return None
        return ToolCall.parse(block.get("name"), block.get("input"), block.get("id"))

    def with_text(self, block: Json | None, text: str) -> Json:
        return (block or {"type": "text"}) | {"text": text}

    def with_call(self, block: Json | None, call: ToolCall) -> Json:
        if block and block.get("name") != call.name:
            block = without(block, "toolset_name")
        return (block or {"type": "tool_use"}) | {"id": call.id, "name": call.name, "input": call.arguments}


_BLOCKS = _Blocks()


class Anthropic(Format):
    apis = ("messages",)
    system = ("system",)
    has_system_messages = False

    def assemble(self, events: list[Any]) -> Json:
        body: Json = {"stop_reason": None}
        blocks: dict[int, Json] = {}
        for event in events:
            kind = event.get("type")
            if kind == "message_start":
                body |= event["message"]
            elif kind == "content_block_start":
                blocks[event["index"]] = dict(event["content_block"])
            elif kind == "content_block_delta":
                _add_delta(blocks[event["index"]], event["delta"])
            elif kind == "message_delta":
                counts = {key: value for key, value in (event.get("usage") or {}).items() if value is not None}
                usage = (body.get("usage") or {}) | counts
                body |= without(event, "type", "delta") | event["delta"] | {"usage": usage}
            elif kind == "error":
                body["error"] = event.get("error") or event
        for block in blocks.values():
            if arguments := block.pop("partial_json", None):
                block["input"] = parse_if_json(arguments)
        return body | {"content": [*(body.get("content") or ()), *blocks.values()]}

    def read(self, body: Json) -> Reply:
        reply = _BLOCKS.read(body.get("content") or [])
        reply.truncated = body.get("stop_reason") in ("max_tokens", "model_context_window_exceeded")
        if body.get("usage"):
            reply.usage = _usage_of_call(body["usage"], str(body.get("model") or ""))
            reply.usage.is_final = body.get("stop_reason", "") is not None
        return reply

    def blank(self, model: str) -> Json:
        head = {"id": "msg_changed", "type": "message", "role": "assistant", "model": model, "content": []}
        return head | {"stop_reason": None, "stop_sequence": None, "usage": {"input_tokens": 0, "output_tokens": 0}}

    def edit(self, body: Json, reply: Reply, params: Json) -> None:
        body["content"] = _BLOCKS.edited(body["content"], reply)
        finished = ("end_turn", "stop_sequence", "pause_turn", "compaction")
        reason = stop_reason(body.get("stop_reason"), reply, for_text=finished, for_calls="tool_use")
        if reason != body.get("stop_reason"):
            body |= dict.fromkeys(body.keys() & {"stop_sequence", "stop_details"}) | {"stop_reason": reason}

    def stream(self, body: Json, params: Json) -> str:
        ending = {key: body[key] for key in ("stop_reason", "stop_sequence", "stop_details") if key in body}
        events: list[Json] = [{"type": "message_start", "message": body | dict.fromkeys(ending) | {"content": []}}]
        for index, block in enumerate(body["content"]):
            filled = [key for key in _IN_PIECES if key in block]
            deltas = [{"type": f"{key}_delta", key: block[key]} for key in filled]
            empty = block | dict.fromkeys(filled, "")
            if block.get("citations") and block["type"] == "text":
                deltas += [{"type": "citations_delta", "citation": citation} for citation in block["citations"]]
                empty["citations"] = []
            elif block["type"] in _WITH_INPUT:
                text = block["input"] if isinstance(block["input"], str) else dumps(block["input"]).decode()
                deltas, empty["input"] = [{"type": "input_json_delta", "partial_json": text}], {}
            events.append({"type": "content_block_start", "index": index, "content_block": empty})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        usage = {"output_tokens": count_at(body, "usage", "output_tokens")}
        events += [{"type": "message_delta", "delta": ending, "usage": usage}, {"type": "message_stop"}]
        return "".join(sse.event(event, named=True) for event in events)

    def is_last(self, event: Json) -> bool:
        return event.get("type") == "message_stop"

    def read_entry(self, entry: Json) -> list[Message] | None:
        blocks = objects(entry.get("content"))
        if not any(block.get("type") in ("tool_use", "tool_result") for block in blocks):
            return None
        found = [
            Message("tool", text_of(block.get("content")), call_id=str(block.get("tool_use_id") or ""))
            for block in blocks
            if block.get("type") == "tool_result"
        ]
        rest = Message(str(entry["role"]), text_of(blocks), _BLOCKS.read(blocks).tool_calls)
        if rest.text or rest.tool_calls:
            found.append(rest)
        return found

    def spell(self, messages: list[Message]) -> list[Json]:
        entries: list[Json] = []
        for index, message in enumerate(messages):
            if message.role == "tool":
                if index == 0 or messages[index - 1].role != "tool":
                    entries.append({"role": "user", "content": []})
                result = {"type": "tool_result", "tool_use_id": message.call_id, "content": message.text}
                entries[-1]["content"].append(result)
            elif message.tool_calls:
                blocks = _BLOCKS.edited([], Reply(message.text, message.tool_calls))
                entries.append({"role": "assistant", "content": blocks})
            else:
                entries.append({"role": message.role, "content": message.text})
        return entries

    def spell_parts(self, message: Json, parts: list[str | Image]) -> Json:
        blocks = []
        for given, part in zip(message["content"], parts, strict=True):
            if isinstance(part, str):
                blocks.append(given)
            elif part.is_inline:
                source = {"type": "base64", "media_type": part.media_type, "data": part.base64}
                blocks.append({"type": "image", "source": source})
            else:
                blocks.append({"type": "image", "source": {"type": "url", "url": part.url}})
        return message | {"content": blocks}

    def system_prompt(self, text: str, old: Any) -> Any:
        return text_blocks(text, old, type="text") if isinstance(old, list) else text

    def signatures(self, entry: Json) -> list[str]:
        return list(filter(None, map(_signature_of, objects(entry.get("content")))))

    def mended(self, params: Json, history: History) -> Json:
        return without_moved_thinking(params, params.get("thinking"), history, _signature_of)


def _signature_of(block: Json) -> str | None:
    if block.get("type") == "redacted_thinking":
        return block.get("data")
    return block.get("signature") if block.get("type") == "thinking" else None


def without_moved_thinking(
    params: Json, thinking: Any, history: History, signature_of: Callable[[Json], str | None]
) -> Json:
    """Leave out the thinking blocks that no longer follow what they were bound to.

    That is what the provider does under its `drop_block` beta, which gateways and clouds need not know.
    """
    if not _binds_thinking(history.model, thinking) or not isinstance(params.get("messages"), list):
        return params
    messages = []
    for index, message in enumerate(params["messages"]):
        blocks = objects(message.get("content")) if isinstance(message, dict) else []
        moved = [one for one in blocks if (signature := signature_of(one)) and history.has_moved(signature, index)]
        if not moved:
            messages.append(message)
        elif len(moved) < len(blocks):
            messages.append(message | {"content": [block for block in blocks if block not in moved]})
    return params | {"messages": messages}


def _binds_thinking(model: str, thinking: Any) -> bool:
    """Say whether the model may bind its thinking. Older ones, and other makers', may insist on getting it back."""
    version = _VERSION.search(model)
    if version and (int(version[1]), int(version[2] or 0)) >= _BINDS_SINCE:
        return True
    return isinstance(thinking, dict) and thinking.get("type") == "adaptive"


def _add_delta(block: Json, delta: Json) -> None:
    for key, piece in without(delta, "type", "estimated_tokens").items():
        if key in _IN_PIECES:
            block[key] = (block.get(key) or "") + piece
        elif key == "citation":
            block["citations"] = [*(block.get("citations") or ()), piece]
        elif piece is not None:
            block[key] = piece


def _usage_of_call(counts: Json, model: str) -> Usage:
    """Return a call's usage. The counts at the top leave out a compaction and an advisor, which `iterations` lists."""
    usage = _usage_of_sampling(counts, model)
    parts = [_usage_of_sampling(one, one.get("model") or model) for one in objects(counts.get("iterations"))]
    if parts and sum(part.input + part.output for part in parts) >= usage.input + usage.output:
        usage = Usage(model=model, parts=parts)
        for name in ("input", "output", "cached", "cache_write", "cache_write_hour"):
            setattr(usage, name, sum(getattr(part, name) for part in parts))
    for one in (usage, *usage.parts):
        one.service = texts_at(counts, "service_tier", "speed")
    usage.web_searches = count_at(counts, "server_tool_use", "web_search_requests")
    if usage.parts:
        usage.parts[-1].web_searches = usage.web_searches
    usage.billed = billed_in(counts)
    return usage


def _usage_of_sampling(counts: Json, model: str) -> Usage:
    # `input_tokens` leaves out what was read from or written to the cache.
    cached, written = count_at(counts, "cache_read_input_tokens"), count_at(counts, "cache_creation_input_tokens")
    read = count_at(counts, "input_tokens") + cached + written
    for_an_hour = count_at(counts, "cache_creation", "ephemeral_1h_input_tokens")
    return Usage(read, count_at(counts, "output_tokens"), cached, written, for_an_hour, model=model)
