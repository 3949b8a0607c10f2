"""What every rewrite can do, and the simplest one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from blackbox.trace.step import Step
from blackbox.trace.transcript import SYSTEM_PARAMS

Params = dict[str, Any]
# The parameters that hold what a model reads.
_PROMPT_PARAMS = ("messages", "input", "contents", "prompt", *SYSTEM_PARAMS)
_TOOL_PARAMS = ("tools", "toolConfig", "functions", "response_format", "text")
# Strings under these keys are for the provider, not for the model.
_PROTOCOL_KEYS = frozenset(
    {"role", "type", "name", "id", "call_id", "tool_call_id", "tool_use_id", "toolUseId", "data"}
)
# Nor is there a text in an attachment or in a marker for the provider's cache.
_NO_TEXT_KEYS = frozenset(
    {"image_url", "file_data", "file_id", "file_url", "input_audio", "inlineData", "fileData", "cache_control"}
)
_ATTACHMENTS = ("image", "input_image", "file", "input_file")


class Rewrite(Struct, frozen=True, tag=True, tag_field="rewrite"):
    """Each method returns what it was given, changed or not, and never edits it. `earlier` is the run so far."""

    def request(self, api: str, params: Params, earlier: Sequence[Step]) -> Params:
        return params

    def arguments(self, tool: str, arguments: Params, earlier: Sequence[Step]) -> Params:
        return arguments

    def output(self, value: Any, earlier: Sequence[Step]) -> Any:
        return value

    def to_json(self) -> dict[str, Any]:
        tree: dict[str, Any] = msgspec.to_builtins(self)
        return tree


class SetParameter(Rewrite, frozen=True):
    """Gives a setting another value wherever it has the recorded one. None leaves it to the provider."""

    # The keys that lead to it, such as ("generationConfig", "temperature").
    path: tuple[str, ...]
    old: Any
    new: Any

    def request(self, api: str, params: Params, earlier: Sequence[Step]) -> Params:
        return self._set(params, self.path)

    def _set(self, params: Params, path: tuple[str, ...]) -> Params:
        name, value = path[0], params.get(path[0])
        if len(path) > 1:
            return params | {name: self._set(value, path[1:])} if isinstance(value, dict) else params
        if value != self.old:
            return params
        if self.new is None:
            return {key: item for key, item in params.items() if key != name}
        return params | {name: self.new}


def map_prompts(params: Params, change: Callable[[str], str], *, tools: bool = False) -> Params:
    """Change each text that the agent wrote for the model. The model's own messages, which may be signed, stay."""

    def walk(value: Any) -> Any:
        if isinstance(value, str):
            return change(value)
        if isinstance(value, list):
            return list(map(walk, value))
        if not isinstance(value, dict) or _is_models_own(value) or _is_attachment(value):
            return value
        return {key: item if _is_for_provider(key, item) else walk(item) for key, item in value.items()}

    names = (*_PROMPT_PARAMS, *_TOOL_PARAMS) if tools else _PROMPT_PARAMS
    return params | {name: walk(params[name]) for name in names if name in params}


def prompt_texts(params: Params, *, tools: bool = False) -> list[str]:
    """Return the texts that `map_prompts` would change."""
    texts: list[str] = []

    def keep(text: str) -> str:
        texts.append(text)
        return text

    map_prompts(params, keep, tools=tools)
    return texts


def given_by(steps: Sequence[Step]) -> list[Any]:
    """Return what each of the steps gave, the latest first."""
    given: list[Any] = []
    for step in reversed(steps):
        if step.kind != "model":
            given.append([(step.plain_output or {}).get("result")])
        elif step.status == "done":
            reply = step.reply
            given.append([reply.text, *(call.arguments for call in reply.tool_calls)])
    return given


def _is_for_provider(key: str, value: Any) -> bool:
    return key in _NO_TEXT_KEYS or (key in _PROTOCOL_KEYS and isinstance(value, str))


def _is_attachment(entry: dict[str, Any]) -> bool:
    is_bedrocks = "format" in entry and isinstance(entry.get("source"), dict)
    return is_bedrocks or "media_type" in entry or entry.get("type") in _ATTACHMENTS


def _is_models_own(entry: dict[str, Any]) -> bool:
    kind = str(entry.get("type"))
    return entry.get("role") in ("assistant", "model") or kind == "reasoning" or kind.endswith("_call")
