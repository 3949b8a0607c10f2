"""Messages in any framework's shape, written as OpenAI chat messages.

Content or arguments that the export left out are null, which is not the same as empty.
"""

from __future__ import annotations

from typing import Any

from blackbox.trace.content import dumps
from blackbox.trace.providers.neutral import text_of
from blackbox.trace.text import as_text
from blackbox_importers.payloads import parse_loosely
from blackbox_importers.spans import first, first_present, items_of, mapping, objects, text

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
    **dict.fromkeys(("tool", "function", "toolmessage", "toolresult", "observation", "ipython"), "tool"),
}
_CALLS = ("tool_call", "tool-call", "toolCall", "tool_use", "function_call", "custom_tool_call", "function")
_RESULTS = ("tool_call_response", "tool-result", "tool_result", "function_call_output", "custom_tool_call_output")
_IGNORED_PARTS = (
    "server_tool_use",
    "web_search_call",
    "thinking",
    "redacted_thinking",
    "reasoning",
    "item_reference",
    "step-start",
)
_CONVERSATION_KEYS = ("messages", "contents", "input", "prompt", "all_messages")
_CONTENT_KEYS = ("content", "parts", "text", "value", "message")
_WRAPPER_KEYS = frozenset({"lc", "data", "message"})
_CALL_KEYS = frozenset({"tool_calls", "toolCalls", "additional_kwargs", "function_call"})
_GEMINI_KEYS = {"call": ("function_call", "functionCall"), "response": ("function_response", "functionResponse")}
_PLAIN_REPLY_KEYS = frozenset({"role", "finish_reason"})
_INNER_MESSAGES = ({"role", "parts"}, {"parts"}, {"content"})
# Entries of these types are messages though they have no role. A `function` may also be a tool's definition.
_ROLELESS_TYPES = (*(kind for kind in _CALLS if kind != "function"), *_RESULTS, "reasoning")


def role_of(raw: dict[str, Any]) -> str:
    """Return a message's role or speaker as it is written, or an empty text."""
    if (role := raw.get("role")) and isinstance(role, str):
        return role
    given = first(raw, "role", "from", "speaker", "author", "sender", "source")
    if role := text(mapping(given).get("role") or given):
        return role
    kind = text(raw.get("type"))
    return kind if kind in _ROLES else ""


def is_message(raw: Any) -> bool:
    if not isinstance(raw, dict):
        return False
    raw = _unwrap(raw)
    if raw.get("type") in _ROLELESS_TYPES or ("content" in raw and raw.get("name")):
        return True
    has_content = not raw.keys().isdisjoint((*_CONTENT_KEYS, "tool_calls", "function_call"))
    return has_content and bool(role_of(raw))


def _unwrap(raw: dict[str, Any]) -> dict[str, Any]:
    """Return the message inside either of LangChain's ways of saving one, or inside a log's envelope."""
    if "content" in raw or _WRAPPER_KEYS.isdisjoint(raw):
        return raw
    if "lc" in raw and isinstance(raw.get("id"), list):
        return {"role": "".join(map(str, raw["id"][-1:]))} | mapping(raw.get("kwargs"))
    if "content" in mapping(raw.get("data")):
        return {"type": raw.get("type")} | mapping(raw["data"])
    if "role" in mapping(raw.get("message")):
        return mapping(raw["message"])
    return raw


def read(raw: Any, speaker: str = "user") -> list[Message]:
    """Read one entry of a conversation, by `speaker` unless it says. Several tool results give several messages."""
    if not isinstance(raw, dict):
        return [{"role": speaker, "content": as_text(raw)}]
    raw = _unwrap(raw)
    written_role = role_of(raw)
    content = first_present(raw, *_CONTENT_KEYS)
    # Some logs put a whole message where its content would be.
    is_inner = isinstance(content, dict) and content.keys() in _INNER_MESSAGES
    if is_inner and objects(parts := first(content, "parts", "content")):
        content = parts
    if written_role:
        role = _ROLES.get(written_role) or _ROLES.get(written_role.lower().removeprefix("messagerole."), "assistant")
    elif raw.get("type") in _CALLS + _RESULTS + _IGNORED_PARTS or "toolName" in raw:  # a part that stands by itself
        role = "assistant"
        content = [raw]
    else:
        role = speaker
    if raw.get("tool_call_id") or (role == "tool" and not _has_results(content)):
        name = raw.get("name")
        if not name and written_role not in _ROLES:
            name = written_role
        failed = raw.get("status") == "error" or raw.get("is_error")
        return [result_message(first(raw, "tool_call_id", "toolCallId", "call_id", "id"), name, content, failed)]
    results: list[Message] = []
    calls: list[Message] = []
    words = content
    if isinstance(content, list):
        results, words, calls = _split_parts(content)
    if not _CALL_KEYS.isdisjoint(raw):
        calls = _listed_calls(raw) or calls
    if words is None:
        words = raw.get("refusal")
    if content and isinstance(content, list) and not (words or calls):
        return results
    message = _spoken_message(role, words, calls)
    if name := text(raw.get("name")):
        message["name"] = name
    elif written_role == OBSERVATION or (written_role and written_role.lower() not in _ROLES):
        message["name"] = written_role
    return [*results, message]


def words_of(message: dict[str, Any]) -> str:
    """Return the text of a message's content, in whatever shape that is."""
    return "".join(text_of(one["content"]) for one in read({"role": "user", "content": message.get("content") or ""}))


def _listed_calls(raw: dict[str, Any]) -> list[Message]:
    """Return the tool calls that stand beside a message's content."""
    extra = mapping(raw.get("additional_kwargs"))
    listed = objects(raw.get("tool_calls") or raw.get("toolCalls") or extra.get("tool_calls"))
    return [_read_call(call) for call in listed or objects([raw.get("function_call")])]


def _spoken_message(role: str, words: Any, calls: list[Message]) -> Message:
    if words is not None and not isinstance(words, (str, list)):
        words = as_text(words)
    if calls:
        return {"role": "assistant", "content": words or None, "tool_calls": calls}
    if role == "tool":  # words that came along with the results
        return {"role": "user", "content": words}
    return {"role": role, "content": words}


def _has_results(content: Any) -> bool:
    return any(part.get("type") in _RESULTS or _gemini_part(part, "response") for part in objects(content))


def _gemini_part(part: dict[str, Any], what: str) -> dict[str, Any]:
    snake, camel = _GEMINI_KEYS[what]
    found = part.get(snake) or part.get(camel)
    return found if isinstance(found, dict) else {}


def _split_parts(parts: list[Any]) -> tuple[list[Message], Any, list[Message]]:
    """Return the tool results, the words and the tool calls in a message's content."""
    results = []
    calls = []
    content: list[Any] = []
    for part in parts:
        if not isinstance(part, dict):
            content.append(as_text(part))
            continue
        kind = part.get("type")
        if kind in _RESULTS or _gemini_part(part, "response"):
            results.append(_read_result(_gemini_part(part, "response") or part))
        elif kind in _CALLS or "toolName" in part or "tool.name" in part or _gemini_part(part, "call"):
            calls.append(_read_call(_gemini_part(part, "call") or part))
        elif (piece := _read_content_part(part)) is not None:
            content.append(piece)
    if not content:
        return results, None, calls
    if len(content) == 1 and isinstance(content[0], str):
        return results, content[0], calls
    if all(isinstance(piece, str) for piece in content):
        return results, "\n".join(content), calls
    return results, [{"type": "text", "text": piece} if isinstance(piece, str) else piece for piece in content], calls


def _read_content_part(part: dict[str, Any]) -> str | dict[str, Any] | None:
    """Return a part's text or its image, or None if it has nothing to send to a model again."""
    kind = part.get("type")
    if kind in _IGNORED_PARTS or part.get("thought") or str(kind).endswith("_tool_result"):  # the provider ran it
        return None
    words = first(part, "text", "content", "refusal")
    if isinstance(words, str) and kind not in ("blob", "uri"):
        return words
    if text(mapping(part.get("image_url")).get("url")).startswith(("http", "data:")):
        return {"type": "image_url", "image_url": part["image_url"]}
    if kind in ("text", "output_text", "input_text") or "text" in part:
        return None
    if kind or part.keys() & {"inline_data", "file_data", "inlineData", "fileData"}:
        return MEDIA
    return as_text(part)


def _read_call(raw: dict[str, Any]) -> Message:
    inner = mapping(raw.get("function")) or raw
    arguments = first_present(inner, "arguments", "args", "input", "tool.args")
    if arguments is not None and not isinstance(arguments, str):
        arguments = dumps(arguments).decode()
    function = {"name": text(first(inner, "name", "toolName", "tool.name")), "arguments": arguments}
    return {"id": text(first(raw, "call_id", "toolCallId", "id")), "type": "function", "function": function}


def _read_result(part: dict[str, Any]) -> Message:
    content = first_present(part, "response", "result", "output", "content")
    failed = part.get("is_error") or part.get("isError")
    if part.get("type") == "tool-result" and mapping(content).keys() >= {"type", "value"}:
        failed = text(content["type"]).startswith("error")
        content = content["value"]
    ids = first(part, "tool_use_id", "toolCallId", "call_id", "tool_call_id", "id")
    return result_message(ids, first(part, "name", "toolName"), content, failed)


def result_message(call_id: Any, name: Any, content: Any, failed: Any) -> Message:
    """Return a tool's result, whose content may be text, parts or any other value."""
    blocks = objects(content)
    if blocks and len(blocks) == len(content) and all(block.get("type") in ("text", "image") for block in blocks):
        _, content, _ = _split_parts(content)
    if content is not None:
        content = as_text(content)
    message = {"role": "tool", "content": content, "tool_call_id": text(call_id)}
    if text(name):
        message["name"] = name
    if failed:
        message["is_error"] = True
    return message


def read_request(given: Any) -> tuple[list[Any] | None, dict[str, Any]]:
    """Return the entries of a request's conversation, and whatever stands beside them."""
    value = parse_loosely(given)
    if value is None or value == {}:
        return None, {}
    if isinstance(value, list):
        if len(value) == 1 and isinstance(value[0], list):  # a batch of one
            return value[0], {}
        return value, {}
    if not isinstance(value, dict) or is_message(value):
        return [value], {}
    for key in _CONVERSATION_KEYS:
        if isinstance(value.get(key), list | str):
            entries, _ = read_request(value[key])
            return entries, value | mapping(value.get("config"))
    return [as_text(value)], {}


def read_reply(given: Any) -> tuple[Message | None, bool]:
    """Return a model's reply as one message, and whether the token limit cut it off."""
    value = parse_loosely(given)
    if isinstance(value, list) and len(value) == 1 and _is_plain_reply(value[0]):
        pieces = [message for message in read(value[0]) if message["role"] == "assistant"]
        if pieces:
            return join_reply(pieces), text(value[0].get("finish_reason")).upper() == "LENGTH"
    body = mapping(value)
    for key in ("choices", "candidates", "generations"):
        if choices := items_of(body.get(key)):
            if items_of(choices[0]):  # LangChain has a list for each prompt
                return read_reply(choices[0][0])
            return read_reply(choices[0])
    reason = text(first(body, "finish_reason", "stop_reason")).upper()
    truncated = "MAX_TOKENS" in reason
    value = _unwrap_reply(value)
    entries = value if isinstance(value, list) else [value]
    if entries and all(_is_part(entry) and not is_message(entry) for entry in entries):
        entries = [{"role": "assistant", "content": entries}]
    elif not all(_is_part(entry) or is_message(entry) or "content" in mapping(entry) for entry in entries):
        # A structured answer, which is the model's text. It keeps its spelling if it came as text.
        if isinstance(value, dict | list) and text(given):
            value = given
        return {"role": "assistant", "content": as_text(value)}, truncated
    messages = [message for entry in entries for message in read(entry, "assistant")]
    pieces = [message for message in messages if message["role"] == "assistant"]
    if not pieces:
        return None, truncated
    reasons = {reason, *(text(entry.get("finish_reason")).upper() for entry in objects(entries))}
    return join_reply(pieces), truncated or "LENGTH" in reasons


def _is_plain_reply(entry: Any) -> bool:
    """Say whether this is a reply as the GenAI conventions write it, which needs no search for its message."""
    return (
        isinstance(entry, dict) and entry.get("role") == "assistant" and entry.keys() - _PLAIN_REPLY_KEYS == {"parts"}
    )


def _unwrap_reply(value: Any) -> Any:
    if not isinstance(value, dict) or "role" in value:
        return value
    if isinstance(value.get("completion"), str):
        return value["completion"]
    for key in ("message", "content", "output", "completion", "messages"):
        if isinstance(value.get(key), dict | list):
            return value[key]
    return value


def _is_part(entry: Any) -> bool:
    part = mapping(entry)
    return part.get("type") in ("text", *_CALLS, *_IGNORED_PARTS) or "toolName" in part or "tool.name" in part


def join_reply(pieces: list[Message]) -> Message:
    """Join a reply that a framework wrote as one message for its words and one for each of its calls."""
    if len(pieces) == 1:
        return pieces[0]
    words = [as_text(piece["content"]) for piece in pieces if piece["content"]]
    reply = pieces[0] | {"content": "\n".join(words) or None}
    if calls := [call for piece in pieces for call in piece.get("tool_calls", ())]:
        reply["tool_calls"] = calls
    return reply


def read_tools(given: Any) -> list[dict[str, Any]]:
    """Return the definitions of the tools that a request offers, as OpenAI spells them."""
    found = []
    for entry in map(parse_loosely, items_of(parse_loosely(given))):
        listed = first(mapping(entry), "function_declarations", "functionDeclarations")
        for tool in objects(listed or [mapping(entry).get("function") or entry]):
            schema = parse_loosely(first(tool, "parameters", "input_schema", "inputSchema", "parameters_json_schema"))
            function = {"name": tool.get("name"), "description": text(tool.get("description"))}
            if text(function["name"]):
                function["parameters"] = mapping(schema) or {"type": "object", "properties": {}}
                found.append({"type": "function", "function": function})
    return found
