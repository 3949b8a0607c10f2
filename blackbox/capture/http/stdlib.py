"""Python's `http.client`, and so `urllib` and whatever else is built on it.

A request is written in any number of calls of `send`. They are gathered until it is whole, and only then does it take
its route. Its response is asked for later, in `getresponse`.
"""

from __future__ import annotations

import io
from typing import Any

from blackbox.capture.clients import records_all_clients, watches_all_clients
from blackbox.capture.hooks import Original, raise_for_agent, raises_for_agent
from blackbox.capture.http import errands, wire
from blackbox.capture.http.route import Route, route_for, twin_of
from blackbox.engine.scope import active, within
from blackbox.engine.session import session_of
from blackbox.engine.waiting import block

# The attributes of a connection for the request that is being written, and for the one that awaits its response.
_WRITING = "_blackbox_writing"
_AWAITING = "_blackbox_awaiting"


class _Written:
    """The bytes of one request, so far."""

    def __init__(self) -> None:
        self.parts: list[bytes] = []
        self._head: list[bytes] = []
        self._body: list[bytes] = []
        self._parser: wire.BodyParser | None = None

    def add(self, data: bytes) -> bool:
        """Take in more bytes, and say whether the request is to go now, as a whole one is."""
        self.parts.append(data)
        if self._parser is None:
            head, gap, data = b"".join(self.parts).partition(b"\r\n\r\n")
            if not gap:
                return False
            self._head = head.split(b"\r\n")
            headers = {name.lower(): value.lower() for name, value in self._headers()}
            chunked = b"chunked" in headers.get(b"transfer-encoding", b"")
            self._parser = wire.BodyParser(int(headers.get(b"content-length", 0)), chunked=chunked)
            if b"expect" in headers and not records_all_clients():  # its client waits for a word from the server
                return True
        self._body.append(self._parser.parse(data))
        return self._parser.is_complete

    def _headers(self) -> list[tuple[bytes, bytes]]:
        pairs = (line.partition(b":") for line in self._head[1:])
        return [(name, value.strip()) for name, _, value in pairs]

    def twin(self, connection: Any) -> Any:
        method, target, _ = self._head[0].decode("latin-1").split(" ")
        if target.startswith("/"):  # otherwise it is for a proxy, and whole already
            host, port = connection._tunnel_host or connection.host, connection._tunnel_port or connection.port
            scheme = "https" if connection.default_port == 443 else "http"
            target = f"{scheme}://[{host}]:{port}{target}" if ":" in host else f"{scheme}://{host}:{port}{target}"
        return twin_of(method, target, self._headers(), b"".join(self._body))

    def like(self, request: Any) -> bytes:
        """Return the bytes of a changed request, addressed as this one is."""
        method, target, version = self._head[0].split(b" ")
        target = request.url.raw_path if target.startswith(b"/") else str(request.url).encode()
        headers = (b"%b: %b" % pair for pair in request.headers.raw)
        return b"\r\n".join([b" ".join([method, target, version]), *headers, b"", request.content])


def put_request(original: Original, connection: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = original(connection, *args, **kwargs)
    vars(connection).pop(_AWAITING, None)
    vars(connection).pop(_WRITING, None)
    if watches_all_clients() and connection._method != "CONNECT":
        vars(connection)[_WRITING] = _Written()
    return result


def connect(original: Original, connection: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Leave it to the first request that is really sent to connect, in a re-run. A connection alone is no step."""
    scope = active()
    if scope is None or not records_all_clients():
        return original(connection, *args, **kwargs)
    if not scope.online:
        return None
    with within(scope if session_of(scope).rerun else None):
        return original(connection, *args, **kwargs)


def send(original: Original, connection: Any, data: Any) -> None:
    written: _Written | None = vars(connection).get(_WRITING)
    if written is None:
        original(connection, data)
        return
    if not written.add(_bytes_of(data)):
        return
    del vars(connection)[_WRITING]
    sent = b"".join(written.parts)
    try:
        route = route_for(written.twin(connection), sync=True)
    except Exception:  # the misfit's second try sends only the last part, so the rest is put first
        original.function(connection, sent[: len(sent) - len(written.parts[-1])])
        raise
    if route is None:
        original(connection, sent)
        return
    block(route.begin())
    vars(connection)[_AWAITING] = route
    if route.is_answered:
        if route.exchange and route.exchange.turn.outcome and route.exchange.turn.outcome.value.get("unsent"):
            route.answer()  # raises what connecting raised
        return
    with route.sending():
        outgoing = errands.run(route.prepare(), errands.send_alone)
        try:
            original(connection, sent if outgoing is route.request else written.like(outgoing))
        except Exception:
            if route.exchange:
                route.exchange.keep(unsent=True)
            raise


@raises_for_agent
def _bytes_of(data: Any) -> bytes:
    if isinstance(data, io.TextIOBase):
        return data.read().encode("latin-1")
    if hasattr(data, "read"):
        return bytes(data.read())
    try:
        return bytes(memoryview(data))
    except TypeError:
        return b"".join(data)


def get_response(original: Original, connection: Any) -> Any:
    if written := vars(connection).pop(_WRITING, None):
        _send_unfinished(connection, written)
    route: Route | None = vars(connection).pop(_AWAITING, None)
    if route is None:
        return original(connection)
    if route.is_answered:
        return _served(original, connection, route)
    with route.sending():
        response = original(connection)
    if exchange := route.receive(response.status, response.reason, response.getheaders(), decoded=False):
        exchange.is_read_raw = True
        wire.watch(response, exchange)
    return response


@raises_for_agent
def _send_unfinished(connection: Any, written: _Written) -> None:
    """Send a request that is shorter than it says, as it is. It is no step."""
    connection.send(b"".join(written.parts))


def _served(original: Original, connection: Any, route: Route) -> Any:
    try:
        answer = route.answer()
    except Exception as error:
        connection.close()
        raise_for_agent(error)
    real, connection.sock = connection.sock, wire.ServedSocket(answer)
    try:
        return original(connection)
    finally:
        connection.sock = real
