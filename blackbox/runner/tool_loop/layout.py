"""Which conversation each recorded step belongs to, and which call of a model each tool answered."""

from __future__ import annotations

from collections import defaultdict, deque
from typing import Any

from blackbox.trace.providers import WRITABLE, Message, ToolCall, read_messages
from blackbox.trace.providers.neutral import answer_in
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

_OPEN_CONVERSATIONS = 32


class Layout:
    def __init__(self, recording: Trace) -> None:
        self.children: dict[int | None, list[Step]] = defaultdict(list)
        self.conversations: dict[Step, list[Step]] = {}
        self.calls: dict[Step, ToolCall] = {}
        # By a tool's name, the step that followed it with other instructions or tools: it handed over to another agent.
        self.handovers: dict[str, Step] = {}
        for step in recording.steps:
            self.children[step.parent].append(step)
        for steps in self.children.values():
            self._read(steps)

    def _read(self, steps: list[Step]) -> None:
        latest: deque[Step] = deque(maxlen=_OPEN_CONVERSATIONS)
        asked: list[tuple[Step, ToolCall]] = []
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
                asked = [*((step, call) for call in step.reply.tool_calls), *asked[:200]]
            elif step.kind == "user":
                owner = latest[0] if latest else None
            elif same_name := [entry for entry in asked if entry[1].name == step.name]:
                entry = next((one for one in same_name if one[1].arguments == step.plain_input), same_name[0])
                asked.remove(entry)
                owner, self.calls[step] = entry
            self.conversations[step] = self.conversations[owner] if owner else []
            self.conversations[step].append(step)

    def answer(self, step: Step) -> Any:
        """Return what the step's conversation ended with when it was recorded."""
        reply = next(one for one in reversed(self.conversations[step]) if one.kind == "model").reply
        answers = (answer for call in reply.tool_calls if (answer := answer_in(call)) is not None)
        return next(answers, reply.text)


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
