"""Runs a coroutine to its end from synchronous code."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import importlib
import inspect
import os
import sys
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from blackbox.engine.scope import trio_task, within

T = TypeVar("T")


class _KeptLoop:
    """A thread's event loop, kept between runs: an async client's connections belong to the loop that made them."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        weakref.finalize(self, _close_loop, self.runner.get_loop(), self.process)


def _close_loop(loop: asyncio.AbstractEventLoop, process: int) -> None:
    if process == os.getpid():  # in a forked child, closing would take the parent's sockets out of their selector
        with contextlib.suppress(RuntimeError):
            loop.close()


_local = threading.local()


def complete(coroutine: Coroutine[Any, Any, T], *, on_trio: bool = False) -> T:
    """Run a coroutine from synchronous code, even from code that is itself inside a running loop."""
    context = contextvars.copy_context()
    with within(None):
        if asyncio._get_running_loop() or trio_task():
            on_trio = on_trio or trio_task() is not None
            return on_thread(lambda: context.run(lambda: complete(coroutine, on_trio=on_trio)))
        if on_trio:
            result: T = importlib.import_module("trio").run(lambda: coroutine)
            return result
        if getattr(getattr(_local, "loop", None), "process", None) != os.getpid():
            _local.loop = _KeptLoop()
        runner: asyncio.Runner = _local.loop.runner
        try:
            return runner.run(coroutine, context=contextvars.copy_context())
        finally:
            if leftovers := asyncio.all_tasks(runner.get_loop()):
                runner.run(_cancel(leftovers))


def result_of_call(value: Any) -> Any:
    """Return what a function returned, or run it to its end first if the function was async."""
    if inspect.iscoroutine(value):
        return complete(value)
    return value


async def _cancel(tasks: set[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def to_thread(function: Callable[..., T], *args: Any) -> T:
    """Call the function on a worker thread of asyncio or of trio, whichever is running."""
    if trio_task():
        result: T = await sys.modules["trio"].to_thread.run_sync(function, *args, abandon_on_cancel=True)
        return result
    return await asyncio.to_thread(function, *args)


def on_thread(function: Callable[[], T]) -> T:
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()
