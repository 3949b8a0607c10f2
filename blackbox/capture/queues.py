"""Following a run through queues. A worker may be older than the run, or serve several, so a scope goes with each item.

Putting an item in starts a lane. Whoever takes the item out continues in that lane, if it is a worker with nothing else
to do. Otherwise the item is only a message, and its lane ends unused.
"""

from __future__ import annotations

import asyncio
import threading
import weakref
from collections import deque
from typing import Any

from blackbox.capture.hooks import Original
from blackbox.engine.scope import Scope, active, current
from blackbox.engine.session import session_of

# By queue and by the id of an item in it, the scopes that were sent with that item.
_in_transit: weakref.WeakKeyDictionary[Any, dict[int, deque[Scope]]] = weakref.WeakKeyDictionary()


def put(original: Original, queue: Any, item: Any, *args: Any, **kwargs: Any) -> Any:
    scope = active()
    if scope and not scope.in_request and item is not None:
        _in_transit.setdefault(queue, {}).setdefault(id(item), deque()).append(scope.spawn("queued"))
    return original(queue, item, *args, **kwargs)


def get(original: Original, queue: Any, *args: Any, **kwargs: Any) -> Any:
    item = original(queue, *args, **kwargs)
    sent = _take_scope(queue, item)
    own = current.get()
    if own and own.queue is queue and own.path == own.lane:  # it has finished an earlier item of this queue
        session_of(own).lane_ended(own.lane)
        if sent:
            _work_in(sent, queue, foreign=own.foreign or sent.session is not own.session)
        elif own.foreign:
            current.set(None)
    elif sent and _is_idle(own):
        _work_in(sent, queue, foreign=True)
    elif sent and own and _is_fresh_worker(own, sent):
        _work_in(sent, queue, foreign=False)
    elif sent:
        session_of(sent).lane_ended(sent.lane)
    return item


def _take_scope(queue: Any, item: Any) -> Scope | None:
    if not _in_transit:
        return None
    by_item = _in_transit.get(queue, {})
    scopes = by_item.get(id(item))
    if not scopes:
        return None
    scope = scopes.popleft()
    if not scopes:
        by_item.pop(id(item), None)
    return scope


def _is_idle(scope: Scope | None) -> bool:
    """Say whether the calling thread or task is part of no run, and is not the program's main line either."""
    if scope is not None:
        return session_of(scope).closed or session_of(scope).is_auxiliary
    return threading.current_thread() is not threading.main_thread() or asyncio._get_running_loop() is not None


def _is_fresh_worker(own: Scope, sent: Scope) -> bool:
    """Say whether this is a lane of the sender's run that has done nothing but wait for work."""
    return bool(own.lane) and not own.used and own.session is sent.session and own.turn is sent.turn


def _work_in(scope: Scope, queue: Any, *, foreign: bool) -> None:
    scope.queue = queue
    scope.foreign = foreign
    current.set(scope)
