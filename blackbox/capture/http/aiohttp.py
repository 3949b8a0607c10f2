"""The `aiohttp` client. Blackbox is the innermost of its middlewares, so each redirect is a step of its own.

aiohttp pushes a body at its reader, so here a task does that: it moves a live body across while taking it down, or
writes a served one to a connection that leads nowhere.
"""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable, Coroutine
from typing import Any

from blackbox.capture.clients import records_all_clients, watches_all_clients
from blackbox.capture.hooks import Original, raises_for_agent, run_async_hook
from blackbox.capture.http import errands, wire
from blackbox.capture.http.exchange import HTTP_SITE, HttpExchange
from blackbox.capture.http.route import native_connections, route_for, twin_of
from blackbox.engine.scope import within
from blackbox.engine.waiting import suspend

# The attribute of a request that is served, for the head of its response.
_SERVED_HEAD = "_blackbox_head"
# A loop keeps only weak references to its tasks.
_pushing: set[asyncio.Task[None]] = set()


async def request(original: Original, session: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not watches_all_clients():
        return await original(session, *args, **kwargs)
    given, decodes = kwargs.get("middlewares"), kwargs.get("auto_decompress")
    hook = functools.partial(_send, session.auto_decompress if decodes is None else decodes)

    async def middleware(request: Any, handler: Any) -> Any:
        return await run_async_hook(HTTP_SITE, hook, handler, (request,), {})

    middlewares = (*((session._middlewares if given is None else given) or ()), middleware)
    return await original(session, *args, **kwargs | {"middlewares": middlewares})


async def _send(decodes: bool, original: Original, request: Any) -> Any:
    is_streamed_upload = request.body and request.body.size is None
    if "upgrade" in request.headers or (is_streamed_upload and not records_all_clients()):
        return await original(request)
    twin = twin_of(request.method, str(request.url), request.headers.items(), await _read_body(request))
    route = route_for(twin, sync=False)
    if route is None:
        return await original(request)
    await suspend(route.begin())
    if route.is_answered:
        answer = route.answer()
        with within(None):
            return await _serve(original, request, answer)
    with route.sending(), native_connections():
        outgoing = await errands.run_async(route.prepare(), errands.send_alone_async)
        if outgoing is not twin:
            await _change(request, outgoing)
        response = await original(request)
    if exchange := route.receive(response.status, response.reason, response.raw_headers, decoded=decodes):
        with within(None):
            await _watch(response, exchange)
    return response


@raises_for_agent
async def _read_body(request: Any) -> bytes:
    """Return the body. aiohttp keeps what can be read only once, so it is still sent."""
    return await request.body.as_bytes() if request.body else b""


async def _change(request: Any, outgoing: Any) -> None:
    request.url = type(request.url)(str(outgoing.url), encoded=True)
    request.headers.clear()
    request.headers.extend(outgoing.headers.multi_items())
    request.chunked = None
    await request.update_body(outgoing.content or None)


def _start_pushing(push: Coroutine[Any, Any, None], response: Any, on_release: Callable[[], bool]) -> None:
    """Run `push` as a task. It is cancelled if `on_release` says so, when the response gives up its connection."""
    task = asyncio.ensure_future(push)
    _pushing.add(task)
    task.add_done_callback(_pushing.discard)
    if response.connection:
        response.connection.add_callback(lambda: on_release() and task.cancel())


# A live response


class _NoFlowControl:
    """The protocol behind a reader that a task of ours fills. The step keeps the whole body in any case."""

    connected = True
    _reading_paused = False

    def pause_reading(self) -> None: ...

    def resume_reading(self, resume_parser: bool = True) -> None: ...


async def _watch(response: Any, exchange: HttpExchange) -> None:
    source = response.content
    if source.at_eof():
        exchange.finish()
        return
    limit, _ = source.get_read_buffer_limits()
    reader = response.content = type(source)(_NoFlowControl(), limit, loop=asyncio.get_running_loop())
    if source.is_eof():
        await _move(source, reader, exchange)
        return

    def abandon_if_unfinished() -> bool:
        if source.is_eof() or source.exception():
            return False
        exchange.abandon()
        return True

    _start_pushing(_move(source, reader, exchange), response, abandon_if_unfinished)


async def _move(source: Any, reader: Any, exchange: HttpExchange) -> None:
    """Pass a body on as it arrives, in the chunks that it came in. The step ends before the agent has the last."""
    try:
        while not reader.is_eof():
            data, ends_chunk = await source.readchunk()
            exchange.feed(data)
            if source.at_eof():
                exchange.finish()
            if ends_chunk:
                reader.begin_http_chunk_receiving()
            reader.feed_data(data)
            if ends_chunk:
                reader.end_http_chunk_receiving()
            if source.at_eof():
                reader.feed_eof()
    except asyncio.CancelledError:
        exchange.abandon()
        raise
    except BaseException as error:
        exchange.fail(error)
        reader.set_exception(error)


# A served response


class _Nowhere(asyncio.Transport):
    def write(self, data: Any) -> None: ...

    def writelines(self, lines: Any) -> None: ...

    def close(self) -> None: ...

    def abort(self) -> None: ...

    def is_closing(self) -> bool:
        return False


async def connect(original: Original, connector: Any, request: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Give a request that is served a connection on which the head of its response has arrived already."""
    head = vars(request).pop(_SERVED_HEAD, None)
    if head is None:
        return await original(connector, request, *args, **kwargs)
    from aiohttp.client_proto import ResponseHandler
    from aiohttp.connector import Connection

    loop = asyncio.get_running_loop()
    protocol = ResponseHandler(loop)
    protocol.connection_made(_Nowhere())
    protocol.force_close()  # or the pool would keep it
    protocol.data_received(head)
    return Connection(connector, request.connection_key, protocol, loop)


async def _serve(original: Original, request: Any, answer: Any) -> Any:
    framing = wire.Framing(answer)
    vars(request)[_SERVED_HEAD] = framing.head()
    response = await original(request)
    if response.connection is None:  # it has no body
        await answer.stream.aclose()
        return response
    protocol, reader = response.connection.protocol, response.content

    async def push() -> None:
        try:
            async for piece in answer.stream:
                protocol.data_received(framing.piece(piece))
            if end := framing.end():
                protocol.data_received(end)
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            while isinstance(error, Exception) and reader._size:  # the agent had what came before the error
                await asyncio.sleep(0.001)
            reader.set_exception(error)

    def abandon_if_unfinished() -> bool:
        answer.stream.close()
        return not reader.is_eof()

    if isinstance(answer.stream, errands.http_module().ByteStream):
        await push()
    else:
        _start_pushing(push(), response, abandon_if_unfinished)
    return response
