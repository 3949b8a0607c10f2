"""The Vercel AI SDK up to version 6. Later ones write the GenAI conventions."""

from __future__ import annotations

from blackbox_importers.dialects.fields import SpanFields, under, usage
from blackbox_importers.payloads import parse_loosely
from blackbox_importers.spans import Span, first, text

PREFIXES = ("ai",)
_KINDS = {"doGenerate": "model", "doStream": "model", "doEmbed": "embedding", "toolCall": "tool"}


def read(span: Span) -> SpanFields:
    own = under(span.attributes, "ai.")
    if not (operation := text(own.get("operationId"))):
        return {}
    get = own.get
    words = first(own, "response.text", "response.object")
    calls = parse_loosely(get("response.toolCalls"))
    reply = None
    if words or calls:
        reply = {"role": "assistant", "content": words, "tool_calls": calls}
    return {
        "kind": _KINDS.get(operation.rpartition(".")[2], "other"),
        "model": first(own, "model.id", "response.model"),
        "messages": get("prompt.messages"),
        "reply": reply,
        "finish": get("response.finishReason"),
        "tools": get("prompt.tools"),
        "params": under(own, "settings.") | under(span.attributes, "gen_ai.request."),
        "usage": usage(
            first(own, "usage.promptTokens", "usage.inputTokens", "usage.tokens"),
            first(own, "usage.completionTokens", "usage.outputTokens"),
            get("usage.cachedInputTokens"),
        ),
        "response_id": get("response.id"),
        "tool": get("toolCall.name"),
        "call_id": get("toolCall.id"),
        "input": first(own, "toolCall.args", "toolCall.input"),
        "output": first(own, "toolCall.result", "toolCall.output") or words,
        "session": get("telemetry.metadata.sessionId"),
        "title": get("telemetry.functionId"),
        "setting": "leave recordInputs and recordOutputs on in experimental_telemetry",
    }
