"""`wrap`: putting the engine between an HTTP client and its transports.

At this layer every endpoint, stream and helper of an SDK is covered alike, and the SDK's own types reach the agent.
`httpx` and `httpx2` have the same shape, so the classes here are made for whichever a client uses.
"""

from __future__ import annotations

import asyncio
import functools
import importlib.util
import os
import sys
import weakref
from collections.abc import AsyncIterator, Iterator
from types import ModuleType
from typing import Any, TypeVar

from blackbox.capture import patches, telemetry, untracked_threads
from blackbox.capture.http.exchange import Exchange
from blackbox.capture.patching import around
from blackbox.engine.scope import Caller, Scope, active, instrumented, within
from blackbox.engine.session import session_of
from blackbox.engine.waiting import block, suspend
from blackbox.store.redaction import remember_credential
from blackbox.trace.errors import UsageError

C = TypeVar("C")
_FIRST_PROCESS = os.getpid()


def wrap(client: C) -> C:
    """Record this client's calls whenever they are made inside a run. Returns the same client.

    It may be an OpenAI, Azure or Anthropic client, sync or async, or an httpx or httpx2 client.
    """
    for candidate in (client, getattr(client, "_client", None)):
        for name in ("httpx2", "httpx"):
            http = sys.modules.get(name)
            if http and isinstance(candidate, http.Client | http.AsyncClient):
                patches.for_recording()
                for attribute in ("api_key", "auth_token"):
                    remember_credential(getattr(client, attribute, None))
                candidate._transport = _recording(http, candidate._transport)
                candidate._mounts = {
                    pattern: one and _recording(http, one) for pattern, one in candidate._mounts.items()
                }
                return client
    what = f"the class {client.__name__}; call it first" if isinstance(client, type) else f"a {type(client).__name__}"
    raise UsageError(f"blackbox.wrap takes an OpenAI, Azure, Anthropic, httpx or httpx2 client, not {what}.")


def wrap_all(http: ModuleType) -> None:
    """Every client of this library, whenever it was made."""

    def transport_for(original: Any, client: Any, url: Any) -> Any:
        inner = original(client, url)
        if isinstance(inner, Transport) or instrumented() is None:
            return inner
        return vars(client).setdefault("_blackbox", {}).setdefault(id(inner), Transport(http, inner, _FIRST_PROCESS))

    for client in (http.Client, http.AsyncClient):
        around(client, "_transport_for_url", transport_for)


def http_module() -> Any:
    """The openai package brings one of the two."""
    return importlib.import_module("httpx2" if importlib.util.find_spec("httpx2") else "httpx")


def _recording(http: ModuleType, transport: Any) -> Transport:
    return transport if isinstance(transport, Transport) else Transport(http, transport)


class Transport:
    def __init__(self, http: ModuleType, inner: Any, process: int | None = None) -> None:
        self._http = http
        self._inner = inner
        self._process = process or os.getpid()
        self._loop: weakref.ref[asyncio.AbstractEventLoop] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_inner"), name)

    def __enter__(self) -> Transport:
        self._inner.__enter__()
        return self

    def __exit__(self, *details: Any) -> None:
        self._inner.__exit__(*details)

    async def __aenter__(self) -> Transport:
        await self._inner.__aenter__()
        return self

    async def __aexit__(self, *details: Any) -> None:
        await self._inner.__aexit__(*details)

    def handle_request(self, request: Any) -> Any:
        scope = active() or untracked_threads.claim()
        if scope is None or scope.in_request:
            return self._inner.handle_request(request)
        if telemetry.is_own_business(request):
            with within(None):
                return self._unsent(scope, request) or self._inner.handle_request(request)
        request.read()
        exchange = Exchange(self._http, Caller(scope, sync=True), request)
        block(exchange.begin())
        if exchange.turn.action == "serve":
            return exchange.served(_stream_class(self._http, _Served)(exchange))
        self._drop_stale_connections(None)
        try:
            with within(exchange.turn.inner):
                response = self._inner.handle_request(exchange.outgoing())
        except BaseException as error:
            exchange.fail(error)
            raise
        return self._watched(exchange, response)

    async def handle_async_request(self, request: Any) -> Any:
        scope = active() or untracked_threads.claim()
        if scope is None or scope.in_request:
            self._loop = weakref.ref(asyncio.get_running_loop()) if asyncio._get_running_loop() else None
            return await self._inner.handle_async_request(request)
        if telemetry.is_own_business(request):
            with within(None):
                return self._unsent(scope, request) or await self._inner.handle_async_request(request)
        await request.aread()
        exchange = Exchange(self._http, Caller(scope, sync=False), request)
        await suspend(exchange.begin())
        if exchange.turn.action == "serve":
            return exchange.served(_stream_class(self._http, _Served)(exchange))
        self._drop_stale_connections(asyncio._get_running_loop())
        try:
            with within(exchange.turn.inner):
                response = await self._inner.handle_async_request(exchange.outgoing())
        except BaseException as error:
            exchange.fail(error)
            raise
        return self._watched(exchange, response)

    def _unsent(self, scope: Scope, request: Any) -> Any:
        status = telemetry.status_in_rerun(request) if session_of(scope).rerun else None
        return status and self._http.Response(status, json={})

    def _watched(self, exchange: Exchange, response: Any) -> Any:
        if exchange.receive(response):
            response.stream = _stream_class(self._http, _Watched)(exchange, response.stream)
        return response

    def _drop_stale_connections(self, loop: asyncio.AbstractEventLoop | None) -> None:
        """A fork often runs on another loop or in another process, where pooled connections are dead."""
        earlier = self._loop() if self._loop else loop
        stale = earlier is not loop and not (earlier and earlier.is_running())
        if stale or self._process != os.getpid():
            getattr(getattr(self._inner, "_pool", None), "_connections", []).clear()
        self._process, self._loop = os.getpid(), weakref.ref(loop) if loop else None


class _Watched:
    """A live body, passed on chunk by chunk as it arrives."""

    def __init__(self, exchange: Exchange, stream: Any) -> None:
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


class _Served:
    """A recorded body, event by event. Its last event waits for the step's turn to end."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange

    def __iter__(self) -> Iterator[bytes]:
        pieces = list(self._exchange.pieces())
        yield from pieces[:-1]
        block(self._exchange.before_last_piece())
        yield from pieces[-1:]
        block(self._exchange.after_last_piece())

    async def __aiter__(self) -> AsyncIterator[bytes]:
        pieces = list(self._exchange.pieces())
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
