"""MCP as it goes over HTTP: telling its messages from other requests, and reading and writing its replies."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from blackbox.trace.content import dumps, parse_if_json
from blackbox.trace.providers import sse
from blackbox.trace.text import as_text

SESSION_HEADER = "mcp-session-id"
VERSION_HEADER = "mcp-protocol-version"
HANDSHAKE = ("server/discover", "initialize", "logging/setLevel")
# Other protocols use JSON-RPC too, so a message without MCP's headers has to have one of its methods.
_METHODS = ("tools/", "resources/", "prompts/", "notifications/", "completion/", "logging/", "server/discover")
_READS = ("list", "get", "read", "result", "complete", "subscribe", "unsubscribe", "listen")
_DATA_LINE = re.compile(r"(?:(?<![^\r\n])|(?<=\A\ufeff))data(?::[^\r\n]*)?(?P<end>\r\n|\r|\n|\Z)")


class Message(NamedTuple):
    """What a client sent. The GET that opens the server's stream and the DELETE that ends a session have no body."""

    body: dict[str, Any]

    @property
    def method(self) -> str:
        return str(self.body.get("method") or "")

    @property
    def params(self) -> dict[str, Any]:
        params = self.body.get("params")
        return params if isinstance(params, dict) else {}

    @property
    def tool(self) -> str | None:
        return str(self.params.get("name")) if self.method == "tools/call" else None

    @property
    def arguments(self) -> dict[str, Any]:
        """Return what a step is known by: nothing that differs between clients, or from one session to the next."""
        if self.tool:
            arguments = self.params.get("arguments") or {}
            return arguments if isinstance(arguments, dict) else {"input": arguments}
        if self.method in HANDSHAKE:
            return {}
        return {name: value for name, value in self.params.items() if name != "_meta"}

    @property
    def is_upkeep(self) -> bool:
        """Say whether it only keeps the session going. Such messages come by the clock, so they are no steps."""
        return self.method in ("", "ping") or self.method.startswith("notifications/")


def message_in(request: Any) -> Message | None:
    """Return the MCP message that an httpx request carries, if it carries exactly one. Its body has been read."""
    has_header = SESSION_HEADER in request.headers or VERSION_HEADER in request.headers
    if request.method != "POST":
        opens_stream = request.method == "GET" and "text/event-stream" in request.headers.get("accept", "")
        ends_session = request.method == "DELETE" and SESSION_HEADER in request.headers
        return Message({}) if has_header and (opens_stream or ends_session) else None
    body = _json_rpc_in(request)
    if isinstance(body, dict) and "jsonrpc" in body and (has_header or is_mcp(body)):
        return Message(body)
    return None


def is_mcp(body: Any) -> bool:
    """Say whether a JSON value can be told to be an MCP message by itself."""
    if not isinstance(body, dict) or "jsonrpc" not in body:
        return False
    method = Message(body).method
    return method.startswith(_METHODS) or method in ("initialize", "ping")


def tools_called_in(request: Any) -> list[str]:
    """Return the name of each tool that a request calls, alone or in a batch."""
    body = _json_rpc_in(request)
    messages = [Message(entry) for entry in (body if isinstance(body, list) else [body]) if is_mcp(entry)]
    return [message.tool for message in messages if message.tool]


def _json_rpc_in(request: Any) -> Any:
    if b'"jsonrpc"' not in request.content:
        return None
    return parse_if_json(request.content.decode(errors="replace"))


def effect_of_method(method: str) -> str:
    """Return the effect of a request other than `tools/call`. An extension's may do anything."""
    return "read" if method in HANDSHAKE or method.rpartition("/")[2] in _READS else "write"


def address_of(url: Any) -> str:
    """Return what a server is known by. Many redirect from one spelling of the path to the other."""
    place, mark, query = str(url).partition("?")
    return place.rstrip("/") + mark + query


def reply_in(body: str, *, streamed: bool) -> dict[str, Any] | None:
    """Return the result or the error in a response's body. A stream may have the server's own messages before it."""
    texts = [body]
    if streamed:  # a client drops an event that the stream ends in the middle of
        texts = [sse.data_of(event) for event in sse.split(body) if sse.is_whole(event)]
    return next(filter(None, map(_as_reply, texts)), None)


def with_id(body: str, request_id: Any, *, streamed: bool) -> str:
    """Return a recorded body as the reply to the request with this id."""
    if not streamed:
        reply = _as_reply(body)
        return dumps(reply | {"id": request_id}).decode() if reply and reply.get("id") != request_id else body
    events = sse.split(body)
    for index, event in enumerate(events):
        data = sse.data_of(event)
        if (changed := with_id(data, request_id, streamed=False)) != data:
            events[index] = _with_data(event, changed)
    return "".join(events)


def _with_data(event: str, data: str) -> str:
    """Return an event with one line of data where its last one was. Its other lines and its line ends stay."""
    lines = list(_DATA_LINE.finditer(event))
    if not lines:  # a bare line of JSON
        return event.replace(sse.data_of(event), data)
    last = lines[-1]
    before = _DATA_LINE.sub("", event[: last.start()])
    return f"{before}data: {data}{last['end']}{event[last.end() :]}"


def _as_reply(text: str) -> dict[str, Any] | None:
    message = parse_if_json(text)
    return message if isinstance(message, dict) and ("result" in message or "error" in message) else None


def as_tool_result(result: Any, listed: dict[str, Any] | None) -> Any:
    """Put a bare value, as a fork or a stub may give, into the form of a result of the tool that is `listed` so.

    An SDK that has not listed the tools does so after the call, and then insists on their schema. So for None, the
    value also gets the structure that Python's servers would give it.
    """
    if isinstance(result, dict) and (isinstance(result.get("content"), list) or "resultType" in result):
        return result
    whole: dict[str, Any] = {"content": [{"type": "text", "text": as_text(result)}], "resultType": "complete"}
    if listed is None:
        return whole | {"structuredContent": result if isinstance(result, dict) else {"result": result}}
    schema = listed.get("outputSchema")
    if not schema:
        return whole
    properties = schema.get("properties", {})
    if properties.keys() != {"result"}:
        return whole | {"structuredContent": result}
    if properties["result"].get("type") == "string":
        result = as_text(result)
    return whole | {"structuredContent": {"result": result}}
