"""The loop's calls, each put to the engine and then made for real if the engine says so."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

from blackbox.capture.access import Access
from blackbox.config.catalog import Model
from blackbox.engine.call import Call
from blackbox.engine.coroutines import result_of_call
from blackbox.engine.effects import effect_of
from blackbox.engine.endings import KnownEnding
from blackbox.engine.scope import Caller, Turn, active, reaching_out, within
from blackbox.engine.session import Session
from blackbox.engine.waiting import block
from blackbox.runner.llm import ModelError, cost_of, privacy_params, send
from blackbox.runner.tool_loop.user_tools import ToolFunction, complete_definition
from blackbox.trace import values
from blackbox.trace.content import Blob, Request
from blackbox.trace.errors import UsageError
from blackbox.trace.outcomes import tool_outcome
from blackbox.trace.providers import read_reply
from blackbox.trace.providers.neutral import objects
from blackbox.trace.reasons import HoldReason
from blackbox.trace.step import Step
from blackbox.trace.text import as_text
from blackbox.trace.transcript import conversation, offered_tools

_SPEAKER = re.compile(r"[A-Za-z0-9_-]{1,64}")
_OWN_TOOLS = ("function", "custom")
_MESSAGE_FIELDS = ["role", "content", "tool_calls", "tool_call_id"]
_KEPT_PARAMS = ("temperature", "top_p", "max_tokens", "max_completion_tokens", "response_format", "stop", "tool_choice")


def is_past_change(session: Session) -> bool:
    """Say whether the fork has come to its first edit."""
    return session.replayer is not None and not session.replayer.tracker.strict


def begin(session: Session, call: Call) -> Turn:
    """Put the call to the engine. A turn that is served has ended when this returns."""
    call.verbatim = True
    turn = block(session.begin(Caller(active() or session.root, sync=True), call))
    if turn.action == "serve":
        block(session.due(turn))
        session.deliver(turn)
    return turn


def outcome_text(step: Step) -> str:
    """Return a tool's outcome as the text that a model gets."""
    shown = step.outcome.get("shown")
    if isinstance(shown, str):
        return shown
    if step.error:
        return f"Error: {step.error}"
    return as_text((step.plain_output or {}).get("result"))


def in_chat_form(request: Request) -> Request:
    body = request.body.value
    if body["api"] == "chat" and request.messages:
        return request
    tools = [{"type": "function", "function": {"name": name} | rest} for name, rest in offered_tools(request).items()]
    params = {name: body["params"][name] for name in ("model", "temperature", "max_tokens") if name in body["params"]}
    messages = [message.to_chat() for message in conversation(request)]
    return Request.of("chat", params | {"tools": tools, "messages": messages})


def ask(
    session: Session,
    request: Request,
    like: Step,
    name: str | None,
    find: Callable[..., Model],
    tools: list[Any],
    code: Mapping[str, ToolFunction],
) -> Step:
    """Make a model call in place of the step `like`.

    `name` is the model to ask in place of the recorded one, and `tools` are offered where the request has none.
    `code` describes the tools that the request only names.
    """
    turn = begin(session, Call("model", like.name, request, live_name=name, agent=like.agent))
    if turn.action == "serve":
        return turn.step
    given = in_chat_form(turn.step.request).params()
    params = {key: given[key] for key in _KEPT_PARAMS if given.get(key) is not None}
    params["messages"] = session.redactor.refill(list(map(_sendable, given["messages"])))
    # Any other kind of tool would be run by the provider.
    if functions := [tool for tool in objects(given.get("tools")) if tool.get("type", "function") in _OWN_TOOLS]:
        params["tools"] = [complete_definition(function, code) for function in functions]
    elif tools and turn.step.altered != "ask":
        params["tools"] = tools
    else:
        params.pop("tool_choice", None)
    try:
        with reaching_out():
            chosen = {name, *(edit.tree for edit in session.rules.edits if edit.kind == "model")}
            model = find(turn.call.name, chosen=chosen)
            params |= privacy_params(session.recording.steps if session.recording else (), model)
            api, outcome = send(model, params)
    except (ModelError, UsageError) as error:
        message = session.redactor.redact(str(error))
        failure = Blob.of({"status": getattr(error, "status", None), "error": message})
        session.end(turn, failure, status="error", error=message)
        return turn.step
    session.note(f"The loop's live calls went to `{model.id}` at {model.url}.")
    reply = read_reply(api, outcome | {"body": session.redactor.redact_body(outcome["body"])})
    fields: dict[str, Any] = {"cost": cost_of(session.project.catalog, model, reply)}
    if usage := reply.usage:
        fields |= {"input_tokens": usage.input, "output_tokens": usage.output, "cached_tokens": usage.cached or None}
    for index, call in enumerate(reply.tool_calls):
        call.id = call.id or f"call_{turn.step.number}_{index}"
    if reply.error:
        fields |= {"status": "error", "error": reply.error}
    session.end(turn, Blob.of({"reply": reply.to_stored()}), **fields)
    return turn.step


def _sendable(message: dict[str, Any]) -> dict[str, Any]:
    sent = {key: message[key] for key in _MESSAGE_FIELDS if key in message}
    if sent.get("content") is None and not sent.get("tool_calls"):
        sent["content"] = ""
    if message.get("role") != "tool" and _SPEAKER.fullmatch(str(message.get("name") or "")):
        sent["name"] = message["name"]
    return sent


def tool_call(
    session: Session, kind: str, name: str, request: Request, code: ToolFunction | None, like: Step | None
) -> Call:
    """Describe a tool's call to the engine. `like` is the recorded step that it repeats, if any."""
    declared = None
    if kind != "tool" and like is None:
        declared = "read"
    elif code:
        declared = code.effect
    elif like and like.effect_basis != "guessed":
        # An effect that a file declares counts only here, where there is no code that it could let run.
        declared = like.effect
    effect, basis = effect_of(name, declared, session.project.settings, code.hint if code else None)
    call = Call(kind, name, request, effect, open_arguments=True, can_simulate=bool(code and code.simulate))
    if kind == "tool":
        call.effect_basis = basis
    if code is None or code.lacks:
        call.impossible = HoldReason.NO_CODE
        if effect == "local":
            call.effect = "read"
    if like:
        call.agent = like.agent
    return call


def perform(session: Session, turn: Turn, function: Callable[..., Any]) -> Step:
    """Call the function for a turn that is not served, and end the turn."""
    access = Access.open_for(turn)
    try:
        with within(turn.inner):
            result = result_of_call(function(**session.rebuild(turn.step.request.body.value)))
            outcome = {"result": values.encode(list(result) if inspect.isgenerator(result) else result)}
    except KnownEnding as error:
        outcome = tool_outcome({"error": str(error)}, None)
    except Exception as error:
        outcome = {"error": values.describe(error), "exception": values.encode(error)}
    finally:
        if access:
            access.close()
    block(session.due(turn))
    if turn.outcome:  # it ran only to rebuild its state
        session.deliver(turn)
    else:
        outcome = session.redactor.redact(outcome)
        session.end(turn, Blob.of(outcome), status="error" if "error" in outcome else None, error=outcome.get("error"))
    return turn.step
