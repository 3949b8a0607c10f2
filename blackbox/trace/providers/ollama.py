"""Ollama's own API. It streams lines of JSON unless it is told not to, and its calls have objects for arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from blackbox.trace.content import dumps
from blackbox.trace.providers.chat import ChatBlocks
from blackbox.trace.providers.format import Format
from blackbox.trace.providers.neutral import (
    Image,
    Json,
    Message,
    Reply,
    ToolCall,
    Usage,
    count_at,
    names_of_results,
    objects,
    read_chat_message,
    text_of,
    without,
)

# The fields that a stream sends in pieces, in a chat's message or at the top of a completion.
_IN_PIECES = ("content", "response", "thinking", "tool_calls", "logprobs")


class _Calls(ChatBlocks):
    def with_call(self, block: Json | None, call: ToolCall) -> Json:
        block = block or {}
        if "id" in block:
            block = block | {"id": call.id}
        return block | {"function": block.get("function", {}) | {"name": call.name, "arguments": call.arguments}}


_CALLS = _Calls({})


class Ollama(Format):
    apis = ("api/chat", "api/generate")
    stream_type = "application/x-ndjson"

    def assemble(self, events: list[Any]) -> Json:
        body: Json = {}
        for event in events:
            _add_piece(body, without(event, "message"))
            if "message" in event:
                _add_piece(body.setdefault("message", {}), event["message"])
        return body

    def read(self, body: Json) -> Reply:
        message = read_chat_message(body.get("message") or {"content": body.get("response")})
        reply = Reply(message.text, message.tool_calls, truncated=body.get("done_reason") == "length")
        reply.usage = usage_in(body)
        return reply

    def blank(self, model: str) -> Json:
        return {"model": model, "created_at": "1970-01-01T00:00:00Z", "prompt_eval_count": 0, "eval_count": 0}

    def edit(self, body: Json, reply: Reply, params: Json) -> None:
        if "response" in body or "prompt" in params:
            body["response"] = reply.text
        else:
            message = body.setdefault("message", {"role": "assistant"})
            message["content"] = reply.text
            if reply.tool_calls:
                message["tool_calls"] = _CALLS.with_all_calls(message.get("tool_calls") or [], reply.tool_calls)
            elif message.get("tool_calls"):
                del message["tool_calls"]
        body |= {"done": True, "done_reason": "stop"}

    def stream(self, body: Json, params: Json) -> str:
        first = {name: body[name] for name in ("model", "created_at", "message", *_IN_PIECES) if name in body}
        last = without(body, *_IN_PIECES)
        last |= {"message": {"role": "assistant", "content": ""}} if "message" in body else {"response": ""}
        return "".join(f"{dumps(event).decode()}\n" for event in (first | {"done": False}, last))

    def is_last(self, event: Json) -> bool:
        return event.get("done") is True

    def is_streamed(self, api: str, params: Json) -> bool:
        return params.get("stream") is not False

    def spell(self, messages: list[Message]) -> list[Json]:
        names = names_of_results(messages)
        entries = []
        for index, message in enumerate(messages):
            entry: Json = {"role": message.role, "content": message.text}
            if message.tool_calls:
                entry["tool_calls"] = _CALLS.with_all_calls([], message.tool_calls)
            elif index in names:
                entry["tool_name"] = names[index]
            entries.append(entry)
        return entries

    def spell_parts(self, message: Json, parts: list[str | Image]) -> Json:
        entry = message | {"content": "\n".join(part for part in parts if isinstance(part, str))}
        if images := [part.base64 for part in parts if isinstance(part, Image)]:
            entry["images"] = images
        return entry

    def is_plain(self, entry: Json) -> bool:
        functions = [call.get("function") or {} for call in objects(entry.get("tool_calls"))]
        return "tool_call_id" in entry or any(isinstance(function.get("arguments"), str) for function in functions)

    def with_instructions(self, params: Json, change: Callable[[str], str]) -> Json:
        if params.get("system"):  # a completion's
            return {"system": change(text_of(params["system"]))}
        return super().with_instructions(params, change)


def usage_in(body: Json) -> Usage | None:
    # The oldest of its APIs for embeddings counts nothing.
    if "prompt_eval_count" not in body and "eval_count" not in body and body.keys() != {"embedding"}:
        return None
    return Usage(count_at(body, "prompt_eval_count"), count_at(body, "eval_count"), is_ollamas=True)


def _add_piece(whole: Json, piece: Json) -> None:
    for key, value in piece.items():
        if key in _IN_PIECES and whole.get(key):
            value = whole[key] + value if value else whole[key]
        whole[key] = value
