"""Putting the engine between an HTTP client and its transports.

At this layer every endpoint, stream and helper of an SDK is covered alike, and the SDK's own types reach the agent.
`httpx` and `httpx2` have the same shape, so the classes here are made for whichever a client uses.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import importlib.util
import os
import sys
import weakref
from collections.abc import AsyncIterator, Iterator
from types import ModuleType
from typing import Any

from blackbox.capture import access, telemetry
from blackbox.capture.hooks import Hook, Original, raises_for_agent, run_async_hook, run_hook
from blackbox.capture.http import errands, mcp_exchange
from blackbox.capture.http.exchange import HTTP_SITE, HttpExchange
from blackbox.capture.untracked_threads import adopt_untracked_thread
from blackbox.engine.scope import Scope, active, instrumented, reaching_out, within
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


def http_module() -> Any:
    """Return httpx2, or else httpx. The openai package brings one of the two."""
    return importlib.import_module("httpx2" if importlib.util.find_spec("httpx2") else "httpx")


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
        if scope is None or scope.in_request:
            return self._inner.handle_request(request)
        return run_hook(HTTP_SITE, functools.partial(self._send, scope), self._inner.handle_request, (request,), {})

    async def handle_async_request(self, request: Any) -> Any:
        scope = active() or adopt_untracked_thread()
        if scope is None or scope.in_request:
            self._note_loop(asyncio._get_running_loop())
            return await self._inner.handle_async_request(request)
        hook = functools.partial(self._send_async, scope)
        return await run_async_hook(HTTP_SITE, hook, self._inner.handle_async_request, (request,), {})

    def _send(self, scope: Scope, original: Original, request: Any) -> Any:
        if telemetry.is_own_business(request):
            with within(None):
                return self._answer_in_rerun(scope, request) or original(request)
        _read_body(request)
        if upkeep := mcp_exchange.upkeep(self._http, scope, request):
            with reaching_out():
                return upkeep if isinstance(upkeep, self._http.Response) else original(upkeep)
        exchange = mcp_exchange.exchange_for(self._http, scope, request, sync=True)
        block(exchange.begin())
        if exchange.turn.action == "serve":
            return self._served(exchange)
        self._drop_stale_connections(None)
        try:
            with within(exchange.turn.inner):
                response = original(errands.run(exchange.prepare(), original.function))
        except BaseException as error:
            exchange.fail(error)
            raise
        return self._watched(exchange, response)

    async def _send_async(self, scope: Scope, original: Original, request: Any) -> Any:
        if telemetry.is_own_business(request):
            with within(None):
                return self._answer_in_rerun(scope, request) or await original(request)
        await _read_async_body(request)
        if upkeep := mcp_exchange.upkeep(self._http, scope, request):
            with reaching_out():
                return upkeep if isinstance(upkeep, self._http.Response) else await original(upkeep)
        exchange = mcp_exchange.exchange_for(self._http, scope, request, sync=False)
        await suspend(exchange.begin())
        if exchange.turn.action == "serve":
            return self._served(exchange)
        self._drop_stale_connections(asyncio._get_running_loop())
        try:
            with within(exchange.turn.inner), _native_connections():
                response = await original(await errands.run_async(exchange.prepare(), original.function))
        except BaseException as error:
            exchange.fail(error)
            raise
        return self._watched(exchange, response)

    def _answer_in_rerun(self, scope: Scope, request: Any) -> Any:
        if session_of(scope).rerun and (status := telemetry.status_in_rerun(request)):
            return self._http.Response(status, json={})
        return None

    def _served(self, exchange: HttpExchange) -> Any:
        return exchange.served_response(_stream_class(self._http, _ServedBody)(exchange))

    def _watched(self, exchange: HttpExchange, response: Any) -> Any:
        if exchange.receive(response):
            response.stream = _stream_class(self._http, _WatchedBody)(exchange, response.stream)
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


def _native_connections() -> contextlib.AbstractContextManager[None]:
    """Open the gate for a loop such as uvloop, whose connections Python does not see."""
    if isinstance(asyncio._get_running_loop(), asyncio.BaseEventLoop):
        return contextlib.nullcontext()
    return access.open_gate()


@raises_for_agent
def _read_body(request: Any) -> None:
    request.read()


@raises_for_agent
async def _read_async_body(request: Any) -> None:
    await request.aread()


class _WatchedBody:
    """A live body, passed on chunk by chunk as it arrives."""

    def __init__(self, exchange: HttpExchange, stream: Any) -> None:
        self._exchange = exchange
        self._stream = stream

    def __iter__(self) -> Iterator[bytes]:
        exchange, chunks = self._exchange, iter(self._stream)
        try:
            while True:
                with within(exchange.turn.inner):
                    chunk = next(chunks, None)
                if chunk is None:
                    break
                exchange.feed(chunk)
                yield chunk
        except BaseException as error:
            exchange.fail(error)
            raise
        exchange.finish()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        exchange, chunks = self._exchange, aiter(self._stream)
        try:
            while True:
                with within(exchange.turn.inner):
                    chunk = await anext(chunks, None)
                if chunk is None:
                    break
                exchange.feed(chunk)
                yield chunk
        except BaseException as error:
            exchange.fail(error)
            raise
        finally:
            if hasattr(chunks, "aclose"):
                await chunks.aclose()
        exchange.finish()

    def close(self) -> None:
        self._exchange.abandon()
        with within(self._exchange.turn.inner):
            self._stream.close()

    async def aclose(self) -> None:
        self._exchange.abandon()
        with within(self._exchange.turn.inner):
            await self._stream.aclose()


class _ServedBody:
    """A recorded body, event by event. Its last event waits for the step's turn to end."""

    def __init__(self, exchange: HttpExchange) -> None:
        self._exchange = exchange

    def __iter__(self) -> Iterator[bytes]:
        pieces = self._exchange.served_pieces()
        yield from pieces[:-1]
        block(self._exchange.before_last_piece())
        yield from pieces[-1:]
        block(self._exchange.after_last_piece())

    async def __aiter__(self) -> AsyncIterator[bytes]:
        pieces = self._exchange.served_pieces()
        for piece in pieces[:-1]:
            yield piece
        await suspend(self._exchange.before_last_piece())
        for piece in pieces[-1:]:
            yield piece
        await suspend(self._exchange.after_last_piece())

    def close(self) -> None:
        self._exchange.abandon()

    async def aclose(self) -> None:
        self._exchange.abandon()


@functools.cache
def _stream_class(http: ModuleType, body: type) -> type:
    return type(body.__name__, (body, http.SyncByteStream, http.AsyncByteStream), {})
