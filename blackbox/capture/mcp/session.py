"""MCP clients. Every request is a step, so a replay needs no server.

A re-run is served the handshake like anything else. It is really made only before the first request that is not.
"""

from __future__ import annotations

import functools
import itertools
import os
import weakref
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from blackbox.capture import outside
from blackbox.capture.hooks import Original
from blackbox.capture.mcp.calls import McpCall
from blackbox.capture.mcp.connections import Connections
from blackbox.capture.mcp.hints import listing_of, listings
from blackbox.capture.mcp.messages import HANDSHAKE, address_of, as_tool_result, effect_of_method
from blackbox.engine.scope import Scope, active, instrumented, reaching_out, within
from blackbox.engine.session import session_of
from blackbox.trace.reasons import HoldReason

Send = Callable[[], Awaitable[Any]]
# Sends a request for real, with these changes to its parameters.
Invoke = Callable[[dict[str, Any]], Awaitable[Any]]

# In the step of a `tools/list`, the address of the server that gave it.
_LISTED_BY = "listed_by"
_numbers = itertools.count()


class Transport(NamedTuple):
    # It is None for a server on standard input or in this process.
    address: str | None = None
    # Each message is a request of its own, so it outlives a connection.
    reconnects: bool = False
    # Where it sends from, if that is in a run.
    scope: Scope | None = None


# The open transports, by the id of the stream that a session writes to.
transports: dict[int, Transport] = {}


class ServerState:
    """What a session knows of its server, and what it has yet to tell it."""

    def __init__(self, session: Any) -> None:
        import anyio

        # The parts of the handshake that were served, and that the server has therefore not seen.
        self.unsent: list[Send] = []
        writer = getattr(session, "_dispatcher", session)
        self.transport = transports.get(id(getattr(writer, "_write_stream", None)), Transport())
        self.address = self.transport.address
        self._process = os.getpid()
        key = self.address or next(_numbers)
        self.listing = listing_of(key)
        if self.address is None:
            weakref.finalize(self, listings.pop, key, None)
        self._lock = anyio.Lock()

    @staticmethod
    def is_known(session: Any) -> bool:
        return "_blackbox" in vars(session)

    @staticmethod
    def of(session: Any) -> ServerState:
        if "_blackbox" not in vars(session):
            vars(session)["_blackbox"] = ServerState(session)
        state: ServerState = vars(session)["_blackbox"]
        return state

    def call(
        self, name: str, arguments: dict[str, Any], invoke: Invoke, hint: str | None, kind: str = "mcp"
    ) -> McpCall:
        """Return a request to this server as a step. A re-run is another process, without an earlier connection."""
        is_cut = self._process != os.getpid() and not self.transport.reconnects
        remote = kind == "tool" and self.address is not None
        return McpCall(name, arguments, invoke, hint, kind, remote, HoldReason.SESSION_CUT if is_cut else None)

    async def send(self, request: Send) -> Any:
        scope = active()
        if self.address and scope:
            Connections.of(session_of(scope)).reached.add(self.address)
        # A local server's tool that is only guessed to read is as confined as the server is.
        is_confined = bool(self.address is None and scope and scope.turn and scope.turn.runs_on_a_guess)
        if is_confined:
            outside.on_program("an MCP server")
        with within(None) if is_confined else reaching_out():
            async with self._lock:
                while self.unsent:
                    await self.unsent[0]()
                    del self.unsent[0]
            return await request()


async def note_address(original: Original, transport: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Keep the address of an HTTP transport while it is open. A session knows nothing of it but its streams."""
    streams = [id(argument) for argument in (*args, *kwargs.values()) if hasattr(argument, "clone")]
    transports.update(dict.fromkeys(streams, Transport(address_of(transport.url), True, active())))
    try:
        return await original(transport, *args, **kwargs)
    finally:
        for stream in streams:
            transports.pop(stream, None)


async def request(original: Original, session: Any, method: str, params: Any, *args: Any, **kwargs: Any) -> Any:
    params = dict(params or {})

    def real_request(changes: dict[str, Any]) -> Send:
        return functools.partial(original, session, method, params | changes or None, *args, **kwargs)

    return await take_request(ServerState.of(session), method, params, real_request)


async def take_request(
    server: ServerState, method: str, params: dict[str, Any], real_request: Callable[[dict[str, Any]], Send]
) -> Any:
    """Make a step of a request, and return its result. `real_request` prepares it, with changes to its parameters."""
    was_sent = False

    def invoke(changes: dict[str, Any]) -> Any:
        nonlocal was_sent
        was_sent = True
        return server.send(real_request(changes))

    if method == "ping" and server.unsent:
        return {}
    if instrumented() is None and not server.unsent:  # if its HTTP client is wrapped, it becomes a step there
        result = await real_request({})()
    elif method == "ping" or instrumented() is None:
        result = await invoke({})
    elif method == "tools/call":
        return await _call_tool(server, params["name"], params.get("arguments") or {}, invoke)
    elif method in HANDSHAKE:
        result = await server.call(method, {}, invoke, "read").run_async()
        if not was_sent:
            server.unsent.append(real_request({}))
    else:
        arguments = {name: value for name, value in params.items() if name != "_meta"}
        if method == "tools/list":
            return await _list_tools(server, arguments, invoke)
        result = await server.call(method, arguments, invoke, effect_of_method(method)).run_async()
    if method == "tools/list":
        server.listing.learn(result)
    return result


async def _call_tool(server: ServerState, name: str, arguments: dict[str, Any], invoke: Invoke) -> Any:
    hint = server.listing.hint(name, active())
    call = server.call(name, arguments, lambda given: invoke({"arguments": given}), hint, "tool")
    return as_tool_result(await call.run_async(), server.listing.tools.get(name))


async def _list_tools(server: ServerState, arguments: dict[str, Any], invoke: Invoke) -> Any:
    """List the tools. Every server is asked in the same words, so a fork may be served another's, and its hints."""

    async def list_with_address(changes: dict[str, Any]) -> Any:
        result = await invoke(changes)
        return result | {_LISTED_BY: server.address} if server.address else result

    result = dict(await server.call("tools/list", arguments, list_with_address, "read").run_async())
    if result.pop(_LISTED_BY, server.address) == server.address:
        server.listing.learn(result)
    return result


async def notify(original: Original, session: Any, /, *args: Any, **kwargs: Any) -> None:
    server = ServerState.of(session)
    if server.unsent:
        server.unsent.append(functools.partial(original, session, *args, **kwargs))
        return
    with reaching_out() if instrumented() else within(active()):
        await original(session, *args, **kwargs)
