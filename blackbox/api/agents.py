"""`@agent`: recording each call of a function that goes on returning, yielding and raising as it did."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import AsyncGenerator, Callable, Generator
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, overload

from blackbox.api import starting
from blackbox.capture import patches
from blackbox.capture.relay import AsyncRelay, relay
from blackbox.capture.web import responses
from blackbox.engine.scope import active, within
from blackbox.engine.session import Session, session_of
from blackbox.runner import record, web_routes
from blackbox.runner.call_agent import aend_and_judge, end_and_judge, outcome_of
from blackbox.runner.criteria import Check, Criteria
from blackbox.runner.nesting import script_run
from blackbox.runner.target import Target
from blackbox.trace.compare import ABSENT
from blackbox.trace.errors import Stopped, UsageError
from blackbox.trace.run import Trace

if TYPE_CHECKING:
    from blackbox.guardian.settings import Guardian

F = TypeVar("F", bound=Callable[..., Any])
# Starts a recording. Inside a run there is none to start, though there may be an earlier run to answer from.
Begin = Callable[[tuple[Any, ...], dict[str, Any]], Session | Trace | None]


class _Options(TypedDict, total=False):
    name: str | None
    check: Check | None
    expected: Any
    guardian: Guardian | bool | None


@overload
def agent(function: F, /, **options: Unpack[_Options]) -> F: ...
@overload
def agent(**options: Unpack[_Options]) -> Callable[[F], F]: ...
def agent(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    check: Check | None = None,
    expected: Any = ABSENT,
    guardian: Guardian | bool | None = None,
) -> Any:
    """Record every call of this function as a run. Called inside another run, it is part of that one.

    If its guardian ends the run, the call raises `Stopped`.
    """
    if function is None:
        return functools.partial(agent, name=name, check=check, expected=expected, guardian=guardian)
    if not callable(function) or not (check is None or callable(check)):
        raise UsageError("blackbox.agent decorates a function, and its `check` must be a function of the trace.")
    patches.install_for_recording()
    if active() is None and (inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)):
        record.warm_up()
    criteria = Criteria(check, expected)

    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Session | Trace | None:
        patches.install_for_recording(function)
        target = Target(wrapper, args, kwargs, criteria, guardian)
        scope = active()
        if scope is None or session_of(scope).is_auxiliary:
            target.service = web_routes.service_of(wrapper, args, kwargs)
        if scope:
            starting.adopt_guardian(scope, target)
            return script_run(scope, target)
        return starting.start(target, name, keep=False, restartable=wrap in (_wrap_function, _wrap_coroutine))

    wrap = _choose_wrapper(function)
    wrapper: Any = functools.wraps(function)(wrap(function, begin, criteria))
    wrapper.blackbox_criteria = criteria
    wrapper.blackbox_name = name
    wrapper.blackbox_guardian = guardian
    return wrapper


def _choose_wrapper(function: Any) -> Callable[[Any, Begin, Criteria], Callable[..., Any]]:
    if inspect.iscoroutinefunction(function):
        return _wrap_coroutine
    if inspect.isasyncgenfunction(function):
        return _wrap_async_generator
    if inspect.isgeneratorfunction(function):
        return _wrap_generator
    return _wrap_function


def _outcome_of_run(earlier: Trace) -> Any:
    """Return the output of a run that has ended, or raise what it ended with."""
    if earlier.ended_by_guardian or earlier.status == "diverged":
        raise Stopped(earlier.error or "", earlier.id) from None
    if earlier.raised:
        raise earlier.raised
    return earlier.output


def _wrap_function(function: Any, begin: Begin, criteria: Criteria) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        session = begin(args, kwargs)
        if session is None:
            return function(*args, **kwargs)
        if isinstance(session, Trace):
            return _outcome_of_run(session)
        try:
            with within(session.root):
                value = function(*args, **kwargs)
        except BaseException as error:
            if overruled := _end(session, criteria, None, error):
                return _outcome_of_run(overruled)
            raise
        if inspect.iscoroutine(value):  # an async function behind a plain decorator
            return _await_in_run(session, criteria, lambda: value)
        if responses.is_streamed(value):
            return _ending_with_body(session, criteria, value)
        if overruled := _end(session, criteria, responses.as_output(value, session.redactor), None):
            return _outcome_of_run(overruled)
        return value

    return wrapper


def _wrap_coroutine(function: Any, begin: Begin, criteria: Criteria) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        if active() is None:
            await web_routes.read_body(args, kwargs)
        session = begin(args, kwargs)
        if session is None:
            return await function(*args, **kwargs)
        if isinstance(session, Trace):
            return _outcome_of_run(session)
        return await _await_in_run(session, criteria, lambda: function(*args, **kwargs))

    return wrapper


async def _await_in_run(session: Session, criteria: Criteria, start: Callable[[], Any]) -> Any:
    value, error = await outcome_of(session, start)
    if responses.is_streamed(value):
        return _ending_with_body(session, criteria, value)
    if overruled := await _aend(session, criteria, responses.as_output(value, session.redactor), error):
        return _outcome_of_run(overruled)
    if error:
        raise error
    return value


def _ending_with_body(session: Session, criteria: Criteria, response: Any) -> Any:
    """Make the run last until the body of a streamed response has been sent, and return the response."""
    reply = responses.reply_of(response, session.redactor)

    def body(chunks: Any) -> Generator[Any, Any, Any]:
        try:
            yield from relay(chunks, session.root, reply.add)
        except BaseException as error:
            if not session.closed:
                _end(session, criteria, None, error)
            raise
        _end(session, criteria, reply.output(), None)

    async def async_body(chunks: Any) -> AsyncGenerator[Any, Any]:
        source = AsyncRelay(chunks, session.root, reply.add)
        try:
            async for chunk in source:
                try:
                    yield chunk
                except BaseException as error:
                    await source.interrupt(error)
        except BaseException as error:
            if not session.closed:
                await _aend(session, criteria, None, error)
            raise
        await _aend(session, criteria, reply.output(), None)

    chunks: Any
    if responses.is_asgi_response(response):
        response.body_iterator = chunks = async_body(_each_of(response.body_iterator))
    else:
        response.response = chunks = body(response.response)
    # A generator that is dropped before its first item runs none of its code.
    weakref.finalize(chunks, _end_unread, session, criteria).atexit = False
    return response


async def _each_of(chunks: Any) -> AsyncGenerator[Any, Any]:
    try:
        async for chunk in chunks:
            yield chunk
    finally:
        if inspect.isasyncgen(chunks):
            await chunks.aclose()


def _end_unread(session: Session, criteria: Criteria) -> None:
    if not session.closed:
        _end(session, criteria, None, GeneratorExit())


def _wrap_generator(function: Any, begin: Begin, criteria: Criteria) -> Callable[..., Any]:
    """Make the run last as long as the iteration. Its output is the list of what was yielded."""

    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        session = begin(args, kwargs)
        if session is None:
            return (yield from function(*args, **kwargs))
        if isinstance(session, Trace):
            return (yield from _outcome_of_run(session) or ())
        items: list[Any] = []
        try:
            result = yield from relay(function(*args, **kwargs), session.root, items.append)
        except BaseException as error:
            if overruled := _end(session, criteria, None, error):
                _outcome_of_run(overruled)
            raise
        if overruled := _end(session, criteria, items, None):
            return _outcome_of_run(overruled)
        return result

    return wrapper


def _wrap_async_generator(function: Any, begin: Begin, criteria: Criteria) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        session = begin(args, kwargs)
        recording = session if isinstance(session, Session) else None
        items: list[Any] = []
        iterable = (_outcome_of_run(session) or ()) if isinstance(session, Trace) else function(*args, **kwargs)
        source = AsyncRelay(iterable, recording.root if recording else None, items.append)
        try:
            async for item in source:
                try:
                    source.sent = yield item
                except BaseException as error:
                    await source.interrupt(error)
        except BaseException as error:
            if recording and (overruled := await _aend(recording, criteria, None, error)):
                _outcome_of_run(overruled)
            raise
        if recording and (overruled := await _aend(recording, criteria, items, None)):
            _outcome_of_run(overruled)

    return wrapper


def _end(session: Session, criteria: Criteria, value: Any, error: BaseException | None) -> Trace | None:
    """End the run. Return it if the guardian has decided its ending, which then replaces the function's own."""
    end_and_judge(session, criteria, value, error, None)
    return _report(session, criteria, starting.after_rollbacks(session.trace), error)


async def _aend(session: Session, criteria: Criteria, value: Any, error: BaseException | None) -> Trace | None:
    await aend_and_judge(session, criteria, value, error, None)
    return _report(session, criteria, await starting.aafter_rollbacks(session.trace), error)


def _report(session: Session, criteria: Criteria, trace: Trace, error: BaseException | None) -> Trace | None:
    record.let_go(session, criteria)
    if isinstance(error, GeneratorExit):
        return None
    record.report_if_failed(trace)
    if session.halted and not isinstance(error, KeyboardInterrupt):
        return trace
    return None
