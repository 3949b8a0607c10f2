"""Calling an app or a route with a recorded request, as a server would."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import inspect
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

from blackbox.capture.memory.roots import MODULE
from blackbox.capture.memory.variable_recall import VariableRecall
from blackbox.capture.web import apps, requests, responses
from blackbox.capture.web.requests import WebRequest
from blackbox.capture.web.responses import Reply
from blackbox.engine.scope import active, within
from blackbox.engine.session import Session
from blackbox.runner import sessions, web_routes
from blackbox.runner.record import remembered
from blackbox.runner.target import Service, Target
from blackbox.store import secrets
from blackbox.trace.events import Remembered

Message = dict[str, Any]
_LITERAL = re.compile(r"""["'](?:\w+ )?([\w.~+/=-]{3,200})["']""")
# Each costs a slow fingerprint.
_MAX_LITERALS = 1000


def call_service(session: Session, target: Target) -> Any:
    """Answer the target's request, and return the output of the run, or an awaitable of it."""
    service = target.service
    assert service
    request = service.request and _with_own_credentials(session, target, service.request)
    is_wsgi = request is not None and request.server.get("interface") == "wsgi"
    if not is_wsgi:
        return _call_asgi(session, target, service, request)
    assert request
    _restore_variables(session)
    if service.is_whole_app:
        return _call_wsgi_app(session, _inside_middleware(target.app), request)
    with service.app.request_context(requests.to_environ(request)) if service.app else contextlib.nullcontext():
        return drained(target.agent(*target.args, **target.kwargs), session)


def drained(value: Any, session: Session) -> Any:
    """Return what a route has returned as the output of its run. For a body that is async, return an awaitable."""
    if not responses.is_streamed(value):
        return responses.as_output(value, session.redactor)
    reply = responses.reply_of(value, session.redactor)

    async def drain() -> Any:
        async for chunk in value.body_iterator:
            reply.add(chunk)
        return reply.output()

    if responses.is_asgi_response(value):
        return drain()
    for chunk in value.response:
        reply.add(chunk)
    return reply.output()


async def adrained(value: Any, session: Session) -> Any:
    output = drained(value, session)
    return await output if responses.is_streamed(value) and inspect.isawaitable(output) else output


def _restore_variables(session: Session) -> None:
    if recall := session.observer(VariableRecall):
        recall.restore()


def _inside_middleware(app: Any) -> Any:
    """Return what the middleware wraps, which is all that the run saw."""
    middleware = apps.middleware_in(app)
    return middleware.app if middleware else app


def _output_or_raise(reply: Reply) -> Any:
    if failure := reply.failure():
        raise failure
    return reply.output()


def _call_wsgi_app(session: Session, app: Any, request: WebRequest) -> Any:
    reply = Reply(session.redactor)

    def start_response(status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Any:
        reply.start(int(status[:3]), headers)
        return reply.add

    body = app(requests.to_environ(request), start_response)
    try:
        for chunk in body:
            reply.add(chunk)
    finally:
        if hasattr(body, "close"):
            body.close()
    return _output_or_raise(reply)


async def _call_asgi(session: Session, target: Target, service: Service, request: WebRequest | None) -> Any:
    reply, is_answered = Reply(session.redactor), asyncio.Event()
    waiting = [{"type": "http.request", "body": request.body if request else b"", "more_body": False}]

    async def receive() -> Message:
        if waiting:
            return waiting.pop()
        await is_answered.wait()
        return {"type": "http.disconnect"}

    async def send(message: Message) -> None:
        take_down(message, reply)
        if message["type"] == "http.response.body" and not message.get("more_body"):
            is_answered.set()

    async with _started(session, target.app) as state:
        service.state = state
        _restore_variables(session)
        scope = requests.to_scope(request) if request else {}
        told = request.server if request else {}
        scope |= {"app": apps.framework_of(target.app), "state": state | told.get("state", {})}
        if service.is_whole_app:
            await _inside_middleware(target.app)(scope, receive, send)
            return _output_or_raise(reply)
        scope["path_params"] = told.get("path_params", {})
        args = [web_routes.without_marks(value, scope, receive) for value in target.args]
        kwargs = {name: web_routes.without_marks(value, scope, receive) for name, value in target.kwargs.items()}
        return await _call_route(session, target.agent, args, kwargs)


async def _call_route(session: Session, route: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if inspect.isasyncgenfunction(route):
        return [item async for item in route(*args, **kwargs)]
    if inspect.iscoroutinefunction(route):
        value = await route(*args, **kwargs)
    else:
        value = await _on_worker_thread(lambda: _listed(route(*args, **kwargs)))
    return await adrained(await value if inspect.isawaitable(value) else value, session)


def _listed(value: Any) -> Any:
    return list(value) if inspect.isgenerator(value) else value


def _on_worker_thread(function: Callable[[], Any]) -> Awaitable[Any]:
    """Call a function off the loop, in this same lane: the framework had changed threads before the run began."""
    scope = active()

    def call() -> Any:
        with within(scope):
            return function()

    with within(None):
        return asyncio.get_running_loop().run_in_executor(None, call)


def take_down(message: Message, reply: Reply) -> None:
    if message["type"] == "http.response.start":
        reply.start(message["status"], message.get("headers", ()))
    elif message["type"] == "http.response.body":
        reply.add(message.get("body", b""))


@contextlib.asynccontextmanager
async def _started(session: Session, app: Any) -> AsyncIterator[dict[str, Any]]:
    """Run the app's start-up before the block and its shut-down after, offline, and yield the state that it made."""
    state: dict[str, Any] = {}
    if app is None or session.recording is None or (session.online and _is_own_run(session)):
        yield state
        return
    guard = sessions.offline_session(session.project, session.recording, session.rules.permissions)
    with within(None):
        orders: asyncio.Queue[Message] = asyncio.Queue()
        answers: asyncio.Queue[Message] = asyncio.Queue()

    async def live() -> None:
        scope = {"type": "lifespan", "asgi": {"version": "3.0"}, "state": state}
        # An app that knows no lifespan raises, and one whose start-up failed has said so.
        with within(None if session.online else guard.root), contextlib.suppress(Exception):
            await app(scope, _outside(orders.get), _outside(answers.put))
        answers.put_nowait({"type": "ended"})

    async def order(what: str) -> Message:
        with within(None):
            orders.put_nowait({"type": f"lifespan.{what}"})
            return await answers.get()

    with within(None):
        task = asyncio.ensure_future(live())
    answer = await order("startup")
    if answer["type"] == "lifespan.startup.failed":
        reason = guard.stop.refused or answer.get("message", "").strip().rpartition("\n")[2]
        session.note(f"The app's start-up failed, so the request was answered without it: {reason}")
    try:
        yield state
    finally:
        if answer["type"] == "lifespan.startup.complete":
            await order("shutdown")
        task.cancel()
        guard.release()


def _is_own_run(session: Session) -> bool:
    """Say whether this process recorded the run, and so has the app running."""
    return remembered(session.trace) is not None


def _outside(function: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    async def call(*args: Any) -> Any:
        with within(None):
            return await function(*args)

    return call


# Credentials


def _with_own_credentials(session: Session, target: Target, request: WebRequest) -> WebRequest:
    """Put back each credential that the app has in its own source, and say which others the request lacks."""
    recording = session.recording or session.trace
    memory = b"".join(_content_of(recording.events_of(Remembered)))
    headers = dict(request.headers)
    for name, value in request.headers.items():
        for match in secrets.PLACEHOLDER.finditer(value):
            if match.group().encode() in memory:  # the app finds it there, under the same placeholder
                continue
            if literal := next((one for one in _literals(target) if secrets.fingerprint(one) == match["print"]), None):
                headers[name] = headers[name].replace(match.group(), literal)
            else:
                session.note(
                    f"The request's `{name}` header was not stored. If the app checks it, "
                    f"give one in ${requests.variable_for(name)}."
                )
    request = dataclasses.replace(request, headers=headers)
    requests.to_stored(request, session.redactor)  # so that this run hides them too
    return request


def _content_of(events: list[Remembered]) -> Iterator[bytes]:
    for event in events:
        yield event.refs["about"].data
        if "messages" in event.refs:
            yield from (piece.data for piece in event.refs["messages"].messages())


def _literals(target: Target) -> list[str]:
    found: dict[str, None] = {}
    for label, root in target.roots().items():
        if label.startswith(MODULE) and root.get("__file__"):
            with within(None), contextlib.suppress(OSError):
                found |= dict.fromkeys(_LITERAL.findall(Path(root["__file__"]).read_text(errors="replace")))
    return sorted(found, key=lambda text: not secrets.is_distinctive(text))[:_MAX_LITERALS]
