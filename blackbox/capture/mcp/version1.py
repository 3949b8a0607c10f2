"""Version 1 of the `mcp` package, whose sessions send typed requests. They become the same steps as version 2's."""

from __future__ import annotations

from typing import Any

from blackbox.capture.hooks import Original
from blackbox.capture.mcp import connections, session
from blackbox.capture.mcp.session import Send, ServerState
from blackbox.engine.scope import active, is_reaching_out, reaching_out, within
from blackbox.engine.session import session_of

# The requests that are under way as steps, by their id and method, each with whether it may reach outside.
_under_way: dict[tuple[Any, str], bool] = {}


async def _is_taken_here(client: Any) -> bool:
    """Say whether a session's requests become steps here, and not where its transport sends them over HTTP."""
    if not hasattr(client, "call_tool"):  # a server's session
        return False
    if not ServerState.is_known(client):
        import anyio.lowlevel

        for _ in range(2):  # its transport's task has been started, and has yet to run
            await anyio.lowlevel.checkpoint()
    server, scope = ServerState.of(client), active()
    if scope is None:
        return True
    is_sent_in_run = server.transport.scope is not None and server.transport.scope.session is scope.session
    return session_of(scope).sees_all_clients and not is_sent_in_run


async def send_request(
    original: Original, client: Any, request: Any, result_type: Any, *args: Any, **kwargs: Any
) -> Any:
    if not await _is_taken_here(client):
        return await connections.note_asker(original, client, request, result_type, *args, **kwargs)
    sent = request.model_dump(by_alias=True, mode="json", exclude_none=True)
    method, params = sent["method"], sent.get("params") or {}
    live: list[tuple[dict[str, Any], Any]] = []

    def real_request(changes: dict[str, Any]) -> Send:
        async def send() -> dict[str, Any]:
            is_changed = any(params.get(name, {}) != value for name, value in changes.items())
            asked = type(request).model_validate(sent | {"params": params | changes}) if is_changed else request
            key = (client._request_id, method)
            _under_way[key] = is_reaching_out()
            try:
                result = await original(client, asked, result_type, *args, **kwargs)
            finally:
                _under_way.pop(key, None)
            live.append((result.model_dump(by_alias=True, mode="json", exclude_unset=True), result))
            return live[-1][0]

        return send

    answer = await session.take_request(ServerState.of(client), method, params, real_request)
    if live and live[-1][0] == answer:
        return live[-1][1]
    return result_type.model_validate({name: value for name, value in answer.items() if name != "resultType"})


async def send_notification(original: Original, client: Any, /, *args: Any, **kwargs: Any) -> None:
    if await _is_taken_here(client):
        await session.notify(original, client, *args, **kwargs)
    else:
        await original(client, *args, **kwargs)


async def handle_request(original: Original, server: Any, message: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    """Run a server in this very process as the request's step does, and not as more of the agent."""
    may_reach_out = _under_way.get((message.request_id, request.method))
    if may_reach_out is None:
        return await original(server, message, request, *args, **kwargs)
    with reaching_out() if may_reach_out else within(None):
        return await original(server, message, request, *args, **kwargs)
