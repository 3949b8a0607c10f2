"""The attributes of a model call's span, whichever API the call spoke."""

from __future__ import annotations

from typing import Any

from blackbox.trace.providers import Message, Reply, body_of, format_of
from blackbox.trace.step import Step
from blackbox.trace.transcript import SYSTEM_PARAMS, conversation, offered_tools
from blackbox_importers.spans import first, mapping, objects

_OPERATIONS = {
    "embeddings": "embeddings",
    "generateContent": "generate_content",
    "streamGenerateContent": "generate_content",
    "api/generate": "text_completion",
}
# Where Gemini, Bedrock and Ollama keep the settings that others have at the top of a request.
_SETTING_GROUPS = ("generationConfig", "inferenceConfig", "additionalModelRequestFields", "options")
# By a setting's name in the conventions: its type, and the providers' names for it.
_NUMBERS: dict[str, tuple[type, tuple[str, ...]]] = {
    "temperature": (float, ("temperature",)),
    "top_p": (float, ("top_p", "topP")),
    "top_k": (float, ("top_k", "topK")),
    "frequency_penalty": (float, ("frequency_penalty", "frequencyPenalty")),
    "presence_penalty": (float, ("presence_penalty", "presencePenalty")),
    "seed": (int, ("seed", "random_seed")),
    "choice.count": (int, ("n", "candidateCount")),
    "max_tokens": (
        int,
        ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "maxTokens", "num_predict"),
    ),
}
_FILTERED = ("content_filter", "content_filtered", "guardrail_intervened", "refusal", "SAFETY", "PROHIBITED_CONTENT")


def model_attributes(step: Step, provider: str) -> dict[str, Any]:
    """Return the attributes of an inference or an embeddings span. A tuple is an array, and a list is JSON."""
    params, body = step.request.body.value["params"], body_of(step.api, step.outcome)
    operation = _OPERATIONS.get(step.api, "chat")
    if step.api == "invoke" and "embed" in step.name:  # Bedrock has one API for all its models
        operation = "embeddings"
    found: dict[str, Any] = {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": step.name,
        "gen_ai.response.model": _text(first(body, "model", "modelVersion")),
    }
    if operation == "embeddings":
        return found | _embedding_attributes(step, params)
    found["gen_ai.response.id"] = _text(first(body, "id", "responseId"))
    found |= _settings(step, params) | _providers_own(provider, params, body)
    return found | _request_content(step, params) | _reply_content(step, body) | _usage(step)


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def _texts(value: Any) -> tuple[str, ...] | None:
    """Return a setting that is one text or several as an array."""
    items = value if isinstance(value, list) else [value]
    return tuple(item for item in items if isinstance(item, str)) or None


def _embedding_attributes(step: Step, params: dict[str, Any]) -> dict[str, Any]:
    dimensions = params.get("dimensions")
    return {
        "gen_ai.request.encoding_formats": _texts(params.get("encoding_format")),
        "gen_ai.embeddings.dimension.count": dimensions if isinstance(dimensions, int) else None,
        "gen_ai.usage.input_tokens": step.input_tokens or None,
    }


def _settings(step: Step, params: dict[str, Any]) -> dict[str, Any]:
    settings = dict(params)
    for group in _SETTING_GROUPS:
        settings |= mapping(params.get(group))
    found: dict[str, Any] = {}
    for name, (number_type, spellings) in _NUMBERS.items():
        for spelling in spellings:
            if type(settings.get(spelling)) in (int, float):
                found[f"gen_ai.request.{name}"] = number_type(settings[spelling])
    if found.get("gen_ai.request.choice.count") == 1:
        del found["gen_ai.request.choice.count"]
    if format_of(step.api).is_streamed(step.api, params) or step.outcome.get("stream"):
        found["gen_ai.request.stream"] = True
    named = params.get("conversation")
    return found | {
        "gen_ai.request.stop_sequences": _texts(first(settings, "stop", "stop_sequences", "stopSequences")),
        "gen_ai.output.type": _output_type(settings),
        "gen_ai.conversation.id": _text(named) or _text(mapping(named).get("id")),
    }


def _output_type(settings: dict[str, Any]) -> str | None:
    """Return the kind of output that the request asks for, if it asks for one."""
    modalities = [name.lower() for name in _texts(first(settings, "modalities", "responseModalities")) or ()]
    if "audio" in modalities:
        return "speech"
    if "image" in modalities:
        return "image"
    forms = (
        first(settings, "response_format", "output_format", "responseMimeType", "format"),
        mapping(settings.get("text")).get("format"),
        mapping(settings.get("output_config")).get("format"),
        mapping(settings.get("outputConfig")).get("textFormat"),
    )
    for form in filter(None, forms):
        name = form.get("type") if isinstance(form, dict) else form
        return "text" if name in ("text", "text/plain", "text/x.enum") else "json"
    return None


def _providers_own(provider: str, params: dict[str, Any], body: dict[str, Any]) -> dict[str, Any]:
    """Return what the conventions ask for only of one provider's spans."""
    if provider == "aws.bedrock":
        return {"aws.bedrock.guardrail.id": _text(mapping(params.get("guardrailConfig")).get("guardrailIdentifier"))}
    if provider != "openai":
        return {}
    tier = _text(params.get("service_tier"))
    return {
        "openai.request.service_tier": None if tier == "auto" else tier,
        "openai.response.service_tier": _text(body.get("service_tier")),
        "openai.response.system_fingerprint": _text(body.get("system_fingerprint")),
    }


def _request_content(step: Step, params: dict[str, Any]) -> dict[str, Any]:
    messages = conversation(step.request)
    tools = [{"type": "function", "name": name} | rest for name, rest in offered_tools(step.request).items()]
    found: dict[str, Any] = {"gen_ai.tool.definitions": tools or None}
    # Instructions that the API takes apart from the history stay apart, unless the history begins with more of them.
    roles = [message.role for message in messages[:2]]
    if first(params, *SYSTEM_PARAMS) and roles in (["system", "user"], ["system", "assistant"], ["system", "tool"]):
        found["gen_ai.system_instructions"] = _genai_message(messages[0])["parts"]
        messages = messages[1:]
    return found | {"gen_ai.input.messages": list(map(_genai_message, messages)) or None}


def _reply_content(step: Step, body: dict[str, Any]) -> dict[str, Any]:
    if step.error or not step.response:
        return {}
    reply, given = step.reply, _given_finish_reasons(body)
    reason = _finish_reason(reply, given)
    message = _genai_message(Message("assistant", reply.text, reply.tool_calls))
    return {
        "gen_ai.output.messages": [message | {"finish_reason": reason}],
        "gen_ai.response.finish_reasons": given or (reason,),
    }


def _given_finish_reasons(body: dict[str, Any]) -> tuple[str, ...]:
    """Return why each choice ended, in the provider's own words."""
    choices = objects(first(body, "choices", "candidates")) or [body]
    keys = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")
    reasons = [first(choice, *keys) for choice in choices]
    reasons.append(mapping(body.get("incomplete_details")).get("reason"))
    return _texts(reasons) or ()


def _finish_reason(reply: Reply, given: tuple[str, ...]) -> str:
    """Return why the first choice ended, in the words of the messages' schema."""
    if given and given[0] in _FILTERED:
        return "content_filter"
    if reply.truncated:
        return "length"
    if reply.tool_calls:
        return "tool_call"
    return "stop"


def _usage(step: Step) -> dict[str, Any]:
    if not (step.input_tokens or step.output_tokens):
        return {}
    usage = step.reply.usage
    return {
        "gen_ai.usage.input_tokens": step.input_tokens,
        "gen_ai.usage.output_tokens": step.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": step.cached_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write if usage and usage.cache_write else None,
    }


def _genai_message(message: Message) -> dict[str, Any]:
    parts: list[dict[str, Any]] = []
    if message.role == "tool":
        parts.append({"type": "tool_call_response", "id": message.call_id or None, "response": message.text})
    elif message.text or not message.tool_calls:
        parts.append({"type": "text", "content": message.text})
    for call in message.tool_calls:
        parts.append({"type": "tool_call", "id": call.id or None, "name": call.name, "arguments": call.arguments})
    return {"role": message.role, "parts": parts}
