"""Which conversation each recorded step belongs to, and which call of a model each tool answered."""

from __future__ import annotations

import functools
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any

from blackbox.trace.compare import ABSENT
from blackbox.trace.pairing import fit, improve_pairs
from blackbox.trace.providers import WRITABLE, Message, ToolCall, read_messages
from blackbox.trace.providers.neutral import answer_in
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

_OPEN_CONVERSATIONS = 32
_MAX_WAITING = 200
# How many of the latest calls of other replies a step may turn out to answer, where conversations run side by side.
_CALLS_OF_OTHERS = 8


@dataclass(eq=False)
class AskedCall:
    """A call in a model's reply."""

    asker: Step
    # Its place among the reply's calls, from 0.
    position: int
    call: ToolCall
    # What a later request gave the model under its id.
    answer: str | None = None

    @property
    def later_uses_of_id(self) -> int:
        """Return how many later calls of the reply have the same id, as they do with some providers."""
        return sum(other.id == self.call.id for other in self.asker.reply.tool_calls[self.position + 1 :])


class Layout:
    def __init__(self, recording: Trace) -> None:
        self.children: dict[int | None, list[Step]] = defaultdict(list)
        self.conversations: dict[Step, list[Step]] = {}
        self.calls: dict[Step, AskedCall] = {}
        # By a tool's name, the step that followed it with other instructions or tools: it handed over to another agent.
        self.handovers: dict[str, Step] = {}
        for step in recording.steps:
            self.children[step.parent].append(step)
        for steps in self.children.values():
            self._read(steps)

    def _read(self, steps: list[Step]) -> None:
        latest: deque[Step] = deque(maxlen=_OPEN_CONVERSATIONS)
        self.calls |= _pair_with_calls(steps)
        for step in steps:
            owner = None
            if is_chat(step):
                owner = next((earlier for earlier in latest if _continues(step, earlier)), None)
                if owner:
                    latest.remove(owner)
                    if len(calls := owner.reply.tool_calls) == 1 and _tools_and_instructions(
                        owner
                    ) != _tools_and_instructions(step):
                        self.handovers[calls[0].name] = step
                latest.appendleft(step)
            elif step.kind == "user":
                owner = latest[0] if latest else None
            elif step in self.calls:
                owner = self.calls[step].asker
            self.conversations[step] = self.conversations[owner] if owner else []
            self.conversations[step].append(step)

    def answer(self, step: Step) -> Any:
        """Return what the step's conversation ended with when it was recorded."""
        reply = next(one for one in reversed(self.conversations[step]) if one.kind == "model").reply
        answers = (answer for call in reply.tool_calls if (answer := answer_in(call)) is not None)
        return next(answers, reply.text)


def _pair_with_calls(steps: list[Step]) -> dict[Step, AskedCall]:
    """Return the call that each tool's step answered. A step does not keep its call's id, so that is worked out."""
    # Both have the calls of the latest reply first.
    unmade: list[AskedCall] = []
    unanswered: list[AskedCall] = []
    paired: dict[Step, AskedCall] = {}
    choices: dict[Step, list[AskedCall]] = {}
    for step in steps:
        if is_chat(step):
            for message in _new_results(step):
                if answered := next((one for one in unanswered if one.call.id == message.call_id), None):
                    answered.answer = message.text
                    unanswered.remove(answered)
            asked = [AskedCall(step, position, call) for position, call in enumerate(step.reply.tool_calls)]
            unmade = asked + unmade[:_MAX_WAITING]
            unanswered = asked + unanswered[:_MAX_WAITING]
        elif step.kind != "user" and (namesakes := [one for one in unmade if one.call.name == step.name]):
            namesakes = [one for one in namesakes if one.answer is None] or namesakes
            paired[step] = namesakes[0]
            if len(namesakes) > 1:
                paired[step] = max(namesakes, key=functools.partial(_fit_of, step))
            unmade.remove(paired[step])
            waiting = [one for one in unanswered if one.call.name == step.name]
            asker = paired[step].asker
            choices[step] = [one for at, one in enumerate(waiting) if one.asker is asker or at < _CALLS_OF_OTHERS]
    improve_pairs(paired, choices, _fit_of)
    return paired


def _new_results(step: Step) -> list[Message]:
    """Return the tools' results that follow the last reply in the step's request."""
    results: list[Message] = []
    for blob in step.request.messages.added if step.request.messages else ():
        for message in read_messages(blob.value):
            if message.role == "assistant":
                results = []
            elif message.role == "tool":
                results.append(message)
    return results


def _fit_of(step: Step, asked: AskedCall) -> tuple[float, ...]:
    output = step.plain_output or {}
    found = fit(asked.call.arguments, step.plain_input, output.get("result", step.error or ABSENT), asked.answer)
    # What the model was shown counts after the result itself, which is what a user who edits the step goes by.
    was_shown = asked.answer is not None and step.outcome.get("shown") == asked.answer
    return found.arguments, found.result, was_shown, found.shared


def is_chat(step: Step) -> bool:
    return step.kind == "model" and step.api in WRITABLE


def answers_user(step: Step) -> bool:
    """Say whether the step follows a later turn of the user's. A recorded run that was exported has no step for one."""
    chain = step.request.messages
    if not (is_chat(step) and chain and chain.added):
        return False
    last = read_messages(chain.added[-1].value)
    if not last or last[-1].role != "user":
        return False
    reply_before = _last_reply(step)
    return reply_before is not None and not reply_before.tool_calls


def _last_reply(step: Step) -> Message | None:
    link = step.request.messages
    while link:
        for blob in reversed(link.added):
            if replies := [message for message in read_messages(blob.value) if message.role == "assistant"]:
                return replies[-1]
        link = link.parent
    return None


def _continues(step: Step, earlier: Step) -> bool:
    """Say whether the step is the next model call, or a retry, in the conversation of the earlier one."""
    mine, theirs = step.request.messages, earlier.request.messages
    if not (mine and theirs):
        return False
    if mine.key == theirs.key:
        return earlier.error is not None
    if mine.parent and mine.parent.key == theirs.key:
        roles = {message.role for blob in mine.added for message in read_messages(blob.value)}
        return "assistant" in roles or bool(earlier.reply.tool_calls)
    resent, reply = _last_reply(step), earlier.reply
    if resent and reply.tool_calls:
        return any(call.id == reply.tool_calls[-1].id for call in resent.tool_calls)
    return bool(resent and resent.text and resent.text == reply.text)


def _tools_and_instructions(step: Step) -> tuple[Any, Any]:
    opening = step.request.messages.messages()[:1] if step.request.messages else []
    return step.request.body.value["params"].get("tools"), [blob.hash for blob in opening]
