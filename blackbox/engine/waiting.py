"""Waiting, written once for threads and event loops.

Engine logic that may have to wait is a generator of `Signal`s. `block` drives it on a thread, `suspend` in a task of
asyncio or trio, and `drive` from the callbacks of an event loop.
"""

from __future__ import annotations

import _thread
import asyncio
import contextlib
import sys
from collections.abc import Callable, Generator
from typing import TypeVar, cast

from blackbox.engine.scope import trio_task, within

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
            signal = next(waits)
            await (_until_on_trio(signal) if trio_task() else _until(signal))
    except StopIteration as stop:
        return cast(T, stop.value)
    finally:
        waits.close()


def drive(waits: Waits[None], loop: asyncio.AbstractEventLoop, then: Callable[[], object]) -> None:
    """Do the waiting while the loop goes on, and call `then` after it: at once, if there is nothing to wait for."""
    signal = next(waits, None)
    if signal is None:
        then()
        return

    def go_on() -> None:
        if not timer.cancelled():
            timer.cancel()
            drive(waits, loop, then)

    with within(None):
        timer = loop.call_later(signal.seconds, go_on)
    signal.wake = lambda: loop.call_soon_threadsafe(go_on)
    if signal.is_set:
        loop.call_soon(go_on)


async def _until_on_trio(signal: Signal) -> None:
    trio = sys.modules["trio"]
    woken, token = trio.Event(), trio.lowlevel.current_trio_token()
    signal.wake = lambda: token.run_sync_soon(woken.set)
    if signal.is_set:
        woken.set()
    with within(None), trio.move_on_after(max(signal.seconds, 0.0)):
        await woken.wait()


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
