"""Steps before they are numbered, and how a reply's tool calls are tied to their spans and their results."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from blackbox.trace.compare import ABSENT
from blackbox.trace.content import Chain, loads, parsed
from blackbox.trace.providers import ToolCall
from blackbox.trace.providers.neutral import text_of
from blackbox_importers.messages import Message
from blackbox_importers.nodes import Node
from blackbox_importers.payloads import arguments_of, result_of

_WAITING = 200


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


class Level:
    """The steps at one depth. A model's tools follow it, in the order it asked for them."""

    def __init__(self) -> None:
        self._steps: list[Draft] = []
        self._untold: deque[Draft] = deque(maxlen=_WAITING)
        self._unseen: deque[Draft] = deque(maxlen=_WAITING)
        self.last: Draft | None = None

    @property
    def steps(self) -> list[Draft]:
        return [step for step in self._steps if step.made]

    def add(self, step: Draft) -> Draft:
        self._steps.append(step)
        self.last = step
        asked = []
        for call in (step.reply or {}).get("tool_calls", ()):
            name, given = call["function"]["name"], call["function"]["arguments"]
            arguments = None if given is None else ToolCall.parse(name, given, "").arguments
            named = arguments if isinstance(arguments, dict | None) else {"input": arguments}
            asked.append(Draft("tool", name, _UNSEEN, step.agent, made=False, call=call, arguments=named))
        self._steps += asked
        for waiting in (self._untold, self._unseen):
            waiting.extendleft(reversed(asked))
        return step

    def user(self, words: str, place: str = "") -> None:
        prompt = text_of(self.last.reply["content"]) if self.last and self.last.reply else ""
        self.add(Draft("user", "user", Node(place), arguments={"prompt": prompt}, result=words))

    def told(self, message: Message, place: str = "") -> Draft | None:
        """Take in a tool's result, as a later request holds it."""
        step = _choose(self._untold, message["tool_call_id"], message.get("name"))
        if step is None or step.call is None:
            return None
        self._untold.remove(step)
        if step.node is _UNSEEN:
            step.node = Node(place)
            if step in self._unseen:
                self._unseen.remove(step)
        step.made, step.shown, step.call["id"] = True, message["content"], message["tool_call_id"] or step.call["id"]
        if step.result is ABSENT and step.shown is not None:
            step.result = parsed(step.shown)
        if message.get("is_error") and not step.error:
            step.error = step.shown or "Error"
        return step

    def ran(self, node: Node, agent: str | None) -> Draft | None:
        """Take in a tool's span. One of no known kind counts only if a model had asked for a tool of its name."""
        given = loads(node.input) if node.input else None
        namesakes = [step for step in self._unseen if step.name == node.label]
        step = next((step for step in self._unseen if node.key and step.call and step.call["id"] == node.key), None)
        if step is None or (namesakes and step.name != node.label):
            alike = (step for step in namesakes if arguments_of(given, step.arguments) == step.arguments)
            step = next(alike, namesakes[0] if namesakes else None) if len(namesakes) != 1 else namesakes[0]
        if step:
            self._unseen.remove(step)
        elif node.kind:
            step = self.add(Draft(node.kind, node.label or node.kind, node, agent))
        else:
            return None
        step.made, step.node, step.error, self.last = True, node, node.error, step
        if node.input and (node.kind or step.arguments is None):
            step.arguments = arguments_of(given, step.arguments)
        if node.output:
            step.result = result_of(loads(node.output))
        return step


_UNSEEN = Node("")


def _choose(waiting: deque[Draft], call_id: str, name: str | None) -> Draft | None:
    """By id. Where either side has none, by name, or else the first in line."""
    unnamed = []
    for step in waiting:
        own = step.call["id"] if step.call else ""
        if call_id and own == call_id:
            return step
        if not call_id or is_made_up(call_id) or is_made_up(own):
            unnamed.append(step)
    return next((step for step in unnamed if step.name == name), unnamed[0] if unnamed else None)


def is_made_up(call_id: str) -> bool:
    return call_id.startswith("call_at_")


def with_ids(message: Message, position: int) -> Message:
    """Some providers give calls no ids. These depend on the place alone, so each request of a conversation agrees."""
    if all(call["id"] for call in message.get("tool_calls", ())):
        return message
    calls = [call | {"id": call["id"] or f"call_at_{position}_{n}"} for n, call in enumerate(message["tool_calls"])]
    return message | {"tool_calls": calls}
