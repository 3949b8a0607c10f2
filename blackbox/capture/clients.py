"""Whether the running code's requests are looked at, for the clients that `wrap` cannot be given."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from blackbox.engine.scope import active, instrumented
from blackbox.engine.session import session_of

_is_sending = ContextVar("blackbox is sending", default=False)


@contextlib.contextmanager
def sending() -> Iterator[None]:
    """Run a client whose request is a step already. It may be built on another, which is to make no second one."""
    token = _is_sending.set(True)
    try:
        yield
    finally:
        _is_sending.reset(token)


def records_all_clients() -> bool:
    """Say whether a request that the running code makes is a step, whichever client it goes through."""
    scope = instrumented()
    if scope is None or scope.in_request or _is_sending.get():
        return False
    is_guessed_read = scope.turn is not None and scope.turn.runs_on_a_guess and not scope.turn.follows
    return is_guessed_read or session_of(scope).sees_all_clients


def watches_all_clients() -> bool:
    """Say whether the running code's requests have to be looked at: to be steps, or because one may be a payment."""
    scope = active()
    if scope is None or scope.in_request or _is_sending.get():
        return False
    return records_all_clients() or session_of(scope).rules.holds_writes
