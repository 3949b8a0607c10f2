"""A run as it grows, read once for all detectors. The work for a step does not depend on how many came before."""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass, field

from blackbox.trace.content import Blob, Chain, Request
from blackbox.trace.effects import guess
from blackbox.trace.providers import Message, Reply, ToolCall, read_messages
from blackbox.trace.providers.neutral import text_of
from blackbox.trace.step import Step

_REMEMBERED = 4096


class Recent:
    """A set that forgets what it has not met for a long time."""

    def __init__(self) -> None:
        self._keys: OrderedDict[object, None] = OrderedDict()

    def add(self, key: object) -> bool:
        """Whether it is new."""
        if key in self._keys:
            self._keys.move_to_end(key)
            return False
        self._keys[key] = None
        if len(self._keys) > _REMEMBERED:
            self._keys.popitem(last=False)
        return True


@dataclass
class Exchange:
    """What a model was told that it had not been told before."""

    messages: list[Message] = field(default_factory=list)
    # Tool calls that only the conversation shows, as steps that bear the number of the model step which asked.
    unrecorded: list[Step] = field(default_factory=list)
    # Whether the conversation holds a reply of the model's.
    continues: bool = False


class Feed:
    def __init__(self) -> None:
        self._links, self._messages = Recent(), Recent()
        self._requested: dict[str, tuple[Step, ToolCall]] = {}

    def asked(self, step: Step) -> Exchange:
        request = step.asked or step.request
        params, chain = request.body.value["params"], request.messages
        exchange = Exchange(continues=bool(params.get("previous_response_id")))
        if self._links.add(request.body.hash):
            for name, role in (("system", "system"), ("instructions", "system"), ("input", "user"), ("prompt", "user")):
                exchange.messages += [Message(role, text_of(params[name]))] if params.get(name) else []
        for blob in self._new(chain):
            for message in read_messages(blob.value):
                if requested := self._requested.pop(message.call_id, None):
                    exchange.unrecorded.append(as_step(*requested, message.text))
                exchange.messages.append(message)
        tail = chain.added[-3:] if chain else ()
        exchange.continues |= any(b'"assistant"' in blob.data or b'"model"' in blob.data[-20:] for blob in tail)
        exchange.continues |= bool(chain and chain.length > 3)
        return exchange

    def _new(self, chain: Chain | None) -> list[Blob]:
        links = []
        while chain and self._links.add(chain.key):
            links.append(chain)
            chain = chain.parent
        # Some frameworks trim or edit the history, and so send a conversation that extends no earlier one.
        return [blob for link in reversed(links) for blob in link.added if self._messages.add(blob.hash)]

    def answered(self, step: Step) -> Reply:
        reply = step.reply
        for call in reply.tool_calls:
            self._requested[call.id] = (step, call)
        while len(self._requested) > 200:
            del self._requested[next(iter(self._requested))]
        return reply

    def called(self, step: Step) -> bool:
        """Whether a model asked for this call, which is now known to be recorded."""
        found = next((key for key, (_, call) in self._requested.items() if call.name == step.name), None)
        return found is not None and bool(self._requested.pop(found))


def as_step(asker: Step, call: ToolCall, result: str | None = None) -> Step:
    arguments = call.arguments if isinstance(call.arguments, dict) else {"input": call.arguments}
    response = None if result is None else Blob.of({"result": result})
    facts = {
        "parent": asker.parent,
        "agent": asker.agent,
        "effect": guess(call.name),
        "effect_basis": "guessed",
        "started": asker.started,
    }
    return Step(asker.number, "tool", call.name, Request(Blob.of(arguments)), status="done", response=response, **facts)  # type: ignore[arg-type]
