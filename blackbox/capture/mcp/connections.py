"""What a run knows of its connections to MCP servers over HTTP."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from blackbox.capture.hooks import Original
from blackbox.capture.mcp.messages import SESSION_HEADER, Message, address_of
from blackbox.engine.scope import Scope, active
from blackbox.engine.session import Session, session_of


@dataclass
class ServedHandshake:
    """A handshake that came from the recording. The client has the recorded session's id, which is of no use now."""

    # Its requests, which the server has not seen.
    requests: list[Any]
    is_made: bool = False
    # The id that the server gave when it was really made.
    session_id: str | None = None


@dataclass
class Connections:
    # By the server's address and the session's id as the client has it.
    served: dict[tuple[str, str | None], ServedHandshake] = field(default_factory=dict)
    # The addresses of the servers that this run has really sent a request to.
    reached: set[str] = field(default_factory=set)
    # The code that waits for each request of an mcp 1 client, by the request's id, method and tool.
    askers: dict[tuple[Any, ...], Scope] = field(default_factory=dict)

    @staticmethod
    def of(session: Session) -> Connections:
        connections: Connections = session.memo.setdefault("mcp connections", Connections())
        return connections

    def handshake_of(self, request: Any) -> ServedHandshake | None:
        return self.served.get((address_of(request.url), request.headers.get(SESSION_HEADER)))

    def asker_of(self, message: Message) -> Scope | None:
        return self.askers.get((str(message.body.get("id")), message.method, message.tool))


async def note_asker(original: Original, client: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Keep the scope in which mcp 1 is asked. It sends from a task of its own, outside the step that is asking."""
    scope = active()
    request = getattr(args[0] if args else kwargs.get("request"), "root", None)
    if scope is None or request is None:
        return await original(client, *args, **kwargs)
    askers = Connections.of(session_of(scope)).askers
    key = (str(client._request_id), request.method, request.params.name if request.method == "tools/call" else None)
    askers[key] = scope
    try:
        return await original(client, *args, **kwargs)
    finally:
        askers.pop(key, None)
