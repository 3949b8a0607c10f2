"""`wait` and `as_completed`. What has finished comes back from them in an order that depends on memory addresses."""

from __future__ import annotations

import asyncio
import concurrent.futures
from collections.abc import Iterable, Iterator
from typing import Any

from blackbox.capture.clock_random import Hook, Read
from blackbox.capture.concurrency import lane_of
from blackbox.engine.scope import Caller, current
from blackbox.engine.session import session_of
from blackbox.engine.waiting import Waits, block, suspend


class _InOrder(set[Any]):
    """A set that goes through its members as the recorded one did."""

    def __init__(self, members: list[Any]) -> None:
        super().__init__(members)
        self._rank = {member: index for index, member in enumerate(members)}

    def __iter__(self) -> Iterator[Any]:
        return iter(sorted(super().__iter__(), key=lambda member: self._rank.get(member, len(self._rank))))

    def pop(self) -> Any:
        for member in self:
            self.remove(member)
            return member
        return super().pop()


def _caught_up(*, sync: bool) -> Waits[None]:
    """Until everything that had finished at this point of the recording has finished now."""
    if scope := current.get():
        yield from session_of(scope).mark(Caller(scope, sync=sync), "looked")


def _as_recorded(read: Read, done: set[Any], pending: set[Any], whole: bool) -> tuple[set[Any], set[Any]]:
    real = [lane_of(future) for future in done]
    lanes = read("finished", real)
    finished = {lane_of(future): future for future in done | pending if future.done()}
    if lanes is real or not lanes or None in lanes or not finished.keys() >= set(lanes):
        return done, pending
    chosen = [finished[lane] for lane in lanes]
    chosen += done.difference(chosen) if whole else ()
    return _InOrder(chosen), (done | pending).difference(chosen)


def _wait(read: Read, original: Any, fs: Any, timeout: float | None = None, return_when: str = "ALL_COMPLETED") -> Any:
    result = original(fs, timeout, return_when)
    block(_caught_up(sync=True))
    return type(result)(*_as_recorded(read, result.done, result.not_done, return_when != "FIRST_COMPLETED"))


async def _async_wait(read: Read, original: Any, fs: Any, **options: Any) -> Any:
    done, pending = await original(fs, **options)
    await suspend(_caught_up(sync=False))
    return _as_recorded(read, done, pending, options.get("return_when") != "FIRST_COMPLETED")


def _as_completed(read: Read, original: Any, fs: Iterable[Any], timeout: float | None = None) -> Iterator[Any]:
    futures = list(fs)
    by_lane = {lane_of(future): future for future in futures}
    early: set[Any] = set()
    for future in original(futures, timeout):
        while future not in early:
            block(_caught_up(sync=True))
            wanted = by_lane.get(read("next finished", lane_of(future)) or "")
            chosen = wanted if wanted and wanted.done() and wanted not in early else future
            early.add(chosen)
            yield chosen


def _async_as_completed(read: Read, original: Any, fs: Any, **options: Any) -> Any:
    """It starts coroutines in the order of a set. The order given is as good, and is the same each time."""
    if asyncio._get_running_loop() is None or asyncio.isfuture(fs) or asyncio.iscoroutine(fs):
        return original(fs, **options)
    return original([asyncio.ensure_future(one) for one in dict.fromkeys(fs)], **options)


def install() -> None:
    Hook(concurrent.futures, "wait", _wait)
    Hook(concurrent.futures, "as_completed", _as_completed)
    Hook(asyncio, "wait", _async_wait)
    Hook(asyncio, "as_completed", _async_as_completed)
