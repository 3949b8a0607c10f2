"""What a model was sent, in one form for every provider, and without call ids or cache markers."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from blackbox.trace.content import Blob, Request, digest, dumps
from blackbox.trace.providers import read_messages, thinking_in
from blackbox.trace.providers.neutral import text_of
from blackbox.trace.transcript import SYSTEM_PARAMS

_PROMPTS = dict.fromkeys(SYSTEM_PARAMS, "system")
_PROMPTS |= {"input": "user", "prompt": "user"}
_CACHE_MARKERS = {"cache_control", "cachePoint", "prompt_cache_key", "prompt_cache_retention"}
# Where a message keeps its parts. A tool's arguments and results are the user's own data, and are not searched.
_NESTING = ("content", "parts", "output", "toolResult")
_MEDIA = {"image_url", "source", "file", "file_data", "file_id", "file_url", "input_audio", "image", "document"}
_MEDIA |= {"inlineData", "inline_data", "fileData", "video"}
_SCHEMAS = ("input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")
_SETTING_GROUPS = ("generationConfig", "inferenceConfig")
_SETTING_NAMES = dict.fromkeys(
    ("max_completion_tokens", "max_output_tokens", "maxOutputTokens", "maxTokens"), "max_tokens"
)
_SETTING_NAMES |= {"topP": "top_p", "topK": "top_k", "stopSequences": "stop", "stop_sequences": "stop"}


class Said(NamedTuple):
    """A message's words, one call of a tool, or one result."""

    role: str
    text: str


def prompts_of(request: Request) -> list[tuple[str, Said]]:
    """Return what a request says outside its list of messages, each with the parameter that holds it."""
    params = request.body.value["params"]
    names = [name for name in _PROMPTS if _is_prompt(name, params.get(name))]
    return [(name, Said(_PROMPTS[name], text_of(_without_markers(params[name])))) for name in names if params[name]]


def _is_prompt(name: str, value: Any) -> bool:
    """Tell a prompt from the list of texts to embed, and from a stored prompt's id and variables."""
    return isinstance(value, str) or (_PROMPTS[name] == "system" and value is not None)


def said_in(message: Blob) -> list[Said]:
    raw = _without_markers(message.value)
    said = []
    for one in read_messages(raw):
        if one.text or not one.tool_calls:
            said.append(Said(one.role, one.text))
        for call in one.tool_calls:
            arguments = json.dumps(call.arguments, ensure_ascii=False, sort_keys=True)
            said.append(Said(one.role, f"{call.name}({arguments})"))
    if unspoken := [*(f"[thinking] {text}" for text in thinking_in(raw)), *_unspoken(raw)]:
        role, text = said.pop(0) if said else ("assistant", "")
        said.insert(0, Said(role, "\n".join(filter(None, [text, *unspoken]))))
    return said


def _without_markers(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_markers(part) for part in value if not (isinstance(part, dict) and "cachePoint" in part)]
    if not isinstance(value, dict):
        return value
    kept = {key: item for key, item in value.items() if key not in _CACHE_MARKERS}
    return kept | {key: _without_markers(kept[key]) for key in _NESTING if key in kept}


def _unspoken(part: Any) -> Iterator[str]:
    """Yield a line for each thing that a model gets beside the words: an attachment, a speaker, a failure."""
    if isinstance(part, list):
        for item in part:
            yield from _unspoken(item)
    elif isinstance(part, dict):
        for key in sorted(_MEDIA & part.keys()):
            yield f"[{key} {digest(dumps(part[key])).hex()[:8]}]"
        if part.get("is_error") or part.get("status") == "error":
            yield "[marked as an error]"
        if part.get("role") in ("system", "user", "assistant") and part.get("name"):
            yield f"[from {part['name']}]"
        for key in _NESTING:
            yield from _unspoken(part.get(key))


def tools_of(request: Request) -> dict[str, dict[str, Any]]:
    """Return all that is said about each tool, by its name. A hosted tool that has none goes by its type."""
    params = request.body.value["params"]
    config = params.get("toolConfig")
    lists = (params.get("tools"), params.get("functions"), config.get("tools") if isinstance(config, dict) else None)
    entries = [entry for listed in lists if isinstance(listed, list) for entry in _without_markers(listed)]
    tools: dict[str, dict[str, Any]] = {}
    for tool in (tool for entry in entries for tool in _declared_in(entry)):
        name = str(tool.pop("name", None) or tool.get("server_label") or tool.get("type") or next(iter(tool), ""))
        if tool.get("type") in ("function", "custom"):
            del tool["type"]
        for key in tool.keys() & _SCHEMAS:
            schema = tool.pop(key)
            tool["parameters"] = schema.get("json", schema) if isinstance(schema, dict) else schema
        while name in tools:
            name += " (again)"
        tools[name] = tool
    return tools


def _declared_in(entry: Any) -> list[dict[str, Any]]:
    if not isinstance(entry, dict):
        return [{"name": entry}]
    for key in ("functionDeclarations", "function_declarations", "function", "custom", "toolSpec"):
        inner = entry.get(key)
        if isinstance(inner, dict | list):
            declared = [dict(one) for one in (inner if isinstance(inner, list) else [inner]) if isinstance(one, dict)]
            return declared + [{name: value} for name, value in entry.items() if name not in (key, "type")]
    return [dict(entry)]


def settings_of(request: Request, *, common_names: bool = False) -> dict[str, Any]:
    """Return the rest of a request. With `common_names`, two providers' words for one setting become the same."""
    body = request.body.value
    settings = {name: body[name] for name in ("api", "beta", "model") if name in body}
    for name, value in body["params"].items():
        if name in _CACHE_MARKERS or (name in _PROMPTS and _is_prompt(name, value)):
            continue
        if name in ("tools", "functions") and isinstance(value, list):
            continue
        if name == "toolConfig" and isinstance(value, dict):
            settings |= {f"{name}.{key}": item for key, item in value.items() if key != "tools"}
        elif name in _SETTING_GROUPS and isinstance(value, dict):
            settings |= {key if common_names else f"{name}.{key}": item for key, item in value.items()}
        elif name == "previous_response_id" and value:  # the provider makes it up, like a call's id
            settings[name] = "(an earlier response)"
        else:
            settings[name] = value
    if common_names:
        return {_SETTING_NAMES.get(name, name): value for name, value in settings.items()}
    return settings
