"""Steps before they are numbered, and how a reply's tool calls are tied to their spans and their results."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from blackbox.trace.compare import ABSENT
from blackbox.trace.content import Chain, loads, parse_if_json
from blackbox.trace.pairing import Fit, fit, improve_pairs
from blackbox.trace.providers import ToolCall
from blackbox.trace.providers.neutral import text_of
from blackbox_importers.messages import Message
from blackbox_importers.nodes import Node
from blackbox_importers.payloads import arguments_of, parse_loosely, result_of

_MAX_WAITING = 200
_MAX_CHOICES = 64
_NO_SPAN = Node("")


@dataclass(eq=False, slots=True)
class Draft:
    kind: str
    name: str
    # Its span. A step that was rebuilt from messages has an empty one, which says where they are.
    node: Node
    agent: str | None = None
    # False for a call that a model asked for, until something shows that it was made.
    made: bool = True
    chain: Chain | None = None
    reply: Message | None = None
    call: Message | None = None
    arguments: dict[str, Any] | None = None
    result: Any = ABSENT
    # The result as the model was given it.
    shown: str | None = None
    error: str | None = None
    children: list[Draft] = field(default_factory=list)
    # For a model's step, the calls in its reply, whether they were made or not.
    asked: list[Draft] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class _Execution:
    """A tool's span, with its arguments and its result parsed."""

    node: Node
    given: Any
    result: Any

    @classmethod
    def of(cls, node: Node) -> _Execution:
        given = loads(node.input) if node.input else None
        return cls(node, given, result_of(loads(node.output)) if node.output else ABSENT)


class Level:
    """The steps at one depth. A model's tools follow it, in the order it asked for them.

    Each call in a reply gets a draft at once, which holds its place. A tool's span, or its result in a later request,
    then shows that the call was made and fills the draft in. Say a model asks for `a` and `b`, and the span of `b`
    comes first: the steps are still the model, `a`, `b`. A draft that neither ever confirms is no step.

    A span without an id may fit several calls, and the results that tell them apart come only with the next request.
    So it takes the likeliest draft for the time being, and the pairs are settled when the steps are read.
    """

    def __init__(self) -> None:
        self._steps: list[Draft] = []
        self._awaiting_result: deque[Draft] = deque(maxlen=_MAX_WAITING)
        self._awaiting_span: deque[Draft] = deque(maxlen=_MAX_WAITING)
        # The draft that each span has, and for a span that may belong to another, all that it could have.
        self._paired: dict[_Execution, Draft] = {}
        self._choices: dict[_Execution, list[Draft]] = {}
        # For each call that was answered, the message and its place.
        self._answers: dict[Draft, tuple[Message, str]] = {}
        # By their ids, the calls whose result has come before any span. Another machine's clock may put a span late.
        self._answered_early: dict[str, Draft] = {}
        self.last: Draft | None = None

    @property
    def steps(self) -> list[Draft]:
        self._settle_pairs()
        return [step for step in self._steps if step.made]

    def add(self, step: Draft) -> Draft:
        self._steps.append(step)
        self.last = step
        step.asked = asked = [_draft_for(call, step.agent) for call in (step.reply or {}).get("tool_calls", ())]
        self._steps += asked
        for waiting in (self._awaiting_result, self._awaiting_span):
            waiting.extendleft(reversed(asked))
        return step

    def add_user_turn(self, words: str, place: str = "", speaker: str | None = None) -> None:
        prompt = ""
        if self.last and self.last.reply:
            prompt = text_of(self.last.reply["content"])
        self.add(Draft("user", "user", Node(place), speaker, arguments={"prompt": prompt}, result=words))

    def add_result(self, message: Message, place: str = "") -> Draft | None:
        """Take in a tool's result, as a later request holds it."""
        step = _find_call(self._awaiting_result, message["tool_call_id"], message.get("name"))
        if step is None or step.call is None:
            return None
        self._awaiting_result.remove(step)
        if step.node is _NO_SPAN and step in self._awaiting_span:
            self._awaiting_span.remove(step)
            self._answered_early[message["tool_call_id"]] = step
        step.call["id"] = message["tool_call_id"] or step.call["id"]
        self._answers[step] = (message, place)
        _fill_from_answer(step, message, place)
        return step

    def add_tool_span(self, node: Node, agent: str | None) -> Draft | None:
        """Take in a tool's span. One of no known kind counts only if a model had asked for a tool of its name."""
        execution = _Execution.of(node)
        is_awaited = any(_call_id(step) == node.key for step in self._awaiting_span)
        if node.key and not is_awaited and (late := self._answered_early.pop(node.key, None)):
            _fill_from_span(late, execution)
            return late
        if step := self._claim_draft(execution):
            self._awaiting_span.remove(step)
        elif node.kind:
            step = self.add(Draft(node.kind, node.label or node.kind, node, agent))
        else:
            return None
        _fill_from_span(step, execution)
        self.last = step
        return step

    def _claim_draft(self, execution: _Execution) -> Draft | None:
        """Return the call that a span made: by its id, else the one of its name that its arguments fit best."""
        node = execution.node
        namesakes = [step for step in self._awaiting_span if step.name == node.label]
        if node.key and not namesakes:
            return next((step for step in self._awaiting_span if _call_id(step) == node.key), None)
        if not namesakes:
            return None
        # Another span may have taken this one's call. And some providers give several calls the same id.
        unanswered = [step for step in self._awaiting_result if step.name == node.label]
        choices = list(dict.fromkeys([*namesakes, *unanswered]))[:_MAX_CHOICES]
        if by_id := [step for step in namesakes if node.key and _call_id(step) == node.key]:
            namesakes = by_id
        if node.key:
            choices = [step for step in choices if _call_id(step) == node.key] or choices
        step = namesakes[0]
        if len(namesakes) > 1:
            step = max(namesakes, key=lambda other: _fit_of(execution, other))
        self._paired[execution] = step
        if choices != [step]:
            self._choices[execution] = choices
        return step

    def _settle_pairs(self) -> None:
        """Move each span, with the steps inside it, to the call that it turned out to answer."""
        before = {execution: self._paired[execution] for execution in self._choices}
        improve_pairs(self._paired, self._choices, _fit_of)
        self._choices = {}
        moved = {execution: step.children for execution, step in before.items() if self._paired[execution] is not step}
        changed = {before[execution] for execution in moved} | {self._paired[execution] for execution in moved}
        for step in changed:
            _empty(step)
        for execution, children in moved.items():
            _fill_from_span(self._paired[execution], execution)
            self._paired[execution].children = children
        for step in changed & self._answers.keys():
            _fill_from_answer(step, *self._answers[step])


def _draft_for(call: Message, agent: str | None) -> Draft:
    name = call["function"]["name"]
    return Draft("tool", name, _NO_SPAN, agent, made=False, call=call, arguments=_asked_arguments(call))


def _asked_arguments(call: Message | None) -> dict[str, Any] | None:
    if call is None or call["function"]["arguments"] is None:
        return None
    arguments = ToolCall.parse(call["function"]["name"], call["function"]["arguments"], "").arguments
    return arguments if isinstance(arguments, dict) else {"input": arguments}


def _call_id(step: Draft) -> str:
    return str(step.call["id"]) if step.call else ""


def _fit_of(execution: _Execution, step: Draft) -> Fit:
    asked = _asked_arguments(step.call)
    result = parse_loosely(execution.result)
    if error := execution.node.error:
        result = error.partition(": ")[2] or error  # the model is seldom told the exception's class
    return fit(asked, arguments_of(execution.given, asked), result, step.shown)


def _fill_from_span(step: Draft, execution: _Execution) -> None:
    node = execution.node
    step.made = True
    step.node = node
    step.error = node.error
    if node.input and (node.kind or step.arguments is None):
        step.arguments = arguments_of(execution.given, step.arguments)
    if node.output:
        step.result = execution.result


def _fill_from_answer(step: Draft, message: Message, place: str) -> None:
    if step.node is _NO_SPAN:
        step.node = Node(place)
    step.made = True
    step.shown = message["content"]
    if step.result is ABSENT and step.shown is not None:
        step.result = parse_if_json(step.shown)
    if message.get("is_error") and not step.error:
        step.error = step.shown or "Error"


def _empty(step: Draft) -> None:
    """Make the draft what it was when the model had only asked for it."""
    step.made = False
    step.node = _NO_SPAN
    step.arguments = _asked_arguments(step.call)
    step.result = ABSENT
    step.error = None
    step.children = []


def _find_call(waiting: deque[Draft], call_id: str, name: str | None) -> Draft | None:
    """Return the call that a result answers: by id, or where either side has none, by name or the first in line."""
    candidates = []
    for step in waiting:
        own = _call_id(step)
        if call_id and own == call_id:
            return step
        if not call_id or is_made_up(call_id) or is_made_up(own):
            candidates.append(step)
    for step in candidates:
        if step.name == name:
            return step
    return next(iter(candidates), None)


def is_made_up(call_id: str) -> bool:
    return call_id.startswith("call_at_")


def with_ids(message: Message, position: int) -> Message:
    """Give ids to the calls that have none. They depend on the place alone, so every request agrees on them."""
    if all(call["id"] for call in message.get("tool_calls", ())):
        return message
    calls = [call | {"id": call["id"] or f"call_at_{position}_{n}"} for n, call in enumerate(message["tool_calls"])]
    return message | {"tool_calls": calls}
