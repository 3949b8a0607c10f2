"""What the HTTP layer cannot see: an SDK's pause before a retry, and the moment its call returns."""

from __future__ import annotations

from typing import Any

from blackbox.capture.hooks import Original
from blackbox.engine.scope import Caller, Turn, active
from blackbox.engine.session import session_of
from blackbox.engine.waiting import Waits, block, suspend


def latest_turn(caller: Caller) -> Turn | None:
    """Return this thread's or task's last HTTP call, which is the one that its SDK would retry."""
    turn: Turn | None = session_of(caller.scope).memo.get(("latest", caller.actor))
    return turn


def set_latest_turn(turn: Turn | None, caller: Caller) -> None:
    session_of(caller.scope).memo["latest", caller.actor] = turn


def retry_pause(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    """Skip the pause in a re-run, unless the retry would really reach the provider."""
    scope = active()
    if scope and session_of(scope).rerun:
        turn = latest_turn(Caller(scope, sync=True))
        is_live = scope.online or (turn and turn.action == "execute" and turn.online)
        if session_of(scope).halted or not is_live:
            return 0.0
    return original(*args, **kwargs)


def request(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    block(_note_return(sync=True))
    return result


async def async_request(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    result = await original(*args, **kwargs)
    await suspend(_note_return(sync=False))
    return result


def _note_return(*, sync: bool) -> Waits[None]:
    """Keep the order in which calls return. Threads race to parse responses, so it is not that of the steps' ends."""
    scope = active()
    if scope and not scope.in_request:
        caller = Caller(scope, sync=sync)
        if turn := session_of(scope).memo.pop(("latest", caller.actor), None):
            yield from session_of(scope).returned(caller, turn)
