"""Message lists as people log them: bare or under a key, a conversation to a line or a message to a line."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from blackbox.store.redaction import Redactor
from blackbox.trace.content import Blob, Chain, digest, dumps, loads, parsed
from blackbox.trace.providers.neutral import text_of
from blackbox.trace.text import as_text
from blackbox_importers import messages
from blackbox_importers.dialects.langfuse import usage_in
from blackbox_importers.nodes import Node, call_node
from blackbox_importers.payloads import packed
from blackbox_importers.spans import first, mapping, moment, text
from blackbox_importers.steps.drafts import Draft, Level, with_ids
from blackbox_importers.steps.history import extended
from blackbox_importers.steps.script import Script

_KEYS = ("messages", "traj", "history", "trajectory", "conversation", "conversations", "chat", "input", "contents")
_REPLIES = ("response", "completion", "output")
_PERSON = re.compile(r"user|human|customer|client|person", re.IGNORECASE)
_BESIDE = ("model", "model_name", "system", "instructions", "tools", "temperature", "max_tokens", "response_format")
_DEEPEST = 4


class Chat(NamedTuple):
    entries: list[Any]
    # The object that holds the list, and what else is said there: the model, the tools, the outcome.
    record: dict[str, Any]


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and 2 * sum(map(messages.is_message, value[:50])) > len(value[:50])


def chats_in(record: Any, depth: int = 0) -> Iterator[Chat]:
    if is_conversation(record):
        yield Chat(record, {})
    elif isinstance(record, list) and depth < _DEEPEST:
        for item in record:
            yield from chats_in(item, depth + 1)
    elif isinstance(record, dict) and depth < _DEEPEST:
        lists = {key: parsed(record[key]) for key in _KEYS if key in record}
        own = next(filter(is_conversation, lists.values()), None)
        others = [value for value in record.values() if is_conversation(value) and not messages.is_message(record)]
        if own or len(others) == 1:
            yield Chat(own or others[0], record)
            return
        for key, value in record.items():
            if isinstance(value, list | dict) and not (key in _REPLIES and _response(value)):
                yield from (Chat(chat.entries, record | chat.record) for chat in chats_in(value, depth + 1))


def _response(given: Any) -> dict[str, Any] | None:
    body = mapping(mapping(given).get("body")) or mapping(given)
    known = (
        body.get("choices") or body.get("error") or body.get("role") == "assistant" or body.get("object") == "response"
    )
    return body if known else None


def as_call(chat: Chat) -> Node | None:
    """A log of requests, each with its response, holds a conversation many times over. Those join as traces do."""
    if (response := _response(parsed(first(chat.record, *_REPLIES)))) is None:
        return None
    node = Node(digest(dumps(chat.record)).hex(), start=moment(first(chat.record | response, "timestamp", "created")))
    usage = usage_in(mapping(response.get("usage")))
    if problem := response.get("error"):
        node.error = as_text(mapping(problem).get("message") or problem).encode(errors="replace").decode()
    asked = chat.record | {"messages": chat.entries}
    return call_node(
        node,
        {"messages": asked, "reply": None if problem else response, "usage": usage, "model": response.get("model")},
    )


def script_of(chat: Chat, name: str, redactor: Redactor) -> Script | None:
    """None if nobody but the user speaks."""
    record = {key: chat.record[key] for key in _BESIDE if key in chat.record}
    answer = first(chat.record, *_REPLIES)
    unanswered = isinstance(answer, str) and any(
        last["role"] != "assistant" for last in messages.read(chat.entries[-1])
    )
    data = packed([chat.entries + [{"role": "assistant", "content": answer}] * bool(unanswered), record])
    entries, record = loads(redactor.redact_all([data]).get(data, data))
    frame = call_node(Node(""), {"messages": record | {"messages": []}, "model": record.get("model_name")})
    said = [(n, message) for n, entry in enumerate(entries, 1) for message in messages.read(entry) if entry]
    agents = _agents([message for _, message in said])
    level, chain = Level(), None
    unsent = [Blob(data) for data in frame.messages or () if not said or said[0][1]["role"] != "system"]
    for number, message, by_model in _turns(said, agents):
        place = f"message {number}"
        if by_model:
            chain = extended(chain, unsent) if unsent else chain or Chain(None, [])
            entry = mapping(entries[number - 1])
            entry = mapping(entry.get("message")) or entry
            node = Node(place, kind="model", label=text(entry.get("model")) or frame.label)
            node.tools, node.params, node.usage = frame.tools, frame.params, usage_in(mapping(entry.get("usage")))
            message = with_ids(
                message | {"content": message["content"] or ""} if "tool_calls" not in message else message,
                chain.length,
            )
            level.add(Draft("model", node.label, node, message.get("name"), chain=chain, reply=message))
            unsent = []
        elif message["role"] == "tool":
            message = message | {"content": message["content"] or ""}
            if level.told(message, place) is None and message.get("name"):
                level.add(Draft("tool", message["name"], Node(place), arguments={}, result=parsed(message["content"])))
        elif message["role"] == "user" and chain:
            level.user(text_of(message["content"]), place)
        unsent.append(Blob(packed(message)))
    steps = level.steps
    start = moment(first(chat.record, "timestamp", "created_at", "created", "start_time"))
    content = digest(json.dumps([entries, record], sort_keys=True).encode()).hex()
    return Script(name, {"format": "chat", "content": content}, steps, start) if chain else None


def _agents(said: list[messages.Message]) -> bool:
    """Whether named speakers are agents, whatever their role: a group chat shows each agent the others as users."""
    replies = [message for message in said if message["role"] == "assistant"]
    return not replies or any("name" in message for message in replies)


def _turns(said: list[tuple[int, messages.Message]], agents: bool) -> Iterator[tuple[int, messages.Message, bool]]:
    """Each message with its place, and whether a model wrote it. A reply that was logged in pieces comes whole."""
    held: tuple[int, messages.Message] | None = None
    asked = False
    # Whoever opens a group chat sets its task. As a user, it is a person for all the rest too.
    opener = next((message for _, message in said if message["role"] != "system"), {})
    person = opener.get("name") if opener.get("role") == "user" else None
    in_group = all("name" in message for _, message in said if message["role"] == "user")
    for number, message in said:
        name = message.get("name", "")
        by_model = message["role"] == "assistant"
        if message["role"] == "user" and agents and asked and name and name != person and not _PERSON.search(name):
            by_model = name != messages.OBSERVATION
        if by_model and not asked and name and in_group:
            message, by_model = message | {"role": "user"}, False
        asked |= message["role"] != "system"
        if held and "tool_calls" in message and held[1]["role"] == "assistant" and held[1].get("name", "") == name:
            held = (held[0], messages.joined([held[1], message]))
            continue
        if held:
            yield *held, True
        held = (number, message) if by_model else None
        if not by_model:
            yield number, message, False
    if held:
        yield *held, True
