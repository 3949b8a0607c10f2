"""MCP clients. Every request is a step, so a replay needs no server.

A re-run is served the handshake like anything else. It is really made only before the first request that is not.
"""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable
from typing import Any

from blackbox.capture.frameworks.calls import FrameworkCall, effect_in_annotations, mcp_effects
from blackbox.capture.hooks import Original
from blackbox.engine.scope import instrumented, within
from blackbox.trace.text import as_text

_HANDSHAKE = ("server/discover", "initialize", "logging/setLevel")
Send = Callable[[], Awaitable[Any]]


class _ServerState:
    """What a session knows of its server, and what it has yet to tell it."""

    def __init__(self) -> None:
        import anyio

        # The parts of the handshake that were served, and that the server has therefore not seen.
        self.unsent: list[Send] = []
        self.tools: dict[str, dict[str, Any]] = {}
        self._lock = anyio.Lock()

    @staticmethod
    def of(session: Any) -> _ServerState:
        if "_blackbox" not in vars(session):
            vars(session)["_blackbox"] = _ServerState()
        state: _ServerState = vars(session)["_blackbox"]
        return state

    async def send(self, request: Send) -> Any:
        with within(None):
            async with self._lock:
                while self.unsent:
                    await self.unsent[0]()
                    del self.unsent[0]
            return await request()

    def learn_tools(self, listing: dict[str, Any]) -> None:
        for tool in listing.get("tools", ()):
            self.tools[tool["name"]] = tool
            if effect := effect_in_annotations(tool.get("annotations")):
                mcp_effects[tool["name"]] = effect


async def request(original: Original, session: Any, method: str, params: Any, *args: Any, **kwargs: Any) -> Any:
    server = _ServerState.of(session)
    params = dict(params or {})

    def real_request(changes: dict[str, Any]) -> Send:
        return functools.partial(original, session, method, params | changes or None, *args, **kwargs)

    def invoke(changes: dict[str, Any]) -> Any:
        return server.send(real_request(changes))

    if method == "ping" and server.unsent:
        return {}
    if method == "ping" or instrumented() is None:
        result = await invoke({})
    elif method == "tools/call":
        tool = server.tools.get(params["name"], {})
        hint = effect_in_annotations(tool.get("annotations"))
        arguments = params.get("arguments") or {}
        call = FrameworkCall(params["name"], arguments, lambda given: invoke({"arguments": given}), hint=hint)
        result = _as_tool_result(await call.run_async(), tool.get("outputSchema"))
    elif method in _HANDSHAKE:
        result = await FrameworkCall(method, {}, invoke, hint="read", kind="mcp").run_async()
        if not original.was_called:
            server.unsent.append(real_request({}))
    else:
        arguments = {name: value for name, value in params.items() if name != "_meta"}
        result = await FrameworkCall(method, arguments, invoke, hint="read", kind="mcp").run_async()
    if method == "tools/list":
        server.learn_tools(result)
    return result


async def notify(original: Original, session: Any, /, *args: Any, **kwargs: Any) -> None:
    server = _ServerState.of(session)
    if server.unsent:
        server.unsent.append(functools.partial(original, session, *args, **kwargs))
        return
    with within(None):
        await original(session, *args, **kwargs)


def _as_tool_result(result: Any, schema: Any) -> Any:
    """Put a bare value, as a fork or a stub may give, into the form of a tool's result."""
    if isinstance(result, dict) and (isinstance(result.get("content"), list) or "resultType" in result):
        return result
    whole: dict[str, Any] = {"content": [{"type": "text", "text": as_text(result)}], "resultType": "complete"}
    if not schema:
        return whole
    properties = schema.get("properties", {})
    if properties.keys() != {"result"}:
        return whole | {"structuredContent": result}
    if properties["result"].get("type") == "string":
        result = as_text(result)
    return whole | {"structuredContent": {"result": result}}
