"""The three wire formats that the scripted provider speaks, written without the product's code."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass

from bugged.mind import Call, Request, as_text


@dataclass
class Reply:
    text: str = ""
    tool: str | None = None
    arguments: str = ""
    is_cut: bool = False
    stopped_at: str | None = None

    @property
    def tokens(self) -> int:
        return len(self.text + self.arguments) // 4 + 1


def _new_id(prefix: str) -> str:
    return prefix + os.urandom(10).hex()


def _parse(arguments: str) -> dict:
    try:
        return dict(json.loads(arguments))
    except (ValueError, TypeError):
        return {}


def _read_settings(body: dict) -> Request:
    request = Request(body["model"])
    if body.get("temperature") is not None:
        request.temperature = float(body["temperature"])
    request.max_tokens = body.get("max_tokens") or body.get("max_completion_tokens") or body.get("max_output_tokens")
    stop = body.get("stop") or body.get("stop_sequences") or []
    request.stop = [stop] if isinstance(stop, str) else stop
    for tool in body.get("tools") or []:
        request.tools[tool.get("function", tool)["name"]] = json.dumps(tool)
    choice = body.get("tool_choice") or "auto"
    if isinstance(choice, dict):
        choice = choice.get("function", choice).get("name") or choice["type"]
    request.tool_choice = "required" if choice == "any" else choice
    return request


def _add_message(request: Request, message: dict) -> None:
    if message.get("role") in ("system", "developer"):
        request.system += as_text(message.get("content")) + "\n"
    elif message.get("role") == "user":
        request.user += as_text(message.get("content")) + "\n"


def _add_result(request: Request, call: Call | None, content: object) -> None:
    request.results.append((call or Call("", {}), as_text(content)))


def read_chat(body: dict) -> Request:
    request, calls = _read_settings(body), {}
    for message in body["messages"]:
        _add_message(request, message)
        for call in message.get("tool_calls") or []:
            calls[call["id"]] = Call(call["function"]["name"], _parse(call["function"]["arguments"]))
        if message["role"] == "tool":
            _add_result(request, calls.get(message.get("tool_call_id")), message.get("content"))
    return request


def write_chat(reply: Reply, model: str, tokens: int) -> dict:
    message, finish = {"role": "assistant", "content": reply.text}, "stop"
    if reply.tool:
        function = {"name": reply.tool, "arguments": reply.arguments}
        message |= {"content": None, "tool_calls": [{"id": _new_id("call_"), "type": "function", "function": function}]}
        finish = "tool_calls"
    return {
        "id": _new_id("chatcmpl-"),
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": "length" if reply.is_cut else finish}],
        "usage": {"prompt_tokens": tokens, "completion_tokens": reply.tokens, "total_tokens": tokens + reply.tokens},
    }


def read_messages(body: dict) -> Request:
    request, calls = _read_settings(body), {}
    request.system = as_text(body.get("system"))
    for message in body["messages"]:
        _add_message(request, message)
        for block in message["content"] if isinstance(message["content"], list) else []:
            if block["type"] == "tool_use":
                calls[block["id"]] = Call(block["name"], block["input"])
            elif block["type"] == "tool_result":
                _add_result(request, calls.get(block["tool_use_id"]), block.get("content"))
    return request


def write_messages(reply: Reply, model: str, tokens: int) -> dict:
    block = {"type": "text", "text": reply.text}
    reason = "stop_sequence" if reply.stopped_at else "end_turn"
    if reply.tool:
        block = {"type": "tool_use", "id": _new_id("toolu_"), "name": reply.tool, "input": _parse(reply.arguments)}
        reason = "tool_use"
    return {
        "id": _new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [block],
        "stop_reason": "max_tokens" if reply.is_cut else reason,
        "stop_sequence": reply.stopped_at,
        "usage": {"input_tokens": tokens, "output_tokens": reply.tokens},
    }


def read_responses(body: dict) -> Request:
    request, calls = _read_settings(body), {}
    request.system = as_text(body.get("instructions")) + "\n"
    items = body.get("input") or []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        _add_message(request, item)
        if item.get("type") == "function_call":
            calls[item["call_id"]] = Call(item["name"], _parse(item["arguments"]))
        elif item.get("type") == "function_call_output":
            _add_result(request, calls.get(item["call_id"]), item.get("output"))
    return request


def write_responses(reply: Reply, model: str, tokens: int) -> dict:
    status = "incomplete" if reply.is_cut else "completed"
    content = [{"type": "output_text", "text": reply.text, "annotations": []}]
    item = {"type": "message", "id": _new_id("msg_"), "role": "assistant", "content": content}
    if reply.tool:
        item = {"type": "function_call", "id": _new_id("fc_"), "call_id": _new_id("call_")}
        item |= {"name": reply.tool, "arguments": reply.arguments}
    return {
        "id": _new_id("resp_"),
        "object": "response",
        "created_at": 1,
        "model": model,
        "status": status,
        "incomplete_details": {"reason": "max_output_tokens"} if reply.is_cut else None,
        "output": [item | {"status": status}],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": tokens,
            "output_tokens": reply.tokens,
            "total_tokens": tokens + reply.tokens,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


# By the last part of the endpoint's path.
FORMATS = {
    "completions": (read_chat, write_chat),
    "messages": (read_messages, write_messages),
    "responses": (read_responses, write_responses),
}
