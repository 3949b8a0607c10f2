"""The tool calls that a model has asked for, from its reply until a request carries their results.

A function that was found by its name is a step only while it answers such a call. So whether it is one never depends on
what else the process has run, and a helper that happens to share a tool's name is left alone.
"""

from __future__ import annotations

import re
import threading
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from blackbox.engine.scope import Turn
from blackbox.engine.session import Session
from blackbox.trace.content import Request
from blackbox.trace.providers import Message, format_of, read_messages
from blackbox.trace.transcript import offered_tools

_MAX_OPEN = 500
# How a model that has no native tool calls is told to name one: `Action: search`, `"tool": "search"`, `<tool>search`.
_NAMED_IN_TEXT = re.compile(
    r"""\b(?:action|tool|tool_name|next_tool_name|function|name)\b(?:["'*]*\s*[:=>]| ## \]\])[\s"'`*]*([\w.-]*\w)""",
    re.IGNORECASE,
)


@dataclass(eq=False)
class AskedCall:
    name: str
    # The step inside which it was asked for, and is to be answered.
    parent: Turn | None
    # The model call that asked. A call that a framework announces by itself has none.
    asker: Turn | None = None
    id: str = ""
    # Each is None where it is unknown.
    arguments: Any = None
    parameters: frozenset[str] | None = None
    # It stands in the reply's text, or in a stream that has not ended, so the agent may well not make it.
    is_tentative: bool = False
    # A framework has said that it is making the call right now, with the model's arguments and its own.
    is_announced: bool = False
    # Its framework counts a parameter that was left at its default among the call's arguments.
    has_defaults: bool = True
    # The effect that the tool's server claims.
    hint: str | None = None
    # The tool that has answered it, and may try again.
    taken_by: object = None
    # Since the reply, a step has begun that may be the work of this call, as the program of a shell tool is.
    has_steps: bool = False


class AskedCalls:
    def __init__(self) -> None:
        self._open: deque[AskedCall] = deque(maxlen=_MAX_OPEN)
        self._lock = threading.RLock()
        self.ever_taken: set[str] = set()
        # By lane, the number of its first model step.
        self._talking_since: dict[str, int] = {}
        # The tools that the latest requests offered, by the hash of their parameters.
        self._offers: dict[bytes, dict[str, frozenset[str]]] = {}

    @staticmethod
    def of(session: Session) -> AskedCalls:
        calls: AskedCalls | None = session.memo.get(AskedCalls)
        return session.memo.setdefault(AskedCalls, AskedCalls()) if calls is None else calls

    def __bool__(self) -> bool:
        return bool(self._open)

    def offered_in(self, request: Request) -> dict[str, frozenset[str]]:
        """Return the names of the parameters of each tool that the request offers."""
        offer = self._offers.get(request.body.hash)
        if offer is None:
            offer = {name: _parameters_in(tool["parameters"]) for name, tool in offered_tools(request).items()}
            if len(self._offers) >= _MAX_OPEN:
                self._offers.clear()
            self._offers[request.body.hash] = offer
        return offer

    def note_step(self, turn: Turn) -> None:
        """Take note of a step that has begun. A streamed reply's calls may be made before the stream has ended."""
        lane = turn.caller.scope.lane
        with self._lock:
            if turn.call.kind == "model":
                self._talking_since.setdefault(lane, turn.step.number)
            if self._open and turn.call.kind != "user" and not turn.call.was_asked_for:
                self._credit(turn, lane)
            if turn.call.kind == "model" and is_streamed(turn.call.request):
                offer = self.offered_in(turn.call.request)
                self._open += [
                    AskedCall(name, turn.parent, turn, "", None, offer[name], is_tentative=True) for name in offer
                ]

    def _credit(self, turn: Turn, lane: str) -> None:
        waiting = [asked for asked in self._open if asked.parent is turn.parent and not asked.taken_by]
        for asked in waiting:
            if asked.name == turn.call.name:
                asked.taken_by = turn
                return
        for asked in waiting:
            assert asked.asker
            # A lane that was talking to a model before has a conversation of its own.
            since = self._talking_since.get(lane, turn.step.number)
            asked.has_steps |= lane == asked.asker.caller.scope.lane or since > asked.asker.step.number

    def hear(self, turn: Turn) -> list[AskedCall]:
        """Take in a model's whole reply, and return the calls that it asks for."""
        offer = self.offered_in(turn.call.request)
        if not offer:
            calls = _named_in_text(turn)
        else:
            calls = [
                AskedCall(call.name, turn.parent, turn, call.id, call.arguments, offer[call.name])
                for call in turn.reply.tool_calls
                if call.name in offer
            ]
        with self._lock:
            early = [asked for asked in self._open if asked.asker is turn]
            self._close(early)
            takers = {asked.name: asked.taken_by for asked in early}
            for asked in calls:
                asked.taken_by = takers.get(asked.name)
            self._open += calls
        return calls

    def take(self, tool: object, names: Collection[str], parent: Turn | None, given: Iterable[Any]) -> AskedCall | None:
        """Return the call that a tool with these names answers. Of several, that is the one with the `given` values."""
        with self._lock:
            candidates = [asked for asked in self.waiting(names, parent) if asked.taken_by in (None, tool)]
            if not candidates:
                return None
            scalars = [value for value in given if type(value) in (str, int, float, bool)]
            best = max(reversed(candidates), key=lambda asked: _likeness(asked, scalars))
            best.taken_by = tool
            self.ever_taken.add(best.name)
            return best

    def waiting(self, names: Collection[str], parent: Turn | None) -> list[AskedCall]:
        return [asked for asked in list(self._open) if asked.name in names and asked.parent is parent]

    def mentions(self, text: str, parent: Turn | None) -> bool:
        """Say whether a call that no tool has taken has this text as an argument."""
        waiting = [asked for asked in list(self._open) if asked.parent is parent and not asked.taken_by]
        values = [value for asked in waiting if isinstance(asked.arguments, dict) for value in asked.arguments.values()]
        return any(isinstance(value, str) and value.strip() and value.strip() in text for value in values)

    def answered_in(self, request: Request, lane: str) -> list[tuple[AskedCall, str]]:
        """Close the calls that are over now that this lane sends its next request. Return those with their results."""
        if not self._open:
            return []
        with self._lock:
            answered = []
            for message in latest_results(request):
                asked = next((asked for asked in self._open if _is_result_of(message, asked)), None)
                if asked:
                    answered.append((asked, message.text))
                    self._close([asked])
            over = [asked for asked in self._open if asked.is_tentative or (asked.taken_by and not answered)]
            self._close([asked for asked in over if asked.asker and asked.asker.caller.scope.lane == lane])
        return answered

    def _close(self, calls: list[AskedCall]) -> None:
        for asked in calls:
            self._open.remove(asked)


def is_streamed(request: Request) -> bool:
    body = request.body.value
    return format_of(body["api"]).is_streamed(body["api"], body["params"])


def latest_results(request: Request) -> list[Message]:
    """Return the tool results that follow the model's last turn in a request."""
    results: list[Message] = []
    for message in _backwards(request):
        if message.role == "assistant" and (results or not message.tool_calls):
            break
        if message.role == "tool":
            results.append(message)
    return results[::-1]


def _backwards(request: Request) -> Iterator[Message]:
    link = request.messages
    while link:
        for blob in reversed(link.added):
            yield from reversed(read_messages(blob.value))
        link = link.parent


def _is_result_of(message: Message, asked: AskedCall) -> bool:
    # Gemini's calls may have no id. Their results then come in their order.
    return not asked.is_tentative and asked.id in (message.call_id, "")


def _likeness(asked: AskedCall, scalars: list[Any]) -> tuple[Any, ...]:
    wanted = asked.arguments.values() if isinstance(asked.arguments, dict) else ()
    missed = sum(type(value) in (str, int, float, bool) and value not in scalars for value in wanted)
    number = asked.asker.step.number if asked.asker else 0
    return -missed, not asked.taken_by, number


def _parameters_in(schema: Any) -> frozenset[str]:
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return frozenset(properties) if isinstance(properties, dict) else frozenset()


def _named_in_text(turn: Turn) -> list[AskedCall]:
    """Return the calls that a reply spells in its text, of tools that its request names."""
    names = dict.fromkeys(_NAMED_IN_TEXT.findall(turn.reply.text))
    if not names:
        return []
    request = turn.call.request
    prompt = b"".join(blob.data for blob in (request.body, *(request.messages.messages() if request.messages else ())))
    return [AskedCall(name, turn.parent, turn, is_tentative=True) for name in names if name.encode() in prompt]
