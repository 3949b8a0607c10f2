"""OpenAI Responses."""

from __future__ import annotations

from typing import Any

from blackbox.trace.providers import sse
from blackbox.trace.providers.neutral import Message, Reply, ToolCall, Usage, count_at, text_of


def messages(item: dict[str, Any]) -> list[Message]:
    kind = str(item.get("type"))
    call_id = str(item.get("call_id") or "")
    if kind in ("function_call", "custom_tool_call"):
        call = ToolCall.parse(item.get("name"), item.get("arguments", item.get("input")), call_id)
        return [Message("assistant", tool_calls=[call])]
    if kind.endswith("_output"):
        return [Message("tool", text_of(item.get("output")), call_id=call_id)]
    if kind == "reasoning":
        return []
    if kind == "message":
        return [Message("assistant", text_of(item.get("content")))]
    return [Message("assistant", text_of([item]))]


def assemble(events: list[Any]) -> dict[str, Any]:
    body: dict[str, Any] = {}
    items: dict[int, dict[str, Any]] = {}
    for event in events:
        kind = event.get("type")
        if isinstance(event.get("response"), dict):
            body = event["response"]
        elif kind in ("response.output_item.added", "response.output_item.done"):
            items[event["output_index"]] = dict(event["item"])
        elif kind == "response.output_text.delta":
            item = items.setdefault(event.get("output_index", 0), {"type": "message"})
            item["content"] = [{"type": "output_text", "text": text_of(item.get("content")) + event["delta"]}]
        elif kind == "response.function_call_arguments.delta":
            item = items[event["output_index"]]
            item["arguments"] = (item.get("arguments") or "") + event["delta"]
        elif kind == "error":
            body = body | {"error": event}
    return body | {"output": body.get("output") or list(items.values())}


def read(body: dict[str, Any]) -> Reply:
    reply = Reply()
    for item in body.get("output") or []:
        if item.get("type") in ("message", "function_call", "custom_tool_call"):
            (message,) = messages(item)
            reply.text += message.text
            reply.tool_calls += message.tool_calls
    reply.truncated = body.get("status") == "incomplete"
    if usage := body.get("usage"):
        cached = count_at(usage, "input_tokens_details", "cached_tokens")
        reply.usage = Usage(count_at(usage, "input_tokens"), count_at(usage, "output_tokens"), cached)
    return reply


def write(reply: Reply, like: dict[str, Any]) -> dict[str, Any]:
    recorded = like.get("output") or []
    items = [item for item in recorded if item.get("type") == "reasoning"]
    ids = {item.get("call_id") or item.get("type"): item.get("id") for item in recorded}
    if reply.text or not reply.tool_calls:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        head = {"type": "message", "id": ids.get("message") or "msg_changed", "status": "completed"}
        items.append(head | {"role": "assistant", "content": content})
    for call in reply.tool_calls:
        head = {"type": "function_call", "id": ids.get(call.id) or f"fc_{call.id}", "status": "completed"}
        items.append(head | {"call_id": call.id, "name": call.name, "arguments": call.arguments_text})
    usage = {
        "input_tokens": 0,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": 0,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": 0,
    }
    base = {"id": "resp_changed", "created_at": 0, "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    done = {"object": "response", "status": "completed", "error": None, "incomplete_details": None}
    return base | like | done | {"output": items, "usage": usage}


def stream(body: dict[str, Any], params: dict[str, Any]) -> str:
    opening: dict[str, Any] = body | {"status": "in_progress", "output": [], "usage": None}
    events: list[dict[str, Any]] = [{"type": f"response.{k}", "response": opening} for k in ("created", "in_progress")]
    for index, item in enumerate(body["output"]):
        empty = item
        inner = []
        if item["type"] == "message":
            part = item["content"][0]
            at = {"content_index": 0}
            empty = item | {"content": [], "status": "in_progress"}
            inner = [
                {"type": "response.content_part.added", "part": part | {"text": ""}} | at,
                {"type": "response.output_text.delta", "delta": part["text"], "logprobs": []} | at,
                {"type": "response.output_text.done", "text": part["text"], "logprobs": []} | at,
                {"type": "response.content_part.done", "part": part} | at,
            ]
        elif item["type"] == "function_call":
            empty = item | {"arguments": "", "status": "in_progress"}
            inner = [
                {"type": "response.function_call_arguments.delta", "delta": item["arguments"]},
                {"type": "response.function_call_arguments.done", "name": item["name"], "arguments": item["arguments"]},
            ]
        events.append({"type": "response.output_item.added", "output_index": index, "item": empty})
        events += [event | {"item_id": item["id"], "output_index": index} for event in inner]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": body})
    return "".join(sse.event(event | {"sequence_number": n}, named=True) for n, event in enumerate(events))
