"""OpenInference."""

from __future__ import annotations

from typing import Any

from blackbox_importers.dialects.fields import SpanFields, indexed, usage
from blackbox_importers.payloads import parse_loosely
from blackbox_importers.spans import Span, first, items_of, mapping, objects, text

PREFIXES = ("openinference", "llm")
_KINDS = {"LLM": "model", "EMBEDDING": "embedding", "TOOL": "tool", "RETRIEVER": "retrieval", "AGENT": "agent"}
_IMAGE = "message_content.image.image.url"


def read(span: Span) -> SpanFields:
    given = span.attributes
    get = given.get
    named = text(get("openinference.span.kind")).upper()
    if not named and "llm.model_name" not in given:
        return {}
    kind = _KINDS.get(named or "LLM", "other")
    found: SpanFields = {
        "kind": kind,
        "input": get("input.value"),
        "output": get("output.value"),
        "tool": get("tool.name"),
        "call_id": first(given, "tool.id", "tool_call.id"),
        "setting": "unset OPENINFERENCE_HIDE_INPUTS and OPENINFERENCE_HIDE_OUTPUTS",
    }
    if kind == "agent":
        found["agent"] = first(given, "agent.name", "graph.node.id")
    if kind == "retrieval" and (documents := indexed(given, "retrieval.documents.")):
        found["output"] = [document.get("document.content") for document in documents]
    if kind not in ("model", "embedding"):
        return found
    counts = ("prompt", "completion", "prompt_details.cache_read")
    return {
        **found,
        "model": first(given, "llm.model_name", "embedding.model_name"),
        "messages": _messages(given, "llm.input_messages.") or get("input.value"),
        "reply": _messages(given, "llm.output_messages.") or get("output.value"),
        "finish": get("llm.finish_reason"),
        "response_id": get("gen_ai.response.id") or response_id_in(get("output.value")),
        "tools": [tool.get("tool.json_schema") for tool in indexed(given, "llm.tools.")] or None,
        "params": get("llm.invocation_parameters"),
        "cache_write": get("llm.token_count.prompt_details.cache_write"),
        "provider": get("llm.provider"),
        "usage": usage(*(get(f"llm.token_count.{name}") for name in counts)),
    }


def response_id_in(output: Any) -> str | None:
    """Return the provider's id for a response that is given whole, or inside the result of LangChain or LlamaIndex."""
    response = mapping(parse_loosely(output))
    holders = [mapping(response.get("llm_output")), mapping(response.get("raw"))]
    if response.keys() & {"choices", "object", "stop_reason", "candidates"}:
        holders.append(response)
    for generations in items_of(response.get("generations"))[:1]:
        for generation in objects(generations)[:1]:
            message = mapping(mapping(generation.get("message")).get("kwargs"))
            holders.append(mapping(message.get("response_metadata")))
    holders.append(mapping(response.get("response_metadata")))
    return next(filter(None, (text(first(holder, "id", "response_id", "responseId")) for holder in holders)), None)


def _messages(given: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    return [_message(flat) for flat in indexed(given, prefix) if "message.role" in flat]


def _part(flat: dict[str, Any]) -> dict[str, Any]:
    kind = flat.get("message_content.type")
    if "message_content.text" in flat:
        return {"type": kind, "text": flat["message_content.text"]}
    return {"type": kind, "image_url": {"url": flat.get(_IMAGE)}}


def _message(flat: dict[str, Any]) -> dict[str, Any]:
    message = {key: flat.get(f"message.{key}") for key in ("role", "content", "name", "tool_call_id")}
    if len(flat) > 2 or message["content"] is None:
        parts = [_part(part) for part in indexed(flat, "message.contents.")]
        if parts and not message["content"]:
            message["content"] = parts
        message["tool_calls"] = [
            {"id": call.get("tool_call.id")} | {k: call.get(f"tool_call.function.{k}") for k in ("name", "arguments")}
            for call in indexed(flat, "message.tool_calls.")
        ]
    return message
