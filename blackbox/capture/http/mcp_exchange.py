"""An MCP message over HTTP that no adapter has made a step of, whatever client sent it.

A request becomes the same kind of step as under the adapter: a `tools/call` is a step of that tool, and any other is
an `mcp` step. Its outcome has the whole response beside the result, so it is served as it came, under the new id.

A re-run is served the handshake too, so the server does not know the session. Before the first live request, the
handshake is really made, and from then on the new session's id takes the place of the recorded one.
"""

from __future__ import annotations

import inspect
from types import ModuleType
from typing import Any

from blackbox.capture.http.errands import Errands, rebuilt
from blackbox.capture.http.exchange import HttpExchange
from blackbox.capture.mcp import messages
from blackbox.capture.mcp.connections import Connections, ServedHandshake
from blackbox.capture.mcp.failures import adapt_given_outcome, failure_in
from blackbox.capture.mcp.hints import listing_of
from blackbox.capture.mcp.messages import SESSION_HEADER, Message, address_of
from blackbox.engine.call import Call
from blackbox.engine.coroutines import complete
from blackbox.engine.effects import effect_of
from blackbox.engine.process_wide import process_wide
from blackbox.engine.scope import Caller, Scope, within
from blackbox.engine.session import Session, session_of
from blackbox.engine.waiting import Waits
from blackbox.store.redaction import missing_secret
from blackbox.trace import values
from blackbox.trace.content import Blob, Request, dumps
from blackbox.trace.outcomes import tool_outcome
from blackbox.trace.reasons import HoldReason
from blackbox.trace.text import brief

_INTERNAL_ERROR = -32603


def exchange_for(http: ModuleType, scope: Scope, request: Any, *, sync: bool) -> McpExchange | None:
    """Return the exchange that makes a step of the request, if it is an MCP message."""
    session = session_of(scope)
    message = _message_in(session, request)
    if message is None:
        return None
    asker = Connections.of(session).asker_of(message) or scope
    return McpExchange(http, Caller(asker, sync=sync), request, message)


def upkeep(http: ModuleType, scope: Scope, request: Any) -> Any:
    """Return what becomes of a message that only keeps a session going: a request to send, or the response to give.

    Return None for any other request.
    """
    session = session_of(scope)
    message = _message_in(session, request)
    if message is None or not message.is_upkeep:
        return None
    connections = Connections.of(session)
    handshake = connections.handshake_of(request)
    if handshake and handshake.is_made:
        return rebuilt(http, request, headers={SESSION_HEADER: handshake.session_id})
    if handshake is None and (session.online or address_of(request.url) in connections.reached):
        return request
    if handshake and message.method == "notifications/initialized":
        handshake.requests.append(request)
    if message.method == "ping":
        return http.Response(200, json={"jsonrpc": "2.0", "id": message.body.get("id"), "result": {}})
    # To a GET, a 405 says that the server has no stream of its own.
    return http.Response({"POST": 202, "GET": 405, "DELETE": 200}[request.method])


def is_payment(scope: Scope, request: Any) -> bool:
    """Say whether this is an MCP payment. In a re-run the engine has to see that, even if its client is not wrapped."""
    settings = session_of(scope).project.settings
    return any(effect_of(tool, None, settings)[0] == "money" for tool in messages.tools_called_in(request))


def _message_in(session: Session, request: Any) -> Message | None:
    message = messages.message_in(request)
    if message and (request.url.host, request.url.path) in _recorded_as_http(session):
        return None
    return message


def _recorded_as_http(session: Session) -> set[tuple[str, str]]:
    """Return the servers whose messages are `http` steps in the recording, and so match only as such."""
    if "mcp as http" not in session.memo:
        steps = session.replayer.recording.steps if session.replayer else []
        sent = [step.request.params() for step in steps if step.kind == "http"]
        session.memo["mcp as http"] = {(one["host"], one["path"]) for one in sent if messages.is_mcp(one.get("body"))}
    servers: set[tuple[str, str]] = session.memo["mcp as http"]
    return servers


class McpExchange(HttpExchange):
    def __init__(self, http: ModuleType, caller: Caller, request: Any, message: Message) -> None:
        super().__init__(http, caller, request)
        self._message = message
        self._address = address_of(request.url)
        self._listing = listing_of(self._address)
        self._connections = Connections.of(self._session)

    def _describe(self) -> Call:
        session, tool = self._session, self._message.tool
        trees = {name: values.encode(value) for name, value in self._message.arguments.items()}
        request = Request(Blob.of(session.redactor.redact(trees)))
        if tool:
            hint = self._listing.hint(tool, self._caller.scope)
            effect, basis = effect_of(tool, None, session.project.settings, hint)
            call = Call("tool", tool, request, effect, basis, open_arguments=True, remote=True)
        else:
            method = self._message.method
            effect, _ = effect_of(method, None, session.project.settings, messages.effect_of_method(method))
            call = Call("mcp", method, request, effect, open_arguments=True)
        if session.rerun or session.resuming:
            sent = trees | {"its headers": list(self.request.headers.values())}
            call.missing_secrets = {name: secret for name, tree in sent.items() if (secret := missing_secret(tree))}
        return call

    def begin(self) -> Waits[None]:
        yield from super().begin()
        if self.turn.action == "simulate":
            self.turn.action, self.turn.outcome = "serve", self._ask_stub()
        if self.turn.action == "serve":
            adapt_given_outcome(self.turn, self._session.rules)
            self._take_in_served(self._outcome_to_serve())

    def _ask_stub(self) -> Blob:
        try:
            with within(self.turn.inner):
                result = self.turn.stub(**self._arguments())
                outcome = {"result": values.encode(complete(result) if inspect.iscoroutine(result) else result)}
        except Exception as error:
            outcome = tool_outcome({"error": values.describe(error)}, None)
        return Blob.of(self._session.redactor.redact(outcome))

    def _arguments(self) -> dict[str, Any]:
        override = self._session.live_override(self.turn)
        return self._message.arguments | {name: values.plain(tree) for name, tree in override.items()}

    def _learn_tools(self, result: Any) -> None:
        self._listing.learn(result)
        # A call of one will be caught here, even if the client is of a version that has no hooks.
        process_wide.declared_tools.update(self._listing.tools)

    # Executing

    def _prepare(self) -> Errands[Any]:
        request, message = self.request, self._message
        self._connections.reached.add(self._address)
        if self.turn.given_override:
            changes = {"arguments": self._arguments()} if message.tool else self._arguments()
            request = rebuilt(self._http, request, content=dumps(message.body | {"params": message.params | changes}))
        handshake = self._connections.handshake_of(request)
        if handshake is None or message.method == "initialize":
            return request
        if not handshake.is_made:
            yield from self._shake_hands(handshake)
        return rebuilt(self._http, request, headers={SESSION_HEADER: handshake.session_id})

    def _shake_hands(self, handshake: ServedHandshake) -> Errands[None]:
        """Make the handshake for real. Calls that come at once each make their own, so that none has to wait."""
        session_id = None
        for request in list(handshake.requests):
            response = yield rebuilt(self._http, request, headers={SESSION_HEADER: session_id})
            if response is None or not response.is_success:
                self.give_up(HoldReason.NO_HANDSHAKE)
            session_id = response.headers.get(SESSION_HEADER, session_id)
        handshake.is_made, handshake.session_id = True, session_id

    def _asks_for_stream(self) -> bool:
        return False

    def _has_ended(self, stream: str) -> bool:
        return messages.reply_in(stream, streamed=True) is not None

    def _read_outcome(self, outcome: dict[str, Any], *, partial: bool) -> dict[str, Any]:
        body = outcome.get("body")
        reply = messages.reply_in(body, streamed=self.streamed) if isinstance(body, str) else None
        if reply and "result" in reply:
            outcome["result"] = values.encode(reply["result"])
            if self._message.method == "tools/list":
                self._learn_tools(reply["result"])
        elif reply:
            problem = reply["error"]
            outcome["error"] = brief(problem.get("message", problem) if isinstance(problem, dict) else problem, 300)
        elif outcome.get("status", 0) >= 400:
            outcome["error"] = f"HTTP {outcome['status']}: {brief(body, 300)}"
        if self._message.method == "initialize":  # this session is real, even if a served one had the same id
            self._connections.served.pop((self._address, outcome.get("headers", {}).get(SESSION_HEADER)), None)
        fields: dict[str, Any] = {"partial": True} if partial and reply is None else {}
        if "error" in outcome:
            fields |= {"status": "error", "error": outcome["error"]}
        elif reply and (failure := failure_in(reply.get("result"))):
            fields |= {"status": "error", "error": failure}
        return fields

    # Serving

    def _take_in_served(self, outcome: dict[str, Any]) -> None:
        method = self._message.method
        if "result" not in outcome:
            return
        if method == "initialize":
            session_id = outcome["headers"].get(SESSION_HEADER)
            self._connections.served[self._address, session_id] = ServedHandshake([self.request])
        elif method in messages.HANDSHAKE and (handshake := self._connections.handshake_of(self.request)):
            handshake.requests.append(self.request)
        elif method == "tools/list" and self._was_recorded_here():
            self._learn_tools(values.plain(outcome["result"]))

    def _was_recorded_here(self) -> bool:
        """Say whether the served step is this server's. Every server is asked for its tools in the same words."""
        recorded_url = self.turn.recorded.outcome.get("url") if self.turn.recorded else None
        address: str = self._session.redactor.redact(self._address)
        return address_of(recorded_url) == address

    def _outcome_to_serve(self) -> dict[str, Any]:
        outcome: dict[str, Any] = self.turn.outcome.value if self.turn.outcome else {}
        if outcome and "url" not in outcome:
            return self._written(outcome)
        if not isinstance(outcome.get("body"), str):
            return outcome
        body = messages.with_id(outcome["body"], self._message.body.get("id"), streamed=bool(outcome.get("stream")))
        return outcome | {"body": body}

    def _written(self, outcome: dict[str, Any]) -> dict[str, Any]:
        """Return a response for a result or an error that no server gave, in the form of the recorded one."""
        if "result" not in outcome:
            reply: dict[str, Any] = {"error": {"code": _INTERNAL_ERROR, "message": outcome["error"]}}
        elif tool := self._message.tool:
            is_from_sdk = messages.VERSION_HEADER in self.request.headers
            listed = self._listing.tools.get(tool, None if is_from_sdk else {})
            reply = {"result": messages.as_tool_result(values.plain(outcome["result"]), listed)}
        else:
            reply = {"result": values.plain(outcome["result"])}
        body = dumps({"jsonrpc": "2.0", "id": self._message.body.get("id")} | reply).decode()
        like = self.turn.recorded.outcome if self.turn.recorded else {}
        headers = {name: value for name, value in like.get("headers", {}).items() if name == SESSION_HEADER}
        if like.get("stream"):
            headers["content-type"] = "text/event-stream"
            return reply | {"status": 200, "headers": headers, "stream": True, "body": f"data: {body}\n\n"}
        return reply | {"status": 200, "headers": headers | {"content-type": "application/json"}, "body": body}
