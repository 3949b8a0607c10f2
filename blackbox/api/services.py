"""Recording a web service: middleware that makes each request a run, and the labels that runs are found by."""

from __future__ import annotations

import contextlib
import io
import json
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from blackbox.api import starting
from blackbox.capture.instrument import instrument
from blackbox.capture.memory.variables import VariableRecorder
from blackbox.capture.web import apps, requests
from blackbox.capture.web.requests import MAX_BODY, WebRequest
from blackbox.capture.web.responses import Reply
from blackbox.engine.scope import Halt, active, within
from blackbox.engine.session import Session, session_of
from blackbox.runner import record
from blackbox.runner.call_agent import aend_and_judge, end_and_judge, outcome_of
from blackbox.runner.criteria import Check, Criteria
from blackbox.runner.nesting import script_run
from blackbox.runner.target import Service, Target
from blackbox.runner.web_calls import Message, take_down
from blackbox.trace import values
from blackbox.trace.content import Blob
from blackbox.trace.errors import Stopped, UsageError, say
from blackbox.trace.events import Labeled
from blackbox.trace.run import Trace
from blackbox.trace.text import replace_surrogates

if TYPE_CHECKING:
    from blackbox.guardian.settings import Guardian

_MAX_LABEL = 200
_MAX_TAGS = 50


def label(*, session: object = None, user: object = None, tags: Iterable[str] | str = ()) -> None:
    """Give the run that is being recorded the id of its conversation, that of its user, or more tags.

    Outside a run, and in a re-run, it does nothing.
    """
    scope = active()
    if scope and not session_of(scope).rerun:
        _label(session_of(scope), session, user, tags)


def _label(run: Session, session: object, user: object, tags: Iterable[str] | str) -> None:
    ids = {name: _as_label(value) for name, value in (("session", session), ("user", user)) if value not in (None, "")}
    if variables := run.observer(VariableRecorder):
        for key in ids.values():
            variables.mention(key)
    added = [_as_label(tag) for tag in ([tags] if isinstance(tags, str) else tags)]
    with run.lock:
        labels = run.trace.labels | ids
        if added:
            labels["tags"] = list(dict.fromkeys([*run.trace.tags, *added]))[:_MAX_TAGS]
        if labels != run.trace.labels and not run.closed:
            run.log.emit(Labeled(refs={"labels": Blob.of(run.redactor.redact(labels))}), durable=False)


def _as_label(value: object) -> str:
    return replace_surrogates(str(value))[:_MAX_LABEL]


class _Recording(apps.Middleware):
    def __init__(
        self,
        app: Any,
        *,
        session: str | Callable[[WebRequest], object] | None = "x-session-id",
        user: str | Callable[[WebRequest], object] | None = "x-user-id",
        tags: Iterable[str] | Callable[[WebRequest], Iterable[str]] = (),
        only: str | Iterable[str] | Callable[[WebRequest], bool] | None = None,
        check: Check | None = None,
        guardian: Guardian | bool | None = None,
    ) -> None:
        if not callable(app):
            raise UsageError(f"blackbox.{type(self).__name__} wraps an app, not a {type(app).__name__}.")
        for name, given in (("session", session), ("user", user)):
            if not (given is None or isinstance(given, str) or callable(given)):
                raise UsageError(f"`{name}` must name a header or a field, or be a function of the request.")
        if not (check is None or callable(check)):
            raise UsageError("`check` must be a function that takes the trace and returns whether it passed.")
        if active() is None:
            record.warm_up()
        self.app = app
        self.blackbox_criteria = Criteria(check)
        self._session, self._user, self._guardian = session, user, guardian
        self._tags = tags if callable(tags) else _as_tuple(tags)
        self._only = only if only is None or callable(only) else _as_tuple(only)
        instrument()

    @cached_property
    def _whole_app(self) -> tuple[Any, str | None]:
        return apps.find_app(self)

    def _is_wanted(self, request: WebRequest) -> bool:
        if callable(self._only):
            return bool(self._ask(self._only, request, otherwise=True))
        return self._only is None or request.path.startswith(self._only)

    def _ask(self, source: Any, request: WebRequest, otherwise: Any = None) -> Any:
        """Return what one of the options says of a request. Its fault must not cost the customer an answer."""
        if isinstance(source, str):
            return requests.label_from(request, source)
        try:
            return source(request) if callable(source) else source
        except Exception as error:
            say(f"warning: a function given to {type(self).__name__} raised {type(error).__name__}.")
            return otherwise

    def _target(self, request: WebRequest, framework: Any, find_route: Callable[[], Any]) -> Target:
        app: Any
        app, name = self._whole_app
        if app is None:
            app = framework or self
        service = Service(app, name, request, is_whole_app=True, find_route=find_route)
        return Target(app, criteria=self.blackbox_criteria, guardian=self._guardian, service=service)

    def _start(self, target: Target, request: WebRequest) -> Session | None:
        try:
            run = starting.start(target, f"{request.method} {request.path}", keep=False, restartable=False)
        except Exception as error:
            say(f"warning: a request could not be recorded ({values.describe(error)}).")
            return None
        session, user = self._ask(self._session, request), self._ask(self._user, request)
        _label(run, session, user, self._ask(self._tags, request) or ())
        return run


def _as_tuple(given: Iterable[str] | str) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _earlier_response(earlier: Trace) -> tuple[int, bytes]:
    """Return what a request was answered with, for a script that sends it while it is being imported for a re-run."""
    output = earlier.plain_output or {}
    body = output.get("body", {})
    return output.get("status", 200), (body if isinstance(body, str) else json.dumps(body)).encode()


def _raise_for_server(run: Session, criteria: Criteria, error: BaseException | None) -> None:
    record.let_go(run, criteria)
    record.report_if_failed(run.trace)
    if isinstance(error, Halt) or (error and run.halted):
        raise Stopped(run.trace.error or "", run.trace.id) from None
    if error:
        raise error


class ASGIMiddleware(_Recording):
    """Record each HTTP request to a FastAPI, Starlette or other ASGI app as a run, until its body has been sent.

    `app.add_middleware(blackbox.ASGIMiddleware, session="x-session-id", user="x-user-id", tags=(), only=None)`

    `session` and `user` name a header, a query parameter, a field of the body or a cookie. `only` is the start of the
    paths to record, or several. Each of those, and `tags`, may also be a function of a `WebRequest`. `check` and
    `guardian` are those of `agent`. It calls `instrument`.
    """

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http" or not self._is_wanted(request := requests.from_scope(scope, None)):
            await self.app(scope, receive, send)
            return
        early: list[Message] = []
        if requests.is_worth_waiting_for(request):
            request = requests.with_body(request, await _receive_body(receive, early))
        target = self._target(request, scope.get("app"), lambda: scope.get("endpoint"))
        if target.service:
            target.service.state = scope.get("state", {})
        outer = active()
        if outer and (earlier := script_run(outer, target)):
            status, body = _earlier_response(earlier)
            await send({"type": "http.response.start", "status": status, "headers": []})
            await send({"type": "http.response.body", "body": body})
            return
        run = None if outer else self._start(target, request)
        reply = Reply(run.redactor) if run else None

        # The server goes on to the connection's next request from inside these, and that must not begin in this run.
        async def receive_again() -> Any:
            with within(outer):
                return early.pop(0) if early else await receive()

        async def send_on(message: Message) -> None:
            if reply:
                take_down(message, reply)
            with within(outer):
                await send(message)

        if run is None or reply is None:
            await self.app(scope, receive_again, send_on)
            return
        _, error = await outcome_of(run, lambda: self.app(scope, receive_again, send_on))
        await aend_and_judge(run, self.blackbox_criteria, reply.output(), error or reply.failure(), None)
        _raise_for_server(run, self.blackbox_criteria, error)


async def _receive_body(receive: Any, messages: list[Message]) -> bytes | None:
    """Receive the request into `messages`, and return its body unless that is too long or was cut off."""
    size = 0
    while size <= MAX_BODY:
        messages.append(message := await receive())
        if message["type"] != "http.request":
            break
        size += len(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(one.get("body", b"") for one in messages)
    return None


class WSGIMiddleware(_Recording):
    """Record each request to a Flask, Django or other WSGI app as a run, until its body has been sent.

    `app.wsgi_app = blackbox.WSGIMiddleware(app.wsgi_app)`

    It takes the options of `ASGIMiddleware`.
    """

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Any:
        request = requests.from_environ(environ, None)
        if not self._is_wanted(request):
            return self.app(environ, start_response)
        request = requests.with_body(request, _read_body(request, environ))
        target = self._target(request, None, lambda: self._route_for(environ))
        outer = active()
        if outer and (earlier := script_run(outer, target)):
            status, body = _earlier_response(earlier)
            start_response(f"{status} As recorded", [("Content-Type", "application/json")])
            return [body]
        run = None if outer else self._start(target, request)
        if run is None:
            return self.app(environ, start_response)
        return _RecordedBody(run, self.blackbox_criteria, self.app, environ, start_response).for_server()

    def _route_for(self, environ: dict[str, Any]) -> Any:
        for layer in apps.layers_of(self):
            with contextlib.suppress(Exception):  # the layer is not Flask, or has no such route
                return layer.view_functions[layer.url_map.bind_to_environ(environ).match()[0]]
        return None


def _read_body(request: WebRequest, environ: dict[str, Any]) -> bytes | None:
    """Read the body, and leave a copy for the app. Without a length, WSGI gives no safe way to."""
    length = request.headers.get("content-length", "")
    if not length:
        return None if "transfer-encoding" in request.headers else b""
    if not (length.isdecimal() and requests.is_worth_waiting_for(request)):
        return None
    body = bytearray()
    while len(body) < int(length) and (chunk := environ["wsgi.input"].read(int(length) - len(body))):
        body += chunk
    environ["wsgi.input"] = io.BytesIO(body)
    return bytes(body)


class _RecordedBody:
    """A WSGI response that is made inside its run, which ends after its last chunk or when the server closes it."""

    def __init__(self, run: Session, criteria: Criteria, app: Any, environ: dict[str, Any], start: Any) -> None:
        self._run = run
        self._criteria = criteria
        self._start = start
        self._reply = Reply(run.redactor)
        self._is_ended = False
        self._body: Any = ()
        try:
            with within(run.root):
                self._body = app(environ, self._start_response)
                self._chunks = iter(self._body)
        except BaseException as error:
            self._end(error)

    def for_server(self) -> Iterable[bytes]:
        """Return this, or the app's own list, by whose length a server may set `Content-Length`."""
        if type(self._body) is not list:
            return self
        for _ in self:
            pass
        return self._body

    def _start_response(self, status: str, headers: list[tuple[str, str]], *exc_info: Any) -> Any:
        self._reply.start(int(status[:3]), headers)
        with within(None):
            write = self._start(status, headers, *exc_info)

        def write_on(chunk: bytes) -> Any:
            self._reply.add(chunk)
            with within(None):
                return write(chunk)

        return write_on

    def __iter__(self) -> Iterator[bytes]:
        while not self._is_ended:
            try:
                with within(self._run.root):
                    chunk = next(self._chunks)
            except StopIteration:
                self._end(None)
            except BaseException as error:
                self._end(error)
            else:
                self._reply.add(chunk)
                yield chunk

    def close(self) -> None:
        self._end(None)

    def _end(self, error: BaseException | None) -> None:
        if self._is_ended:
            return
        self._is_ended = True
        try:
            with within(self._run.root):
                if hasattr(self._body, "close"):
                    self._body.close()
        finally:
            end_and_judge(self._run, self._criteria, self._reply.output(), error or self._reply.failure(), None)
        _raise_for_server(self._run, self._criteria, error)
