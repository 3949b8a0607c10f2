"""A live request as it is to be sent: with what the run has changed in it, and mended where that calls for it."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from blackbox.capture.http.errands import rebuilt
from blackbox.engine.mending import Mender
from blackbox.engine.scope import Turn
from blackbox.engine.session import Session
from blackbox.trace.content import Request, dumps, loads
from blackbox.trace.providers import WRITABLE, addresses, format_of
from blackbox.trace.providers.neutral import Json, without

_SIGNED = (b'"signature"', b'"redacted')


def changed_request(http: ModuleType, session: Session, turn: Turn, request: Any) -> Any:
    """Return the request to send, which is the very same one if nothing in it changes."""
    override = session.live_override(turn)
    if not (override or _may_need_mending(session, turn, request)):
        return request
    body = changed = loads(request.content)
    if turn.note:  # onto the real messages, whose secrets the stored ones lack
        override = format_of(turn.step.api).with_note(body, turn.note)
    if override:
        changed = without(body | override, *(name for name, value in override.items() if value is None))
    changed = _mended(session, turn, request, changed)
    if not override and changed == body:
        return request
    url = request.url
    if model := override.get("model"):
        path, mark, query = url.raw_path.decode().partition("?")
        url = url.copy_with(raw_path=f"{addresses.with_model(path, model)}{mark}{query}".encode())
        if "model" not in body:
            del changed["model"]
    return rebuilt(http, request, url=url, content=dumps(changed))


def _mender_of(session: Session) -> Mender:
    if Mender not in session.memo:
        session.memo[Mender] = Mender(session.trace, session.recording)
    mender: Mender = session.memo[Mender]
    return mender


def _counts_tokens(request: Any) -> bool:
    """Say whether this is Anthropic's count of a request's tokens, which checks signatures as a real call does."""
    return bool(request.url.path.endswith("/messages/count_tokens"))


def _may_need_mending(session: Session, turn: Turn, request: Any) -> bool:
    if not (session.rerun or session.resuming or session.supervisor):
        return False
    if turn.step.api not in WRITABLE and not _counts_tokens(request):
        return False
    return _mender_of(session).is_altered or (session.rerun and any(mark in request.content for mark in _SIGNED))


def _mended(session: Session, turn: Turn, request: Any, body: Json) -> Json:
    step, mender = turn.step, _mender_of(session)
    if step.api in WRITABLE:
        return mender.mended(step.api, body, step.name, step.request, step.asked or step.request)
    if _counts_tokens(request):
        counted = Request.of("messages", session.redactor.redact(body))
        return mender.mended("messages", body, str(body.get("model")), counted, counted)
    return body
