"""OpenTelemetry's GenAI conventions, with pydantic-ai's and any-agent's additions."""

from __future__ import annotations

from blackbox_importers.dialects.fields import SpanFields, under, usage
from blackbox_importers.spans import Span, first, text

PREFIXES = ("gen_ai", "error", "session", "final_result")
SETTING = "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT to SPAN_ONLY (in older instrumentations, to true)"
_KINDS = {
    **dict.fromkeys(("chat", "generate_content", "text_completion", "call_llm"), "model"),
    **dict.fromkeys(("invoke_agent", "invoke_workflow"), "agent"),
    "embeddings": "embedding",
    "execute_tool": "tool",
    "retrieval": "retrieval",
}
_CACHE_WRITES = (
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.cache_write.input_tokens",
    "gen_ai.usage.cache_creation_input_tokens",
)


def read(span: Span) -> SpanFields:
    given = span.attributes
    get = given.get
    model = first(given, "gen_ai.request.model", "gen_ai.response.model")
    tokens = usage(
        get("gen_ai.usage.input_tokens", get("gen_ai.usage.prompt_tokens")),
        get("gen_ai.usage.output_tokens", get("gen_ai.usage.completion_tokens")),
        first(given, "gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"),
    )
    kind = None
    if operation := text(get("gen_ai.operation.name")):
        kind = _KINDS.get(operation, "other")
    elif get("gen_ai.tool.name"):
        kind = "tool"
    elif model and (tokens or span.error is not None):
        kind = "model"
    return {
        "kind": kind,
        "model": model,
        "messages": first(given, "gen_ai.input.messages", "gen_ai.prompt"),
        "system": get("gen_ai.system_instructions"),
        "reply": first(given, "gen_ai.output.messages", "gen_ai.output", "gen_ai.completion"),
        "finish": get("gen_ai.response.finish_reasons"),
        "tools": get("gen_ai.tool.definitions"),
        "params": under(given, "gen_ai.request.") if model else None,
        "usage": tokens,
        "cache_write": first(given, *_CACHE_WRITES),
        "answered_by": get("gen_ai.response.model"),
        "provider": first(given, "gen_ai.provider.name", "gen_ai.system"),
        "response_id": get("gen_ai.response.id"),
        "tool": get("gen_ai.tool.name"),
        "call_id": get("gen_ai.tool.call.id"),
        "input": first(given, "gen_ai.tool.call.arguments", "tool_arguments", "gen_ai.tool.args"),
        "output": get("gen_ai.tool.call.result", first(given, "tool_response", "gen_ai.output", "final_result")),
        "error": get("error.type"),
        "agent": get("gen_ai.agent.name"),
        "session": first(given, "gen_ai.conversation.id", "session.id"),
        "setting": SETTING,
    }
