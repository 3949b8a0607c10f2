"""Gemini CLI's sessions (`~/.gemini/tmp/*/chats/session-*`).

Older versions write one object with `messages`. Newer ones write a line for each change: a message, which is written
again whenever it gains something, or an order such as `$rewindTo`. A `gemini` message holds its calls' results too.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from blackbox.trace.providers import Usage
from blackbox_importers.readers.interface import LogFile, Reader
from blackbox_importers.spans import as_count, first, first_present, items_of, mapping, microseconds, objects, text
from blackbox_importers.transcripts import Transcript

# These are shown to the user, and never sent to the model.
_NOTICES = ("info", "warning", "error")
_INJECTED = ("<session_context>", "<state_snapshot>", "System: Please continue", "Please continue.")


@dataclass
class _Message:
    fields: dict[str, Any]
    place: str
    # The id of the message that the user had rewound to just before this one.
    rewound_to: str = ""

    @property
    def calls(self) -> list[dict[str, Any]]:
        return objects(self.fields.get("toolCalls"))

    @property
    def responses(self) -> list[dict[str, Any]]:
        return [part for part in _as_parts(self.fields.get("content")) if mapping(part.get("functionResponse"))]

    @property
    def parts(self) -> list[dict[str, Any]]:
        """Its content without calls and results, which newer versions repeat there."""
        parts = _as_parts(self.fields.get("content"))
        return [part for part in parts if part.keys().isdisjoint(("functionCall", "functionResponse"))]


@dataclass
class _Session:
    about: dict[str, Any] = field(default_factory=dict)
    messages: dict[str, _Message] = field(default_factory=dict)
    rewound_to: str = ""

    def add(self, fields: dict[str, Any], place: str) -> None:
        name = text(fields.get("id")) or place
        if known := self.messages.get(name):
            known.fields |= {key: value for key, value in fields.items() if value}
        else:
            self.messages[name] = _Message(dict(fields), place, self.rewound_to)
            self.rewound_to = ""


class GeminiCli(Reader):
    name = "gemini-cli"
    title = "a Gemini CLI session"
    keys = frozenset({"sessionId", "projectHash", "startTime", "lastUpdated", "toolCalls", "thoughts", "messageId"})

    def recognises(self, opening: list[dict[str, Any]]) -> bool:
        messages = [*opening, *objects(opening[0].get("messages"))]
        return opening[0].keys() >= {"sessionId", "projectHash"} or any(one.get("type") == "gemini" for one in messages)

    def read(self, log: LogFile) -> Iterator[Transcript]:
        for session in _read_sessions(log):
            transcript = Transcript(name=self.name, lacks="the system prompt and the tools' definitions")
            transcript.session = text(session.about.get("sessionId"))
            if session.about.get("kind") == "subagent":
                transcript.agent = "sub-agent"
                transcript.name += "/sub-agent"
            _read_messages(list(session.messages.values()), transcript, log)
            yield transcript


def _read_sessions(log: LogFile) -> Iterator[_Session]:
    session = _Session()
    for record in log.records():
        fields = mapping(record.value)
        if "$rewindTo" in fields:
            session.rewound_to = text(fields["$rewindTo"])
        elif "$patch" in fields:  # it shortens or drops what later requests hold, and the first account stays
            continue
        elif "$set" in fields or ("sessionId" in fields and "type" not in fields):
            if "messages" in fields and session.messages:
                yield session
                session = _Session()
            about = mapping(fields.get("$set")) or fields
            session.about |= about
            for number, message in enumerate(items_of(about.get("messages")), 1):
                if "$set" not in fields or text(mapping(message).get("id")) not in session.messages:
                    session.add(mapping(message), f"{record.place}, message {number}".removeprefix("line 1, "))
        else:
            session.add(fields, record.place)
    yield session


def _read_messages(messages: list[_Message], transcript: Transcript, log: LogFile) -> None:
    if all(microseconds(message.fields.get("timestamp")) for message in messages):
        messages.sort(key=lambda message: microseconds(message.fields["timestamp"]) or 0)
    positions: dict[str, int] = {}
    # The latest message, if it is a reply.
    reply: _Message | None = None
    has_prompt = False
    _fill_in_results(messages)
    names_models = any("model" in message.fields for message in messages)
    for message in _join_split_replies(messages):
        kind = message.fields.get("type")
        if message.rewound_to:
            transcript.go_back(positions.get(message.rewound_to, 0))
        positions[text(message.fields.get("id"))] = transcript.position
        if kind == "gemini" and names_models and not first(message.fields, "model", "tokens", "toolCalls"):
            # The program wrote it, to stand for a reply that never came.
            transcript.add_context({"role": "assistant", "content": message.parts})
        elif kind == "gemini":
            if not has_prompt or (reply and not reply.calls and reply.parts and message.parts):
                transcript.left_out.add("whatever the model was answering", f"before {message.place}")
            _add_reply(message, transcript)
            reply, has_prompt, transcript.error = message, True, ""
        elif kind == "user":
            _add_user(message, transcript)
            reply, has_prompt = None, True
        elif kind == "error":
            transcript.error = " ".join(text(part.get("text")) for part in message.parts)
        elif kind not in _NOTICES:
            log.report_unknown(message.fields, message.place, kind)


def _fill_in_results(messages: list[_Message]) -> None:
    """Give each call that was interrupted the result that the model was sent once the session was resumed."""
    waiting = {text(call.get("id")): call for message in messages for call in message.calls if not call.get("result")}
    for message in messages:
        for part in message.responses:
            response = part["functionResponse"]
            if call := waiting.pop(text(response.get("id")), None):
                call["result"] = [part]
                call["status"] = "error" if "error" in mapping(response.get("response")) else "success"


def _join_split_replies(messages: list[_Message]) -> list[_Message]:
    """Join a reply with its calls, which become a message of their own if a notice came in between."""
    joined: list[_Message] = []
    spoken: _Message | None = None
    for message in messages:
        kind = message.fields.get("type")
        only_calls = kind == "gemini" and message.calls and not message.parts and _usage_of(message) is None
        if only_calls and spoken and spoken.fields.get("type") == "gemini" and not spoken.calls:
            spoken.fields["toolCalls"] = message.calls
            continue
        joined.append(message)
        if kind not in _NOTICES:
            spoken = message
    return joined


def _add_user(message: _Message, transcript: Transcript) -> None:
    parts = message.parts
    if parts and (message.responses or text(parts[0].get("text")).startswith(_INJECTED)):
        transcript.add_context({"role": "user", "content": parts})
    elif parts:
        transcript.add_user(parts, message.place, time=message.fields.get("timestamp"))


def _add_reply(message: _Message, transcript: Transcript) -> None:
    fields, place = message.fields, message.place
    calls = [{"id": call.get("id"), "name": call.get("name"), "args": call.get("args") or {}} for call in message.calls]
    usage, time = _usage_of(message), fields.get("timestamp")
    transcript.add_reply(
        message.parts, calls, place, id=text(fields.get("id")), model=fields.get("model"), usage=usage, time=time
    )
    for call in message.calls:
        if call.get("result") is not None:
            failed = call.get("status") in ("error", "cancelled")
            result = _result_of(call["result"])
            transcript.add_result(call.get("id"), result, place, failed=failed, time=call.get("timestamp"))


def _as_parts(content: Any) -> list[dict[str, Any]]:
    parts = content if isinstance(content, list) else [content]
    return objects([{"text": part} if isinstance(part, str) else part for part in parts if part])


def _result_of(result: Any) -> Any:
    """Return what a tool gave. Further parts, such as the text of files, may follow its response."""
    blocks = []
    for part in _as_parts(result):
        response = mapping(part.get("functionResponse")).get("response")
        words = part.get("text")
        if response is not None:
            words = first_present(mapping(response), "output", "error")
            if not isinstance(words, str):
                return response
        blocks.append({"type": "text", "text": words} if isinstance(words, str) else {"type": "image"})
    return blocks or ""


def _usage_of(message: _Message) -> Usage | None:
    """Return a reply's tokens. Gemini counts its thinking apart from its output, and bills both alike."""
    given = mapping(message.fields.get("tokens"))
    tokens = {name: as_count(given.get(name)) or 0 for name in ("input", "tool", "output", "thoughts", "cached")}
    if not any(tokens.values()):
        return None
    return Usage(tokens["input"] + tokens["tool"], tokens["output"] + tokens["thoughts"], tokens["cached"])
