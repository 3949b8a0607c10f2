"""What a conversation holds, whoever the provider."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from blackbox.trace.content import dumps, parsed
from blackbox.trace.text import as_text


@dataclass
class ToolCall:
    name: str
    arguments: Any
    id: str = ""

    @classmethod
    def parse(cls, name: Any, arguments: Any, id: Any) -> ToolCall:
        """Arguments that are not valid JSON stay text: that is often the very fault being looked for."""
        if isinstance(arguments, str):
            arguments = parsed(arguments) if arguments.strip() not in ("", "null") else {}
        return cls(str(name or ""), {} if arguments is None else arguments, str(id or ""))

    @property
    def arguments_text(self) -> str:
        return self.arguments if isinstance(self.arguments, str) else dumps(self.arguments).decode()


@dataclass
class Usage:
    """`input` counts every input token; `cached` and `cache_write` are parts of it."""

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
        """For a reply that has no response of a provider's to be read from."""
        calls = [{"name": call.name, "arguments": call.arguments_text, "id": call.id} for call in self.tool_calls]
        return {"text": self.text, "tool_calls": calls} | ({"truncated": True} if self.truncated else {})

    def to_json(self) -> dict[str, Any]:
        return {"text": self.text, "tool_calls": [{"name": c.name, "arguments": c.arguments} for c in self.tool_calls]}


def answer_in(call: ToolCall) -> Any:
    """Some frameworks have the model hand in its answer through a tool of their own. None for any other call."""
    if call.name != "final_answer" and not call.name.startswith("final_result"):
        return None
    only = list(call.arguments.values()) if isinstance(call.arguments, dict) and call.name == "final_answer" else []
    return only[0] if len(only) == 1 else call.arguments


def text_of(content: Any) -> str:
    """The words in a message's content, with anything else named in brackets."""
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


def number(source: Any, *path: str) -> int:
    for key in path:
        source = source.get(key) if isinstance(source, dict) else None
    return source if isinstance(source, int) else 0
