"""The Responses API over a WebSocket of the `websockets` library, as OpenAI's SDKs use it.

Each `response.create` that is sent is a model step, the same as that of a streamed POST, and the events that answer it
are its body. A re-run gives the agent a connection that is opened only for the first call that is not served.

Other WebSockets are no steps, so a re-run refuses them by their address.
"""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

from blackbox.capture import outside
from blackbox.capture.clients import records_all_clients
from blackbox.capture.hooks import Original, raise_for_agent, raises_for_agent
from blackbox.capture.http import errands
from blackbox.capture.http.exchange import HttpExchange
from blackbox.capture.http.route import Route, native_connections, route_for, twin_of
from blackbox.engine.scope import active, reaching_out, within
from blackbox.engine.session import session_of
from blackbox.engine.waiting import Signal, Waits, block, suspend
from blackbox.trace.content import dumps, parse_if_json
from blackbox.trace.providers import body_of, sse
from blackbox.trace.reasons import HoldReason

_LAST_EVENTS = ("response.completed", "response.failed", "response.incomplete", "error")
_HANDSHAKE_HEADERS = ("host", "upgrade", "connection", "user-agent", "content-length", "sec-websocket-")
_PAUSE = 0.005


@dataclass(eq=False)
class _Call:
    exchange: HttpExchange
    # Several responses may be under way on one connection, each in a stream of its own.
    stream: Any
    # The events that are still to be served.
    events: deque[bytes] | None = None


class _Line:
    """The calls that are under way on one connection."""

    def __init__(self) -> None:
        self.calls: list[_Call] = []
        # For a connection that a re-run has put off: opens it with these headers, and the connection once it is open.
        self.open: Callable[[list[tuple[str, str]]], Any] | None = None
        self.real: Any = None
        self.is_closed = False
        # The server knows a response that it was told not to store only on the connection that made it.
        self._unstored: set[str] = set()

    @staticmethod
    def of(connection: Any) -> _Line:
        line: _Line = vars(connection).setdefault("_blackbox", _Line())
        return line

    @property
    def is_unopened(self) -> bool:
        return self.open is not None and self.real is None

    def serve(self, route: Route, event: dict[str, Any]) -> None:
        assert route.exchange
        route.answer()  # raises what sending raised
        pieces = route.exchange.served_pieces()
        if not route.exchange.streamed:  # a fork has made it fail
            pieces = [b"data: " + b"".join(pieces)]
        stream = event.get("stream_id")
        self.calls.append(_Call(route.exchange, stream, deque(_message_of(piece, stream) for piece in pieces)))
        if event.get("store") is False and route.exchange.turn.outcome:
            self._unstored.add(str(body_of("responses", route.exchange.turn.outcome.value).get("id")))

    def prepare(self, route: Route, event: dict[str, Any]) -> errands.Errands[Any]:
        assert route.exchange
        if event.get("previous_response_id") in self._unstored:
            route.exchange.give_up(HoldReason.NO_HISTORY)
        return (yield from route.prepare())

    def expect(self, route: Route, event: dict[str, Any]) -> None:
        exchange = route.receive(200, "OK", [("content-type", "text/event-stream")], decoded=True)
        assert exchange
        self.calls.append(_Call(exchange, event.get("stream_id")))

    def next_served(self, timeout: float | None) -> Waits[bytes | None]:
        """Return the next event that is served, or None if the next is to come from the server."""
        waited = 0.0
        while True:
            while (call := next(iter(self.calls), None)) and call.events is not None:
                if len(call.events) > 1:
                    return call.events.popleft()
                if call.events:
                    yield from call.exchange.before_last_piece()
                    return call.events.popleft()
                self.calls.remove(call)
                yield from call.exchange.after_last_piece()
            if not self.is_unopened:
                return None
            if self.is_closed:
                from websockets.exceptions import ConnectionClosedOK

                raise_for_agent(ConnectionClosedOK(None, None))
            if timeout is not None and waited >= timeout:
                raise TimeoutError(f"timed out in {timeout:.1f}s")
            if scope := active():  # a reader may wait here while another thread or task sends
                session_of(scope).stop.unwind_if_over(scope)
            waited += _PAUSE
            yield Signal(_PAUSE)

    def take_down(self, message: str | bytes) -> None:
        event = parse_if_json(message if isinstance(message, str) else message.decode(errors="replace"))
        if not isinstance(event, dict):
            return
        live = [call for call in self.calls if call.events is None]
        if call := next((one for one in live if one.stream == event.get("stream_id", one.stream)), None):
            call.exchange.feed(sse.event(event, named=False).encode())
            if event.get("type") in _LAST_EVENTS:
                self.calls.remove(call)
                call.exchange.finish()

    def end(self, error: Exception | None) -> None:
        """End the calls that were under way when the connection ended."""
        calls, self.calls = self.calls, []
        for call in calls:
            if error and call.events is None:
                call.exchange.fail(error)
            else:
                call.exchange.abandon()


def _message_of(piece: bytes, stream: Any) -> bytes:
    (event,) = sse.payloads(piece.decode())
    return dumps(event if stream is None else event | {"stream_id": stream})


def _is_for_responses(path: str) -> bool:
    return path.partition("?")[0].rstrip("/").endswith("/responses")


def _route_of(connection: Any, message: Any, *, sync: bool) -> tuple[Route, dict[str, Any]] | None:
    """Return the route and the event of a message that asks for a response."""
    if not (isinstance(message, str | bytes) and records_all_clients() and _is_for_responses(connection.request.path)):
        return None
    event = parse_if_json(message if isinstance(message, str) else message.decode(errors="replace"))
    if not isinstance(event, dict) or event.get("type") != "response.create":
        return None
    body = {name: value for name, value in event.items() if name not in ("type", "stream_id")} | {"stream": True}
    url = f"http://{connection.request.headers['host']}{connection.request.path}"
    if connection.protocol.uri.secure:
        url = url.replace("http", "https", 1)
    route = route_for(
        twin_of("POST", url, _own_headers(connection.request.headers.raw_items()), dumps(body)), sync=sync
    )
    return (route, event) if route else None


def _own_headers(headers: Any) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers if not name.lower().startswith(_HANDSHAKE_HEADERS)]


def _as_message(outgoing: Any, route: Route, event: dict[str, Any], message: Any) -> Any:
    if outgoing.content == route.request.content:
        return message
    body = {name: value for name, value in parse_if_json(outgoing.content.decode()).items() if name != "stream"}
    return dumps({name: event[name] for name in ("type", "stream_id", "stream") if name in event} | body).decode()


def _is_closed(error: Exception) -> bool:
    from websockets.exceptions import ConnectionClosed

    return isinstance(error, ConnectionClosed)


# Opening


def _unopened(cls: type, connector: Any) -> Any:
    """Return a connection of the library's own type that has no socket. Our hooks answer for it."""
    from websockets.client import ClientProtocol
    from websockets.protocol import State
    from websockets.uri import parse_uri

    connection: Any = object.__new__(cls)
    connection.protocol = ClientProtocol(parse_uri(connector.uri), state=State.OPEN)
    connection.request, connection.response = connection.protocol.connect(), None
    connection.request.headers.update(connector.additional_headers or {})
    connection.id, connection.logger, connection.latency = connection.protocol.id, connection.protocol.logger, 0.0
    return connection


def _opens_late(connector: Any) -> bool | None:
    """Say whether the connection is opened only when needed, or return None if it is none of ours."""
    scope = active()
    if scope is None or not (records_all_clients() and _is_for_responses(connector.uri)):
        return None
    return session_of(scope).replayer is not None or session_of(scope).rerun


def connect(original: Original, connector: Any) -> Any:
    from websockets.sync.client import ClientConnection

    is_late = _opens_late(connector)
    if not is_late:
        with contextlib.nullcontext() if is_late is None else within(None):
            return original(connector)
    connection, lock = _unopened(ClientConnection, connector), threading.Lock()
    line = _Line.of(connection)

    def open_once(headers: list[tuple[str, str]]) -> None:
        with lock, reaching_out():
            if line.real is None:
                connector.additional_headers = headers
                line.real = original(connector).__enter__()
                outside.let_send(line.real.socket)

    line.open = open_once
    return connection


def connect_async(original: Original, connector: Any) -> Generator[Any, None, Any]:
    is_late = _opens_late(connector)
    if is_late is None:
        opening: Generator[Any, None, Any] = original(connector)
        return opening
    return _connect_async(original, connector, is_late).__await__()


async def _connect_async(original: Original, connector: Any, is_late: bool) -> Any:
    from websockets.asyncio.client import ClientConnection

    class Opening:
        def __await__(self) -> Any:
            return original(connector)

    if not is_late:
        with within(None):
            return await Opening()
    connection, lock = _unopened(ClientConnection, connector), asyncio.Lock()
    line = _Line.of(connection)

    @raises_for_agent
    async def open_once(headers: list[tuple[str, str]]) -> None:
        async with lock:
            if line.real is None:
                connector.additional_headers = headers
                with reaching_out():
                    line.real = await Opening()

    line.open = open_once
    return connection


# Sending


def send(original: Original, connection: Any, message: Any, **options: Any) -> None:
    line, asked = _Line.of(connection), _route_of(connection, message, sync=True)
    if asked is None:
        if not line.is_unopened:  # otherwise it is about a response that is served
            with _for_the_line(line):
                original(line.real or connection, message, **options)
        return
    route, event = asked
    block(route.begin())
    if route.is_answered:
        line.serve(route, event)
        return
    with route.sending():
        outgoing = errands.run(line.prepare(route, event), errands.send_alone)
        if line.open:
            line.open(_own_headers(outgoing.headers.multi_items()))
        line.expect(route, event)
        original(line.real or connection, _as_message(outgoing, route, event, message), **options)


async def send_async(original: Original, connection: Any, message: Any, **options: Any) -> None:
    line, asked = _Line.of(connection), _route_of(connection, message, sync=False)
    if asked is None:
        if not line.is_unopened:
            with _for_the_line(line):
                await original(line.real or connection, message, **options)
        return
    route, event = asked
    await suspend(route.begin())
    if route.is_answered:
        line.serve(route, event)
        return
    with route.sending(), native_connections():
        outgoing = await errands.run_async(line.prepare(route, event), errands.send_alone_async)
        if line.open:
            await line.open(_own_headers(outgoing.headers.multi_items()))
        line.expect(route, event)
        await original(line.real or connection, _as_message(outgoing, route, event, message), **options)


def _for_the_line(line: _Line) -> contextlib.AbstractContextManager[None]:
    """Let out what steers a live response, or closes its connection."""
    return reaching_out() if line.real or line.calls else contextlib.nullcontext()


# Receiving and closing


def receive(original: Original, connection: Any, timeout: float | None = None, decode: bool | None = None) -> Any:
    line = _Line.of(connection)
    if (served := block(line.next_served(timeout))) is not None:
        return served if decode is False else served.decode()
    try:
        message = original(line.real or connection, timeout, decode)
    except Exception as error:
        if _is_closed(error):
            line.end(error)
        raise
    if line.calls:
        line.take_down(message)
    return message


async def receive_async(original: Original, connection: Any, decode: bool | None = None) -> Any:
    line = _Line.of(connection)
    if (served := await suspend(line.next_served(None))) is not None:
        return served if decode is False else served.decode()
    try:
        message = await original(line.real or connection, decode)
    except Exception as error:
        if _is_closed(error):
            line.end(error)
        raise
    if line.calls:
        line.take_down(message)
    return message


def _closing(connection: Any) -> Any:
    """End the connection's calls, and return the real connection that is to be closed, if there is one."""
    from websockets.protocol import State

    line = _Line.of(connection)
    line.end(None)
    if line.open is None:
        return connection
    connection.protocol.state, line.is_closed = State.CLOSED, True
    return line.real


def _is_ours(connection: Any) -> bool:
    return bool(connection.request and _is_for_responses(connection.request.path))


def close(original: Original, connection: Any, /, *args: Any, **kwargs: Any) -> None:
    if not _is_ours(connection):
        original(connection, *args, **kwargs)
    elif real := _closing(connection):
        with reaching_out():
            original(real, *args, **kwargs)


async def close_async(original: Original, connection: Any, /, *args: Any, **kwargs: Any) -> None:
    if not _is_ours(connection):
        await original(connection, *args, **kwargs)
    elif real := _closing(connection):
        with reaching_out():
            await original(real, *args, **kwargs)
