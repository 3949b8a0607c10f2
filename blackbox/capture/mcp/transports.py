"""MCP's transports that keep one connection open: server-sent events, and a WebSocket.

The session makes the steps, so a transport runs as no part of the run. A re-run opens it only for a first live message.
"""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

from blackbox.capture.clients import records_all_clients
from blackbox.capture.hooks import Original
from blackbox.capture.mcp.messages import address_of
from blackbox.capture.mcp.session import Transport, transports
from blackbox.engine.scope import active, reaching_out
from blackbox.engine.session import session_of

Opener = Callable[[], contextlib.AbstractAsyncContextManager[Any]]


def open_transport(original: Original, url: Any, *args: Any, **kwargs: Any) -> Any:
    def open_real() -> Any:
        return original(url, *args, **kwargs)

    scope = active()
    if scope is None or not records_all_clients():
        opening = open_real()
    elif session_of(scope).rerun:
        opening = _opened_late(open_real)
    else:
        opening = _outside_the_run(open_real)
    return _known_by(address_of(url), opening)


@contextlib.asynccontextmanager
async def _known_by(address: str, opening: contextlib.AbstractAsyncContextManager[Any]) -> AsyncIterator[Any]:
    async with opening as streams:
        transports[id(streams[1])] = Transport(address)
        try:
            yield streams
        finally:
            del transports[id(streams[1])]


@contextlib.asynccontextmanager
async def _outside_the_run(open_real: Opener) -> AsyncIterator[Any]:
    """Open the transport outside the run, where the tasks that it starts then stay."""
    async with contextlib.AsyncExitStack() as stack:
        with reaching_out():
            streams = await stack.enter_async_context(open_real())
        yield streams


@contextlib.asynccontextmanager
async def _opened_late(open_real: Opener) -> AsyncIterator[Any]:
    import anyio

    to_session, read = anyio.create_memory_object_stream[Any]()
    write, from_session = anyio.create_memory_object_stream[Any]()

    async def pass_back(source: Any) -> None:
        with to_session, contextlib.suppress(anyio.BrokenResourceError):
            async for message in source:
                await to_session.send(message)

    async def relay() -> None:
        async for first in from_session:
            async with open_real() as (real_read, real_write), anyio.create_task_group() as reading:
                reading.start_soon(pass_back, real_read)
                await real_write.send(first)
                async for message in from_session:
                    await real_write.send(message)
                reading.cancel_scope.cancel()

    with to_session, read, write, from_session:
        async with anyio.create_task_group() as relaying:
            with reaching_out():
                relaying.start_soon(relay)
            yield read, write
            relaying.cancel_scope.cancel()
