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
from blackbox.trace.providers import SHAPE_ERRORS, WRITABLE, Reply, body_of, format_of, write_reply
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
        edit = cls(step, change.kind, values.plain(tree) if step.api else tree)
        if change.kind == "messages":
            try:
                edit.override()
            except SHAPE_ERRORS:
                raise UsageError("Those messages are neither in this provider's form nor in that of a chat.") from None
        return edit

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
        api, params = asked.body.value["api"], asked.body.value["params"]
        like = (step.fetched_by or step).outcome if step.status == "done" else {}
        if step.fetched_by:  # whether it is a stream is for the request that fetches it to say
            params = params | {"stream": like.get("stream")}
        new_ids = f"edit{step.number:03}"  # Mistral takes only ids of nine letters and digits
        return Blob.of(write_reply(api, Reply.from_json(tree), params, like, new_ids=new_ids))

    def where_it_is_fetched(self, recording: Trace, redactor: Redactor) -> tuple[Edit, ...]:
        """Return an `output` edit of a call in the background as edits of the requests that fetch its reply."""
        first = self.step.fetched_by
        if first is None or self.kind != "output" or self.fails:
            return (self,)
        outcome = self.outcome(self.step.request, redactor)
        verbatim = first.response if outcome is self.step.response else outcome
        fetches = [step for step in recording.steps[first.number - 1 :] if step.request.key == first.request.key]
        return tuple(Edit(fetch, "output", self.tree, verbatim) for fetch in fetches)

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
        if step.api not in WRITABLE:
            return earlier | {step.request.body.value["field"]: self.tree}
        return earlier | format_of(step.api, step.outcome).with_messages(self.tree, step.request.params())


def continued_by(recording: Trace, step: Step) -> Step | None:
    """Return the later call that names this reply by its id instead of sending it, so that no change reaches it."""
    return step.fetched_by or carried_on_by(recording, step)


def carried_on_by(recording: Trace, step: Step) -> Step | None:
    """Return the later model call that goes on from this reply as the provider has stored it."""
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
    return format_of(request.body.value["api"]).with_instructions(request.params(), change)


def overridden(kind: str, request: Request, override: dict[str, Any]) -> Request:
    body = request.body.value
    if kind not in OVER_HTTP:
        return Request(Blob.of(body | override))
    beside = {name: body[name] for name in ("beta", "model") if name in body}
    params = request.params() | override
    if "model" in beside:  # it is in the address
        beside["model"] = params.pop("model", None) or beside["model"]
    changed = Request.of(body["api"], params)
    return Request(Blob.of(changed.body.value | beside), changed.messages) if beside else changed


def _as_dict(message: Any) -> Any:
    if hasattr(message, "model_dump"):
        return message.model_dump(exclude_unset=True)
    return message
