"""Google's Gemini API."""

from __future__ import annotations

from typing import Any

from blackbox.trace.providers import sse
from blackbox.trace.providers.neutral import Message, Reply, ToolCall, Usage, count_at, text_of


def messages(raw: dict[str, Any]) -> list[Message]:
    parts = raw["parts"]
    results = [part["functionResponse"] for part in parts if "functionResponse" in part]
    found = [Message("tool", text_of(one.get("response")), call_id=str(one.get("id") or "")) for one in results]
    calls = [part["functionCall"] for part in parts if "functionCall" in part]
    rest = Message(
        "assistant" if raw.get("role") == "model" else "user",
        "".join(part.get("text") or "" for part in parts if not part.get("thought")),
        [ToolCall.parse(call.get("name"), call.get("args"), call.get("id")) for call in calls],
    )
    if rest.text or rest.tool_calls or not found:
        found.append(rest)
    return found


def assemble(events: list[Any]) -> dict[str, Any]:
    body: dict[str, Any] = {}
    last: dict[str, Any] = {}
    parts: list[Any] = []
    for event in events:
        body |= event
        for candidate in (event.get("candidates") or [])[:1]:
            parts += (candidate.get("content") or {}).get("parts") or []
            last |= candidate
    return body | {"candidates": [last | {"content": {"role": "model", "parts": parts}}]}


def read(body: dict[str, Any]) -> Reply:
    candidate = (body.get("candidates") or [{}])[0]
    answer = messages({"parts": []} | (candidate.get("content") or {}))[-1]
    reply = Reply(answer.text, answer.tool_calls, truncated=candidate.get("finishReason") == "MAX_TOKENS")
    if usage := body.get("usageMetadata"):
        produced = count_at(usage, "candidatesTokenCount") + count_at(usage, "thoughtsTokenCount")
        reply.usage = Usage(count_at(usage, "promptTokenCount"), produced, count_at(usage, "cachedContentTokenCount"))
    return reply


def write(reply: Reply, like: dict[str, Any]) -> dict[str, Any]:
    parts: list[dict[str, Any]] = []
    if reply.text or not reply.tool_calls:
        parts.append({"text": reply.text})
    calls: list[dict[str, Any]] = [{"functionCall": {"name": c.name, "args": c.arguments}} for c in reply.tool_calls]
    recorded = ((like.get("candidates") or [{}])[0].get("content") or {}).get("parts") or []
    if signed := [part["thoughtSignature"] for part in recorded if "thoughtSignature" in part]:
        carrier = calls[0] if calls else parts[0]
        carrier["thoughtSignature"] = signed[0]
    candidate = {"content": {"role": "model", "parts": parts + calls}, "finishReason": "STOP", "index": 0}
    return {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 0, "candidatesTokenCount": 0}}


def stream(body: dict[str, Any], params: dict[str, Any]) -> str:
    return sse.event(body, named=False)
