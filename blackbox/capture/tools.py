"""`@tool`: making a function's calls steps, while it stays the kind of function that it was."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, Literal, TypeVar, overload

from blackbox.capture import patches
from blackbox.capture.relay import AsyncRelay, relay
from blackbox.capture.tool_use import Tool
from blackbox.config.settings import EFFECTS
from blackbox.engine.coroutines import complete
from blackbox.engine.scope import within
from blackbox.engine.waiting import block, suspend
from blackbox.trace.errors import UsageError

F = TypeVar("F", bound=Callable[..., Any])
Effect = Literal["read", "local", "write", "money"]


@overload
def tool(
    function: F, /, *, name: str | None = ..., effect: Effect | None = ..., simulate: Callable[..., Any] | None = ...
) -> F: ...
@overload
def tool(
    *, name: str | None = ..., effect: Effect | None = ..., simulate: Callable[..., Any] | None = ...
) -> Callable[[F], F]: ...
def tool(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    effect: Effect | None = None,
    simulate: Callable[..., Any] | None = None,
) -> Any:
    """Record this function's calls as steps. Outside a run it is simply called.

    `effect` says what a re-run may do with it; without one, it is guessed from the name. `simulate` takes the same
    arguments, and answers a call that a re-run would otherwise hold.
    """
    if effect is not None and effect not in EFFECTS:
        raise UsageError(f"{effect!r} is no effect. Use one of: {', '.join(EFFECTS)}.")
    if simulate is not None and not callable(simulate):
        raise UsageError("`simulate` must be a function that takes the tool's arguments.")
    if function is None:
        return functools.partial(tool, name=name, effect=effect, simulate=simulate)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(tool(function.__func__, name=name, effect=effect, simulate=simulate))
    if not callable(function):
        raise UsageError('blackbox.tool decorates a function. To name it, write @blackbox.tool(name="...").')
    patches.for_recording()
    spec = Tool(function, name, effect, simulate)
    wrapper = functools.wraps(function)(_shape(function)(spec))
    vars(wrapper).update(blackbox_name=spec.name, blackbox_tool=spec)
    for method in ("cache_clear", "cache_info"):
        if hasattr(function, method):
            setattr(wrapper, method, getattr(function, method))
    return wrapper


def _shape(function: Any) -> Callable[[Tool], Callable[..., Any]]:
    inner = function.func if isinstance(function, functools.partial) else function
    forms = (inner, type(inner).__call__)
    if any(map(inspect.iscoroutinefunction, forms)):
        return coroutine
    if any(map(inspect.isasyncgenfunction, forms)):
        return _async_generator
    return _generator if any(map(inspect.isgeneratorfunction, forms)) else plain


def plain(spec: Tool) -> Callable[..., Any]:
    # Behind a plain decorator, an async function still gives a coroutine, unless that decorator runs it.
    deferred = coroutine(spec) if inspect.iscoroutinefunction(inspect.unwrap(spec.function)) else None

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        use = spec.use(args, kwargs, sync=True)
        if use is None:
            return spec.function(*args, **kwargs)
        if deferred and use.caller.on_loop:
            return deferred(*args, **kwargs)
        block(use.begin())
        block(use.wait())
        if use.serving:
            return use.serve()
        while True:
            try:
                result = use.invoke()
                with within(use.turn.inner):
                    if use.turn.action == "simulate" and inspect.iscoroutine(result):
                        result = complete(result)
            except BaseException as error:
                if not block(use.again(error)):
                    raise
            else:
                return block(use.returned(result))

    return wrapper


def coroutine(spec: Tool) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        use = spec.use(args, kwargs, sync=False)
        if use is None:
            return await spec.function(*args, **kwargs)
        await suspend(use.begin())
        await suspend(use.wait())
        if use.serving:
            return use.serve()
        while True:
            try:
                result = use.invoke()
                with within(use.turn.inner):
                    result = await result if inspect.isawaitable(result) else result
            except BaseException as error:
                if not await suspend(use.again(error)):
                    raise
            else:
                return await suspend(use.returned(result))

    return wrapper


def _generator(spec: Tool) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        use = spec.use(args, kwargs, sync=True)
        if use is None:
            return (yield from spec.function(*args, **kwargs))
        block(use.begin(stream=True))
        block(use.wait())
        try:
            if not use.serving:
                try:
                    return block(use.returned((yield from relay(use.invoke(), use.turn.inner, use.yielded))))
                except BaseException as error:
                    block(use.raised(error))
                    raise
            for item in use.served_items():  # noqa: UP028 (`yield from` would fail on a `send`)
                yield item
            return block(use.served_end())
        finally:
            use.abandon()

    return wrapper


def _async_generator(spec: Tool) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        use = spec.use(args, kwargs, sync=False)
        if use:
            await suspend(use.begin(stream=True))
            await suspend(use.wait())
        if use and use.serving:
            try:
                for item in use.served_items():
                    yield item
                await suspend(use.served_end())
            finally:
                use.abandon()
            return
        try:
            source = (
                AsyncRelay(use.invoke(), use.turn.inner, use.yielded)
                if use
                else AsyncRelay(spec.function(*args, **kwargs), None, None)
            )
            async for item in source:
                try:
                    source.sent = yield item
                except BaseException as error:
                    await source.interrupt(error)
        except BaseException as error:
            if use:
                await suspend(use.raised(error))
            raise
        if use:
            await suspend(use.returned(None))

    return wrapper
