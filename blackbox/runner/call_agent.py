"""Calling an agent inside its session, whatever kind of function it is, and judging what came of it."""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from blackbox.capture import access
from blackbox.engine.coroutines import complete, to_thread
from blackbox.engine.scope import Halt, Refused, Scope, trio_task, within
from blackbox.engine.session import Session
from blackbox.engine.waiting import block, suspend
from blackbox.runner.criteria import Criteria, NoVerdict, on_intent
from blackbox.runner.target import Target
from blackbox.runner.web_calls import adrained, call_service, drained
from blackbox.trace import values
from blackbox.trace.errors import say
from blackbox.trace.events import Note
from blackbox.trace.reasons import NoteKind
from blackbox.trace.user_code import count_as_users

T = TypeVar("T")


def call_agent(session: Session, target: Target, check_scope: Scope | None = None) -> BaseException | None:
    """Run the agent to its end and return what it raised. The check runs in the scope `check_scope`."""
    try:
        value = _call(session, target)
        if _is_async(value):
            on_trio = bool(session.recording and (session.recording.header("origin") or {}).get("trio"))
            return complete(_carry_on(session, value, target.criteria, check_scope), on_trio=on_trio)
        block(session.drain())
    except BaseException as error:
        if not session.closed:
            end_and_judge(session, target.criteria, None, error, check_scope)
        return error
    end_and_judge(session, target.criteria, value, None, check_scope)
    return None


async def acall_agent(session: Session, target: Target, check_scope: Scope | None = None) -> BaseException | None:
    try:
        if inspect.iscoroutinefunction(target.agent) or inspect.isasyncgenfunction(target.agent):
            value = _call(session, target)
        else:
            value = await to_thread(_call, session, target)
    except BaseException as error:
        await aend_and_judge(session, target.criteria, None, error, check_scope)
        return error
    return await _carry_on(session, value, target.criteria, check_scope)


def _call(session: Session, target: Target) -> Any:
    count_as_users(getattr(target.agent, "__module__", None) or "builtins")
    with within(session.root):
        if target.service:
            return call_service(session, target)
        value = target.agent(*target.args, **target.kwargs)
        return list(value) if inspect.isgenerator(value) else drained(value, session)


def _is_async(value: Any) -> bool:
    return inspect.isawaitable(value) or inspect.isasyncgen(value)


async def _carry_on(
    session: Session, value: Any, criteria: Criteria, check_scope: Scope | None
) -> BaseException | None:
    async def whole() -> Any:
        if inspect.isasyncgen(value):
            return [item async for item in value]
        return await adrained(await value, session) if inspect.isawaitable(value) else value

    result, error = await outcome_of(session, whole)
    try:
        await suspend(session.drain())
    finally:
        await aend_and_judge(session, criteria, result, error, check_scope)
    return error


async def outcome_of(session: Session, start: Callable[[], Awaitable[Any]]) -> tuple[Any, BaseException | None]:
    async def outcome() -> tuple[Any, BaseException | None]:
        try:
            with within(session.root):
                return await start(), None
        except BaseException as error:
            return None, error

    if not session.may_halt or trio_task():
        return await outcome()
    # In a task of its own, which can be cancelled without the caller if it hangs after a halt.
    with within(None):
        task = asyncio.ensure_future(outcome())
    session.stop.wakers.add(functools.partial(task.get_loop().call_soon_threadsafe, task.cancel))
    try:
        return await task
    except asyncio.CancelledError as error:  # before it had begun
        return None, error


def end_and_judge(
    session: Session, criteria: Criteria, value: Any, error: BaseException | None, check_scope: Scope | None
) -> None:
    """End the run with what the agent returned or raised, and decide whether it passed."""
    with _Judgement(session, criteria, value, error, check_scope) as verdict:
        if verdict.check:
            with within(check_scope):
                answer = verdict.check(session.trace)
            verdict.passed = bool(complete(_awaited(answer, check_scope)) if inspect.isawaitable(answer) else answer)


async def aend_and_judge(
    session: Session, criteria: Criteria, value: Any, error: BaseException | None, check_scope: Scope | None
) -> None:
    with _Judgement(session, criteria, value, error, check_scope) as verdict:
        if verdict.check:
            with within(check_scope):
                answer = verdict.check(session.trace)
                verdict.passed = bool(await answer if inspect.isawaitable(answer) else answer)


async def _awaited(answer: Awaitable[T], scope: Scope | None) -> T:
    with within(scope):
        return await answer


class _Judgement:
    """Ends the run on entry and seals it on exit. In between, the check may be asked."""

    def __init__(
        self, session: Session, criteria: Criteria, value: Any, error: BaseException | None, check_scope: Scope | None
    ) -> None:
        self._session = session
        self._check_scope = check_scope
        if session.rerun:
            access.report_refused_at_end(session.root)
        for rewrite in session.rules.rewrites if error is None else ():
            value = rewrite.output(value, session.trace.steps)
        session.finish(value, error)
        ended = session.trace.status in ("done", "error")
        self.check = criteria.check if ended else None
        if session.trace.trial and session.trace.status == "held" and criteria.check:
            self.check = on_intent(criteria.check)
        self.passed = criteria.verdict_without_check(session.trace) if ended and not self.check else None
        if session.trace.ended_by_guardian and session.trace.status == "stopped":
            self.passed = False

    def __enter__(self) -> _Judgement:
        return self

    def __exit__(self, cls: object, error: BaseException | None, traceback: object) -> bool:
        trace = self._session.trace
        if self.check and self._check_scope:
            try:
                access.report_refused(self._check_scope)
            except (Refused, Halt) as refusal:  # what it said rests on something that did not happen
                error, self.passed = NoVerdict(str(refusal)), None
        # A check that trips over the missing output of a run that raised has its answer; so has a failed assert.
        if isinstance(error, AssertionError) or (
            error and trace.status == "error" and not isinstance(error, NoVerdict)
        ):
            self.passed = False
        elif isinstance(error, Exception | Halt):
            trace.check_error = error
            message = self._session.redactor.redact(values.describe(error))
            self._session.log.emit(
                Note(text=f"There is no verdict, because the check raised {message}", kind=NoteKind.CHECK_RAISED.value)
            )
            if not trace.trial:
                say(f"warning: the check of run {trace.id} raised {message}")
        self._session.conclude(self.passed)
        return isinstance(error, Exception | Halt)
