"""Sending the whole conversation, where the agent's code keeps only a window of it, or masks or summarises the rest."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from typing import Any

from blackbox.engine.rewrites.base import Params, Rewrite
from blackbox.trace.content import CONVERSATION_FIELDS, Request
from blackbox.trace.providers import Message, format_of, read_messages
from blackbox.trace.providers.format import SYSTEM_ROLES
from blackbox.trace.step import Step
from blackbox.trace.text import as_text, signature
from blackbox.trace.transcript import conversation, offered_tools


class WholeHistory(Rewrite, frozen=True):
    """Puts back the messages that the conversation's last request held, and that this one lacks.

    The last request was itself made whole, so nothing is ever lost. Say it was `[question, call 1, result 1]`, and the
    agent now sends `[summary, result 1, call 2, result 2]`. What follows the last message that both have is new, so
    the model gets `[question, call 1, result 1, call 2, result 2]`.
    """

    # The conversation that the agent was called with, which its first request carries on.
    given: tuple[Any, ...] = ()

    def request(self, api: str, params: Params, earlier: Sequence[Step]) -> Params:
        field = next((name for name in CONVERSATION_FIELDS if isinstance(params.get(name), list)), None)
        if field is None or params.get("previous_response_id") or params.get("conversation"):
            return params
        previous = previous_turn(Request.of(api, params), earlier)
        before = previous.request.params().get(field) if previous else list(self.given)
        if not isinstance(before, list):
            return params
        system, sent = _split_system(params[field])
        old_system, old = _split_system(before)
        new = _after_last_shared(old, sent)
        unsent = _never_sent(api, previous, earlier, sent) if previous else []
        is_whole = not unsent and list(map(_words, old)) == list(map(_words, sent[: len(sent) - len(new)]))
        if is_whole and (system or not old_system):
            return params
        if not previous and len(new) == len(sent) and any(step.kind == "model" for step in earlier):
            return params  # it is another conversation than the one that was given
        # What a summary replaced comes back, so a summary among the system messages goes.
        return params | {field: [*(system[: len(old_system) or None] or old_system), *old, *unsent, *new]}


def previous_turn(request: Request, earlier: Sequence[Step]) -> Step | None:
    """Return the model step whose conversation this request carries on: by its reply, or else by the same agent."""
    messages = conversation(request)
    call_ids = {call.id for message in messages for call in message.tool_calls} | {one.call_id for one in messages}
    replies = {message.text for message in messages if message.role == "assistant"}
    models = [step for step in earlier if step.kind == "model" and step.status == "done"]
    for step in reversed(models):
        reply = step.reply
        if any(call.id and call.id in call_ids for call in reply.tool_calls) or (reply.text and reply.text in replies):
            return step
    # The tool that the request is made in, if it is made in one, has not ended.
    running = [step.number for step in earlier if step.kind == "tool" and step.status == "started"]
    parent = running[-1] if running else None
    agent = _agent_of(request)
    return next((step for step in reversed(models) if step.parent == parent and _agent_of(step.request) == agent), None)


def _agent_of(request: Request) -> Any:
    """Return what stays the same in all of one agent's requests."""
    system = next((message.text for message in conversation(request) if message.role in SYSTEM_ROLES), None)
    return list(offered_tools(request)) or system or request.key


def _split_system(messages: list[Any]) -> tuple[list[Any], list[Any]]:
    count = 0
    while count < len(messages) and isinstance(messages[count], dict) and messages[count].get("role") in SYSTEM_ROLES:
        count += 1
    return messages[:count], messages[count:]


def _words(raw: Any) -> str:
    """Return what an entry says. Clients move cache markers about in those that they send again."""
    return as_text([[one.role, one.text, [call.name for call in one.tool_calls]] for one in read_messages(raw)])


def _identity(raw: Any) -> str:
    """Return what stays the same when an entry's result is cut or masked."""
    messages = read_messages(raw)
    ids = [one.call_id for one in messages] + [call.id for one in messages for call in one.tool_calls]
    if any(ids):
        return as_text([messages[0].role, ids])
    return _words(raw) if messages else as_text(raw)


def _after_last_shared(old: list[Any], sent: list[Any]) -> list[Any]:
    matcher = difflib.SequenceMatcher(None, list(map(_identity, old)), list(map(_identity, sent)), autojunk=False)
    shared = [block for block in matcher.get_matching_blocks() if block.size]
    return sent[shared[-1].b + shared[-1].size :] if shared else sent


def _never_sent(api: str, previous: Step, earlier: Sequence[Step], sent: list[Any]) -> list[Any]:
    """Return messages for the last reply and its tools' results, if they were dropped before any request held them."""
    messages: list[Message] = [message for raw in sent for message in read_messages(raw)]
    if any(message.role in ("assistant", "tool") for message in messages):
        return []
    reply = previous.reply
    said = [reply.text, *(signature(call.name, call.arguments) for call in reply.tool_calls)]
    unsent = [Message("assistant", "\n".join(filter(None, said)) or "-")]
    for step in earlier[previous.number :]:
        if step.kind == "tool" and step.parent == previous.parent and reply.tool_calls:
            unsent.append(Message("user", f"{step.name} returned {as_text(step.plain_output)}"))
    return format_of(api).spell(unsent)
