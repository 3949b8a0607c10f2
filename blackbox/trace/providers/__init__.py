"""Each provider's wire format, read into one neutral form and written back from it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol

from blackbox.trace.content import dumps, loads
from blackbox.trace.providers import anthropic, chat, gemini, responses, sse
from blackbox.trace.providers.neutral import Message, Reply, ToolCall, Usage, text_of

__all__ = ["WRITABLE", "Message", "Reply", "ToolCall", "Usage", "read_messages", "read_reply", "write_reply"]


class Format(Protocol):
    def assemble(self, events: list[Any]) -> dict[str, Any]:
        """The body that a stream's events add up to."""

    def read(self, body: dict[str, Any]) -> Reply: ...

    def write(self, reply: Reply, like: dict[str, Any]) -> dict[str, Any]:
        """A body that says `reply`, keeping the ids and signed reasoning of the body `like`."""

    def stream(self, body: dict[str, Any], params: dict[str, Any]) -> str:
        """The body as server-sent events."""


WRITABLE: dict[str, Format] = {"chat": chat, "responses": responses, "messages": anthropic}
WRITABLE |= {"generateContent": gemini, "streamGenerateContent": gemini}


def body_of(api: str, outcome: dict[str, Any]) -> dict[str, Any]:
    """A recorded response as one JSON object, streamed or not. Empty when it is something else."""
    text = outcome.get("body")
    if not isinstance(text, str):
        return {}
    try:
        body = WRITABLE.get(api, chat).assemble(sse.payloads(text)) if outcome.get("stream") else loads(text)
    except (ValueError, TypeError, LookupError, AttributeError):
        return {}
    return body if isinstance(body, dict) else {}


def read_reply(api: str, outcome: dict[str, Any]) -> Reply:
    """What the model said. Servers send all sorts, so a shape that is not understood reads as an empty reply."""
    if "reply" in outcome:
        return Reply.from_json(outcome["reply"])
    body = body_of(api, outcome)
    try:
        reply = WRITABLE.get(api, chat).read(body)
    except (ValueError, TypeError, LookupError, AttributeError):
        reply = Reply()
    if problem := body.get("error"):
        reply.error = text_of(problem.get("message", problem) if isinstance(problem, dict) else problem)
    return reply


def write_reply(api: str, reply: Reply, params: dict[str, Any], like: dict[str, Any]) -> dict[str, Any]:
    """A response that says `reply` in the form that the request's `params` asked for."""
    wire = WRITABLE[api]
    bare = {"model": params.get("model", "")}
    try:
        body = wire.write(reply, bare | body_of(api, like))
    except (ValueError, TypeError, LookupError, AttributeError):  # the reply that it replaces was malformed
        body = wire.write(reply, bare)
    if params.get("stream") or api == "streamGenerateContent":
        headers = {"content-type": "text/event-stream"}
        return {"status": 200, "headers": headers, "stream": True, "body": wire.stream(body, params)}
    return {"status": 200, "headers": {"content-type": "application/json"}, "body": dumps(body).decode()}


def read_messages(raw: Any) -> list[Message]:
    """One entry of any provider's conversation. It gives several messages when it carries several tool results."""
    try:
        if not isinstance(raw, dict):
            return [Message("user", text_of(raw))]
        if "parts" in raw:
            return gemini.messages(raw)
        if "role" not in raw:
            return responses.messages(raw)
        return anthropic.messages(raw) if anthropic.has_tool_blocks(raw) else [chat.message(raw)]
    except (ValueError, TypeError, LookupError, AttributeError):
        return [Message("user", text_of(raw))]


def thinking_in(value: Any) -> Iterator[str]:
    """The reasoning that a response's body spells out."""
    if isinstance(value, dict):
        texts = [value.get(key) for key in ("thinking", "reasoning_content", "reasoning")]
        texts += [value.get("text")] * bool(value.get("thought") or value.get("type") == "summary_text")
        yield from (text for text in texts if isinstance(text, str) and text)
        value = [
            value.get(key) for key in ("choices", "candidates", "message", "content", "parts", "output", "summary")
        ]
    for item in value if isinstance(value, list) else ():
        yield from thinking_in(item)
