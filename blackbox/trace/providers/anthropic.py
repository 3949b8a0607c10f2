"""Anthropic Messages."""

from __future__ import annotations

from typing import Any

from blackbox.trace.content import dumps
from blackbox.trace.providers import sse
from blackbox.trace.providers.neutral import Message, Reply, ToolCall, Usage, count_at, text_of


def has_tool_blocks(raw: dict[str, Any]) -> bool:
    content = raw.get("content")
    return isinstance(content, list) and any(
        isinstance(block, dict) and block.get("type") in ("tool_use", "tool_result") for block in content
    )


def _calls(blocks: list[Any]) -> list[ToolCall]:
    return [ToolCall.parse(b.get("name"), b.get("input"), b.get("id")) for b in blocks if b.get("type") == "tool_use"]


def messages(raw: dict[str, Any]) -> list[Message]:
    blocks = raw["content"]
    found = [
        Message("tool", text_of(block.get("content")), call_id=str(block.get("tool_use_id") or ""))
        for block in blocks
        if block.get("type") == "tool_result"
    ]
    rest = Message(str(raw["role"]), text_of(blocks), _calls(blocks))
    if rest.text or rest.tool_calls:
        found.append(rest)
    return found


def assemble(events: list[Any]) -> dict[str, Any]:
    body: dict[str, Any] = {}
    blocks: dict[int, dict[str, Any]] = {}
    for event in events:
        kind = event.get("type")
        if kind == "message_start":
            body |= event["message"]
        elif kind == "content_block_start":
            blocks[event["index"]] = dict(event["content_block"])
        elif kind == "content_block_delta":
            block = blocks[event["index"]]
            for key in ("text", "thinking", "signature", "partial_json"):
                if key in event["delta"]:
                    block[key] = (block.get(key) or "") + event["delta"][key]
        elif kind == "message_delta":
            counts = {key: value for key, value in (event.get("usage") or {}).items() if value is not None}
            body |= event["delta"] | {"usage": (body.get("usage") or {}) | counts}
        elif kind == "error":
            body["error"] = event["error"]
    for block in blocks.values():
        if arguments := block.pop("partial_json", None):
            block["input"] = arguments
    return body | {"content": list(blocks.values())}


def read(body: dict[str, Any]) -> Reply:
    blocks = body.get("content") or []
    reply = Reply("".join(b["text"] for b in blocks if b.get("type") == "text"), _calls(blocks))
    reply.truncated = body.get("stop_reason") == "max_tokens"
    if usage := body.get("usage"):
        # Anthropic's `input_tokens` leaves out what was read from or written to the cache.
        cached = count_at(usage, "cache_read_input_tokens")
        written = count_at(usage, "cache_creation_input_tokens")
        fresh = count_at(usage, "input_tokens")
        reply.usage = Usage(fresh + cached + written, count_at(usage, "output_tokens"), cached, written)
    return reply


def write(reply: Reply, like: dict[str, Any]) -> dict[str, Any]:
    blocks = [b for b in like.get("content") or [] if b.get("type") in ("thinking", "redacted_thinking")]
    if reply.text or not reply.tool_calls:
        blocks.append({"type": "text", "text": reply.text})
    blocks += [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in reply.tool_calls]
    return {
        "id": like.get("id", "msg_changed"),
        "type": "message",
        "role": "assistant",
        "model": like["model"],
        "content": blocks,
        "stop_reason": "tool_use" if reply.tool_calls else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 0, "output_tokens": 0},
    }


def stream(body: dict[str, Any], params: dict[str, Any]) -> str:
    events: list[dict[str, Any]] = [{"type": "message_start", "message": body | {"content": [], "stop_reason": None}}]
    for index, block in enumerate(body["content"]):
        filled = [key for key in ("text", "thinking", "signature") if key in block]
        deltas = [{"type": f"{key}_delta", key: block[key]} for key in filled]
        empty = block | dict.fromkeys(filled, "")
        if block["type"] == "tool_use":
            deltas = [{"type": "input_json_delta", "partial_json": dumps(block["input"]).decode()}]
            empty["input"] = {}
        events.append({"type": "content_block_start", "index": index, "content_block": empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    stop = {"stop_reason": body["stop_reason"], "stop_sequence": None}
    events += [{"type": "message_delta", "delta": stop, "usage": {"output_tokens": 0}}, {"type": "message_stop"}]
    return "".join(sse.event(event, named=True) for event in events)
