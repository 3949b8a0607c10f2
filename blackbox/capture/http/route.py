"""What becomes of one HTTP request, whichever client makes it.

Each client's module describes its request as an httpx request, the *twin*, and takes it through a `Route`:

    route = Route(http, scope, twin, sync=True)
    block(route.begin())
    if route.is_answered:
        return in_the_clients_type(route.answer())
    with route.sending():
        response = send(errands.run(route.prepare(), send_an_errand))
    if route.exchange:
        take_down(response, route.exchange)

If `prepare` gives back the twin itself, nothing has changed, and the client's own request goes out untouched.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

from blackbox.capture import access, telemetry
from blackbox.capture.clients import records_all_clients, sending
from blackbox.capture.http import mcp_exchange, reading
from blackbox.capture.http.bedrock import BedrockExchange
from blackbox.capture.http.bodies import ServedBody, stream_class
from blackbox.capture.http.errands import Errands, http_module
from blackbox.capture.http.exchange import HttpExchange
from blackbox.capture.http.sign_in import SignIns
from blackbox.engine.scope import Caller, Scope, active, reaching_out, within
from blackbox.engine.session import session_of
from blackbox.engine.waiting import Waits
from blackbox.sandbox.addresses import names_of
from blackbox.trace.providers import addresses

Headers = Iterable[tuple[str | bytes, str | bytes]]
_DEFAULT_PORTS = {"http": 80, "https": 443}


class Route:
    def __init__(self, http: ModuleType, scope: Scope, request: Any, *, sync: bool) -> None:
        self.request = request
        # Its step. Telemetry, and what only keeps an MCP session going, have none.
        self.exchange: HttpExchange | None = None
        self._http = http
        self._scope = scope
        self._sync = sync
        # For a request that is no step: the request to send, or the response to give.
        self._in_place: Any = request

    def begin(self) -> Waits[None]:
        """Find out what the request gets, and start its step if it is one."""
        http, scope, request = self._http, self._scope, self.request
        if status := telemetry.status_in_rerun(request):
            if session_of(scope).rerun:
                self._in_place = http.Response(status, json={})
            return
        may_be_mcp = not reading.continues_conversation(session_of(scope), request)
        if may_be_mcp and (upkeep := mcp_exchange.upkeep(http, scope, request)):
            self._in_place = upkeep
        else:
            self.exchange = self._choose_exchange(may_be_mcp=may_be_mcp)
            yield from self.exchange.begin()

    def _choose_exchange(self, *, may_be_mcp: bool) -> HttpExchange:
        http, request, caller = self._http, self.request, Caller(self._scope, sync=self._sync)
        if request.method == "POST" and addresses.BEDROCK.search(request.url.path):
            return BedrockExchange(http, caller, request)
        if may_be_mcp and (of_mcp := mcp_exchange.exchange_for(http, self._scope, request, sync=self._sync)):
            return of_mcp
        return HttpExchange(http, caller, request)

    @property
    def is_answered(self) -> bool:
        """Say whether the request is not to be sent."""
        if self.exchange:
            return self.exchange.turn.action == "serve"
        return isinstance(self._in_place, self._http.Response)

    def answer(self) -> Any:
        """Return the httpx response to a request that is not sent, or raise its recorded failure."""
        if self.exchange is None:
            return self._in_place
        return self.exchange.served_response(stream_class(self._http, ServedBody)(self.exchange))

    @contextlib.contextmanager
    def sending(self) -> Iterator[None]:
        """Let the client do its work in the block. An error there ends the step."""
        if self.exchange is None:
            with reaching_out():
                yield
            return
        try:
            with within(self.exchange.turn.inner), sending():
                yield
        except BaseException as error:
            self.exchange.fail(error)
            raise

    def prepare(self) -> Errands[Any]:
        """Return the httpx request to send."""
        if self.exchange is None:
            return SignIns.of(session_of(self._scope)).with_fresh(self._http, self._in_place)
        return (yield from self.exchange.prepare())

    def receive(self, status: int, reason: str | None, headers: Headers, *, decoded: bool) -> HttpExchange | None:
        """Take in the head of a live response. Return the exchange that is to be fed its body, if there is one.

        `decoded` says that the client undoes the body's compression before the exchange sees it.
        """
        if self.exchange is None:
            return None
        kept = [pair for pair in _as_bytes(headers) if not (decoded and pair[0].lower() == b"content-encoding")]
        extensions = {"reason_phrase": (reason or "").encode(errors="replace")}
        stream = self._http.ByteStream(b"")
        self.exchange.receive(self._http.Response(status, headers=kept, stream=stream, extensions=extensions))
        return self.exchange


def twin_of(method: str, url: str, headers: Headers, body: bytes | str | None) -> Any:
    """Return another client's request as one of httpx's."""
    pairs = [pair for pair in _as_bytes(headers) if pair[0].lower() != b"transfer-encoding"]
    return http_module().Request(method, url, headers=pairs, content=body)


def _as_bytes(headers: Headers) -> list[tuple[bytes, bytes]]:
    def encode(text: object) -> bytes:
        return text if isinstance(text, bytes) else str(text).encode(errors="surrogateescape")

    return [(encode(name), encode(value)) for name, value in headers]


def route_for(twin: Any, *, sync: bool) -> Route | None:
    """Return the route of a request that `watches_all_clients` asks for, or None if it is to pass untouched."""
    scope = active()
    assert scope
    session, url = session_of(scope), twin.url
    names = names_of((url.host, url.port or _DEFAULT_PORTS.get(url.scheme, 0)))
    is_let_through = session.is_auxiliary and not session.rules.permissions.allow_hosts.isdisjoint(names)
    if (records_all_clients() and not is_let_through) or mcp_exchange.is_payment(scope, twin):
        return Route(http_module(), scope, twin, sync=sync)
    return None


def native_connections() -> contextlib.AbstractContextManager[None]:
    """Open the gate for a loop such as uvloop, whose connections Python does not see."""
    loop = asyncio._get_running_loop()
    if loop is None or isinstance(loop, asyncio.BaseEventLoop):
        return contextlib.nullcontext()
    return access.open_gate()
