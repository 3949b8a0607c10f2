"""What the HTTP layer cannot see: an SDK's pause before a retry, and the moment its call returns."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from blackbox.capture import shortcut
from blackbox.capture.patching import around
from blackbox.engine.scope import Caller, Turn, active
from blackbox.engine.session import session_of
from blackbox.engine.waiting import Waits, block, suspend

MODULES = ("openai._base_client", "anthropic._base_client", "groq._base_client")


def latest(caller: Caller) -> Turn | None:
    """This thread's or task's last HTTP call, which is the one that its SDK would retry."""
    turn: Turn | None = session_of(caller.scope).memo.get(("latest", caller.actor))
    return turn


def set_latest(turn: Turn | None, caller: Caller) -> None:
    session_of(caller.scope).memo["latest", caller.actor] = turn


def _pause(original: Any, *args: Any, **kwargs: Any) -> Any:
    scope = active()
    if scope and session_of(scope).rerun:
        turn = latest(Caller(scope, sync=True))
        if session_of(scope).halted or (not scope.online and not (turn and turn.action == "execute" and turn.online)):
            return 0.0
    return original(*args, **kwargs)


def _returning(sync: bool) -> Waits[None]:
    """Threads race to parse their responses, so the order in which they return is not the order of the steps' ends."""
    scope = active()
    if scope and not scope.in_request:
        caller = Caller(scope, sync=sync)
        if turn := session_of(scope).memo.pop(("latest", caller.actor), None):
            yield from session_of(scope).returned(caller, turn)


def _request(original: Any, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    block(_returning(sync=True))
    return result


def install(module: ModuleType) -> None:
    around(module.BaseClient, "_calculate_retry_timeout", _pause)
    around(module.SyncAPIClient, "request", _request)
    if hasattr(module, "openapi_dumps"):
        around(module, "openapi_dumps", shortcut.dumps)
    original = module.AsyncAPIClient.request

    @functools.wraps(original)
    async def request(*args: Any, **kwargs: Any) -> Any:
        result = await original(*args, **kwargs)
        await suspend(_returning(sync=False))
        return result

    module.AsyncAPIClient.request = request
