"""`wait` and `as_completed`. What has finished comes back from them in an order that depends on memory addresses."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Iterator
from typing import Any

from blackbox.capture.clock_random import Read, observed
from blackbox.capture.concurrency import lane_of
from blackbox.capture.hooks import Original
from blackbox.engine.scope import Caller, current
from blackbox.engine.session import session_of
from blackbox.engine.waiting import Waits, block, suspend


class _OrderedSet(set[Any]):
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


def _catch_up(*, sync: bool) -> Waits[None]:
    """Wait until everything that had finished at this point of the recording has finished now."""
    if scope := current.get():
        yield from session_of(scope).mark(Caller(scope, sync=sync), "looked")


def _split_as_recorded(read: Read, done: set[Any], pending: set[Any], return_when: Any) -> tuple[set[Any], set[Any]]:
    """Return the finished and the pending futures as the recording had them, if all of those have finished now."""
    real_lanes = [lane_of(future) for future in done]
    lanes = read("finished", real_lanes)
    finished = {lane_of(future): future for future in done | pending if future.done()}
    if lanes is real_lanes or not lanes or None in lanes or not finished.keys() >= set(lanes):
        return done, pending
    chosen = [finished[lane] for lane in lanes]
    if return_when != "FIRST_COMPLETED":
        chosen += done.difference(chosen)
    return _OrderedSet(chosen), (done | pending).difference(chosen)


@observed
def wait(read: Read, original: Original, fs: Any, timeout: Any = None, return_when: str = "ALL_COMPLETED") -> Any:
    result = original(fs, timeout, return_when)
    block(_catch_up(sync=True))
    return type(result)(*_split_as_recorded(read, result.done, result.not_done, return_when))


@observed
async def async_wait(read: Read, original: Original, fs: Any, **options: Any) -> Any:
    done, pending = await original(fs, **options)
    await suspend(_catch_up(sync=False))
    return _split_as_recorded(read, done, pending, options.get("return_when"))


@observed
def as_completed(read: Read, original: Original, fs: Iterable[Any], timeout: float | None = None) -> Iterator[Any]:
    futures = list(fs)
    by_lane = {lane_of(future): future for future in futures}
    yielded: set[Any] = set()
    for future in original(futures, timeout):
        # Those that came before this one in the recording go first.
        while future not in yielded:
            block(_catch_up(sync=True))
            recorded = by_lane.get(read("next finished", lane_of(future)) or "")
            chosen = recorded if recorded and recorded.done() and recorded not in yielded else future
            yielded.add(chosen)
            yield chosen


@observed
def async_as_completed(read: Read, original: Original, fs: Any, **options: Any) -> Any:
    """Start the coroutines in the order given. The original starts them in that of a set, which varies."""
    if asyncio._get_running_loop() is None or asyncio.isfuture(fs) or asyncio.iscoroutine(fs):
        return original(fs, **options)
    return original([asyncio.ensure_future(one) for one in dict.fromkeys(fs)], **options)
