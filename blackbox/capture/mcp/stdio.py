"""MCP servers on standard input. A re-run starts one only when it has something to send it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from blackbox.capture.clients import records_all_clients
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
        import anyio

        await self._started.wait()
        if self.process is None:
            raise anyio.EndOfStream
        return await self.process.stdout.receive(*args)

    # Version 1 of `mcp` ends a server through these.

    async def aclose(self) -> None:
        if self.process:
            await self.process.stdin.aclose()
        else:
            self._started.set()

    async def wait(self) -> None:
        if self.process:
            await self.process.wait()

    async def __aenter__(self) -> _LazyProcess:
        return self

    async def __aexit__(self, *details: Any) -> None:
        if self.process:
            await self.process.aclose()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.process, name)


async def create_process(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    scope = instrumented()

    async def start() -> Any:
        # With a workspace, it has to be led to the copy.
        with within(session_of(scope).trusted_scope()) if scope and private_copy(scope) else reaching_out():
            return await original(*args, **kwargs)

    if scope and session_of(scope).rerun:
        return _LazyProcess(start)
    return await start()


async def create_process_in_version_1(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    if records_all_clients():
        return await create_process(original, *args, **kwargs)
    return await original(*args, **kwargs)


async def if_started(original: Original, process: Any, *args: Any, **kwargs: Any) -> None:
    if isinstance(process, _LazyProcess):
        process = process.process
    if process:
        await original(process, *args, **kwargs)
