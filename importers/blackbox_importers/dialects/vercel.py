"""The Vercel AI SDK up to version 6. Later ones write the GenAI conventions."""

from __future__ import annotations

from blackbox_importers.dialects.reading import Reading, under, usage
from blackbox_importers.payloads import opened
from blackbox_importers.spans import Span, first, text

PREFIXES = ("ai",)
_KINDS = {"doGenerate": "model", "doStream": "model", "doEmbed": "embedding", "toolCall": "tool"}


def read(span: Span) -> Reading:
    own = under(span.attributes, "ai.")
    if not (operation := text(own.get("operationId"))):
        return {}
    get, words, calls = own.get, first(own, "response.text", "response.object"), opened(own.get("response.toolCalls"))
    return {
        "kind": _KINDS.get(operation.rpartition(".")[2], "other"),
        "model": first(own, "model.id", "response.model"),
        "messages": get("prompt.messages"),
        "reply": {"role": "assistant", "content": words, "tool_calls": calls} if words or calls else None,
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
