"""Steps before they are numbered, and how a reply's tool calls are tied to their spans and their results."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from blackbox.trace.compare import ABSENT
from blackbox.trace.content import Chain, loads, parse_if_json
from blackbox.trace.providers import ToolCall
from blackbox.trace.providers.neutral import text_of
from blackbox_importers.messages import Message
from blackbox_importers.nodes import Node
from blackbox_importers.payloads import arguments_of, result_of

_MAX_WAITING = 200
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


class Level:
    """The steps at one depth. A model's tools follow it, in the order it asked for them.

    Each call in a reply gets a draft at once, which holds its place. A tool's span, or its result in a later request,
    then shows that the call was made and fills the draft in. Say a model asks for `a` and `b`, and the span of `b`
    comes first: the steps are still the model, `a`, `b`. A draft that neither ever confirms is no step.
    """

    def __init__(self) -> None:
        self._steps: list[Draft] = []
        self._awaiting_result: deque[Draft] = deque(maxlen=_MAX_WAITING)
        self._awaiting_span: deque[Draft] = deque(maxlen=_MAX_WAITING)
        self.last: Draft | None = None

    @property
    def steps(self) -> list[Draft]:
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
        if step.node is _NO_SPAN:
            step.node = Node(place)
            if step in self._awaiting_span:
                self._awaiting_span.remove(step)
        step.made = True
        step.shown = message["content"]
        step.call["id"] = message["tool_call_id"] or step.call["id"]
        if step.result is ABSENT and step.shown is not None:
            step.result = parse_if_json(step.shown)
        if message.get("is_error") and not step.error:
            step.error = step.shown or "Error"
        return step

    def add_tool_span(self, node: Node, agent: str | None) -> Draft | None:
        """Take in a tool's span. One of no known kind counts only if a model had asked for a tool of its name."""
        given = loads(node.input) if node.input else None
        if step := self._find_draft(node, given):
            self._awaiting_span.remove(step)
        elif node.kind:
            step = self.add(Draft(node.kind, node.label or node.kind, node, agent))
        else:
            return None
        step.made = True
        step.node = node
        step.error = node.error
        if node.input and (node.kind or step.arguments is None):
            step.arguments = arguments_of(given, step.arguments)
        if node.output:
            step.result = result_of(loads(node.output))
        self.last = step
        return step

    def _find_draft(self, node: Node, given: Any) -> Draft | None:
        """Return the call that a span made: by its id, else by its name and arguments, else the first of its name."""
        namesakes = [step for step in self._awaiting_span if step.name == node.label]
        if node.key:
            by_id = next((step for step in self._awaiting_span if step.call and step.call["id"] == node.key), None)
            if by_id and (by_id.name == node.label or not namesakes):
                return by_id
        if len(namesakes) > 1:
            for step in namesakes:
                if arguments_of(given, step.arguments) == step.arguments:
                    return step
        return next(iter(namesakes), None)


def _draft_for(call: Message, agent: str | None) -> Draft:
    function = call["function"]
    draft = Draft("tool", function["name"], _NO_SPAN, agent, made=False, call=call)
    if function["arguments"] is not None:
        arguments = ToolCall.parse(draft.name, function["arguments"], "").arguments
        draft.arguments = arguments if isinstance(arguments, dict) else {"input": arguments}
    return draft


def _find_call(waiting: deque[Draft], call_id: str, name: str | None) -> Draft | None:
    """Return the call that a result answers: by id, or where either side has none, by name or the first in line."""
    candidates = []
    for step in waiting:
        own = step.call["id"] if step.call else ""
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
