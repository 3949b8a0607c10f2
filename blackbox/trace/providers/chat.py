"""OpenAI Chat Completions. Also the best guess for APIs without a module here: many share its shapes."""

from __future__ import annotations

from typing import Any

from blackbox.trace.providers import sse
from blackbox.trace.providers.neutral import Message, Reply, ToolCall, Usage, count_at, text_of


def message(raw: dict[str, Any]) -> Message:
    calls = []
    for call in raw.get("tool_calls") or []:
        function = call.get("function") or call.get("custom") or call
        calls.append(
            ToolCall.parse(function.get("name"), function.get("arguments", function.get("input")), call.get("id"))
        )
    if legacy := raw.get("function_call"):
        calls.append(ToolCall.parse(legacy.get("name"), legacy.get("arguments"), ""))
    role = "tool" if raw.get("role") == "function" else str(raw.get("role") or "assistant")
    return Message(role, text_of(raw.get("content") or raw.get("refusal")), calls, str(raw.get("tool_call_id") or ""))


def assemble(events: list[Any]) -> dict[str, Any]:
    body: dict[str, Any] = {}
    text: list[str] = []
    calls: dict[Any, dict[str, Any]] = {}
    finish = None
    for event in events:
        body |= {key: event[key] for key in ("id", "created", "model", "usage", "error") if event.get(key)}
        for choice in event.get("choices") or [{"delta": event.get("message")}]:
            if choice.get("index"):
                continue
            delta = choice.get("delta") or {}
            finish = choice.get("finish_reason") or finish
            text.append(text_of(delta.get("content") or delta.get("refusal") or choice.get("text")))
            for part in delta.get("tool_calls") or []:
                _add_call_fragment(calls, part)
    whole = {"role": "assistant", "content": "".join(text), "tool_calls": list(calls.values())}
    return body | {"choices": [{"message": whole, "finish_reason": finish}]}


def _add_call_fragment(calls: dict[Any, dict[str, Any]], part: dict[str, Any]) -> None:
    """Add a streamed fragment to its tool call. `calls` is keyed by index and id."""
    index, call_id = part.get("index"), part.get("id")
    call = next((call for (its_index, _), call in reversed(calls.items()) if its_index == index), None)
    # Some servers give every call the same index, or none; a new id then starts a new call.
    if call is None or (call_id and call["id"] and call_id != call["id"]):
        call = calls.setdefault((index, call_id), {"id": call_id, "function": {"name": "", "arguments": ""}})
    function = part.get("function") or {}
    call["function"]["name"] = function.get("name") or call["function"]["name"]
    call["function"]["arguments"] += text_of(function.get("arguments"))


def read(body: dict[str, Any]) -> Reply:
    choice = (body.get("choices") or [body])[0]
    answer = Message("assistant")
    if isinstance(choice.get("message"), dict):
        answer = message(choice["message"])
    reply = Reply(answer.text or text_of(choice.get("text")), answer.tool_calls)
    reply.truncated = choice.get("finish_reason") == "length"
    if usage := body.get("usage"):
        reply.usage = Usage(
            count_at(usage, "prompt_tokens") or count_at(usage, "input_tokens"),
            count_at(usage, "completion_tokens") or count_at(usage, "output_tokens"),
            count_at(usage, "prompt_tokens_details", "cached_tokens"),
        )
    return reply


def write(reply: Reply, like: dict[str, Any]) -> dict[str, Any]:
    answer: dict[str, Any] = {"role": "assistant", "content": reply.text}
    finish = "stop"
    if reply.tool_calls:
        answer["content"] = reply.text or None
        answer["tool_calls"] = [call.to_chat() for call in reply.tool_calls]
        finish = "tool_calls"
    return {
        "id": like.get("id", "chatcmpl-changed"),
        "object": "chat.completion",
        "created": like.get("created", 0),
        "model": like["model"],
        "choices": [{"index": 0, "message": answer, "finish_reason": finish}],
        "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
    }


def stream(body: dict[str, Any], params: dict[str, Any]) -> str:
    head = {key: body[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    choice = body["choices"][0]
    deltas: list[dict[str, Any]] = [{"role": "assistant", "content": choice["message"]["content"]}]
    deltas += [{"tool_calls": [{"index": i} | call]} for i, call in enumerate(choice["message"].get("tool_calls", []))]
    events = [head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    events.append(head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]})
    if (params.get("stream_options") or {}).get("include_usage"):
        events.append(head | {"choices": [], "usage": body["usage"]})
    return "".join(sse.event(event, named=False) for event in events) + "data: [DONE]\n\n"
