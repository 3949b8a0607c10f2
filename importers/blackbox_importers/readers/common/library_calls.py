"""A model call as a tracer keeps it that knows no schema: what a library's function was given, and what it returned.

LangSmith and MLflow both work so. The shapes are those of the providers' clients and of the frameworks around them.
Whatever is not a conversation is still shown, but is marked, so that its run is never called replayable.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from blackbox.trace.text import as_text
from blackbox_importers.dialects.fields import SpanFields, usage
from blackbox_importers.dialects.openinference import response_id_in
from blackbox_importers.messages import MEDIA, is_message, read, read_request, read_tools, result_message, role_of
from blackbox_importers.spans import as_count, first, first_present, items_of, mapping, objects, text

_CONVERSATIONS = ("messages", "contents", "input", "prompts", "prompt")
# The APIs with these take a plain text as the user's message.
_TAKE_TEXT = ("contents", "input")
_SETTINGS = ("kwargs", "config", "generationConfig", "inferenceConfig", "model_settings", "model_request_parameters")
_SPELLINGS = {
    "modelId": "model",
    "maxTokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "topP": "top_p",
    "stopSequences": "stop",
}
_KEPT_BY_PROVIDER = ("previous_response_id", "previous_interaction_id", "conversation", "cached_content")
_NOT_GIVEN = re.compile(r"NOT_GIVEN|<[\w.]*\b(?:Omit|NotGiven) object at \w+>")
_RESPONSE_WRAPPERS = ({"output"}, {"outputs"})
_PART_ROLES = {"system-prompt": "system", "user-prompt": "user", "retry-prompt": "user"}


def read_call(request: Any, response: Any, settings: dict[str, Any]) -> SpanFields:
    """Return what a model's span says. `settings` are the parameters that a framework logs beside the request."""
    params = _read_params(request, settings)
    entries, lacks = _read_conversation(request, params)
    while mapping(response).keys() in _RESPONSE_WRAPPERS:
        (response,) = response.values()
    about = {key: value for holder in reversed(list(_holders(response))) for key, value in holder.items() if value}
    tools = first(params, "tools", "function_tools", "functions") or mapping(params.get("toolConfig")).get("tools")
    if not lacks and any(map(_is_hosted, objects(tools))):
        lacks = "hosted"
    fields: SpanFields = {
        "kind": "model",
        "messages": entries,
        "lacks": lacks,
        "params": params,
        "model": params.get("model_name"),
        "tools": [_plain_tool(tool) for tool in objects(tools) + objects(params.get("output_tools"))] or None,
        "reply": _read_reply(response),
        "finish": _finish_reason(about),
        "answered_by": first(about, "model", "model_name", "model_version"),
        "response_id": response_id_in(response) or about.get("provider_response_id"),
    }
    return fields | read_usage(*_usages(response))


def _read_params(request: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """Return a call's arguments at one level, without those that were not given."""
    given = mapping(request)
    # JavaScript's wrappers log a list if the client was also given options, and DSPy has the request in `prompt`.
    for inner in (*items_of(given.get("args"))[:1], given.get("prompt"), given.get("request")):
        if mapping(inner).keys() & {"messages", "model"}:
            given = mapping(inner)
    params = settings | given
    for name in _SETTINGS:
        params = params | mapping(given.get(name))
    return {
        _SPELLINGS.get(name, name): value
        for name, value in params.items()
        if value is not None and not _NOT_GIVEN.fullmatch(text(value))
    }


def _lacks_history(params: dict[str, Any]) -> bool:
    """Say whether a request builds on messages, or on a prompt, that only the provider has."""
    refers = any(item.get("type") == "item_reference" for item in objects(params.get("input")))
    return bool(refers or first(params, *_KEPT_BY_PROVIDER) or mapping(params.get("prompt")).get("id"))


def _read_conversation(request: Any, params: dict[str, Any]) -> tuple[list[Any] | None, str | None]:
    """Return the entries of a request, and what keeps it from being rebuilt."""
    key = next((key for key in _CONVERSATIONS if params.get(key)), None)
    given = params[key] if key else request
    entries = [given] if isinstance(given, str) else read_request(given)[0]
    if not entries:
        return None, "history" if _lacks_history(params) else None
    plain = [message for entry in entries for message in _plain_messages(entry)]
    if instructions := mapping(entries[-1]).get("instructions"):  # Pydantic AI's
        plain.insert(0, {"role": "system", "content": instructions})
    if _lacks_history(params):
        return plain, "history"
    is_text = key in _TAKE_TEXT and all(isinstance(entry, str) for entry in plain)
    if not is_text and not all(_is_whole(entry) for entry in plain):
        return plain, "prompt"
    return plain, None


def _is_whole(entry: Any) -> bool:
    """Say whether an entry is a message. LangSmith's wrapper for Gemini empties those with calls or results."""
    if not is_message(entry):
        return False
    return bool(entry != {"role": "user", "content": ""})


def _plain_messages(entry: Any) -> list[Any]:
    """Return an entry of a conversation in the shapes that `messages.read` knows."""
    if isinstance(entry, list) and len(entry) == 2 and role_of({"type": entry[0]}):
        return [{"role": entry[0], "content": entry[1]}]
    if not isinstance(entry, dict):
        return [entry]
    parts = objects(entry.get("parts"))
    if any("part_kind" in part for part in parts):
        return _from_pydantic_ai(parts)
    if "blocks" in entry:  # LlamaIndex
        content = [_plain_part(block) for block in objects(entry["blocks"])]
        call_id = mapping(entry.get("additional_kwargs")).get("tool_call_id")
        return [entry | {"content": content or "", "tool_call_id": call_id}]
    if "lc" in entry and isinstance(entry.get("kwargs"), dict):
        return [entry | {"kwargs": _with_invalid_calls(entry["kwargs"])}]
    if isinstance(entry.get("content"), list):
        entry = entry | {"content": [_plain_part(part) for part in entry["content"]]}
    return [_with_invalid_calls(entry)]


def _with_invalid_calls(message: dict[str, Any]) -> dict[str, Any]:
    """Put back the calls whose arguments LangChain could not parse. The model made them, and is sent them again."""
    if invalid := objects(message.get("invalid_tool_calls")):
        return message | {"tool_calls": objects(message.get("tool_calls")) + invalid}
    return message


def _plain_part(part: Any) -> Any:
    """Return a block of Bedrock's or LlamaIndex's as Anthropic spells it."""
    block = mapping(part)
    if call := mapping(block.get("toolUse")):
        return call | {"type": "tool_use", "id": call.get("toolUseId")}
    if result := mapping(block.get("toolResult")):
        content = "\n".join(as_text(one.get("text", one.get("json", MEDIA))) for one in objects(result.get("content")))
        failed = result.get("status") == "error"
        return {"type": "tool_result", "id": result.get("toolUseId"), "content": content, "is_error": failed}
    if block.keys() & {"reasoningContent", "cachePoint"} or block.get("block_type") == "cache":
        return {"type": "reasoning"}
    if block.get("block_type") == "tool_call":
        named = {"id": block.get("tool_call_id"), "name": block.get("tool_name"), "input": block.get("tool_kwargs")}
        return named | {"type": "tool_use"}
    if "block_type" in block:
        return block | {"type": block["block_type"]}
    if "type" not in block and block.keys() & {"image", "document", "video"}:
        return {"type": "blob"}
    return part


def _from_pydantic_ai(parts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    found = []
    reply = []
    for part in parts:
        kind, name, call_id = text(part.get("part_kind")), part.get("tool_name"), part.get("tool_call_id")
        if kind == "tool-call":
            reply.append({"type": "tool_use", "id": call_id, "name": name, "input": part.get("args") or {}})
        elif kind == "text":
            reply.append({"type": "text", "text": part.get("content")})
        elif name and kind in ("tool-return", "retry-prompt"):
            found.append(result_message(call_id, name, part.get("content"), kind == "retry-prompt"))
        elif kind in _PART_ROLES:
            found.append({"role": _PART_ROLES[kind], "content": part.get("content")})
    if reply:
        found.append({"role": "assistant", "content": reply})
    return found


def _is_hosted(tool: dict[str, Any]) -> bool:
    """Say whether the provider defines a tool, as it does its own web search."""
    is_function = tool.get("type") in (None, "function", "custom")
    return "cachePoint" not in tool and not (is_function and read_tools([_plain_tool(tool)]))


def _plain_tool(tool: dict[str, Any]) -> dict[str, Any]:
    if spec := mapping(tool.get("toolSpec")):
        return spec | {"inputSchema": mapping(spec.get("inputSchema")).get("json")}
    return tool


def _first_choice(response: dict[str, Any]) -> dict[str, Any]:
    choices = items_of(first(response, "generations", "choices", "candidates"))
    if choices and isinstance(choices[0], list):  # LangChain has a list for each prompt
        choices = choices[0]
    return next(iter(objects(choices)), {})


def _message_in(response: dict[str, Any]) -> Any:
    chosen = first(_first_choice(response), "message", "content")
    return chosen or response.get("message") or mapping(response.get("output")).get("message")


def _read_reply(response: Any) -> Any:
    """Return the reply in a shape that `messages.read_reply` knows, or None if the span has none."""
    if isinstance(response, list):
        if all(isinstance(piece, str) for piece in response):  # a stream of text
            return "".join(response) or None
        if any(piece.keys() & {"choices", "delta"} for piece in objects(response)):  # a stream that nobody put together
            return None
        return response
    if not isinstance(response, dict):
        return response
    message = _message_in(response)
    if not isinstance(message, dict):
        if response.keys() & {"generations", "choices", "candidates"}:
            return _as_reply(_first_choice(response).get("text"))
        if "raw" in response and "text" in response:  # LlamaIndex's completion
            return _as_reply(response["text"])
        if not (is_message(response) or "parts" in response):
            return response or None
        message = response
    return [one for entry in _plain_messages(message) for one in read(entry, "assistant")] or None


def _as_reply(words: Any) -> dict[str, Any] | None:
    if words is None:
        return None
    return {"role": "assistant", "content": words}


def _holders(response: Any) -> Iterator[dict[str, Any]]:
    """Yield the objects in a response that may tell its model, its usage and why it ended."""
    body = mapping(response)
    choice = _first_choice(body)
    message = mapping(_message_in(body)) or body
    message = mapping(message.get("kwargs")) or message
    yield body
    yield mapping(first(body, "llm_output", "llmOutput", "raw"))
    yield message
    yield mapping(message.get("response_metadata"))
    yield choice
    yield mapping(first(choice, "generation_info", "generationInfo"))


def _finish_reason(about: dict[str, Any]) -> str:
    if mapping(about.get("incomplete_details")).get("reason") == "max_output_tokens":
        return "length"
    return text(first(about, "finish_reason", "stop_reason", "stopReason", "finishReason", "done_reason"))


def _usages(response: Any) -> Iterator[Any]:
    for holder in _holders(response):
        yield from map(holder.get, ("usage_metadata", "token_usage", "usage", "tokenUsage", "usageMetadata"))


def read_usage(*candidates: Any) -> SpanFields:
    """Return the first of these that counts tokens, in any library's spelling. Input includes what was cached."""
    for candidate in objects(list(candidates)):
        counts = {name.replace("_", "").lower(): value for name, value in candidate.items() if value is not None}
        sent = first_present(counts, "prompttokens", "inputtokens", "prompttokencount", "requesttokens")
        written = first_present(counts, "completiontokens", "outputtokens", "candidatestokencount", "responsetokens")
        if not (as_count(sent) or as_count(written)):
            continue
        details = mapping(first(counts, "inputtokendetails", "prompttokensdetails", "inputtokensdetails"))
        cached = as_count(counts.get("cachereadinputtokens")) or 0
        stored = as_count(first(counts, "cachecreationinputtokens", "cachewriteinputtokens")) or 0
        if "prompttokens" not in counts and not details:  # Anthropic and Bedrock count these apart
            sent = (as_count(sent) or 0) + cached + stored
        listed = first(details | counts, "cache_read", "cached_tokens", "cachedcontenttokencount", "cachereadtokens")
        return {
            "usage": usage(sent, written, cached or listed),
            "cache_write": stored or details.get("cache_creation") or counts.get("cachewritetokens"),
        }
    return {}
