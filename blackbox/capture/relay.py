"""Passing a generator through, so that its own code runs in a scope and the code that consumes it does not."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from blackbox.engine.scope import Scope, within


def relay(source: Any, scope: Scope, on_item: Callable[[Any], None]) -> Generator[Any, Any, Any]:
    """Yield from `source`, running it in `scope` and showing each item to `on_item`."""
    items = source if inspect.isgenerator(source) else (item for item in source)
    advance: Callable[[Any], Any] = items.send
    sent = None
    while True:
        try:
            with within(scope):
                item = advance(sent)
        except StopIteration as stop:
            return stop.value
        on_item(item)
        try:
            advance, sent = items.send, (yield item)
        except GeneratorExit:
            with within(scope):
                items.close()
            raise
        except BaseException as error:
            advance, sent = items.throw, error


class AsyncRelay:
    """`relay` for async generators. They have no `yield from`, so the caller hands on what it is sent or thrown."""

    def __init__(self, source: Any, scope: Scope | None, on_item: Callable[[Any], None] | None) -> None:
        self._items = source if inspect.isasyncgen(source) else _as_async_generator(source)
        self._scope = scope
        self._on_item = on_item
        self._thrown: BaseException | None = None
        self.sent: Any = None

    def _inside(self) -> contextlib.AbstractContextManager[None]:
        return within(self._scope) if self._scope else contextlib.nullcontext()

    def __aiter__(self) -> AsyncRelay:
        return self

    async def __anext__(self) -> Any:
        thrown, self._thrown = self._thrown, None
        with self._inside():
            if thrown:
                item = await self._items.athrow(thrown)
            else:
                item = await self._items.asend(self.sent)
        if self._on_item and self._scope:
            self._on_item(item)
        return item

    async def interrupt(self, error: BaseException) -> None:
        if isinstance(error, GeneratorExit):
            with self._inside():
                await self._items.aclose()
            raise error
        self._thrown = error


async def _as_async_generator(items: Any) -> AsyncGenerator[Any, Any]:
    if inspect.isawaitable(items):
        items = await items
    for item in items:
        yield item
