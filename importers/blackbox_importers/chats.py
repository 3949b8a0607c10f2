"""Message lists as people log them: bare or under a key, a conversation to a line or a message to a line."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from blackbox.store.bulk_hints import hints_in_bulk
from blackbox.store.redaction import Redactor
from blackbox.trace.content import digest, dumps, loads, parse_if_json
from blackbox.trace.providers import Usage
from blackbox.trace.text import as_text, replace_surrogates
from blackbox_importers import messages
from blackbox_importers.dialects.fields import SpanFields
from blackbox_importers.dialects.langfuse import usage_in
from blackbox_importers.left_out import LeftOut, has_call_key
from blackbox_importers.nodes import Node, fill_model_call, read_system
from blackbox_importers.payloads import to_json
from blackbox_importers.spans import first, mapping, microseconds, objects, text
from blackbox_importers.steps import conversations
from blackbox_importers.steps.runs import RebuiltRun
from blackbox_importers.transcripts import Entry, Transcript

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
_CALL_NAME = re.compile(
    r"(?:tool|function)[_-]?(?:call|use|invocation)(?:s|_metadata|\w+event)?|actions?", re.IGNORECASE
)
_RESULT_NAME = re.compile(r"(?:tool|function)[_-]?(?:result|response|output|return)s?|observations?", re.IGNORECASE)
_HOSTED_CALLS = (
    "server_tool_use",
    "mcp_tool_use",
    "mcp_call",
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
)
_TRACE_KEYS = ("traceid", "rootspanid")
_PARENT_KEYS = ("parentid", "parentspanid", "parentrunid", "spanparents")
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
        if _is_span(record):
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
    transcript = Transcript(name=name, lacks="", may_end_on_calls=True)
    transcript.model = text(first(record, "model", "model_name"))
    transcript.params = record
    if any(map(_ran_at_provider, entries)):
        transcript.lacks = "the tools that the provider ran"
    turns = _read_turns(entries, transcript.left_out)
    system = first(record, "system", "instructions")
    if system and not (turns and turns[0].message["role"] == "system"):
        transcript.entries += [Entry("context", message=loads(data)) for data in read_system(to_json(system))]
    marked = _join_split_replies(_mark_model_turns(turns))
    is_team = _is_team(turns, marked)
    transcript.entries += [_entry_of(turn, mapping(entries[turn.number - 1]), is_team=is_team) for turn in marked]
    run = conversations.rebuild_run(transcript, "chat")
    if run:
        run.start = microseconds(first(chat.record, "timestamp", "created_at", "created", "start_time"))
        run.export["content"] = digest(json.dumps([entries, record], sort_keys=True).encode()).hex()
    return run


def _entry_of(turn: _ChatTurn, logged: dict[str, Any], *, is_team: bool) -> Entry:
    entry = Entry("context", f"message {turn.number}", turn.message)
    role = turn.message["role"]
    if turn.by_model:
        logged = mapping(logged.get("message")) or logged
        entry.kind, entry.name, entry.agent = "reply", text(logged.get("model")), turn.message.get("name", "")
        if tokens := usage_in(mapping(logged.get("usage"))):
            entry.usage = Usage(*tokens)
    elif role == "tool":
        entry.kind = "result"
    elif role == "user":
        entry.kind, entry.is_step = "user", is_team
        if is_team:
            entry.agent = turn.message.get("name", "")
    return entry


def _redact(chat: Chat, redactor: Redactor) -> tuple[list[Any], dict[str, Any]]:
    """Return the entries, with an answer that was logged beside them, and the request's parameters, without secrets."""
    entries = chat.entries
    answer = first(chat.record, *_REPLY_KEYS)
    if isinstance(answer, str) and any(last["role"] != "assistant" for last in messages.read(entries[-1])):
        entries = [*entries, {"role": "assistant", "content": answer}]
    data = to_json([entries, {key: chat.record[key] for key in _REQUEST_KEYS if key in chat.record}])
    entries, record = loads(redactor.redact_all([data], hints_in_bulk).get(data, data))
    return entries, record


def _read_turns(entries: list[Any], left_out: LeftOut) -> list[_ChatTurn]:
    turns = []
    for number, entry in enumerate(entries, 1):
        if not entry:
            continue
        read = messages.read(entry)
        turns += [_ChatTurn(number, message) for message in read]
        if _hides_calls(mapping(entry), read):
            left_out.add("a tool call or result in a form that is not known", f"message {number}")
    return turns


def _hides_calls(entry: dict[str, Any], read: list[messages.Message]) -> bool:
    """Say whether an entry has a key or a type under which some log keeps calls or results, and none was read."""
    if (len(entry) == 2 and isinstance(entry.get("content"), str)) or _ran_at_provider(entry):
        return False
    holders = [entry, *objects(first(entry, "content", "parts"))]
    names = [key for holder in holders for key, value in holder.items() if value and not isinstance(value, int)]
    names += [text(holder.get("type")) for holder in holders]
    has_calls = any("tool_calls" in message for message in read)
    has_results = any(message["role"] == "tool" for message in read)
    if not (has_calls or has_results) and (any(map(_CALL_NAME.fullmatch, names)) or has_call_key(entry)):
        return True
    calls = objects(first(entry, "tool_calls", "toolCalls")) + [part for part in holders if "toolName" in part]
    holds_results = any(map(_RESULT_NAME.fullmatch, names)) or any(first(call, "result", "output") for call in calls)
    return holds_results and not has_results


def _ran_at_provider(entry: Any) -> bool:
    """Say whether an entry holds a call of a hosted tool. That is no step, and a re-run would not have the tool."""
    holders = objects([entry]) + objects(mapping(entry).get("content"))
    return any(holder.get("type") in _HOSTED_CALLS for holder in holders)


def _is_span(record: dict[str, Any]) -> bool:
    """Say whether a record is a node of some tracer's tree. Those hold one conversation many times over."""
    keys = {key.replace("_", "").lower() for key in record}
    return not keys.isdisjoint(_TRACE_KEYS) and not keys.isdisjoint(_PARENT_KEYS) and not messages.is_message(record)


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
