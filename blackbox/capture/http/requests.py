"""The `requests` library. Its calls are described to the engine as httpx's are, and keep their own types."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Any

from blackbox.capture import telemetry
from blackbox.capture.http.clients import http_module
from blackbox.capture.http.exchange import Exchange
from blackbox.capture.patching import around, require
from blackbox.engine.scope import Caller, instrumented, within
from blackbox.engine.session import session_of
from blackbox.engine.waiting import block


def _send(original: Any, adapter: Any, request: Any, stream: bool = False, *args: Any, **kwargs: Any) -> Any:
    scope = instrumented()
    if scope is None or scope.in_request:
        return original(adapter, request, stream, *args, **kwargs)
    if not isinstance(request.body, str | bytes | None):  # a file or a generator can be read only once
        parts = [request.body.read()] if hasattr(request.body, "read") else request.body
        request.body = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
        request.headers.pop("Transfer-Encoding", None)
        request.prepare_content_length(request.body)
    http = http_module()
    headers = [(name, value if isinstance(value, bytes) else value.encode()) for name, value in request.headers.items()]
    twin = http.Request(request.method, request.url, headers=headers, content=request.body)
    if status := telemetry.status_in_rerun(twin):
        with within(None):
            if session_of(scope).rerun:
                return _response(adapter, request, status, {}, b"{}")
            return original(adapter, request, stream, *args, **kwargs)
    exchange = Exchange(http, Caller(scope, sync=True), twin)
    block(exchange.begin())
    if exchange.turn.action == "serve":
        served = exchange.served(http.ByteStream(b""))
        body = b"".join(exchange.pieces())
        block(exchange.before_last_piece())
        exchange.deliver()
        return _response(adapter, request, served.status_code, dict(served.headers), body)
    if (outgoing := exchange.outgoing()) is not twin:
        request = request.copy()
        request.body = outgoing.content
        request.prepare_content_length(request.body)
    try:
        with within(exchange.turn.inner):
            response = original(adapter, request, stream, *args, **kwargs)
            told = [
                (name, value.encode()) for name, value in response.headers.items() if name.lower() != "content-encoding"
            ]
            exchange.receive(http.Response(response.status_code, headers=told, stream=http.ByteStream(b"")))
            if stream:
                _watch(response, exchange)
            else:
                exchange.finish(body=response.content)
    except BaseException as error:
        exchange.fail(error)
        raise
    return response


def _watch(response: Any, exchange: Exchange) -> None:
    """The body comes through `stream`, which may call `read`, or through `read` alone."""
    raw, streaming = response.raw, False
    real_stream, real_read = raw.stream, raw.read

    def stream(*args: Any, **kwargs: Any) -> Iterator[bytes]:
        nonlocal streaming
        streaming = True
        for chunk in real_stream(*args, **kwargs):
            exchange.feed(chunk)
            yield chunk
        exchange.finish()

    def read(*args: Any, **kwargs: Any) -> Any:
        chunk = real_read(*args, **kwargs)
        if not (streaming or exchange.turn.ended):
            exchange.feed(chunk or b"")
            if raw.isclosed() and (
                not chunk or not (args or kwargs.get("amt")) or "content-encoding" not in raw.headers
            ):
                exchange.finish()
        return chunk

    raw.stream, raw.read = stream, read


def _response(adapter: Any, request: Any, status: int, headers: dict[str, str], body: bytes) -> Any:
    import http.client

    import urllib3

    reason = http.client.responses.get(status)
    raw = urllib3.HTTPResponse(io.BytesIO(body), headers, status, reason=reason, preload_content=False)
    return adapter.build_response(request, raw)


def install(module: Any) -> None:
    require(module, "adapters.HTTPAdapter.send", "adapters.HTTPAdapter.build_response")
    around(module.adapters.HTTPAdapter, "send", _send)
