"""Waiting, written once for threads and event loops.

Engine logic that may have to wait is a generator of `Signal`s. `block` drives it on a thread, `suspend` in a task.
"""

from __future__ import annotations

import _thread
import asyncio
import contextlib
from collections.abc import Callable, Generator
from typing import TypeVar, cast

from blackbox.engine.scope import within

T = TypeVar("T")


class Signal:
    """Something to wait for, for at most `seconds`. Built on a bare lock, since `threading`'s waits are observed."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.is_set = False
        self.wake: Callable[[], object] | None = None

    def set(self) -> None:
        if not self.is_set:
            self.is_set = True
            if self.wake:
                with contextlib.suppress(RuntimeError):  # its loop has closed, or it was woken twice
                    self.wake()


Waits = Generator[Signal, None, T]


def block(waits: Waits[T]) -> T:
    try:
        while True:
            signal = next(waits)
            lock = _thread.allocate_lock()
            lock.acquire()
            signal.wake = lock.release
            if not signal.is_set:
                lock.acquire(timeout=signal.seconds)
    except StopIteration as stop:
        return cast(T, stop.value)
    finally:
        waits.close()


async def suspend(waits: Waits[T]) -> T:
    try:
        while True:
            await _until(next(waits))
    except StopIteration as stop:
        return cast(T, stop.value)
    finally:
        waits.close()


async def _until(signal: Signal) -> None:
    loop = asyncio.get_running_loop()
    woken: asyncio.Future[None] = loop.create_future()

    def wake() -> None:
        if not woken.done():
            woken.set_result(None)

    signal.wake = lambda: loop.call_soon_threadsafe(wake)
    if signal.is_set:
        wake()
    with within(None):
        timer = loop.call_later(signal.seconds, wake)
    try:
        await woken
    finally:
        timer.cancel()
