"""Who may ask what. The server can run the user's code, and any web page can send a request to loopback."""

from __future__ import annotations

import ipaddress
import secrets
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from blackbox_cli.web.page import policy

_MAX_BODY = 64 << 20
_HEADERS = {"x-content-type-options": "nosniff", "referrer-policy": "no-referrer", "cache-control": "no-store"}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass
class Gate:
    app: ASGIApp
    token: str
    # Bound to loopback, where reading needs no token. Elsewhere the token also does the work of the check on Host.
    local: bool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                added = _HEADERS | {"content-security-policy": policy(served=True)}
                message["headers"] = [*message["headers"], *((k.encode(), v.encode()) for k, v in added.items())]
            await send(message)

        refusal = self._refusal(Request(scope)) if scope["type"] == "http" else None
        answer = JSONResponse({"detail": refusal[1]}, refusal[0]) if refusal else self.app
        await answer(scope, receive, with_headers)

    def _refusal(self, request: Request) -> tuple[int, str] | None:
        headers = request.headers
        host = headers.get("host", "").lower()
        name, _, port = host.rpartition(":")
        if self.local and not is_loopback(name if port.isdigit() else host):
            return 403, "This server answers only to localhost. Open the address that `blackbox ui` printed."
        if headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
            return 403, "Requests from other sites are refused."
        given = headers.get("authorization", "").removeprefix("Bearer ") or request.query_params.get("token", "")
        needed = not self.local or request.method not in ("GET", "HEAD")
        if needed and not secrets.compare_digest(given.encode(errors="replace"), self.token.encode()):
            return (
                401,
                "This needs the token. Open the address that `blackbox ui` printed, or send it as a Bearer token.",
            )
        size = headers.get("content-length", "0")
        if len(size) > 18 or (size.isdigit() and int(size) > _MAX_BODY and request.scope["path"] != "/api/imports"):
            return 413, f"A request may hold at most {_MAX_BODY >> 20} MB."
        return None
