"""Putting the engine between an HTTP client and its transports.

At this layer every endpoint, stream and helper of an SDK is covered alike, and the SDK's own types reach the agent.
`httpx` and `httpx2` have the same shape, so the classes here are made for whichever a client uses.
"""

from __future__ import annotations

import asyncio
import functools
import os
import sys
import weakref
from types import ModuleType
from typing import Any

from blackbox.capture import telemetry
from blackbox.capture.hooks import Hook, Original, raises_for_agent, run_async_hook, run_hook
from blackbox.capture.http import errands, mcp_exchange
from blackbox.capture.http.bodies import WatchedBody, stream_class
from blackbox.capture.http.exchange import HTTP_SITE
from blackbox.capture.http.route import Route, native_connections
from blackbox.capture.in_process import calls_own_app
from blackbox.capture.untracked_threads import adopt_untracked_thread
from blackbox.engine.scope import Scope, active, instrumented
from blackbox.engine.session import session_of
from blackbox.engine.waiting import block, suspend

_FIRST_PROCESS = os.getpid()


def record_transports(http: ModuleType, client: Any) -> None:
    """Put a recording transport in front of each of the client's own."""

    def recording(transport: Any) -> Any:
        if transport is None or isinstance(transport, RecordingTransport):
            return transport
        return RecordingTransport(http, transport, os.getpid())

    client._transport = recording(client._transport)
    client._mounts = {pattern: recording(transport) for pattern, transport in client._mounts.items()}


def choose_for(library: str) -> Hook:
    """Make the hook through which every client of the library, whenever it was made, gets a recording transport."""

    def choose_transport(original: Original, client: Any, /, *args: Any, **kwargs: Any) -> Any:
        inner = original(client, *args, **kwargs)
        scope = active()
        if scope is None or isinstance(inner, RecordingTransport):
            return inner
        records_all = instrumented() is not None
        if not (records_all or session_of(scope).rerun):
            return inner
        known = vars(client).setdefault("_blackbox", {})
        recording = known.setdefault(id(inner), RecordingTransport(sys.modules[library], inner, _FIRST_PROCESS))
        return recording if records_all else _RecordsPayments(scope, inner, recording)

    return choose_transport


class RecordingTransport:
    def __init__(self, http: ModuleType, inner: Any, process: int) -> None:
        self._http = http
        self._inner = inner
        # Where the pool's connections were last used.
        self._process = process
        self._loop: weakref.ref[asyncio.AbstractEventLoop] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_inner"), name)

    def __enter__(self) -> RecordingTransport:
        self._inner.__enter__()
        return self

    def __exit__(self, *details: Any) -> None:
        self._inner.__exit__(*details)

    async def __aenter__(self) -> RecordingTransport:
        await self._inner.__aenter__()
        return self

    async def __aexit__(self, *details: Any) -> None:
        await self._inner.__aexit__(*details)

    def handle_request(self, request: Any) -> Any:
        scope = active() or adopt_untracked_thread()
        if scope is None or scope.in_request or calls_own_app(scope, self._inner):
            return self._inner.handle_request(request)
        return run_hook(HTTP_SITE, functools.partial(self._send, scope), self._inner.handle_request, (request,), {})

    async def handle_async_request(self, request: Any) -> Any:
        scope = active() or adopt_untracked_thread()
        if scope is None or scope.in_request or calls_own_app(scope, self._inner):
            self._note_loop(asyncio._get_running_loop())
            return await self._inner.handle_async_request(request)
        hook = functools.partial(self._send_async, scope)
        return await run_async_hook(HTTP_SITE, hook, self._inner.handle_async_request, (request,), {})

    def _send(self, scope: Scope, original: Original, request: Any) -> Any:
        if not telemetry.is_own_business(request):
            _read_body(request)
        route = Route(self._http, scope, request, sync=True)
        block(route.begin())
        if route.is_answered:
            return route.answer()
        self._drop_stale_connections(None)
        with route.sending():
            response = original(errands.run(route.prepare(), original.function))
        return self._watched(route, response)

    async def _send_async(self, scope: Scope, original: Original, request: Any) -> Any:
        if not telemetry.is_own_business(request):
            await _read_async_body(request)
        route = Route(self._http, scope, request, sync=False)
        await suspend(route.begin())
        if route.is_answered:
            return route.answer()
        self._drop_stale_connections(asyncio._get_running_loop())
        with route.sending(), native_connections():
            response = await original(await errands.run_async(route.prepare(), original.function))
        return self._watched(route, response)

    def _watched(self, route: Route, response: Any) -> Any:
        if route.exchange and route.exchange.receive(response):
            response.stream = stream_class(self._http, WatchedBody)(route.exchange, response.stream)
        return response

    def _drop_stale_connections(self, loop: asyncio.AbstractEventLoop | None) -> None:
        """Empty the pool if it comes from another loop or process, as it often does in a fork, and is dead here."""
        earlier = self._loop() if self._loop else loop
        stale = earlier is not loop and not (earlier and earlier.is_running())
        if stale or self._process != os.getpid():
            getattr(getattr(self._inner, "_pool", None), "_connections", []).clear()
        self._process = os.getpid()
        self._note_loop(loop)

    def _note_loop(self, loop: asyncio.AbstractEventLoop | None) -> None:
        self._loop = weakref.ref(loop) if loop else None


class _RecordsPayments:
    """The transport, in a re-run, of a client that is not recorded."""

    def __init__(self, scope: Scope, inner: Any, recording: RecordingTransport) -> None:
        self._scope = scope
        self._inner = inner
        self._recording = recording

    def _transport_for(self, request: Any) -> Any:
        is_in_memory = hasattr(request, "_content")  # a streamed upload is no MCP message
        return self._recording if is_in_memory and mcp_exchange.is_payment(self._scope, request) else self._inner

    def handle_request(self, request: Any) -> Any:
        return self._transport_for(request).handle_request(request)

    async def handle_async_request(self, request: Any) -> Any:
        return await self._transport_for(request).handle_async_request(request)


@raises_for_agent
def _read_body(request: Any) -> None:
    request.read()


@raises_for_agent
async def _read_async_body(request: Any) -> None:
    await request.aread()
