"""`@agent`: recording each call of a function that goes on returning, yielding and raising as it did."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, TypeVar, overload

from blackbox.capture import hooks
from blackbox.capture.relay import AsyncRelay, relay
from blackbox.engine import record
from blackbox.engine.conduct import aclose, close
from blackbox.engine.criteria import Check, Criteria
from blackbox.engine.nesting import script_run
from blackbox.engine.scope import active, within
from blackbox.engine.session import Session
from blackbox.engine.target import Target
from blackbox.trace.compare import ABSENT
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace

F = TypeVar("F", bound=Callable[..., Any])
# Starts a recording. Inside a run there is none to start, though there may be an earlier run to answer from.
Begin = Callable[[tuple[Any, ...], dict[str, Any]], Session | Trace | None]


@overload
def agent(function: F, /, *, name: str | None = ..., check: Check | None = ..., expected: Any = ...) -> F: ...
@overload
def agent(*, name: str | None = ..., check: Check | None = ..., expected: Any = ...) -> Callable[[F], F]: ...
def agent(
    function: Any = None, /, *, name: str | None = None, check: Check | None = None, expected: Any = ABSENT
) -> Any:
    """Record every call of this function as a run. Called inside another run, it is part of that one."""
    if function is None:
        return functools.partial(agent, name=name, check=check, expected=expected)
    if not callable(function) or not (check is None or callable(check)):
        raise UsageError("blackbox.agent decorates a function, and its `check` must be a function of the trace.")
    hooks.for_recording()
    criteria = Criteria(check, expected)

    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Session | Trace | None:
        hooks.for_recording(function)
        target = Target(wrapper, args, kwargs, criteria)
        scope = active()
        return script_run(scope, target) if scope else record.start_recording(target, name, keep=False)

    kinds = (inspect.iscoroutinefunction, inspect.isasyncgenfunction, inspect.isgeneratorfunction)
    shapes = zip(kinds, (_coroutine, _async_generator, _generator), strict=True)
    shape = next((shape for fits, shape in shapes if fits(function)), _plain)
    wrapper: Any = functools.wraps(function)(shape(function, begin, criteria))
    wrapper.blackbox_criteria, wrapper.blackbox_name = criteria, name
    return wrapper


def _as_before(earlier: Trace) -> Any:
    if earlier.raised:
        raise earlier.raised
    return earlier.output


def _plain(function: Any, begin: Begin, criteria: Criteria) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        session = begin(args, kwargs)
        if not isinstance(session, Session):
            return _as_before(session) if session else function(*args, **kwargs)
        try:
            with within(session.root):
                value = function(*args, **kwargs)
        except BaseException as error:
            _end(session, criteria, None, error)
            raise
        if inspect.iscoroutine(value):  # an async function behind a plain decorator
            return _awaiting(session, criteria, lambda: value)
        _end(session, criteria, value, None)
        return value

    return wrapper


def _coroutine(function: Any, begin: Begin, criteria: Criteria) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        session = begin(args, kwargs)
        if not isinstance(session, Session):
            return _as_before(session) if session else await function(*args, **kwargs)
        return await _awaiting(session, criteria, lambda: function(*args, **kwargs))

    return wrapper


async def _awaiting(session: Session, criteria: Criteria, start: Callable[[], Any]) -> Any:
    try:
        with within(session.root):
            value = await start()
    except BaseException as error:
        await _aend(session, criteria, None, error)
        raise
    await _aend(session, criteria, value, None)
    return value


def _generator(function: Any, begin: Begin, criteria: Criteria) -> Callable[..., Any]:
    """The run lasts as long as the iteration, and its output is the list of what was yielded."""

    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        session = begin(args, kwargs)
        if not isinstance(session, Session):
            return (yield from _as_before(session) or () if session else function(*args, **kwargs))
        items: list[Any] = []
        try:
            result = yield from relay(function(*args, **kwargs), session.root, items.append)
        except BaseException as error:
            _end(session, criteria, None, error)
            raise
        _end(session, criteria, items, None)
        return result

    return wrapper


def _async_generator(function: Any, begin: Begin, criteria: Criteria) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        session = begin(args, kwargs)
        recording = session if isinstance(session, Session) else None
        items: list[Any] = []
        made = _as_before(session) or () if isinstance(session, Trace) else function(*args, **kwargs)
        source = AsyncRelay(made, recording.root if recording else None, items.append)
        try:
            async for item in source:
                try:
                    source.sent = yield item
                except BaseException as error:
                    await source.interrupt(error)
        except BaseException as error:
            if recording:
                await _aend(recording, criteria, None, error)
            raise
        if recording:
            await _aend(recording, criteria, items, None)

    return wrapper


def _end(session: Session, criteria: Criteria, value: Any, error: BaseException | None) -> None:
    close(session, criteria, value, error, None)
    if not isinstance(error, GeneratorExit):
        record.report(session.trace)


async def _aend(session: Session, criteria: Criteria, value: Any, error: BaseException | None) -> None:
    await aclose(session, criteria, value, error, None)
    if not isinstance(error, GeneratorExit):
        record.report(session.trace)
