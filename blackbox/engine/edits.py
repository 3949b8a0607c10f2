"""Turning a `Change` into the request or the outcome that it stands for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from blackbox.store.redaction import Redactor
from blackbox.trace import values
from blackbox.trace.change import Change
from blackbox.trace.compare import same
from blackbox.trace.content import Blob, Request
from blackbox.trace.errors import UsageError
from blackbox.trace.outcomes import http_outcome, tool_outcome
from blackbox.trace.providers import Reply, body_of, converse, write_reply
from blackbox.trace.providers.neutral import text_of
from blackbox.trace.run import Trace
from blackbox.trace.step import OVER_HTTP, Step


@dataclass(frozen=True, eq=False)
class Edit:
    """What a fork does at one step: one of the kinds of `Change`, encoded, or one that only trials use.

    - `keep`: the step goes as recorded
    - `repeat`: the step is called again as recorded, with whatever is inside it served where it matches
    - `ask`: the step's client is borrowed to send the parameters in `tree`
    """

    step: Step
    kind: str
    tree: Any = None
    # For an `output` change taken from a real call: its outcome as stored, types and all.
    verbatim: Blob | None = None

    @classmethod
    def of(cls, step: Step, change: Change) -> Edit:
        """Return the edit that a user's change stands for, or refuse a change that does not fit the step."""
        if not isinstance(change, Change):
            raise UsageError('The change must be a blackbox.Change, such as Change(kind="rerun").')
        change.check(step)
        value = change.value
        if change.kind == "messages":
            value = list(map(_as_dict, value))
        tree, opaque = values.snapshot(value)
        if opaque:
            raise UsageError(f"That change holds a {opaque[0]}, which cannot be recorded. Give plain data instead.")
        if change.kind == "output" and (stray := values.stray_field(tree.get("result"), step.outcome.get("result"))):
            raise UsageError(f"That change does not fit step {step.number} ({step.label}): {stray}.")
        return cls(step, change.kind, values.plain(tree) if step.api else tree)

    @classmethod
    def like(cls, step: Step, other: Step) -> Edit:
        """Return the edit that makes the step give what another call gave."""
        if step.kind == "model" and not other.error:
            return cls(step, "output", other.plain_output)
        return cls(step, "output", other.plain_output, other.response)

    @property
    def fails(self) -> bool:
        """Say whether an `output` edit makes the step fail."""
        return "error" in (self.verbatim.value if self.verbatim else self.tree)

    def control(self) -> Edit:
        """Return the edit that leaves the same step as it was recorded, to compare this one with."""
        if self.kind in ("output", "rerun"):
            return Edit(self.step, "keep")
        # A changed input is called live, so its control is too, and luck favours neither.
        return Edit(self.step, "repeat")

    def to_json(self) -> dict[str, Any]:
        return {"step": self.step.number, "kind": self.kind, "value": self.tree}

    def outcome(self, asked: Request, redactor: Redactor) -> Blob:
        """Return the outcome of an `output` edit. One that changes nothing gives the very bytes that were recorded."""
        if self.verbatim:
            return self.verbatim
        step, tree = self.step, redactor.redact(self.tree)
        if step.kind == "model" and "error" not in tree:
            tree = {"text": tree.get("text") or "", "tool_calls": tree.get("tool_calls") or []}
        if step.response and step.replayable and not step.partial and same(values.plain(tree), step.plain_output):
            return step.response
        if not step.api:
            return Blob.of(tool_outcome(tree, step))
        if step.kind == "http":
            return Blob.of(http_outcome(tree, 500))
        if "error" in tree:
            return Blob.of(http_outcome(tree, 400))
        reply, recorded = Reply.from_json(tree), step.reply.tool_calls
        for index, call in enumerate(reply.tool_calls):
            if not call.id and index < len(recorded):
                call.id = recorded[index].id
            call.id = call.id or f"call_changed_{step.number}_{index}"
        like = step.outcome if step.status == "done" else {}
        return Blob.of(write_reply(asked.body.value["api"], reply, asked.body.value["params"], like))

    def override(self) -> dict[str, Any]:
        """Return what to lay over the agent's own request, with what an earlier fork laid over it, not redacted."""
        step = self.step
        earlier: dict[str, Any] = step.override.value if step.override else {}
        if self.kind == "args":
            return earlier | dict(values.conform(self.tree, step.request.body.value))
        if self.kind == "model":
            return earlier | {"model": self.tree}
        if self.kind == "ask":
            return dict(self.tree)
        if self.kind != "messages":
            return earlier
        if step.api == "messages" and (system := [m for m in self.tree if m.get("role") == "system"]):
            rest = [message for message in self.tree if message.get("role") != "system"]
            return earlier | {"system": "\n\n".join(text_of(m.get("content")) for m in system), "messages": rest}
        if step.api.startswith("converse"):
            return earlier | converse.from_chat(self.tree)
        field = step.request.body.value.get("field") or _messages_field(step.api)
        return earlier | {field: self.tree}


def continued_by(recording: Trace, step: Step) -> Step | None:
    """Return the later call that names this reply by its id instead of sending it, so that no change reaches it."""
    if step.kind != "model":
        return None
    reply_id = body_of(step.api, step.outcome).get("id")
    if not reply_id:
        return None
    for later in recording.steps[step.number :]:
        if later.kind != "model":
            continue
        params = later.request.body.value["params"]
        if params.get("previous_response_id") == reply_id:
            return later
        thread = params.get("thread")
        if isinstance(thread, dict) and thread.get("previous_message_id") == reply_id:
            return later
    return None


def with_instructions(request: Request, change: Callable[[str], str]) -> dict[str, Any]:
    """Return what to lay over a request to change or add its system prompt, wherever its provider keeps that."""
    api, params = request.body.value["api"], request.params()
    field = request.body.value.get("field", "messages")
    messages = list(params[field]) if isinstance(params.get(field), list) else []
    for index, message in enumerate(messages):
        if isinstance(message, dict) and message.get("role") in ("system", "developer"):
            messages[index] = message | {"content": change(text_of(message.get("content")))}
            return {field: messages}
    if api == "chat":
        return {field: [{"role": "system", "content": change("")}, *messages]}
    if name := {"messages": "system", "responses": "instructions"}.get(api):
        return {name: change(text_of(params.get(name)))}
    if api.startswith("converse"):
        return {"system": [{"text": change(text_of(params.get("system")))}]}
    return {"systemInstruction": {"parts": [{"text": change(text_of(params.get("systemInstruction")))}]}}


def with_note(api: str, params: dict[str, Any], note: str) -> dict[str, Any]:
    """Return what to lay over a request's parameters to end its conversation with one more message from the user."""
    field = "contents" if "contents" in params else _messages_field(api)
    earlier = params.get(field) or []
    if not isinstance(earlier, list):
        earlier = [{"role": "user", "content": earlier}]
    return {field: [*earlier, text_message(api, "user", note)]}


def text_message(api: str, role: str, text: str) -> dict[str, Any]:
    """Return a message of the `user` or the `assistant` as this API spells it."""
    if api.lower().endswith("generatecontent"):
        return {"role": "model" if role == "assistant" else role, "parts": [{"text": text}]}
    return {"role": role, "content": [{"text": text}] if api.startswith("converse") else text}


def overridden(kind: str, request: Request, override: dict[str, Any]) -> Request:
    if kind not in OVER_HTTP:
        return Request(Blob.of(request.body.value | override))
    return Request.of(request.body.value["api"], request.params() | override)


def _messages_field(api: str | None) -> str:
    return "input" if api == "responses" else "messages"


def _as_dict(message: Any) -> Any:
    if hasattr(message, "model_dump"):
        return message.model_dump(exclude_unset=True)
    return message
