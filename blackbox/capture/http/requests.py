"""The `requests` library. Its calls are described to the engine as httpx's are, and keep their own types."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Any

from blackbox.capture import telemetry
from blackbox.capture.hooks import Original, raises_for_agent
from blackbox.capture.http import errands, mcp_exchange
from blackbox.capture.http.exchange import HttpExchange
from blackbox.capture.http.transport import http_module
from blackbox.engine.scope import Scope, active, instrumented, reaching_out, within
from blackbox.engine.session import session_of
from blackbox.engine.waiting import block
from blackbox.sandbox import confinement
from blackbox.trace.values.foreign import kept_headers


def send(original: Original, adapter: Any, request: Any, stream: bool = False, *args: Any, **kwargs: Any) -> Any:
    scope = instrumented() or _scope_of_payment(request)
    if confinement.covers_process() and (status := telemetry.status_in_rerun(_without_body(request))):
        return _build_response(adapter, request, status, {}, b"{}")  # its exporter's thread is part of no run
    if scope is None or scope.in_request:
        return original(adapter, request, stream, *args, **kwargs)
    _read_body(request)
    http = http_module()
    twin = http.Request(request.method, request.url, headers=_raw_headers(request.headers), content=request.body)
    if status := telemetry.status_in_rerun(twin):
        with within(None):
            if session_of(scope).rerun:
                return _build_response(adapter, request, status, {}, b"{}")
            return original(adapter, request, stream, *args, **kwargs)
    if upkeep := mcp_exchange.upkeep(http, scope, twin):
        if isinstance(upkeep, http.Response):
            return _build_response(adapter, request, upkeep.status_code, dict(upkeep.headers), upkeep.content)
        with reaching_out():
            return original(adapter, _as_prepared(upkeep, twin, request), stream, *args, **kwargs)

    def run_errand(errand: Any) -> Any:
        answer = original.function(adapter, _as_prepared(errand, twin, request), False, *args, **kwargs)
        return http.Response(answer.status_code, headers=kept_headers(answer.headers), content=answer.content)

    exchange = mcp_exchange.exchange_for(http, scope, twin, sync=True)
    block(exchange.begin())
    if exchange.turn.action == "serve":
        served = exchange.served_response(http.ByteStream(b""))
        body = b"".join(exchange.served_pieces())
        block(exchange.before_last_piece())
        exchange.deliver()
        return _build_response(adapter, request, served.status_code, dict(served.headers), body)
    try:
        with within(exchange.turn.inner):
            outgoing = _as_prepared(errands.run(exchange.prepare(), run_errand), twin, request)
            response = original(adapter, outgoing, stream, *args, **kwargs)
            # `requests` hands the body over decoded.
            headers = [pair for pair in _raw_headers(response.headers) if pair[0].lower() != "content-encoding"]
            exchange.receive(http.Response(response.status_code, headers=headers, stream=http.ByteStream(b"")))
            if stream:
                _watch_body(response.raw, exchange)
            else:
                exchange.finish(body=response.content)
    except BaseException as error:
        exchange.fail(error)
        raise
    return response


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


def _raw_headers(headers: Any) -> list[tuple[str, bytes]]:
    return [(name, _as_bytes(value)) for name, value in headers.items()]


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


def _build_response(adapter: Any, request: Any, status: int, headers: dict[str, str], body: bytes) -> Any:
    import http.client

    import urllib3

    reason = http.client.responses.get(status)
    raw = urllib3.HTTPResponse(io.BytesIO(body), headers, status, reason=reason, preload_content=False)
    return adapter.build_response(request, raw)
