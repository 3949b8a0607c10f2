"""MCP servers on standard input. A re-run starts one only when it has something to send it."""

from __future__ import annotations

from typing import Any

from blackbox.capture.patching import around, require
from blackbox.engine.scope import instrumented, within
from blackbox.engine.session import session_of
from blackbox.workspace.observer import private_copy


class _Later:
    def __init__(self, start: Any) -> None:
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


async def _create(original: Any, *args: Any, **kwargs: Any) -> Any:
    scope = instrumented()

    async def start() -> Any:
        # With a workspace, it has to be led to the copy.
        with within(session_of(scope).trusted_scope() if scope and private_copy(scope) else None):
            return await original(*args, **kwargs)

    return _Later(start) if scope and session_of(scope).rerun else await start()


async def _if_started(original: Any, process: Any) -> None:
    if real := process.process if isinstance(process, _Later) else process:
        await original(real)


def install(module: Any) -> None:
    require(module, "_create_platform_compatible_process", "_stop_server_process", "_drain_stdout")
    around(module, "_create_platform_compatible_process", _create)
    around(module, "_stop_server_process", _if_started)
    around(module, "_drain_stdout", _if_started)
