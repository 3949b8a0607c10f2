"""Amazon Bedrock's Converse API. Each event of a stream is an object whose one key names it, as boto3 presents it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from blackbox.trace.content import dumps, parse_if_json
from blackbox.trace.providers import sse
from blackbox.trace.providers.anthropic import without_moved_thinking
from blackbox.trace.providers.blocks import Blocks, stop_reason
from blackbox.trace.providers.format import Format, History, text_blocks
from blackbox.trace.providers.neutral import Image, Json, Message, Reply, ToolCall, Usage, count_at, objects, without
from blackbox.trace.text import as_text

_OWN_BLOCKS = {"toolUse", "toolResult", "reasoningContent", "cachePoint", "image", "document", "video"}
# The fields of a body that a stream sends when the message stops. The others come after that, as metadata.
_AT_STOP = ("stopReason", "additionalModelResponseFields")


class _Blocks(Blocks):
    def text_in(self, block: Json) -> str | None:
        if cited := block.get("citationsContent"):
            return "".join(part.get("text", "") for part in cited.get("content") or [])
        return block.get("text")

    def call_in(self, block: Json) -> ToolCall | None:
        use = block.get("toolUse")
        if not use or use.get("type") == "server_tool_use":
            return None
        return ToolCall.parse(use.get("name"), use.get("input"), use.get("toolUseId"))

    def with_text(self, block: Json | None, text: str) -> Json:
        if block and "citationsContent" in block:
            return block | {"citationsContent": block["citationsContent"] | {"content": [{"text": text}]}}
        return (block or {}) | {"text": text}

    def with_call(self, block: Json | None, call: ToolCall) -> Json:
        use = (block or {}).get("toolUse", {}) | {"toolUseId": call.id, "name": call.name, "input": call.arguments}
        return (block or {}) | {"toolUse": use}


_BLOCKS = _Blocks()


class Converse(Format):
    apis = ("converse", "converse-stream")
    system = ("system",)
    has_system_messages = False

    def assemble(self, events: list[Any]) -> Json:
        body: Json = {}
        blocks: dict[int, Json] = {}
        for event in events:
            if start := event.get("contentBlockStart"):
                blocks[start["contentBlockIndex"]] = dict(start["start"])
            elif change := event.get("contentBlockDelta"):
                _add_delta(blocks.setdefault(change["contentBlockIndex"], {}), change["delta"])
            elif "error" in event:
                body["error"] = event["error"]
            else:
                body |= without(event.get("messageStop") or event.get("metadata") or {}, "p")  # `p` is padding
        content = [_finished(block) for block in blocks.values()]
        return body | {"output": {"message": {"role": "assistant", "content": content}}}

    def read(self, body: Json) -> Reply:
        if "output" not in body:
            return Reply(error=body.get("message") or body.get("Message"))
        reply = _BLOCKS.read(body["output"]["message"]["content"])
        reply.truncated = body.get("stopReason") in ("max_tokens", "model_context_window_exceeded")
        if counts := body.get("usage"):
            reply.usage = _usage_in(counts)
            if tier := (body.get("serviceTier") or {}).get("type"):
                reply.usage.service["service_tier"] = tier
        return reply

    def blank(self, model: str) -> Json:
        usage = {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}
        return {
            "output": {"message": {"role": "assistant", "content": []}},
            "usage": usage,
            "metrics": {"latencyMs": 0},
        }

    def edit(self, body: Json, reply: Reply, params: Json) -> None:
        message = body["output"]["message"]
        message["content"] = _BLOCKS.edited(message["content"], reply)
        finished = ("end_turn", "stop_sequence")
        body["stopReason"] = stop_reason(body.get("stopReason"), reply, for_text=finished, for_calls="tool_use")

    def stream(self, body: Json, params: Json) -> str:
        events: list[Json] = [{"messageStart": {"role": "assistant"}}]
        for index, block in enumerate(body["output"]["message"]["content"]):
            at = {"contentBlockIndex": index}
            start, deltas = _pieces_of(block)
            if start:
                events.append({"contentBlockStart": at | {"start": start}})
            events += [{"contentBlockDelta": at | {"delta": delta}} for delta in deltas]
            events.append({"contentBlockStop": at})
        events.append({"messageStop": {name: body[name] for name in _AT_STOP if name in body}})
        events.append({"metadata": without(body, "output", *_AT_STOP)})
        return "".join(sse.event(event, named=False) for event in events)

    def read_entry(self, entry: Json) -> list[Message] | None:
        blocks = objects(entry.get("content"))
        if not any("type" not in block and block.keys() & _OWN_BLOCKS for block in blocks):
            return None
        results = [block["toolResult"] for block in blocks if "toolResult" in block]
        found = [Message("tool", _text(one.get("content") or []), call_id=str(one.get("toolUseId"))) for one in results]
        rest = Message(str(entry["role"]), _text(blocks), _BLOCKS.read(blocks).tool_calls)
        if rest.text or rest.tool_calls:
            found.append(rest)
        return found

    def spell(self, messages: list[Message]) -> list[Json]:
        entries: list[Json] = []
        for message in messages:
            if message.role == "tool":
                result = {"toolUseId": message.call_id, "content": [{"text": message.text}]}
                entries.append({"role": "user", "content": [{"toolResult": result}]})
            else:
                blocks = _BLOCKS.edited([], Reply(message.text, message.tool_calls))
                entries.append({"role": message.role, "content": blocks})
        return _taking_turns(entries)

    def spell_parts(self, message: Json, parts: list[str | Image]) -> Json:
        blocks: list[Json] = []
        for part in parts:
            if isinstance(part, str):
                blocks.append({"text": part})
            else:
                source = {"bytes": part.base64}
                blocks.append({"image": {"format": part.media_type.removeprefix("image/"), "source": source}})
        return {"role": message["role"], "content": blocks}

    def is_plain(self, entry: Json) -> bool:
        return super().is_plain(entry) or not isinstance(entry.get("content"), list)

    def tools(self, params: Json) -> Iterator[tuple[Json, Any]]:
        config = params.get("toolConfig")
        for entry in objects(config.get("tools")) if isinstance(config, dict) else ():
            if tool := entry.get("toolSpec"):
                yield tool, (tool.get("inputSchema") or {}).get("json")

    def system_prompt(self, text: str, old: Any) -> Any:
        return text_blocks(text, old)

    def signatures(self, entry: Json) -> list[str]:
        message = (entry.get("output") or {}).get("message") or entry
        return list(filter(None, map(_signature_of, objects(message.get("content")))))

    def mended(self, params: Json, history: History) -> Json:
        thinking = (params.get("additionalModelRequestFields") or {}).get("thinking")
        params = without_moved_thinking(params, thinking, history, _signature_of)
        if history.is_altered and isinstance(params.get("messages"), list):
            return params | {"messages": _taking_turns(params["messages"])}
        return params


def _signature_of(block: Json) -> str | None:
    reasoning = block.get("reasoningContent") or {}
    signature: str | None = reasoning.get("redactedContent") or reasoning.get("reasoningText", {}).get("signature")
    return signature


def _taking_turns(entries: list[Json]) -> list[Json]:
    """Join the messages that follow one another in one role, which Bedrock refuses."""
    joined: list[Json] = []
    for entry in entries:
        if joined and joined[-1]["role"] == entry["role"]:
            joined[-1] = joined[-1] | {"content": joined[-1]["content"] + entry["content"]}
        else:
            joined.append(entry)
    return joined


def _text(blocks: list[Any]) -> str:
    words = []
    for block in blocks:
        if (text := _BLOCKS.text_in(block)) is not None:
            words.append(text)
        elif "json" in block:
            words.append(as_text(block["json"]))
        else:
            words += [f"[{kind}]" for kind in ("image", "document", "video") if kind in block]
    return "\n".join(words)


def _add_delta(block: Json, delta: Json) -> None:
    if "toolUse" in delta:
        block, delta = block.setdefault("toolUse", {}), delta["toolUse"]
    elif "reasoningContent" in delta:
        block, delta = block.setdefault("reasoningContent", {}), delta["reasoningContent"]
        if "redactedContent" not in delta:
            block = block.setdefault("reasoningText", {})
    for key, piece in delta.items():
        if isinstance(piece, str):
            block[key] = block.get(key, "") + piece
        elif key == "citation":
            block.setdefault("citations", []).append(piece)
        elif key == "toolResult":
            block.setdefault(key, {}).setdefault("content", []).extend(piece)
        else:
            block[key] = block.get(key, {}) | piece


def _finished(block: Json) -> Json:
    """Return a streamed block as a whole reply has it."""
    if "citations" in block:
        return {"citationsContent": {"content": [{"text": block.get("text", "")}], "citations": block["citations"]}}
    if use := block.get("toolUse"):
        use["input"] = parse_if_json(use.get("input") or {})
    return block


def _pieces_of(block: Json) -> tuple[Json | None, list[Json]]:
    """Return what starts a block in a stream, if anything does, and its deltas."""
    if use := block.get("toolUse"):
        text = use["input"] if isinstance(use["input"], str) else dumps(use["input"]).decode()
        return block | {"toolUse": without(use, "input")}, [{"toolUse": {"input": text}}]
    if result := block.get("toolResult"):
        return {"toolResult": without(result, "content")}, [{"toolResult": result.get("content", [])}]
    if reasoning := block.get("reasoningContent"):
        fields = reasoning.get("reasoningText", reasoning)
        return None, [{"reasoningContent": {key: part}} for key, part in fields.items()]
    if cited := block.get("citationsContent"):
        return None, [{"text": _BLOCKS.text_in(block)}, *({"citation": one} for one in cited.get("citations", []))]
    return None, [block]


def _usage_in(counts: Json) -> Usage:
    # `inputTokens` leaves out what was read from or written to the cache.
    cached, written = count_at(counts, "cacheReadInputTokens"), count_at(counts, "cacheWriteInputTokens")
    details = objects(counts.get("cacheDetails"))
    for_an_hour = sum(count_at(detail, "inputTokens") for detail in details if detail.get("ttl") == "1h")
    read = count_at(counts, "inputTokens") + cached + written
    return Usage(read, count_at(counts, "outputTokens"), cached, written, for_an_hour)
