"""Each provider's wire format, read into one neutral form and written back from it. `format.py` has the interface."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from blackbox.trace.content import dumps, loads
from blackbox.trace.providers import ollama, sse
from blackbox.trace.providers.anthropic import Anthropic
from blackbox.trace.providers.blocks import pair_calls
from blackbox.trace.providers.chat import Chat
from blackbox.trace.providers.converse import Converse
from blackbox.trace.providers.format import Format
from blackbox.trace.providers.gemini import Gemini
from blackbox.trace.providers.invoke import Invoke
from blackbox.trace.providers.neutral import Json, Message, Reply, ToolCall, Usage, read_chat_message, text_of, without
from blackbox.trace.providers.responses import Responses

__all__ = ["WRITABLE", "Format", "Message", "Reply", "ToolCall", "Usage", "read_messages", "read_reply", "write_reply"]

FORMATS = (Chat(), Responses(), Anthropic(), Gemini(), Converse(), Invoke(), ollama.Ollama())
# By the name of each API whose requests and replies can be changed, its format.
WRITABLE: dict[str, Format] = {api: wire for wire in FORMATS for api in wire.apis}

# What reading JSON of an unexpected shape raises.
SHAPE_ERRORS = (ValueError, TypeError, LookupError, AttributeError)
# Where a body may hold reasoning, and where it may hold more that does.
_THINKING_KEYS = ("thinking", "reasoning_content", "reasoning")
_NESTING_KEYS = ("choices", "candidates", "message", "content", "parts", "output", "summary", "reasoningContent")


def format_of(api: str, outcome: Json | None = None) -> Format:
    """Return the format of an API's calls, or the best guess for one that has none."""
    body = (outcome or {}).get("body")
    # Stored runs may call Ollama's API `chat`, and other servers use its path for Chat Completions.
    if api in ("chat", "api/chat", "generate") and isinstance(body, str):
        if '"finish_reason"' in body:
            api = "chat"
        elif '"done":' in body:
            api = "api/chat"
    return WRITABLE.get(api) or WRITABLE["chat"]


def body_of(api: str, outcome: Json) -> Json:
    """Return a recorded response as one JSON object, streamed or not, or an empty one if it is something else."""
    text = outcome.get("body")
    if not isinstance(text, str):
        return {}
    try:
        body = sse.payloads(text) if outcome.get("stream") else loads(text)
        if outcome.get("stream") or _is_array_of_events(api, outcome):
            body = format_of(api, outcome).assemble(body)
    except SHAPE_ERRORS:
        return {}
    return body if isinstance(body, dict) else {}


def _is_array_of_events(api: str, outcome: Json) -> bool:
    """Say whether this is a stream as Gemini sends it without `alt=sse`."""
    return api == "streamGenerateContent" and not outcome.get("stream") and str(outcome.get("body")).startswith("[")


def read_reply(api: str, outcome: Json) -> Reply:
    """Return the model's reply. Servers send all sorts, so a shape that is not understood reads as an empty one."""
    if "reply" in outcome:
        return Reply.from_json(outcome["reply"])
    body = body_of(api, outcome)
    try:
        reply = format_of(api, outcome).read(body)
    except SHAPE_ERRORS:
        reply = Reply()
    reply.usage = reply.usage or ollama.usage_in(body)  # its embeddings have no format here
    if reply.usage and reply.usage.is_blank:
        reply.usage = None
    if problem := body.get("error"):
        if isinstance(problem, dict):
            problem = problem.get("message", problem)
        reply.error = text_of(problem)
    return reply


def write_reply(api: str, reply: Reply, params: Json, like: Json, *, new_ids: str = "call000") -> Json:
    """Return a response that says `reply` and is otherwise the outcome `like`, in the form that `params` ask for.

    A call without an id gets that of the call which it replaces, or else `new_ids` and two digits.
    """
    wire = format_of(api, like)
    is_array = _is_array_of_events(api, like)
    is_streamed = wire.is_streamed(api, params) and not is_array

    def written_over(old: Json) -> str:
        body = _edited(wire, old, reply, params, new_ids)
        if is_streamed:
            return wire.stream(body, params)
        return dumps([body] if is_array else body).decode()

    try:
        text = written_over(body_of(api, like))
    except SHAPE_ERRORS:  # the reply that it replaces was malformed
        text = written_over({})
    outcome: Json = {"status": 200, "headers": {"content-type": "application/json"}, "body": text}
    if is_streamed:
        outcome |= {"headers": {"content-type": wire.stream_type}, "stream": True}
    outcome["headers"] = without(like.get("headers", {}), "content-md5", "etag") | outcome["headers"]
    if "url" in like:
        outcome["url"] = like["url"]
    return outcome


def _edited(wire: Format, body: Json, reply: Reply, params: Json, new_ids: str) -> Json:
    body = body or wire.blank(params.get("model", ""))
    old = wire.read(body).tool_calls
    pairs = pair_calls(old, reply.tool_calls)
    calls = []
    for index, call in enumerate(reply.tool_calls):
        inherited = old[pairs[index]].id if index in pairs else ""
        calls.append(ToolCall(call.name, call.arguments, call.id or inherited or f"{new_ids}{index:02}"))
    wire.edit(body, Reply(reply.text, calls), params)
    return body


def has_ended(api: str, stream: str) -> bool:
    """Say whether a stream holds its last event, whatever the connection does afterwards."""
    wire = format_of(api)
    for event in filter(sse.is_whole, reversed(sse.split(stream))):
        if sse.DONE in event and sse.data_of(event) == sse.DONE:
            return True
        if any(map(wire.is_last, sse.payloads(event))):
            return True
    return False


def read_messages(raw: Any) -> list[Message]:
    """Read one entry of any provider's conversation. One with several tool results gives several messages."""
    if isinstance(raw, dict):
        with contextlib.suppress(*SHAPE_ERRORS):
            found = next((found for wire in FORMATS if (found := wire.read_entry(raw)) is not None), None)
            return [read_chat_message(raw)] if found is None else found
    return [Message("user", text_of(raw))]


def thinking_in(value: Any) -> Iterator[str]:
    """Yield the reasoning that a response's body spells out."""
    if isinstance(value, list):
        for item in value:
            yield from thinking_in(item)
    elif isinstance(value, dict):
        texts = [value.get(key) for key in _THINKING_KEYS]
        if value.get("thought") or value.get("type") in ("summary_text", "reasoning_text"):
            texts.append(value.get("text"))
        if isinstance(value.get("reasoningText"), dict):
            texts.append(value["reasoningText"].get("text"))
        yield from (text for text in texts if isinstance(text, str) and text)
        for key in _NESTING_KEYS:
            yield from thinking_in(value.get(key))
