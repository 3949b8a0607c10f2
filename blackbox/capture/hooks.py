"""Running a hook so that no fault of its own reaches the agent.

A hook is called as `hook(original, *args, **kwargs)` in place of somebody else's function. Libraries change, and then a
hook may no longer fit: it gets a keyword that it does not know, or reads an attribute that is gone. That is a *misfit*.
The call then goes to the original untouched, the user is warned once, and the run is marked incomplete. A re-run cannot
let such a call through if it may write, and holds it.

The hard part is to tell a misfit from an error that the agent is meant to get. The traceback decides: an error is the
agent's if it came up through the original, or through a function that is marked with `raises_for_agent`.
One more kind is the agent's: a bad argument to the standard library, over which the hook trips before the original can.
"""

from __future__ import annotations

import contextlib
import inspect
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, NamedTuple, NoReturn, TypeVar

from blackbox.engine.rules import Mode
from blackbox.engine.scope import Caller, Scope, active
from blackbox.engine.session import session_of
from blackbox.engine.wording import AFTER_MISFIT
from blackbox.trace.errors import BlackboxError, say
from blackbox.trace.reasons import UnseenKind
from blackbox.trace.text import brief

Hook = Callable[..., Any]
F = TypeVar("F", bound=Callable[..., Any])

# These come from the world, or from Blackbox on purpose. A change in a library causes none of them.
_NEVER_A_MISFIT = (OSError, subprocess.SubprocessError, BlackboxError, RecursionError, MemoryError)
_NO_RESULT: Any = object()
_raising_for_agent: set[CodeType] = set()
_warned: set[str] = set()


class HookSite(NamedTuple):
    name: str
    # Whether a call that passes here may change the world.
    may_write: bool = False


def raises_for_agent(function: F) -> F:
    """Mark a function whose errors are the agent's to get, even when a hook has called it."""
    _raising_for_agent.add(function.__code__)
    return function


@raises_for_agent
def raise_for_agent(error: BaseException) -> NoReturn:
    raise error


class Original:
    """The function that a hook stands in for. It remembers its call, so that no misfit makes that call twice."""

    __slots__ = ("function", "result", "was_called")

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.was_called = False
        self.result = _NO_RESULT

    @raises_for_agent
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self.was_called = True
        self.result = result = self.function(*args, **kwargs)
        return result


class _AsyncOriginal(Original):
    __slots__ = ()

    @raises_for_agent
    async def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self.was_called = True
        self.result = result = await self.function(*args, **kwargs)
        return result


def run_hook(site: HookSite, hook: Hook, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call the hook in place of the function. If the hook does not fit, give what the function gives."""
    original = Original(function)
    try:
        return hook(original, *args, **kwargs)
    except Exception as error:
        if _is_for_agent(error):
            raise
        failure = error
    if not original.was_called and _may_be_bad_argument(site, failure) and accepts(hook, (original, *args), kwargs):
        return _ask_original(site, failure, original, args, kwargs)
    _recover(site, failure, original, args, kwargs)
    return original.result if original.was_called else function(*args, **kwargs)


async def run_async_hook(
    site: HookSite, hook: Hook, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    original = _AsyncOriginal(function)
    try:
        return await hook(original, *args, **kwargs)
    except Exception as error:
        if _is_for_agent(error):
            raise
        _recover(site, error, original, args, kwargs)
    return original.result if original.was_called else await function(*args, **kwargs)


@contextlib.contextmanager
def catching_misfit(site: HookSite, scope: Scope | None) -> Iterator[None]:
    """Guard work that a hook does later, such as taking down a stream while the agent reads it."""
    try:
        yield
    except Exception as error:
        if _is_for_agent(error):
            raise
        if scope:
            _report(site, error, scope)


def accepts(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool | None:
    """Say whether the function takes these arguments, or return None if it does not tell."""
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    except ValueError:
        return None
    return True


def _is_for_agent(error: Exception) -> bool:
    if isinstance(error, _NEVER_A_MISFIT):
        return True
    return any(frame.f_code in _raising_for_agent for frame, _ in traceback.walk_tb(error.__traceback__))


def _may_be_bad_argument(site: HookSite, error: Exception) -> bool:
    return isinstance(error, TypeError | ValueError) and site.name.partition(".")[0] in sys.stdlib_module_names


def _ask_original(
    site: HookSite, error: Exception, original: Original, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Let the original judge arguments that the hook could not read. Only if it takes them is the hook at fault."""
    scope = active()
    if scope is None:
        return original(*args, **kwargs)
    session = session_of(scope)
    if site.may_write and session.rules.mode is not Mode.RECORD:
        # Here it cannot be asked, since it might write. The recording tells what it said then.
        if UnseenKind.HOOK not in (session.recording or session.trace).unseen:
            raise_for_agent(error)
        _recover(site, error, original, args, kwargs)
    result = original(*args, **kwargs)
    _report(site, error, scope)
    return result


def _recover(
    site: HookSite, error: Exception, original: Original, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    if not original.was_called and accepts(original.function, args, kwargs) is False:
        return  # the mistake is the caller's, and the original will say so in its own words
    scope = active()
    if scope:
        _report(site, error, scope)
    if original.was_called and original.result is _NO_RESULT:  # the hook failed over the original's own error
        raise_for_agent(error.__context__ or error)
    if scope and site.may_write and not original.was_called:
        session_of(scope).hold_uncaptured(Caller(scope, sync=True), site.name)


def _report(site: HookSite, error: Exception, scope: Scope) -> None:
    session = session_of(scope)
    cause = session.redactor.redact(f"{type(error).__name__}: {brief(str(error), 200)}")
    message = f"the hook on {site.name} does not fit ({cause}), so calls went by unrecorded"
    session.unseen(UnseenKind.HOOK, message)
    if site.name not in _warned:
        _warned.add(site.name)
        say(f"warning: {message}, and the run is incomplete. {AFTER_MISFIT}")
