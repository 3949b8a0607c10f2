"""`@tool`: making a function's calls steps, while it stays the kind of function that it was."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, Literal, TypeVar, overload

from blackbox.capture.hooks import raises_for_agent
from blackbox.capture.relay import AsyncRelay, relay
from blackbox.capture.tool_use import Tool, ToolUse
from blackbox.config.settings import EFFECTS
from blackbox.engine.coroutines import complete
from blackbox.engine.process_wide import process_wide
from blackbox.engine.scope import within
from blackbox.engine.waiting import block, suspend
from blackbox.source import audit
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
    audit.start_listening()  # it only listens, to learn which files the program reads before its first run
    declared = Tool(function, name, effect, simulate)
    process_wide.declared_tools.add(declared.name)
    wrapper = functools.wraps(function)(wrap_in_kind(declared))
    vars(wrapper).update(blackbox_name=declared.name, blackbox_tool=declared)
    for method in ("cache_clear", "cache_info"):
        if hasattr(function, method):
            setattr(wrapper, method, getattr(function, method))
    return wrapper


def wrap_in_kind(tool: Tool) -> Callable[..., Any]:
    inner = tool.function.func if isinstance(tool.function, functools.partial) else tool.function
    forms = (inner, type(inner).__call__)
    if any(map(inspect.iscoroutinefunction, forms)):
        return wrap_coroutine(tool)
    if any(map(inspect.isasyncgenfunction, forms)):
        return _wrap_async_generator(tool)
    if any(map(inspect.isgeneratorfunction, forms)):
        return _wrap_generator(tool)
    return wrap_function(tool)


def wrap_function(tool: Tool) -> Callable[..., Any]:
    # Behind a plain decorator, an async function still gives a coroutine, unless that decorator runs it.
    is_async_inside = inspect.iscoroutinefunction(inspect.unwrap(tool.function))

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        use = tool.use(args, kwargs, sync=True)
        if use is None:
            return tool.function(*args, **kwargs)
        if is_async_inside and use.caller.on_loop:
            return wrap_coroutine(tool)(*args, **kwargs)
        block(use.begin())
        if use.serving:
            return use.serve()
        while True:
            try:
                result = use.invoke()
                if use.turn.action == "simulate" and inspect.iscoroutine(result):
                    with within(use.turn.inner):
                        result = complete(_await_stand_in(result))
            except BaseException as error:
                if not block(use.should_retry(error)):
                    raise
            else:
                return block(use.returned(result))

    return wrapper


def wrap_coroutine(tool: Tool) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        use = tool.use(args, kwargs, sync=False)
        if use is None:
            return await tool.function(*args, **kwargs)
        await suspend(use.begin())
        if use.serving:
            await use.emit_on_loop()
            return use.serve()
        while True:
            try:
                result = use.invoke()
                if inspect.isawaitable(result):
                    with within(use.turn.inner):
                        result = await (_await_stand_in(result) if use.turn.action == "simulate" else result)
            except BaseException as error:
                if not await suspend(use.should_retry(error)):
                    raise
            else:
                return await suspend(use.returned(result))

    return wrapper


@raises_for_agent
async def _await_stand_in(result: Any) -> Any:
    return await result


def _wrap_generator(tool: Tool) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        use = tool.use(args, kwargs, sync=True)
        if use is None:
            return (yield from tool.function(*args, **kwargs))
        block(use.begin(stream=True))
        try:
            if use.serving:
                for item in use.served_items():  # noqa: UP028 (`yield from` would fail on a `send`)
                    yield item
                return block(use.served_end())
            return (yield from _execute_generator(use))
        finally:
            use.abandon()

    return wrapper


def _execute_generator(use: ToolUse) -> Generator[Any, Any, Any]:
    try:
        result = yield from relay(use.invoke(), use.turn.inner, use.yielded)
        return block(use.returned(result))
    except BaseException as error:
        block(use.raised(error))
        raise


def _wrap_async_generator(tool: Tool) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        use = tool.use(args, kwargs, sync=False)
        if use:
            await suspend(use.begin(stream=True))
        if use and use.serving:
            try:
                for item in use.served_items():
                    yield item
                await suspend(use.served_end())
            finally:
                use.abandon()
            return
        try:
            if use:
                source = AsyncRelay(use.invoke(), use.turn.inner, use.yielded)
            else:
                source = AsyncRelay(tool.function(*args, **kwargs), None, None)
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
