"""MCP servers on standard input. A re-run starts one only when it has something to send it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from blackbox.capture.hooks import Original
from blackbox.engine.scope import instrumented, reaching_out, within
from blackbox.engine.session import session_of
from blackbox.workspace.observer import private_copy


class _LazyProcess:
    """Stands in for a server's process and for its two streams, and starts the real one at the first message."""

    def __init__(self, start: Callable[[], Awaitable[Any]]) -> None:
        import anyio

        self.process: Any = None
        self.stdin = self.stdout = self
        self._start = start
        self._started = anyio.Event()

    async def send(self, data: bytes) -> None:
        if self.process is None:
            self.process = await self._start()
            self._started.set()
        await self.process.stdin.send(data)

    async def receive(self, *args: Any) -> Any:
        await self._started.wait()
        return await self.process.stdout.receive(*args)


async def create_process(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    scope = instrumented()

    async def start() -> Any:
        # With a workspace, it has to be led to the copy.
        with within(session_of(scope).trusted_scope()) if scope and private_copy(scope) else reaching_out():
            return await original(*args, **kwargs)

    if scope and session_of(scope).rerun:
        return _LazyProcess(start)
    return await start()


async def if_started(original: Original, process: Any, *args: Any, **kwargs: Any) -> None:
    if isinstance(process, _LazyProcess):
        process = process.process
    if process:
        await original(process, *args, **kwargs)
