"""Amazon Bedrock's Converse API. Each event of a stream is an object whose one key names it, as boto3 presents it."""

from __future__ import annotations

from typing import Any

from blackbox.trace.content import dumps
from blackbox.trace.providers import sse
from blackbox.trace.providers.neutral import Message, Reply, ToolCall, Usage, count_at, text_of
from blackbox.trace.text import as_text

_BLOCKS = {"toolUse", "toolResult", "reasoningContent", "cachePoint", "image", "document", "video"}


def has_own_blocks(raw: dict[str, Any]) -> bool:
    """Say whether a message has more than text, in blocks that are named by their key and not by a `type`."""
    content = raw.get("content")
    blocks = content if isinstance(content, list) else []
    return any(isinstance(block, dict) and "type" not in block and block.keys() & _BLOCKS for block in blocks)


def _text(blocks: list[Any]) -> str:
    words = []
    for block in blocks:
        if "text" in block:
            words.append(block["text"])
        elif "json" in block:
            words.append(as_text(block["json"]))
        else:
            words += [f"[{kind}]" for kind in ("image", "document", "video") if kind in block]
    return "\n".join(words)


def _calls(blocks: list[Any]) -> list[ToolCall]:
    uses = [block["toolUse"] for block in blocks if "toolUse" in block]
    return [ToolCall.parse(use.get("name"), use.get("input"), use.get("toolUseId")) for use in uses]


def messages(raw: dict[str, Any]) -> list[Message]:
    blocks = raw["content"]
    results = [block["toolResult"] for block in blocks if "toolResult" in block]
    found = [Message("tool", _text(one.get("content") or []), call_id=str(one.get("toolUseId"))) for one in results]
    rest = Message(str(raw["role"]), _text(blocks), _calls(blocks))
    if rest.text or rest.tool_calls:
        found.append(rest)
    return found


def from_chat(given: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the parameters for a conversation in which a message's content may be plain text."""
    params: dict[str, Any] = {"messages": []}
    for message in given:
        content = message.get("content")
        if message.get("role") == "system":
            params.setdefault("system", []).append({"text": text_of(content)})
        elif isinstance(content, str):
            params["messages"].append(message | {"content": [{"text": content}]})
        else:
            params["messages"].append(message)
    return params


def assemble(events: list[Any]) -> dict[str, Any]:
    body: dict[str, Any] = {}
    blocks: dict[int, dict[str, Any]] = {}
    for event in events:
        if start := event.get("contentBlockStart"):
            blocks[start["contentBlockIndex"]] = {kind: dict(fields) for kind, fields in start["start"].items()}
        elif change := event.get("contentBlockDelta"):
            _add_delta(blocks.setdefault(change["contentBlockIndex"], {}), change["delta"])
        elif "error" in event:
            body["error"] = event["error"]
        else:
            body |= event.get("messageStop") or event.get("metadata") or {}
    return body | {"output": {"message": {"role": "assistant", "content": list(blocks.values())}}}


def _add_delta(block: dict[str, Any], delta: dict[str, Any]) -> None:
    if "toolUse" in delta:
        block, delta = block.setdefault("toolUse", {}), delta["toolUse"]
    elif "reasoningContent" in delta:
        block, delta = block.setdefault("reasoningContent", {}), delta["reasoningContent"]
        if "redactedContent" not in delta:
            block = block.setdefault("reasoningText", {})
    for key, piece in delta.items():
        if isinstance(piece, str):
            block[key] = block.get(key, "") + piece


def read(body: dict[str, Any]) -> Reply:
    if "output" not in body:
        return Reply(error=body.get("message"))
    blocks = body["output"]["message"]["content"]
    reply = Reply("".join(block.get("text", "") for block in blocks), _calls(blocks))
    reply.truncated = body.get("stopReason") == "max_tokens"
    if usage := body.get("usage"):
        # `inputTokens` leaves out what was read from or written to the cache.
        cached, written = count_at(usage, "cacheReadInputTokens"), count_at(usage, "cacheWriteInputTokens")
        fresh = count_at(usage, "inputTokens")
        reply.usage = Usage(fresh + cached + written, count_at(usage, "outputTokens"), cached, written)
    return reply


def write(reply: Reply, like: dict[str, Any]) -> dict[str, Any]:
    recorded = like["output"]["message"]["content"] if "output" in like else []
    blocks = [block for block in recorded if "reasoningContent" in block]
    if reply.text or not reply.tool_calls:
        blocks.append({"text": reply.text})
    blocks += [{"toolUse": {"toolUseId": c.id, "name": c.name, "input": c.arguments}} for c in reply.tool_calls]
    return {
        "output": {"message": {"role": "assistant", "content": blocks}},
        "stopReason": "tool_use" if reply.tool_calls else "end_turn",
        "usage": {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0},
        "metrics": {"latencyMs": 0},
    }


def stream(body: dict[str, Any], params: dict[str, Any]) -> str:
    events: list[dict[str, Any]] = [{"messageStart": {"role": "assistant"}}]
    for index, block in enumerate(body["output"]["message"]["content"]):
        at, deltas = {"contentBlockIndex": index}, [block]
        if use := block.get("toolUse"):
            start = {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}}
            events.append({"contentBlockStart": at | {"start": start}})
            deltas = [{"toolUse": {"input": dumps(use["input"]).decode()}}]
        elif reasoning := block.get("reasoningContent"):
            deltas = [
                {"reasoningContent": {key: part}} for key, part in reasoning.get("reasoningText", reasoning).items()
            ]
        events += [{"contentBlockDelta": at | {"delta": delta}} for delta in deltas]
        events.append({"contentBlockStop": at})
    events.append({"messageStop": {"stopReason": body["stopReason"]}})
    events.append({"metadata": {"usage": body["usage"], "metrics": body["metrics"]}})
    return "".join(sse.event(event, named=False) for event in events)
