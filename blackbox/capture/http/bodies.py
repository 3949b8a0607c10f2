"""The body of a response as an httpx stream: a live one that is taken down, or a recorded one that is served."""

from __future__ import annotations

import functools
from collections.abc import AsyncIterator, Iterator
from types import ModuleType
from typing import Any

from blackbox.capture.http.exchange import HttpExchange
from blackbox.engine.scope import within
from blackbox.engine.waiting import block, suspend


class WatchedBody:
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


class ServedBody:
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
def stream_class(http: ModuleType, body: type) -> type:
    return type(body.__name__, (body, http.SyncByteStream, http.AsyncByteStream), {})
