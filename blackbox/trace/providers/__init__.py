"""Each provider's wire format, read into one neutral form and written back from it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol

from blackbox.trace.content import dumps, loads
from blackbox.trace.providers import anthropic, chat, converse, gemini, invoke, responses, sse
from blackbox.trace.providers.neutral import Message, Reply, ToolCall, Usage, text_of

__all__ = ["WRITABLE", "Message", "Reply", "ToolCall", "Usage", "read_messages", "read_reply", "write_reply"]

# What reading JSON of an unexpected shape raises.
_SHAPE_ERRORS = (ValueError, TypeError, LookupError, AttributeError)
# Where a body may hold reasoning, and where it may hold more that does.
_THINKING_KEYS = ("thinking", "reasoning_content", "reasoning")
_NESTING_KEYS = ("choices", "candidates", "message", "content", "parts", "output", "summary")


class Format(Protocol):
    """A provider's wire format. Each is a module of this package."""

    def assemble(self, events: list[Any]) -> dict[str, Any]:
        """Return the body that a stream's events add up to."""

    def read(self, body: dict[str, Any]) -> Reply: ...

    def write(self, reply: Reply, like: dict[str, Any]) -> dict[str, Any]:
        """Return a body that says `reply`, keeping the ids and signed reasoning of the body `like`."""

    def stream(self, body: dict[str, Any], params: dict[str, Any]) -> str:
        """Return the body as server-sent events."""


WRITABLE: dict[str, Format] = {"chat": chat, "responses": responses, "messages": anthropic}
WRITABLE |= {"generateContent": gemini, "streamGenerateContent": gemini}
WRITABLE |= {"converse": converse, "converse-stream": converse, "invoke": invoke, "invoke-with-response-stream": invoke}


def body_of(api: str, outcome: dict[str, Any]) -> dict[str, Any]:
    """Return a recorded response as one JSON object, streamed or not, or an empty one if it is something else."""
    text = outcome.get("body")
    if not isinstance(text, str):
        return {}
    try:
        if outcome.get("stream"):
            return WRITABLE.get(api, chat).assemble(sse.payloads(text))
        body = loads(text)
    except _SHAPE_ERRORS:
        return {}
    return body if isinstance(body, dict) else {}


def read_reply(api: str, outcome: dict[str, Any]) -> Reply:
    """Return the model's reply. Servers send all sorts, so a shape that is not understood reads as an empty one."""
    if "reply" in outcome:
        return Reply.from_json(outcome["reply"])
    body = body_of(api, outcome)
    try:
        reply = WRITABLE.get(api, chat).read(body)
    except _SHAPE_ERRORS:
        reply = Reply()
    if problem := body.get("error"):
        if isinstance(problem, dict):
            problem = problem.get("message", problem)
        reply.error = text_of(problem)
    return reply


def write_reply(api: str, reply: Reply, params: dict[str, Any], like: dict[str, Any]) -> dict[str, Any]:
    """Return a response that says `reply`, in the form that the request's `params` asked for."""
    wire = WRITABLE[api]
    bare = {"model": params.get("model", "")}
    try:
        body = wire.write(reply, bare | body_of(api, like))
    except _SHAPE_ERRORS:  # the reply that it replaces was malformed
        body = wire.write(reply, bare)
    if params.get("stream") or api == "streamGenerateContent":
        headers = {"content-type": "text/event-stream"}
        return {"status": 200, "headers": headers, "stream": True, "body": wire.stream(body, params)}
    return {"status": 200, "headers": {"content-type": "application/json"}, "body": dumps(body).decode()}


def read_messages(raw: Any) -> list[Message]:
    """Read one entry of any provider's conversation. One with several tool results gives several messages."""
    try:
        if not isinstance(raw, dict):
            return [Message("user", text_of(raw))]
        if "parts" in raw:
            return gemini.messages(raw)
        if "role" not in raw:
            return responses.messages(raw)
        if anthropic.has_tool_blocks(raw):
            return anthropic.messages(raw)
        if converse.has_own_blocks(raw):
            return converse.messages(raw)
        return [chat.message(raw)]
    except _SHAPE_ERRORS:
        return [Message("user", text_of(raw))]


def thinking_in(value: Any) -> Iterator[str]:
    """Yield the reasoning that a response's body spells out."""
    if isinstance(value, list):
        for item in value:
            yield from thinking_in(item)
    elif isinstance(value, dict):
        texts = [value.get(key) for key in _THINKING_KEYS]
        if value.get("thought") or value.get("type") == "summary_text":
            texts.append(value.get("text"))
        yield from (text for text in texts if isinstance(text, str) and text)
        for key in _NESTING_KEYS:
            yield from thinking_in(value.get(key))
