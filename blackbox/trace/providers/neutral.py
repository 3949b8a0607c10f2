"""What a conversation holds, whoever the provider."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from blackbox.trace.content import dumps, parse_if_json
from blackbox.trace.text import as_text


@dataclass
class ToolCall:
    name: str
    arguments: Any
    id: str = ""

    @classmethod
    def parse(cls, name: Any, arguments: Any, id: Any) -> ToolCall:
        """Build a call. Arguments that are not valid JSON stay text: that is often the very fault being looked for."""
        if arguments is None or (isinstance(arguments, str) and arguments.strip() in ("", "null")):
            arguments = {}
        return cls(str(name or ""), parse_if_json(arguments), str(id or ""))

    @property
    def arguments_text(self) -> str:
        if isinstance(self.arguments, str):
            return self.arguments
        return dumps(self.arguments).decode()

    def to_chat(self) -> dict[str, Any]:
        """Return the call as OpenAI's Chat Completions spells it."""
        return {"id": self.id, "type": "function", "function": {"name": self.name, "arguments": self.arguments_text}}


@dataclass
class Usage:
    """A call's tokens. `input` counts every input token; `cached` and `cache_write` are parts of it."""

    input: int = 0
    output: int = 0
    cached: int = 0
    cache_write: int = 0


@dataclass
class Message:
    role: str
    text: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    call_id: str = ""


@dataclass
class Reply:
    text: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    usage: Usage | None = None
    truncated: bool = False
    error: str | None = None

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Reply:
        calls = [ToolCall.parse(c["name"], c.get("arguments"), c.get("id")) for c in value.get("tool_calls") or []]
        return cls(value.get("text") or "", calls, truncated=bool(value.get("truncated")))

    def to_stored(self) -> dict[str, Any]:
        """Return the stored form of a reply that has no response of a provider's to be read from."""
        calls = [{"name": call.name, "arguments": call.arguments_text, "id": call.id} for call in self.tool_calls]
        stored: dict[str, Any] = {"text": self.text, "tool_calls": calls}
        if self.truncated:
            stored["truncated"] = True
        return stored

    def to_json(self) -> dict[str, Any]:
        return {"text": self.text, "tool_calls": [{"name": c.name, "arguments": c.arguments} for c in self.tool_calls]}


def answer_in(call: ToolCall) -> Any:
    """Return the answer that a model hands in through a framework's own tool, or None for any other call."""
    if call.name == "final_answer" and isinstance(call.arguments, dict) and len(call.arguments) == 1:
        return next(iter(call.arguments.values()))
    if call.name == "final_answer" or call.name.startswith("final_result"):
        return call.arguments
    return None


def text_of(content: Any) -> str:
    """Return the words in a message's content, with anything else named in brackets."""
    if content is None:
        return ""
    if isinstance(content, dict) and isinstance(content.get("parts"), list):
        content = content["parts"]
    if isinstance(content, list) and all(isinstance(part, dict | str) for part in content):
        return "\n".join(filter(None, map(_part_text, content)))
    return as_text(content)


def _part_text(part: dict[str, Any] | str) -> str:
    if isinstance(part, str):
        return part
    for key in ("text", "refusal"):
        if isinstance(part.get(key), str):
            return str(part[key])
    kind = part.get("type")
    if kind in ("thinking", "redacted_thinking", "tool_use", "tool_result"):
        return ""
    return f"[{kind}]" if kind else as_text(part)


def count_at(source: Any, *path: str) -> int:
    """Return the whole number at this path of keys, or 0."""
    for key in path:
        source = source.get(key) if isinstance(source, dict) else None
    return source if isinstance(source, int) else 0
