"""What a model request holds, whoever the provider, and what is new in it apart from the history it sends again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from blackbox.trace.content import Blob, Request
from blackbox.trace.providers import FORMATS, Message, format_of, read_messages
from blackbox.trace.providers.format import SYSTEM_ROLES
from blackbox.trace.providers.neutral import objects, text_of
from blackbox.trace.providers.responses import BUILT_IN_TOOLS
from blackbox.trace.step import Step

SYSTEM_PARAMS = tuple(dict.fromkeys(name for wire in FORMATS for name in wire.system))
_PROMPT_PARAMS = dict.fromkeys(SYSTEM_PARAMS, "system") | {"input": "user", "prompt": "user"}
_MAX_OPEN_CONVERSATIONS = 64


def new_messages(steps: Iterable[Step]) -> dict[int, list[Message]]:
    """Return, for each model step, the messages that no earlier request held, or else its last message."""
    history = History()
    return {step.number: history.take(step.request).new for step in steps if step.kind == "model"}


class Sighting(NamedTuple):
    message: Message
    # Which copy of the message it is in its request, from 1, and the most that any request had held before.
    copy: int
    most_seen: int

    @property
    def is_new(self) -> bool:
        return self.copy > self.most_seen


class Taken(NamedTuple):
    """What was read of one request."""

    # What it says outside its list of messages, without a system prompt that an earlier request had.
    prompts: list[Message]
    # Its messages or, if it `extends` an earlier request, those that it adds.
    sightings: list[Sighting]
    extends: bool
    # Its system prompt, new or not.
    system: list[Message]

    @property
    def new(self) -> list[Message]:
        """Return what is new in its own conversation, or else its last message."""
        new = self.prompts + [one.message for one in self.sightings if self.extends or one.is_new]
        return new or [one.message for one in self.sightings[-1:]]


class History:
    """The messages that a run's requests have held so far.

    A request usually extends an earlier one, and then its new messages are simply those of its last link. When it does
    not, as after the agent has trimmed its history, messages are counted: a copy is new only if this request holds more
    copies than any earlier one did. So after `[yes]` and `[yes, ok]`, only the second `yes` of `[yes, yes]` is new.
    """

    def __init__(self, read: Callable[[Any], list[Message]] = read_messages) -> None:
        self._read_entry = read
        self._parsed: dict[bytes, list[Message]] = {}
        # By what is said rather than by hash: clients move cache markers about in messages that they re-send.
        self._most_seen: Counter[Any] = Counter()
        # By the key of a conversation that a later request may extend: its system message, and its copies of each.
        self._copies: dict[bytes, tuple[list[Message], Counter[Any]]] = {}

    def take(self, request: Request) -> Taken:
        """Take in a request."""
        params = request.body.value["params"]
        prompts = [Message(role, text_of(params[name])) for name, role in _PROMPT_PARAMS.items() if params.get(name)]
        fresh = [prompt for prompt in prompts if prompt.role != "system" or not self._most_seen[_identity(prompt)]]
        for prompt in prompts:
            self._most_seen[_identity(prompt)] = 1
        system = [prompt for prompt in prompts if prompt.role == "system"]
        chain = request.messages
        if chain is None:
            return Taken(fresh, [], False, system)
        if chain.parent and chain.parent.key in self._copies:
            extends = True
            opening, copies = self._copies.pop(chain.parent.key)
            messages = self._read(chain.added)
        else:
            extends = False
            copies = Counter()
            messages = self._read(chain.messages())
            opening = [message for message in messages[:1] if message.role in SYSTEM_ROLES]
        sightings = []
        for message in messages:
            identity = _identity(message)
            copies[identity] += 1
            sightings.append(Sighting(message, copies[identity], self._most_seen[identity]))
            self._most_seen[identity] = max(self._most_seen[identity], copies[identity])
        self._copies[chain.key] = opening, copies
        if len(self._copies) > _MAX_OPEN_CONVERSATIONS:
            del self._copies[next(iter(self._copies))]
        return Taken(fresh, sightings, extends, system + opening)

    def _read(self, blobs: Iterable[Blob]) -> list[Message]:
        messages = []
        for blob in blobs:
            if blob.hash not in self._parsed:
                self._parsed[blob.hash] = self._read_entry(blob.value)
            messages += self._parsed[blob.hash]
        return messages


def _identity(message: Message) -> tuple[Any, ...]:
    calls = ((call.id, call.name) for call in message.tool_calls)
    return (message.role, message.text, message.call_id, message.images, *calls)


def offered_tools(request: Request) -> dict[str, dict[str, Any]]:
    """Return each tool's description and parameters by its name, whichever provider's request this is."""
    body = request.body.value
    return {
        tool["name"]: {"description": tool.get("description") or "", "parameters": schema or {"type": "object"}}
        for tool, schema in format_of(body["api"]).tools(body["params"])
        if isinstance(tool.get("name"), str)
    }


def built_in_tools(request: Request) -> set[str]:
    """Return the offered tools that have only a type, such as `shell`. A call of one has that as its name."""
    tools = objects(request.body.value["params"].get("tools"))
    return {name for name in BUILT_IN_TOOLS for tool in tools if str(tool.get("type")).startswith(name)}


def conversation(request: Request) -> list[Message]:
    """Return all that a model was sent, starting with its system prompt."""
    params = request.body.value["params"]
    messages = [Message("system", text_of(params[name])) for name in SYSTEM_PARAMS if params.get(name)]
    if request.messages is None:
        return messages + [Message("user", text_of(params[name])) for name in ("input", "prompt") if params.get(name)]
    for blob in request.messages.messages():
        for message in read_messages(blob.value):
            # Responses lists each call by itself.
            if messages and message.tool_calls and messages[-1].role == "assistant":
                messages[-1].tool_calls += message.tool_calls
            else:
                messages.append(message)
    return messages
