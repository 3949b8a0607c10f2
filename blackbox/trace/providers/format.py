"""What Blackbox needs to know about a wire format. A new one is a subclass, named in this package's `FORMATS`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from blackbox.trace.providers import sse
from blackbox.trace.providers.neutral import Image, Json, Message, Reply, objects, read_chat_message, text_of

SYSTEM_ROLES = ("system", "developer")
# Where a request that has no conversation has its text.
_PROMPTS = ("prompt", "inputText")


class History(Protocol):
    """What a run has seen of the provider before a request."""

    # The model that the request is for.
    model: str
    # Whether Blackbox has changed a model's request or reply, so that a refusal would be its doing.
    is_altered: bool
    # The parameters as the agent gave them.
    asked: Json

    def replies(self) -> list[Json]:
        """Return the bodies of the replies so far."""

    def has_moved(self, signature: str, index: int) -> bool:
        """Say whether Blackbox has changed what comes before the entry at this index since its block was signed."""


class Format(ABC):
    """A provider's wire format. The defaults are the shapes that most of them have taken from OpenAI."""

    # The names under which its calls are stored. Each is the end of a request's path.
    apis: tuple[str, ...]
    # The parameter that holds the conversation, and the spellings of the one for the system prompt, if it has one.
    conversation = "messages"
    system: tuple[str, ...] = ()
    # Whether a call's arguments travel as text, and so need not be a JSON object.
    has_text_arguments = False
    has_system_messages = True
    stream_type = sse.MEDIA_TYPE

    # Replies

    @abstractmethod
    def assemble(self, events: list[Any]) -> Json:
        """Return the body that a stream's events add up to, with every field that they have."""

    @abstractmethod
    def read(self, body: Json) -> Reply:
        """Return what a body says."""

    @abstractmethod
    def blank(self, model: str) -> Json:
        """Return the body of a reply that says nothing."""

    @abstractmethod
    def edit(self, body: Json, reply: Reply, params: Json) -> None:
        """Make the body say `reply`, and leave the rest as it is. `params` are those of its request."""

    @abstractmethod
    def stream(self, body: Json, params: Json) -> str:
        """Return the events that add up to the body."""

    def is_last(self, event: Json) -> bool:
        """Say whether the event ends the reply, whatever the connection does afterwards."""
        return False

    # Requests

    def is_streamed(self, api: str, params: Json) -> bool:
        return bool(params.get("stream")) or "stream" in api.lower()

    def read_entry(self, entry: Json) -> list[Message] | None:
        """Return the messages in an entry of a conversation, or None if its shape is not particular to this format."""
        return None

    @abstractmethod
    def spell(self, messages: list[Message]) -> list[Json]:
        """Return the entries of a conversation that say these messages."""

    def spell_parts(self, message: Json, parts: list[str | Image]) -> Json:
        """Return the entry for a message of Chat Completions whose content is these texts and images."""
        return message

    def tools(self, params: Json) -> Iterator[tuple[Json, Any]]:
        """Yield the definition of each tool that the agent offers to run, with the schema of its arguments."""
        for entry in objects(params.get("tools")):
            tool = entry.get("function") or entry.get("custom") or entry
            if isinstance(tool, dict):
                yield tool, tool.get("parameters") or tool.get("input_schema")

    def signatures(self, entry: Json) -> list[str]:
        """Return the signatures in a reply or an entry that hold only after the conversation that they were made in."""
        return []

    def mended(self, params: Json, history: History) -> Json:
        """Return the request without what the provider would refuse only because of Blackbox's changes."""
        return params

    def system_prompt(self, text: str, old: Any) -> Any:
        """Return the value of the `system` parameter for this text. `old` is the value that it replaces."""
        return text

    # Each of these returns what to lay over a request's parameters.

    def with_messages(self, entries: list[Json], params: Json) -> Json:
        """Replace the conversation. Each entry is in this format, or is a plain message of Chat Completions."""
        own = objects(params.get(self.conversation))
        override: Json = {}
        prompts = [entry for entry in entries if entry.get("role") in SYSTEM_ROLES and entry not in own]
        if prompts and not self.has_system_messages:
            text = "\n\n".join(text_of(prompt.get("content")) for prompt in prompts)
            override[self._system_in(params)] = self.system_prompt(text, None)
            entries = [entry for entry in entries if entry not in prompts]
        spelled: list[Json] = []
        plain: list[Message] = []
        for entry in entries:
            is_new = entry not in own
            parts = _chat_parts(entry) if is_new else None
            if is_new and self.is_plain(entry) and not (parts and entry["role"] == "user"):
                plain.append(read_chat_message(entry))
            else:
                spelled += [*self.spell(plain), self.spell_parts(entry, parts) if parts else entry]
                plain = []
        return override | {self.conversation: spelled + self.spell(plain)}

    def _system_in(self, params: Json) -> str:
        return next((name for name in self.system if name in params), next(iter(self.system), ""))

    def is_plain(self, entry: Json) -> bool:
        """Say whether the entry is a message of Chat Completions that this format has to spell in its own way."""
        return entry.get("role") == "tool" or "tool_calls" in entry

    def with_instructions(self, params: Json, change: Callable[[str], str]) -> Json:
        """Change the system prompt, or add one."""
        entries, system = params.get(self.conversation), self._system_in(params)
        listed = entries if isinstance(entries, list) and not params.get(system) else []
        for index, entry in enumerate(listed):
            if isinstance(entry, dict) and entry.get("role") in SYSTEM_ROLES:
                changed = entry | {"content": change(text_of(entry.get("content")))}
                return {self.conversation: [*listed[:index], changed, *listed[index + 1 :]]}
        if entries is None and (name := _prompt_in(params)):
            return {name: change(params[name])}
        if not system:
            return {self.conversation: [{"role": "system", "content": change("")}, *listed]}
        text = change(text_of(params.get(system)))
        return {system: self.system_prompt(text, params.get(system)) if text else None}

    def with_note(self, params: Json, note: str) -> Json:
        """End the conversation with one more message from the user."""
        entries = params.get(self.conversation)
        if entries is None and (name := _prompt_in(params)):
            return {name: f"{params[name]}\n\n{note}"}
        if isinstance(entries, str):
            entries = self.spell([Message("user", entries)])
        elif isinstance(entries, dict):
            entries = [entries]
        return {self.conversation: [*(entries or ()), *self.spell([Message("user", note)])]}


def text_blocks(text: str, old: Any, **marks: str) -> list[Any]:
    """Return a system prompt as blocks. If the text only adds to the old ones, those stay, cache markers and all."""
    before = text_of(old)
    if isinstance(old, list) and text.startswith(before):
        added = text.removeprefix(before).strip()
        return [*old, marks | {"text": added}] if added else old
    return [marks | {"text": text}]


def _prompt_in(params: Json) -> str | None:
    return next((name for name in _PROMPTS if isinstance(params.get(name), str)), None)


def _chat_parts(entry: Json) -> list[str | Image] | None:
    """Return the content of a message, if it is a list of texts and images as Chat Completions spells them."""
    parts: list[str | Image] = []
    for part in objects(entry.get("content")):
        if part.get("type") == "text":
            parts.append(part["text"])
        elif part.get("type") == "image_url":
            parts.append(Image(part["image_url"]["url"]))
        else:
            return None
    return parts or None
