"""The `requests` library. Its calls are described to the engine as httpx's are, and keep their own types."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from blackbox.capture import telemetry
from blackbox.capture.hooks import Original, raises_for_agent
from blackbox.capture.http import errands, mcp_exchange
from blackbox.capture.http.errands import http_module
from blackbox.capture.http.exchange import HttpExchange
from blackbox.capture.http.route import Route, twin_of
from blackbox.capture.http.urllib3 import served_response
from blackbox.engine.scope import Scope, active, instrumented
from blackbox.engine.session import session_of
from blackbox.engine.waiting import block
from blackbox.sandbox import confinement


def send(original: Original, adapter: Any, request: Any, stream: bool = False, *args: Any, **kwargs: Any) -> Any:
    scope = instrumented() or _scope_of_payment(request)
    if confinement.covers_process() and (status := telemetry.status_in_rerun(_without_body(request))):
        return _served(adapter, request, http_module().Response(status, json={}))  # an exporter's thread is in no run
    if scope is None or scope.in_request:
        return original(adapter, request, stream, *args, **kwargs)
    _read_body(request)
    http, twin = http_module(), twin_of(request.method, request.url, request.headers.items(), request.body)
    route = Route(http, scope, twin, sync=True)
    block(route.begin())
    if route.is_answered:
        answer = route.answer()
        if not stream:  # a recorded failure is one of this library's, which urllib3 must not wrap again
            answer.stream = http.ByteStream(b"".join(answer.stream))
        return _served(adapter, request, answer)

    def run_errand(errand: Any) -> Any:
        reply = original.function(adapter, _as_prepared(errand, twin, request), False, *args, **kwargs)
        headers = [pair for pair in reply.raw.headers.items() if pair[0].lower() != "content-encoding"]
        return http.Response(reply.status_code, headers=headers, content=reply.content)

    with route.sending():
        outgoing = _as_prepared(errands.run(route.prepare(), run_errand), twin, request)
        response = original(adapter, outgoing, stream, *args, **kwargs)
        # Only urllib3's headers keep the cookies apart.
        headers = getattr(response.raw, "headers", response.headers)
        exchange = route.receive(response.status_code, response.reason, headers.items(), decoded=True)
        if exchange and stream:
            _watch_body(response.raw, exchange)
        elif exchange:
            exchange.finish(body=response.content)
    return response


def _served(adapter: Any, request: Any, answer: Any) -> Any:
    raw = served_response(answer, request.method, request.url, preloads=False, decodes=False)
    return adapter.build_response(request, raw)


def _scope_of_payment(request: Any) -> Scope | None:
    scope = active()
    if scope is None or not session_of(scope).rerun or not isinstance(request.body, str | bytes):
        return None
    twin = http_module().Request(request.method, request.url, content=request.body)
    return scope if mcp_exchange.is_payment(scope, twin) else None


def _without_body(request: Any) -> Any:
    return http_module().Request(request.method, request.url)


def _as_prepared(outgoing: Any, twin: Any, request: Any) -> Any:
    """Return an httpx request in the type of `request`, which itself goes out untouched in place of its `twin`."""
    if outgoing is twin:
        return request
    prepared = request.copy()
    prepared.method, prepared.url, prepared.body = outgoing.method, str(outgoing.url), outgoing.content or None
    prepared.headers = type(request.headers)(outgoing.headers.items())
    return prepared


def _as_bytes(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else value


@raises_for_agent
def _read_body(request: Any) -> None:
    """Replace a file or a generator, which can be read only once, with its bytes."""
    if isinstance(request.body, str | bytes | None):
        return
    parts = [request.body.read()] if hasattr(request.body, "read") else request.body
    request.body = b"".join(map(_as_bytes, parts))
    request.headers.pop("Transfer-Encoding", None)
    request.prepare_content_length(request.body)


def _watch_body(raw: Any, exchange: HttpExchange) -> None:
    """Take down a body as it is read: through `stream`, which may call `read`, or through `read` alone."""
    real_stream, real_read = raw.stream, raw.read
    is_streaming = False

    def stream(*args: Any, **kwargs: Any) -> Iterator[bytes]:
        nonlocal is_streaming
        is_streaming = True
        for chunk in real_stream(*args, **kwargs):
            exchange.feed(chunk)
            yield chunk
        exchange.finish()

    def read(*args: Any, **kwargs: Any) -> Any:
        chunk = real_read(*args, **kwargs)
        if is_streaming or exchange.turn.ended:
            return chunk
        exchange.feed(chunk or b"")
        # After the connection has closed, a decoder may still hold bytes for the next sized read.
        decoder_may_hold_more = chunk and (args or kwargs.get("amt")) and "content-encoding" in raw.headers
        if raw.isclosed() and not decoder_may_hold_more:
            exchange.finish()
        return chunk

    raw.stream, raw.read = stream, read
