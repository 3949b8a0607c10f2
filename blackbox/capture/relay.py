"""Passing a generator through, so that its own code runs in a scope and the code that consumes it does not."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from blackbox.engine.scope import Scope, within


def relay(source: Any, scope: Scope, seen: Callable[[Any], None]) -> Generator[Any, Any, Any]:
    items = source if inspect.isgenerator(source) else (item for item in source)
    advance: Callable[[Any], Any] = items.send
    sent = None
    while True:
        try:
            with within(scope):
                item = advance(sent)
        except StopIteration as stop:
            return stop.value
        seen(item)
        try:
            advance, sent = items.send, (yield item)
        except GeneratorExit:
            with within(scope):
                items.close()
            raise
        except BaseException as error:
            advance, sent = items.throw, error


class AsyncRelay:
    """There is no `yield from` for async generators, so the caller hands on what it is sent or thrown."""

    def __init__(self, source: Any, scope: Scope | None, seen: Callable[[Any], None] | None) -> None:
        self._items = source if inspect.isasyncgen(source) else _each(source)
        self._scope = scope
        self._seen = seen
        self._thrown: BaseException | None = None
        self.sent: Any = None

    def _inside(self) -> contextlib.AbstractContextManager[None]:
        return within(self._scope) if self._scope else contextlib.nullcontext()

    def __aiter__(self) -> AsyncRelay:
        return self

    async def __anext__(self) -> Any:
        thrown, self._thrown = self._thrown, None
        with self._inside():
            item = await (self._items.athrow(thrown) if thrown else self._items.asend(self.sent))
        if self._seen and self._scope:
            self._seen(item)
        return item

    async def interrupt(self, error: BaseException) -> None:
        if isinstance(error, GeneratorExit):
            with self._inside():
                await self._items.aclose()
            raise error
        self._thrown = error


async def _each(items: Any) -> AsyncGenerator[Any, Any]:
    for item in await items if inspect.isawaitable(items) else items:
        yield item
