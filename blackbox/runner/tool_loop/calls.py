"""The loop's calls, each put to the engine and then made for real if the engine says so."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from typing import Any

from blackbox.config.models import Model
from blackbox.engine.call import Call
from blackbox.engine.coroutines import complete
from blackbox.engine.effects import effect_of
from blackbox.engine.endings import KnownEnding
from blackbox.engine.scope import Caller, Turn, active, within
from blackbox.engine.session import Session
from blackbox.engine.waiting import block
from blackbox.runner.llm import ModelError, send
from blackbox.runner.tool_loop.kit import Code
from blackbox.trace import values
from blackbox.trace.content import Blob, Request
from blackbox.trace.errors import UsageError
from blackbox.trace.outcomes import tool_outcome
from blackbox.trace.providers import read_reply
from blackbox.trace.reasons import HoldReason
from blackbox.trace.step import Step
from blackbox.trace.text import as_text
from blackbox.trace.transcript import as_chat, conversation, offered_tools

_SPEAKER = re.compile(r"[A-Za-z0-9_-]{1,64}")
_KEPT = ("temperature", "top_p", "max_tokens", "max_completion_tokens", "response_format", "stop", "tool_choice")


def is_past_change(session: Session) -> bool:
    """Say whether the fork has come to its first edit."""
    return session.replayer is not None and not session.replayer.tracker.strict


def begin(session: Session, call: Call) -> Turn:
    """A turn that is served has ended when this returns."""
    call.verbatim = True
    turn = block(session.begin(Caller(active() or session.root, sync=True), call))
    if turn.action == "serve":
        block(session.due(turn))
        session.deliver(turn)
    return turn


def shown(step: Step) -> str:
    """A tool's outcome as a model is told it."""
    told = step.outcome.get("shown")
    if isinstance(told, str):
        return told
    return f"Error: {step.error}" if step.error else as_text((step.plain_output or {}).get("result"))


def in_chat_form(request: Request) -> Request:
    body = request.body.value
    if body["api"] == "chat" and request.messages:
        return request
    tools = [{"type": "function", "function": {"name": name} | rest} for name, rest in offered_tools(request).items()]
    params = {name: body["params"][name] for name in ("model", "temperature", "max_tokens") if name in body["params"]}
    return Request.of("chat", params | {"tools": tools, "messages": list(map(as_chat, conversation(request)))})


def ask(
    session: Session, request: Request, like: Step, name: str | None, find: Callable[..., Model], tools: list[Any]
) -> Step:
    """`name` is the model to ask in place of the recorded one, and `tools` are offered where the request has none."""
    turn = begin(session, Call("model", like.name, request, live_name=name, agent=like.agent))
    if turn.action == "serve":
        return turn.step
    given = in_chat_form(turn.step.request).params()
    params = {key: given[key] for key in _KEPT if given.get(key) is not None}
    params["messages"] = session.redactor.refill(list(map(_sendable, given["messages"])))
    if offered := given.get("tools") or (tools if turn.step.altered != "ask" else None):
        params["tools"] = offered
    else:
        params.pop("tool_choice", None)
    try:
        with within(None):
            model = find(turn.call.name, chosen={name, *(e.tree for e in session.rules.edits if e.kind == "model")})
            outcome: dict[str, Any] = {"status": 200, "body": session.redactor.redact_body(send(model, params))}
    except (ModelError, UsageError) as error:
        told = session.redactor.redact(str(error))
        session.end(
            turn, Blob.of({"status": getattr(error, "status", None), "error": told}), status="error", error=told
        )
        return turn.step
    session.note(f"The loop's live calls went to `{model.id}` at {model.url}.")
    reply = read_reply("chat", outcome)
    fields: dict[str, Any] = {"cost": session.project.catalog.cost(model.id, reply.usage)}
    if usage := reply.usage:
        fields |= {"input_tokens": usage.input, "output_tokens": usage.output, "cached_tokens": usage.cached or None}
    for index, call in enumerate(reply.tool_calls):
        call.id = call.id or f"call_{turn.step.number}_{index}"
    if reply.error:
        fields |= {"status": "error", "error": reply.error}
    session.end(turn, Blob.of({"reply": reply.to_stored()}), **fields)
    return turn.step


def _sendable(message: dict[str, Any]) -> dict[str, Any]:
    sent = {key: message[key] for key in ("role", "content", "tool_calls", "tool_call_id") if key in message}
    if sent.get("content") is None and not sent.get("tool_calls"):
        sent["content"] = ""
    named = message.get("role") != "tool" and _SPEAKER.fullmatch(str(message.get("name") or ""))
    return sent | ({"name": message["name"]} if named else {})


def tool_call(session: Session, kind: str, name: str, request: Request, code: Code | None, like: Step | None) -> Call:
    """An effect that a file declares counts only where there is no code that it could let run."""
    declared = code.effect if code else like.effect if like and like.effect_basis != "guessed" else None
    effect, basis = effect_of(name, declared if kind == "tool" or like else "read", session.project.settings)
    call = Call(kind, name, request, effect, basis if kind == "tool" else None, True, bool(code and code.simulate))
    if code is None:
        call.impossible, call.effect = HoldReason.NO_CODE, "read" if effect == "local" else effect
    call.agent = like.agent if like else None
    return call


def perform(session: Session, turn: Turn, function: Callable[..., Any]) -> Step:
    try:
        with within(turn.inner):
            result = function(**session.rebuild(turn.step.request.body.value))
            result = complete(result) if inspect.iscoroutine(result) else result
        outcome = {"result": values.encode(list(result) if inspect.isgenerator(result) else result)}
    except KnownEnding as error:
        outcome = tool_outcome({"error": str(error)}, None)
    except Exception as error:
        outcome = {"error": values.describe(error), "exception": values.encode(error)}
    block(session.due(turn))
    if turn.outcome:  # it ran only to rebuild its state
        session.deliver(turn)
    else:
        outcome = session.redactor.redact(outcome)
        session.end(turn, Blob.of(outcome), status="error" if "error" in outcome else None, error=outcome.get("error"))
    return turn.step
