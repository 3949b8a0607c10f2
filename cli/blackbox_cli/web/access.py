"""Who may ask what. The server can run the user's code, and any web page can send a request to loopback."""

from __future__ import annotations

import hmac
import ipaddress
import secrets
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from blackbox_cli.web.page import content_security_policy

_MAX_BODY_MEGABYTES = 64
_MAX_LENGTH_DIGITS = 18
_HEADERS = {"x-content-type-options": "nosniff", "referrer-policy": "no-referrer", "cache-control": "no-store"}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def allow_reload(page: Response, token: str) -> None:
    """Give the browser a cookie with which it can load the page again once the token has left its address."""
    page.set_cookie(*_page_cookie(token), httponly=True)


def _page_cookie(token: str) -> tuple[str, str]:
    """Return the cookie's name and value.

    A browser sends a host's cookies to all of its ports. So each server has a name of its own, and the value is not the
    token: it opens only the empty page, whose script then sends the token that it has saved.
    """
    derived = hmac.new(token.encode(), b"page", "sha256").hexdigest()
    return f"blackbox-{derived[:8]}", derived[8:]


@dataclass
class AccessControl:
    """Middleware that refuses requests from other sites or without the token, and adds the security headers."""

    app: ASGIApp
    token: str
    # Bound to loopback. Elsewhere the token also does the work of the check on Host.
    local: bool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                added = _HEADERS | {"content-security-policy": content_security_policy(served=True)}
                encoded = [(name.encode(), value.encode()) for name, value in added.items()]
                message["headers"] = [*message["headers"], *encoded]
            await send(message)

        handler = self.app
        if scope["type"] == "http":
            handler = self._refusal_for(Request(scope)) or self.app
        await handler(scope, receive, send_with_headers)

    def _refusal_for(self, request: Request) -> JSONResponse | None:
        host = request.headers.get("host", "").lower()
        if self.local and not is_loopback(_without_port(host)):
            return _refusal(403, "This server answers only to localhost. Open the address that `blackbox ui` printed.")
        origin = request.headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return _refusal(403, "Requests from other sites are refused.")
        if not (self._has_token(request) or self._is_reload(request)):
            return _refusal(
                401, "This needs the token. Open the address that `blackbox ui` printed, or send it as a Bearer token."
            )
        if _is_too_large(request):
            return _refusal(413, f"A request may hold at most {_MAX_BODY_MEGABYTES} MB.")
        return None

    def _has_token(self, request: Request) -> bool:
        in_header = request.headers.get("authorization", "").removeprefix("Bearer ")
        given = in_header or request.query_params.get("token", "")
        return secrets.compare_digest(given.encode(errors="replace"), self.token.encode())

    def _is_reload(self, request: Request) -> bool:
        if (request.method, request.scope["path"]) != ("GET", "/"):
            return False
        name, value = _page_cookie(self.token)
        return secrets.compare_digest(request.cookies.get(name, "").encode(errors="replace"), value.encode())


def _refusal(status: int, message: str) -> JSONResponse:
    return JSONResponse({"detail": message}, status)


def _without_port(host: str) -> str:
    name, _, port = host.rpartition(":")
    return name if port.isdigit() else host


def _is_too_large(request: Request) -> bool:
    length = request.headers.get("content-length", "0")
    if len(length) > _MAX_LENGTH_DIGITS:
        return True
    if request.scope["path"] == "/api/imports":  # it streams its body to a file
        return False
    return length.isdigit() and int(length) > _MAX_BODY_MEGABYTES * 1024 * 1024
