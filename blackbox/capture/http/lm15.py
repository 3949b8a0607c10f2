"""The HTTP client of lm15, which DSPy carries with it. It writes to sockets itself, behind a small transport."""

from __future__ import annotations

import dataclasses
import sys
from typing import Any

from blackbox.capture.clients import watches_all_clients
from blackbox.capture.hooks import Original
from blackbox.capture.http import errands
from blackbox.capture.http.bodies import WatchedBody
from blackbox.capture.http.route import Route, native_connections, route_for, twin_of
from blackbox.engine.waiting import block, suspend


def stream(original: Original, transport: Any, request: Any) -> Any:
    route = _route_of(request, sync=True)
    if route is None:
        return original(transport, request)
    block(route.begin())
    if route.is_answered:
        answer = route.answer()
        return _package_of(request).TransportResponse(
            **_head_of(answer), chunks=iter(answer.stream), release=lambda _: answer.stream.close()
        )
    with route.sending():
        response = original(transport, _as_given(errands.run(route.prepare(), errands.send_alone), route, request))
    if exchange := route.receive(response.status, response.reason, response.headers, decoded=True):
        release = response._release

        def abandon(was_read: bool) -> None:
            exchange.abandon()
            release(was_read)

        response._chunks, response._release = iter(WatchedBody(exchange, response._chunks)), abandon
    return response


async def stream_async(original: Original, transport: Any, request: Any) -> Any:
    route = _route_of(request, sync=False)
    if route is None:
        return await original(transport, request)
    await suspend(route.begin())
    if route.is_answered:
        answer = route.answer()
        return _package_of(request).AsyncTransportResponse(
            **_head_of(answer), chunks=aiter(answer.stream), release=lambda _: answer.stream.aclose()
        )
    with route.sending(), native_connections():
        outgoing = await errands.run_async(route.prepare(), errands.send_alone_async)
        response = await original(transport, _as_given(outgoing, route, request))
    if exchange := route.receive(response.status, response.reason, response.headers, decoded=True):
        release = response._release

        async def abandon(was_read: bool) -> None:
            exchange.abandon()
            await release(was_read)

        response._chunks, response._release = aiter(WatchedBody(exchange, response._chunks)), abandon
    return response


def _route_of(request: Any, *, sync: bool) -> Route | None:
    if not watches_all_clients():
        return None
    return route_for(twin_of(request.method, request.url, request.headers, request.body), sync=sync)


def _package_of(request: Any) -> Any:
    return sys.modules[type(request).__module__]


def _head_of(answer: Any) -> dict[str, Any]:
    headers = answer.headers.multi_items()
    return {
        "status": answer.status_code,
        "reason": answer.reason_phrase,
        "headers": headers,
        "http_version": "HTTP/1.1",
    }


def _as_given(outgoing: Any, route: Route, request: Any) -> Any:
    if outgoing is route.request:
        return request
    headers = [pair for pair in outgoing.headers.multi_items() if pair[0] not in ("host", "content-length")]
    return dataclasses.replace(request, url=str(outgoing.url), headers=headers, body=outgoing.content)
