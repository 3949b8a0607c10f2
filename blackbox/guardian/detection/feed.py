"""Finding what is new in each model request.

Every request repeats the conversation so far. The detectors get only the messages that were added, so the work for a
step does not depend on how many came before.
"""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass, field

from blackbox.trace.content import Blob, Chain, Request
from blackbox.trace.effects import guess
from blackbox.trace.providers import Message, Reply, ToolCall, read_messages
from blackbox.trace.providers.neutral import text_of
from blackbox.trace.step import Step

_MAX_KEYS = 4096
_MAX_REQUESTED_CALLS = 200
# The request parameters that hold a prompt, with the role that it has.
_PROMPT_ROLES = {"system": "system", "instructions": "system", "input": "user", "prompt": "user"}


class RecentKeys:
    """A set that forgets the key that it has not met for the longest time."""

    def __init__(self) -> None:
        self._keys: OrderedDict[object, None] = OrderedDict()

    def add(self, key: object) -> bool:
        """Add the key, and say whether it is new."""
        if key in self._keys:
            self._keys.move_to_end(key)
            return False
        self._keys[key] = None
        if len(self._keys) > _MAX_KEYS:
            self._keys.popitem(last=False)
        return True


@dataclass
class NewInput:
    """The part of a model request that no earlier request had."""

    messages: list[Message] = field(default_factory=list)
    # Tool calls that only the conversation shows. Each has the number of the model step that asked for it.
    unrecorded_calls: list[Step] = field(default_factory=list)
    # The request carries on a conversation in which the model has already replied.
    continues: bool = False


class ConversationFeed:
    """Reads a run's model steps in order, and pairs the tool calls that they ask for with the results."""

    def __init__(self) -> None:
        self._seen_links = RecentKeys()
        self._seen_messages = RecentKeys()
        # By call id: the model step that asked for a tool call of which no step has been seen.
        self._requested: dict[str, tuple[Step, ToolCall]] = {}

    def read_request(self, step: Step) -> NewInput:
        request = step.asked or step.request
        params = request.body.value["params"]
        new = NewInput(continues=bool(params.get("previous_response_id")) or _has_earlier_reply(request.messages))
        if self._seen_links.add(request.body.hash):
            for name, role in _PROMPT_ROLES.items():
                if params.get(name):
                    new.messages.append(Message(role, text_of(params[name])))
        for blob in self._new_messages(request.messages):
            for message in read_messages(blob.value):
                if requested := self._requested.pop(message.call_id, None):
                    new.unrecorded_calls.append(step_for_tool_call(*requested, message.text))
                new.messages.append(message)
        return new

    def _new_messages(self, chain: Chain | None) -> list[Blob]:
        links = []
        while chain and self._seen_links.add(chain.key):
            links.append(chain)
            chain = chain.parent
        # Some frameworks trim or edit the history, so even a new link may hold old messages.
        return [blob for link in reversed(links) for blob in link.added if self._seen_messages.add(blob.hash)]

    def read_reply(self, step: Step) -> Reply:
        reply = step.reply
        for call in reply.tool_calls:
            self._requested[call.id] = (step, call)
        while len(self._requested) > _MAX_REQUESTED_CALLS:
            del self._requested[next(iter(self._requested))]
        return reply

    def mark_recorded(self, step: Step) -> None:
        """Forget the oldest request for this tool, so that its result is not taken for an unrecorded call."""
        for call_id, (_, call) in self._requested.items():
            if call.name == step.name:
                del self._requested[call_id]
                return


def _has_earlier_reply(chain: Chain | None) -> bool:
    """Guess, without parsing it, whether a conversation holds a reply of the model's."""
    if not chain:
        return False
    if chain.length > 3:
        return True
    return any(b'"assistant"' in blob.data or b'"model"' in blob.data[-20:] for blob in chain.added[-3:])


def step_for_tool_call(model_step: Step, call: ToolCall, result: str | None = None) -> Step:
    """Make up a step for a tool call that the model asked for and that was not recorded."""
    arguments = call.arguments if isinstance(call.arguments, dict) else {"input": call.arguments}
    step = Step(
        model_step.number,
        "tool",
        call.name,
        Request(Blob.of(arguments)),
        status="done",
        parent=model_step.parent,
        agent=model_step.agent,
        effect=guess(call.name),
        effect_basis="guessed",
        started=model_step.started,
    )
    if result is not None:
        step.response = Blob.of({"result": result})
    return step
