"""Messages in any framework's shape, written as OpenAI chat messages.

Content or arguments that the export left out are null, which is not the same as empty.
"""

from __future__ import annotations

from typing import Any

from blackbox.trace.content import dumps
from blackbox.trace.text import as_text
from blackbox_importers.payloads import opened
from blackbox_importers.spans import first, mapping, objects, text

Message = dict[str, Any]
# Stands for content that cannot be sent to a model again.
MEDIA = "[media not in the export]"
# The name on a tool's result that an agent passed to its model as plain text.
OBSERVATION = "tool-response"
_ROLES = {
    **dict.fromkeys(("system", "developer", "systemmessage"), "system"),
    **dict.fromkeys(("user", "human", "humanmessage", OBSERVATION), "user"),
    **dict.fromkeys(
        ("assistant", "ai", "model", "gpt", "bot", "aimessage", "aimessagechunk", "tool-call"), "assistant"
    ),
    **dict.fromkeys(("tool", "function", "toolmessage", "observation", "ipython"), "tool"),
}
_CALLS = ("tool_call", "tool-call", "tool_use", "function_call", "custom_tool_call", "function")
_RESULTS = ("tool_call_response", "tool-result", "tool_result", "function_call_output", "custom_tool_call_output")
_UNSPOKEN = (
    "server_tool_use",
    "web_search_call",
    "thinking",
    "redacted_thinking",
    "reasoning",
    "item_reference",
    "step-start",
)
_LISTS = ("messages", "contents", "input", "prompt", "all_messages")


def role_of(raw: dict[str, Any]) -> str:
    given = first(raw, "role", "from", "speaker", "author", "sender", "source")
    return text(mapping(given).get("role") or given) or (kind if (kind := text(raw.get("type"))) in _ROLES else "")


def is_message(raw: Any) -> bool:
    if not isinstance(raw, dict):
        return False
    raw = _unwrapped(raw)
    said = not raw.keys().isdisjoint(("content", "parts", "tool_calls", "function_call", "text", "value", "message"))
    return (said and bool(role_of(raw) or ("content" in raw and raw.get("name")))) or raw.get("type") in (
        *_CALLS[:-1],
        *_RESULTS,
        "reasoning",
    )


def _unwrapped(raw: dict[str, Any]) -> dict[str, Any]:
    """LangChain's two ways of saving a message, and a log's envelope around one."""
    if "content" in raw:
        return raw
    if "lc" in raw and isinstance(raw.get("id"), list):
        return {"role": "".join(map(str, raw["id"][-1:]))} | mapping(raw.get("kwargs"))
    if "content" in mapping(raw.get("data")):
        return {"type": raw.get("type")} | mapping(raw["data"])
    return mapping(raw["message"]) if "role" in mapping(raw.get("message")) else raw


def read(raw: Any, speaker: str = "user") -> list[Message]:
    """One entry of a conversation. It gives several messages when it holds several tool results."""
    if not isinstance(raw, dict):
        return [{"role": speaker, "content": as_text(raw)}]
    raw = _unwrapped(raw)
    named = role_of(raw)
    role = _ROLES.get(named.lower().removeprefix("messagerole."), "assistant" if named else speaker)
    content = next((raw[key] for key in ("content", "parts", "text", "value", "message") if key in raw), None)
    if not named and (raw.get("type") in _CALLS + _RESULTS + _UNSPOKEN or "toolName" in raw):
        content, role = [raw], "assistant"
    if raw.get("tool_call_id") or (role == "tool" and not _has_results(content)):
        name = raw.get("name") or (named if named not in _ROLES else "")
        failed = raw.get("status") == "error" or raw.get("is_error")
        return [_result(first(raw, "tool_call_id", "call_id", "id"), name, content, failed)]
    found, said, calls = _parts(content) if isinstance(content, list) else ([], content, [])
    extra = mapping(raw.get("additional_kwargs"))
    listed = objects(raw.get("tool_calls") or raw.get("toolCalls") or extra.get("tool_calls"))
    calls = [*map(_call, listed or objects([raw.get("function_call")]))] or calls
    said = raw.get("refusal") if said is None else said
    if (found or content) and not (said or calls) and isinstance(content, list):
        return found
    message: Message = {"role": "assistant" if calls else "user" if role == "tool" else role}
    message["content"] = said if isinstance(said, str | list | None) else as_text(said)
    if calls:
        message |= {"content": message["content"] or None, "tool_calls": calls}
    if name := text(raw.get("name")) or (named if named == OBSERVATION or named.lower() not in _ROLES else ""):
        message["name"] = name
    return [*found, message]


def _has_results(content: Any) -> bool:
    return any(part.get("type") in _RESULTS or _gemini(part, "response") for part in objects(content))


def _gemini(part: dict[str, Any], what: str) -> dict[str, Any]:
    return mapping(part.get(f"function_{what}") or part.get(f"function{what.title()}"))


def _parts(parts: list[Any]) -> tuple[list[Message], Any, list[Message]]:
    """The tool results, the words and the tool calls in a message's content."""
    results, calls = [], []
    said: list[Any] = []
    for part in parts:
        kind = part.get("type") if isinstance(part, dict) else None
        if not isinstance(part, dict):
            said.append(as_text(part))
        elif kind in _RESULTS or _gemini(part, "response"):
            results.append(_result_part(_gemini(part, "response") or part))
        elif kind in _CALLS or "toolName" in part or "tool.name" in part or _gemini(part, "call"):
            calls.append(_call(_gemini(part, "call") or part))
        elif kind in _UNSPOKEN or part.get("thought") or str(kind).endswith("_tool_result"):  # the provider ran it
            continue
        elif isinstance(words := first(part, "text", "content", "refusal"), str) and kind not in ("blob", "uri"):
            said.append(words)
        elif text(mapping(part.get("image_url")).get("url")).startswith(("http", "data:")):
            said.append({"type": "image_url", "image_url": part["image_url"]})
        elif kind not in ("text", "output_text", "input_text") and "text" not in part:
            said.append(MEDIA if kind or part.keys() & {"inline_data", "file_data"} else as_text(part))
    if all(isinstance(part, str) for part in said):
        return results, "\n".join(said) if said else None, calls
    return results, [{"type": "text", "text": part} if isinstance(part, str) else part for part in said], calls


def _call(raw: dict[str, Any]) -> Message:
    inner = mapping(raw.get("function")) or raw
    given = next((inner[key] for key in ("arguments", "args", "input", "tool.args") if key in inner), None)
    function = {
        "name": text(first(inner, "name", "toolName", "tool.name")),
        "arguments": given if isinstance(given, str | None) else dumps(given).decode(),
    }
    return {"id": text(first(raw, "call_id", "toolCallId", "id")), "type": "function", "function": function}


def _result_part(part: dict[str, Any]) -> Message:
    content = next((part[key] for key in ("response", "result", "output", "content") if key in part), None)
    failed = part.get("is_error") or part.get("isError")
    if part.get("type") == "tool-result" and mapping(content).keys() >= {"type", "value"}:
        content, failed = mapping(content)["value"], text(mapping(content)["type"]).startswith("error")
    ids = first(part, "tool_use_id", "toolCallId", "call_id", "tool_call_id", "id")
    return _result(ids, first(part, "name", "toolName"), content, failed)


def _result(call_id: Any, name: Any, content: Any, failed: Any) -> Message:
    blocks = objects(content)
    if blocks and len(blocks) == len(content) and all(block.get("type") in ("text", "image") for block in blocks):
        content = _parts(content)[1]
    message = {"role": "tool", "content": None if content is None else as_text(content), "tool_call_id": text(call_id)}
    return message | ({"name": name} if text(name) else {}) | ({"is_error": True} if failed else {})


def request(given: Any) -> tuple[list[Any] | None, dict[str, Any]]:
    """The entries of a request's conversation, and whatever stands beside them."""
    value = opened(given)
    if isinstance(value, list):
        return (value[0] if len(value) == 1 and isinstance(value[0], list) else value), {}
    if not isinstance(value, dict) or is_message(value):
        return (None if value is None else [value]), {}
    key = next((key for key in _LISTS if isinstance(value.get(key), list | str)), None)
    if key is None:
        return ([as_text(value)] if value else None), {}
    return request(value[key])[0], value | mapping(value.get("config"))


def reply(given: Any) -> tuple[Message | None, bool]:
    """What a model said, as one message, and whether the token limit cut it off."""
    value = opened(given)
    cut = "MAX_TOKENS" in (reason := text(first(mapping(value), "finish_reason", "stop_reason")).upper())
    for key in ("choices", "candidates", "generations"):
        if isinstance(choices := mapping(value).get(key), list) and choices:
            return reply(choices[0][0] if isinstance(choices[0], list) and choices[0] else choices[0])
    inner = mapping(value)
    if "role" not in inner:
        keys = ("message", "content", "output", "completion", "messages")
        value = next((inner[key] for key in keys if isinstance(inner.get(key), dict | list)), value)
        value = inner["completion"] if isinstance(inner.get("completion"), str) else value
    entries = value if isinstance(value, list) else [value]
    if entries and all(_is_part(entry) and not is_message(entry) for entry in entries):
        entries = [{"role": "assistant", "content": entries}]
    elif not all(_is_part(entry) or is_message(entry) or "content" in mapping(entry) for entry in entries):
        # A structured answer, which is the model's text.
        return {
            "role": "assistant",
            "content": given if isinstance(value, dict | list) and text(given) else as_text(value),
        }, cut
    said = [message for entry in entries for message in read(entry, "assistant") if message["role"] == "assistant"]
    if not said:
        return None, cut
    reasons = {reason, *(text(entry.get("finish_reason")).upper() for entry in objects(entries))}
    return joined(said), cut or "LENGTH" in reasons


def _is_part(entry: Any) -> bool:
    part = mapping(entry)
    return part.get("type") in ("text", *_CALLS, *_UNSPOKEN) or "toolName" in part or "tool.name" in part


def joined(said: list[Message]) -> Message:
    """Some frameworks write a reply's words and each of its calls as a message of its own."""
    if len(said) == 1:
        return said[0]
    words = [as_text(message["content"]) for message in said if message["content"]]
    calls = [call for message in said for call in message.get("tool_calls", ())]
    return said[0] | {"content": "\n".join(words) or None} | ({"tool_calls": calls} if calls else {})


def tools(given: Any) -> list[dict[str, Any]]:
    value = opened(given)
    found = []
    for entry in map(opened, value if isinstance(value, list) else ()):
        listed = first(mapping(entry), "function_declarations", "functionDeclarations")
        for tool in objects(listed or [mapping(entry).get("function") or entry]):
            schema = opened(first(tool, "parameters", "input_schema", "inputSchema", "parameters_json_schema"))
            function = {"name": tool.get("name"), "description": text(tool.get("description"))}
            if text(function["name"]):
                function["parameters"] = mapping(schema) or {"type": "object", "properties": {}}
                found.append({"type": "function", "function": function})
    return found
