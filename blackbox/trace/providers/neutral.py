"""What a conversation holds, whoever the provider."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from blackbox.trace.content import dumps, parse_if_json
from blackbox.trace.errors import UsageError
from blackbox.trace.text import as_text

Json = dict[str, Any]
_MOST_TOKENS = 1e12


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

    def has_arguments_of(self, other: ToolCall) -> bool:
        return dumps(self.arguments) == dumps(other.arguments)  # to Python, 1 and True are equal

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
    # Of `cache_write`, what is kept for an hour.
    cache_write_hour: int = 0
    # The parts of `input` and `output` that have a rate of their own, such as `input_audio` or `output_image`.
    media: dict[str, int] = field(default_factory=dict)
    web_searches: int = 0
    # The model that answered, and how, as in {"service_tier": "flex"}.
    model: str = ""
    service: dict[str, str] = field(default_factory=dict)
    # What a gateway says that it charged, in dollars.
    billed: float | None = None
    # If the provider sampled several times for the call, each sampling. The counts above are then their sums.
    parts: list[Usage] = field(default_factory=list)
    # False if the stream broke off before its last count.
    is_final: bool = True
    # Whether it is counted as Ollama's own API counts.
    is_ollamas: bool = False

    @property
    def is_blank(self) -> bool:
        """Say whether nothing was counted. Some servers send zeros in place of counts that they do not have."""
        return not (self.input or self.output or self.is_ollamas) and self.billed is None


@dataclass
class Message:
    role: str
    text: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    call_id: str = ""
    # The addresses of its images, which only `read_with_images` looks for.
    images: tuple[str, ...] = ()

    def to_chat(self) -> Json:
        """Return the message as OpenAI's Chat Completions spells it."""
        entry: Json = {"role": self.role, "content": self.text}
        if self.tool_calls:
            entry["tool_calls"] = [call.to_chat() for call in self.tool_calls]
        elif self.call_id:
            entry["tool_call_id"] = self.call_id
        return entry


@dataclass
class Image:
    """A picture in a message. A `data:` address holds the picture itself."""

    url: str

    @property
    def is_inline(self) -> bool:
        return self.url.startswith("data:")

    @property
    def media_type(self) -> str:
        return self.url.removeprefix("data:").partition(";")[0]

    @property
    def base64(self) -> str:
        if not self.is_inline:
            raise UsageError("This provider fetches no images. Give the image itself, as a `data:` address.")
        return self.url.partition(",")[2]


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


def read_chat_call(call: Json) -> ToolCall:
    function = call.get("function") or call.get("custom") or call
    return ToolCall.parse(function.get("name"), function.get("arguments", function.get("input")), call.get("id"))


def read_chat_message(raw: Json) -> Message:
    """Read a message of Chat Completions, which is also the form in which users give one for any provider."""
    calls = [read_chat_call(call) for call in raw.get("tool_calls") or []]
    if legacy := raw.get("function_call"):
        calls.append(read_chat_call(legacy))
    role = "tool" if raw.get("role") == "function" else str(raw.get("role") or "assistant")
    return Message(role, text_of(raw.get("content") or raw.get("refusal")), calls, str(raw.get("tool_call_id") or ""))


def names_of_results(messages: list[Message]) -> dict[int, str]:
    """Return, by the index of each tool's result, the name of its tool. Results with no id are in the calls' order."""
    names, waiting = {}, []
    for index, message in enumerate(messages):
        waiting += message.tool_calls
        if message.role == "tool" and waiting:
            call = next((call for call in waiting if call.id == message.call_id), waiting[0])
            waiting.remove(call)
            names[index] = call.name
    return names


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
    if kind in ("thinking", "redacted_thinking", "tool_use", "tool_result") or "cachePoint" in part:
        return ""
    return f"[{kind}]" if kind else as_text(part)


def objects(value: Any) -> list[Json]:
    """Return the objects in what should be a list of them. A request may hold anything."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def without(entry: Json, *names: str) -> Json:
    return {name: value for name, value in entry.items() if name not in names}


def texts_at(source: Json, *names: str) -> dict[str, str]:
    """Return those of the named fields that are text."""
    return {name: source[name] for name in names if isinstance(source.get(name), str)}


def count_at(source: Any, *path: str) -> int:
    """Return the count at this path of keys, or 0. Some servers write it as a fraction or as text."""
    for key in path:
        source = source.get(key) if isinstance(source, dict) else None
    if source is None:
        return 0
    if isinstance(source, str) and source.isdecimal():
        source = float(source)
    return int(source) if isinstance(source, (int, float)) and 0 < source < _MOST_TOKENS else 0
