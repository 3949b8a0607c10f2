"""The `urllib3` library, and so boto3 and all else that uses it. A call of a pool, with its retries, is a step."""

from __future__ import annotations

import inspect
import io
from typing import Any

from blackbox.capture.clients import records_all_clients, watches_all_clients
from blackbox.capture.hooks import Original, raises_for_agent
from blackbox.capture.http import errands, wire
from blackbox.capture.http.route import route_for, twin_of
from blackbox.engine.waiting import block


def urlopen(original: Original, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not watches_all_clients():
        return original(pool, *args, **kwargs)
    given = inspect.signature(original.function).bind(pool, *args, **kwargs).arguments
    options = dict(given) | given.get("response_kw", {})
    del options["self"]
    options.pop("response_kw", None)
    body = options.get("body")
    if not isinstance(body, str | bytes | None):
        if not records_all_clients():  # a streamed upload is no MCP payment
            return original(pool, *args, **kwargs)
        body = _read(body)
        # It is framed as it would have been, since only bytes are given a length.
        options["body"] = body if isinstance(options["body"], bytearray | memoryview) else io.BytesIO(body)
    headers = pool.headers if options.get("headers") is None else options["headers"]
    twin = twin_of(options["method"], _address(pool, options["url"]), headers.items(), body)
    route = route_for(twin, sync=True)
    if route is None:
        return original(pool, **options)
    block(route.begin())
    preloads, decodes = options.get("preload_content", True), options.get("decode_content", True)
    if route.is_answered:
        return served_response(route.answer(), options["method"], options["url"], preloads=preloads, decodes=decodes)
    with route.sending():
        outgoing = errands.run(route.prepare(), errands.send_alone)
        if outgoing is not twin:
            url = outgoing.url.raw_path.decode() if options["url"].startswith("/") else str(outgoing.url)
            options |= {"url": url, "headers": dict(outgoing.headers), "body": outgoing.content or None}
            options["chunked"] = False
        response = original(pool, **options)
    exchange = route.receive(response.status, response.reason, response.headers.items(), decoded=preloads and decodes)
    if exchange and preloads:
        exchange.feed(response.data or b"")
        exchange.finish()
    elif exchange:
        wire.watch(response._original_response, exchange)
    return response


def _address(pool: Any, url: str) -> str:
    if not url.startswith("/"):
        return url
    host = f"[{pool.host}]" if ":" in pool.host else pool.host
    return f"{pool.scheme}://{host}:{pool.port}{url}" if pool.port else f"{pool.scheme}://{host}{url}"


@raises_for_agent
def _read(body: Any) -> bytes:
    if isinstance(body, bytearray | memoryview):
        return bytes(body)
    parts = iter(lambda: body.read(1 << 20) or None, None) if hasattr(body, "read") else body
    return b"".join(part.encode() if isinstance(part, str) else part for part in parts)


@raises_for_agent
def served_response(answer: Any, method: str, url: str, *, preloads: bool, decodes: bool) -> Any:
    """Return a served httpx response as one of urllib3's."""
    import http.client

    import urllib3

    socket: Any = wire.ServedSocket(answer)
    parsed = http.client.HTTPResponse(socket, method=method)
    parsed.begin()
    return urllib3.HTTPResponse(
        parsed,
        urllib3.response.HTTPHeaderDict(parsed.getheaders()),  # type: ignore[attr-defined]
        parsed.status,
        version=parsed.version,
        reason=parsed.reason,
        preload_content=preloads,
        decode_content=decodes,
        original_response=parsed,
        request_method=method,
        request_url=url,
    )
