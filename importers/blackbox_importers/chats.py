"""Message lists as people log them: bare or under a key, a conversation to a line or a message to a line."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from blackbox.store.redaction import Redactor
from blackbox.trace.content import Blob, digest, dumps, loads, parse_if_json
from blackbox.trace.providers.neutral import text_of
from blackbox.trace.text import as_text, replace_surrogates
from blackbox_importers import messages
from blackbox_importers.dialects.fields import SpanFields
from blackbox_importers.dialects.langfuse import usage_in
from blackbox_importers.nodes import Node, fill_model_call
from blackbox_importers.payloads import to_json
from blackbox_importers.spans import first, mapping, microseconds, text
from blackbox_importers.steps.drafts import Draft, Level, with_ids
from blackbox_importers.steps.history import extend_chain
from blackbox_importers.steps.runs import RebuiltRun

_CONVERSATION_KEYS = (
    "messages",
    "traj",
    "history",
    "trajectory",
    "conversation",
    "conversations",
    "chat",
    "input",
    "contents",
)
_REPLY_KEYS = ("response", "completion", "output")
_PERSON = re.compile(r"user|human|customer|client|person", re.IGNORECASE)
_REQUEST_KEYS = (
    "model",
    "model_name",
    "system",
    "instructions",
    "tools",
    "temperature",
    "max_tokens",
    "response_format",
)
_MAX_NESTING = 4
_SAMPLED_ENTRIES = 50


class Chat(NamedTuple):
    entries: list[Any]
    # The object that holds the list, and what else is said there: the model, the tools, the outcome.
    record: dict[str, Any]


class _ChatTurn(NamedTuple):
    # The number of its entry in the log, from 1.
    number: int
    message: messages.Message
    by_model: bool = False


def is_conversation(value: Any) -> bool:
    """Return whether this is a list whose first entries are mostly messages."""
    if not isinstance(value, list):
        return False
    sample = value[:_SAMPLED_ENTRIES]
    return sum(map(messages.is_message, sample)) > len(sample) / 2


def chats_in(record: Any, depth: int = 0) -> Iterator[Chat]:
    """Yield each conversation in a record, wherever in it they are."""
    if is_conversation(record):
        yield Chat(record, {})
    elif isinstance(record, list) and depth < _MAX_NESTING:
        for item in record:
            yield from chats_in(item, depth + 1)
    elif isinstance(record, dict) and depth < _MAX_NESTING:
        lists = {key: parse_if_json(record[key]) for key in _CONVERSATION_KEYS if key in record}
        own = next(filter(is_conversation, lists.values()), None)
        others = [value for value in record.values() if is_conversation(value) and not messages.is_message(record)]
        if own or len(others) == 1:
            yield Chat(own or others[0], record)
            return
        for key, value in record.items():
            if isinstance(value, list | dict) and not (key in _REPLY_KEYS and _response_body(value)):
                yield from (Chat(chat.entries, record | chat.record) for chat in chats_in(value, depth + 1))


def _response_body(given: Any) -> dict[str, Any] | None:
    """Return a provider's response, bare or under `body`, or None if this is not one."""
    body = mapping(mapping(given).get("body")) or mapping(given)
    known = (
        body.get("choices") or body.get("error") or body.get("role") == "assistant" or body.get("object") == "response"
    )
    return body if known else None


def as_call(chat: Chat) -> Node | None:
    """Return a request that was logged with its response as one model call, or None for any other chat.

    A log of those holds a conversation many times over, and they join as traces do.
    """
    response = _response_body(parse_if_json(first(chat.record, *_REPLY_KEYS)))
    if response is None:
        return None
    node = Node(
        digest(dumps(chat.record)).hex(), start=microseconds(first(chat.record | response, "timestamp", "created"))
    )
    fields: SpanFields = {
        "messages": chat.record | {"messages": chat.entries},
        "usage": usage_in(mapping(response.get("usage"))),
        "model": response.get("model"),
    }
    if problem := response.get("error"):
        node.error = replace_surrogates(as_text(mapping(problem).get("message") or problem))
    else:
        fields["reply"] = response
    return fill_model_call(node, fields)


def rebuild_run(chat: Chat, name: str, redactor: Redactor) -> RebuiltRun | None:
    """Return the run that a conversation shows, or None if nobody but the user speaks."""
    entries, record = _redact(chat, redactor)
    # What every request of the conversation shares: the model, the system prompt, the tools and the parameters.
    shared = fill_model_call(Node(""), {"messages": record | {"messages": []}, "model": record.get("model_name")})
    turns = _read_turns(entries)
    level = Level()
    chain = None
    # The messages since the last request, which the next one adds.
    unsent = []
    if not turns or turns[0].message["role"] != "system":
        unsent = [Blob(data) for data in shared.messages or ()]
    marked = _join_split_replies(_mark_model_turns(turns))
    # Between a person and an assistant, the opening is the run's input. In a team it is a turn like any other.
    opening_is_step = _is_team(turns, marked)
    for number, message, by_model in marked:
        place = f"message {number}"
        if by_model:
            if unsent or chain is None:
                chain = extend_chain(chain, unsent)
            unsent = []
            if "tool_calls" not in message:
                message = message | {"content": message["content"] or ""}
            message = with_ids(message, chain.length)
            node = _model_node(place, mapping(entries[number - 1]), shared)
            level.add(Draft("model", node.label, node, message.get("name"), chain=chain, reply=message))
        elif message["role"] == "tool":
            message = message | {"content": message["content"] or ""}
            if level.add_result(message, place) is None and message.get("name"):
                level.add(
                    Draft("tool", message["name"], Node(place), arguments={}, result=parse_if_json(message["content"]))
                )
        elif message["role"] == "user" and (chain or opening_is_step):
            level.add_user_turn(text_of(message["content"]), place, message.get("name") if opening_is_step else None)
        unsent.append(Blob(to_json(message)))
    if chain is None:
        return None
    start = microseconds(first(chat.record, "timestamp", "created_at", "created", "start_time"))
    content = digest(json.dumps([entries, record], sort_keys=True).encode()).hex()
    return RebuiltRun(name, {"format": "chat", "content": content}, level.steps, start)


def _redact(chat: Chat, redactor: Redactor) -> tuple[list[Any], dict[str, Any]]:
    """Return the entries, with an answer that was logged beside them, and the request's parameters, without secrets."""
    entries = chat.entries
    answer = first(chat.record, *_REPLY_KEYS)
    if isinstance(answer, str) and any(last["role"] != "assistant" for last in messages.read(entries[-1])):
        entries = [*entries, {"role": "assistant", "content": answer}]
    data = to_json([entries, {key: chat.record[key] for key in _REQUEST_KEYS if key in chat.record}])
    entries, record = loads(redactor.redact_all([data]).get(data, data))
    return entries, record


def _model_node(place: str, entry: dict[str, Any], shared: Node) -> Node:
    entry = mapping(entry.get("message")) or entry
    label = text(entry.get("model")) or shared.label
    usage = usage_in(mapping(entry.get("usage")))
    return Node(place, kind="model", label=label, tools=shared.tools, params=shared.params, usage=usage)


def _read_turns(entries: list[Any]) -> list[_ChatTurn]:
    turns = []
    for number, entry in enumerate(entries, 1):
        if entry:
            turns += [_ChatTurn(number, message) for message in messages.read(entry)]
    return turns


def _mark_model_turns(turns: list[_ChatTurn]) -> Iterator[_ChatTurn]:
    """Yield the turns, each with whether a model wrote it.

    Usually that is the role `assistant`. But a group chat shows each agent the others as named users, so there a named
    user is a model too, unless it opened the chat or is named like a person.
    """
    conversation = [turn.message for turn in turns]
    replies = [message for message in conversation if message["role"] == "assistant"]
    names_are_agents = not replies or any("name" in reply for reply in replies)
    in_group = all("name" in message for message in conversation if message["role"] == "user")
    # Whoever opens a group chat sets its task. As a user, it is a person for all the rest too.
    opener = next((message for message in conversation if message["role"] != "system"), {})
    not_agents = {"", messages.OBSERVATION}
    if opener.get("role") == "user":
        not_agents.add(opener.get("name", ""))
    has_task = False
    for number, message, _ in turns:
        role, name = message["role"], message.get("name", "")
        if role == "assistant" and not has_task and name and in_group:
            yield _ChatTurn(number, message | {"role": "user"})
        elif role == "user" and names_are_agents and has_task:
            yield _ChatTurn(number, message, by_model=name not in not_agents and not _PERSON.search(name))
        else:
            yield _ChatTurn(number, message, by_model=role == "assistant")
        has_task |= role != "system"


def _is_team(logged: list[_ChatTurn], marked: list[_ChatTurn]) -> bool:
    """Say whether several agents speak in the conversation."""
    agents = {turn.message.get("name") for turn in marked if turn.by_model}
    # An agent that opens a group chat is not marked, since it sets the task.
    agents |= {turn.message.get("name") for turn in logged if turn.message["role"] == "assistant"}
    speakers = {turn.message.get("name") for turn in marked if turn.message["role"] in ("user", "assistant")}
    return len(agents - {None}) >= 2 or len(speakers - {None, messages.OBSERVATION}) >= 3


def _join_split_replies(turns: Iterator[_ChatTurn]) -> list[_ChatTurn]:
    """Join each reply that was logged as its words and then its tool calls."""
    joined: list[_ChatTurn] = []
    for turn in turns:
        if joined and _continues(joined[-1], turn.message):
            joined[-1] = joined[-1]._replace(message=messages.join_reply([joined[-1].message, turn.message]))
        else:
            joined.append(turn)
    return joined


def _continues(reply: _ChatTurn, message: messages.Message) -> bool:
    same_speaker = reply.message["role"] == "assistant" and reply.message.get("name", "") == message.get("name", "")
    return reply.by_model and same_speaker and "tool_calls" in message
