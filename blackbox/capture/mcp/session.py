"""MCP clients. Every request is a step, so a replay needs no server.

A re-run is served the handshake like anything else. It is really made only before the first request that is not.
"""

from __future__ import annotations

import functools
from typing import Any

from blackbox.capture.frameworks.calls import acall, hint_in, hints
from blackbox.capture.patching import around, require
from blackbox.engine.scope import instrumented, within
from blackbox.trace.text import as_text

_HANDSHAKE = ("server/discover", "initialize", "logging/setLevel")


class _Line:
    """What a session still has to tell its server."""

    def __init__(self) -> None:
        import anyio

        self.owed: list[Any] = []
        self.listed: dict[str, dict[str, Any]] = {}
        self._lock = anyio.Lock()

    async def send(self, request: Any) -> Any:
        with within(None):
            async with self._lock:
                while self.owed:
                    await self.owed[0]()
                    del self.owed[0]
            return await request()


def _line(session: Any) -> _Line:
    line: _Line = vars(session).get("_blackbox") or vars(session).setdefault("_blackbox", _Line())
    return line


async def _request(original: Any, session: Any, method: str, params: Any, opts: Any, write: Any) -> Any:
    line, params, sent = _line(session), dict(params or {}), []

    def invoke(changed: dict[str, Any]) -> Any:
        sent.append(True)
        return line.send(functools.partial(original, session, method, params | changed or None, opts, write))

    if instrumented() is None or method == "ping":
        result = {} if line.owed and method == "ping" else await invoke({})
    elif method == "tools/call":
        tool = line.listed.get(params["name"], {})
        given = params.get("arguments") or {}
        result = await acall(
            params["name"], given, lambda now: invoke({"arguments": now}), None, hint_in(tool.get("annotations"))
        )
        result = _as_result(result, tool.get("outputSchema"))
    else:
        given = {} if method in _HANDSHAKE else {name: value for name, value in params.items() if name != "_meta"}
        result = await acall(method, given, invoke, None, "read", kind="mcp")
    if method in _HANDSHAKE and not sent:
        line.owed.append(functools.partial(original, session, method, params or None, opts, write))
    for tool in result.get("tools", ()) if method == "tools/list" else ():
        line.listed[tool["name"]] = tool
        hints.update({tool["name"]: hint} if (hint := hint_in(tool.get("annotations"))) else {})
    return result


def _as_result(result: Any, schema: Any) -> Any:
    """A fork or a stub may give the bare value."""
    if isinstance(result, dict) and (isinstance(result.get("content"), list) or "resultType" in result):
        return result
    found = {"content": [{"type": "text", "text": as_text(result)}], "resultType": "complete"}
    boxed = (schema or {}).get("properties", {})
    if boxed.keys() == {"result"}:
        return found | {
            "structuredContent": {"result": as_text(result) if boxed["result"].get("type") == "string" else result}
        }
    return found | ({"structuredContent": result} if schema else {})


async def _notify(original: Any, session: Any, data: dict[str, Any]) -> None:
    if owed := _line(session).owed:
        owed.append(functools.partial(original, session, data))
    else:
        with within(None):
            await original(session, data)


def install(module: Any) -> None:
    require(module, "ClientSession._run_middleware", "ClientSession._notify_raw")
    around(module.ClientSession, "_run_middleware", _request)
    around(module.ClientSession, "_notify_raw", _notify)
