"""A request to a web service, and how it is stored: without its credentials."""

from __future__ import annotations

import contextlib
import io
import json
import os
import re
import sys
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from blackbox.store import secrets
from blackbox.store.redaction import Redactor
from blackbox.trace import values

# A longer body is passed on to the app as it arrives, and is not kept.
MAX_BODY = 8 << 20
# With a header's name, it names the variable from which a re-run takes that header.
HEADER_VARIABLE = "BLACKBOX_HEADER_"
_CREDENTIAL = re.compile(r"auth|token|key|secret|signature|jwt|passw|assertion|credential|csrf|xsrf", re.IGNORECASE)
# A cookie such as `lang=de`. Any other may be what signs the user in.
_SETTING = re.compile(r"(?:lang\w*|locale|theme|currency|tz|timezone)=[\w/-]{0,20}", re.IGNORECASE)
_SCHEME = re.compile(r"[A-Za-z]+ +(?=\S)")
_FORM = "application/x-www-form-urlencoded"


@dataclass(frozen=True)
class WebRequest:
    """A request to a web service, as the functions that label its run get it."""

    method: str
    path: str
    # By name, in lower case.
    headers: dict[str, str]
    query_string: str = ""
    # None if it was too long to keep, or was still arriving when the app began.
    body: bytes | None = b""
    # What else the server said: the `scheme`, the `root` that the app is mounted at, the `client`'s address.
    server: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.query_string, keep_blank_values=True))

    @cached_property
    def cookies(self) -> dict[str, str]:
        pairs = (part.strip().partition("=") for part in self.headers.get("cookie", "").split(";"))
        return {name: value.strip('"') for name, _, value in pairs if name}

    @cached_property
    def json(self) -> Any:
        """Return the body as JSON or as a form's fields, or None if it is neither."""
        with contextlib.suppress(ValueError, RecursionError):
            if self._is_form:
                return dict(parse_qsl((self.body or b"").decode(), keep_blank_values=True))
            return json.loads(self.body or b"")
        return None

    @property
    def _is_form(self) -> bool:
        is_json = (self.body or b"").startswith((b"{", b"["))  # curl calls everything a form
        return self.headers.get("content-type", "").startswith(_FORM) and not is_json

    def field(self, name: str) -> Any:
        """Return the header, parameter, field of the body or cookie that has this name."""
        body = self.json if isinstance(self.json, dict) else {}
        found = (self.headers.get(name.lower()), self.query.get(name), body.get(name), self.cookies.get(name))
        return next((value for value in found if value is not None), None)


def label_from(request: WebRequest, name: str) -> Any:
    """Return a field as a label. One that may sign the user in is its placeholder, which is as steady."""
    value = request.field(name)
    if isinstance(value, str) and value and (is_credential(name) or value == request.cookies.get(name)):
        return secrets.placeholder(value, None)
    return value


def mentioned_by(request: WebRequest) -> list[Any]:
    """Return the values in a request that may be the key of its conversation."""
    own = [value.rpartition(" ")[2] for name, value in request.headers.items() if _may_name_someone(name)]
    return [*request.path.split("/"), *request.query.values(), *request.cookies.values(), *own, request.json]


def _may_name_someone(header: str) -> bool:
    return not header.startswith(("accept", "content-", "connection", "host", "user-agent", "sec-", "cache-", "cookie"))


# Storing


def to_stored(request: WebRequest, redactor: Redactor) -> dict[str, Any]:
    """Return the request as JSON. Its credentials are replaced here, and the redactor learns them for the whole run."""
    headers = {name: _without_credentials(name, value, redactor) for name, value in request.headers.items()}
    headers.pop("content-length", None)
    stored: dict[str, Any] = {"method": request.method, "path": request.path, "headers": headers}
    if request.query_string:
        stored["query"] = _hide_fields(request.query_string, redactor)
    if request.body is None:
        stored["body"] = {"$": "opaque", "class": "web:request's body that is streamed or over 8 MB", "value": "..."}
    elif request._is_form and request.body.isascii():
        stored["form"] = _hide_fields(request.body.decode(), redactor)
    elif request.json is not None and (style := _style_of(request)):
        stored |= {"json": values.encode(request.json), "style": style}
    elif request.body:
        redactor.redact(request.json)  # to learn what its fields give away
        stored["body"] = values.encode(request.body)
    return stored | {"server": request.server}


_STYLES: dict[str, dict[str, Any]] = {
    "compact": {"separators": (",", ":"), "ensure_ascii": False},
    "spaced": {"ensure_ascii": False},
    "compact ascii": {"separators": (",", ":")},
    "spaced ascii": {},
}


def _style_of(request: WebRequest) -> str | None:
    """Return how the body's JSON is written, if that gives the very same bytes back."""
    for style, options in _STYLES.items():
        if json.dumps(request.json, **options).encode(errors="replace") == request.body:
            return style
    return None


def is_credential(header: str) -> bool:
    return bool(_CREDENTIAL.search(header) or secrets.is_secret_name(header))


def _without_credentials(name: str, value: str, redactor: Redactor) -> str:
    if name == "cookie":
        parts = [part.strip() for part in value.split(";")]
        return "; ".join(part if _SETTING.fullmatch(part) else _hide_cookie(part, redactor) for part in parts)
    if not is_credential(name):
        return value
    return hide_in_header(name, value, redactor)


def hide_in_header(name: str, value: str, redactor: Redactor) -> str:
    """Return a header that is a credential as its placeholder, after any scheme such as `Bearer`."""
    scheme = _SCHEME.match(value) if name.endswith("authorization") else None
    start = scheme.end() if scheme else 0
    return value[:start] + hide(value[start:], redactor)


def _hide_cookie(cookie: str, redactor: Redactor) -> str:
    name, equals, value = cookie.partition("=")
    return name + equals + hide(value.strip('"'), redactor) if equals else hide(cookie, redactor)


def _hide_fields(encoded: str, redactor: Redactor) -> list[list[str]]:
    pairs = parse_qsl(encoded, keep_blank_values=True)
    return [[name, hide(value, redactor) if secrets.is_secret_name(name) else value] for name, value in pairs]


def hide(credential: str, redactor: Redactor) -> str:
    """Return a credential's placeholder. One that could be an ordinary word is hidden only here."""
    if not credential or secrets.PLACEHOLDER.fullmatch(credential):
        return credential
    if secrets.is_distinctive(credential):
        redactor.learn(credential)
    return redactor.known.get(credential) or secrets.placeholder(credential, None)


def from_stored(stored: dict[str, Any]) -> WebRequest:
    """Return the request again, with the headers that the user has given in the environment."""
    headers = dict(stored["headers"])
    for name in headers:
        headers[name] = os.environ.get(variable_for(name), headers[name])
    if "json" in stored:
        body = json.dumps(values.read(stored["json"]), **_STYLES[stored["style"]]).encode()
    elif "form" in stored:
        body = urlencode([(name, value) for name, value in stored["form"]]).encode()
    else:
        body = bytes(values.read(stored["body"])) if "body" in stored else b""
    headers.pop("transfer-encoding", None)
    if body:
        headers["content-length"] = str(len(body))
    query = urlencode([(name, value) for name, value in stored.get("query", ())], quote_via=quote)
    return WebRequest(stored["method"], stored["path"], headers, query, body, stored["server"])


def variable_for(header: str) -> str:
    return HEADER_VARIABLE + re.sub(r"\W", "_", header).upper()


# ASGI


def from_scope(scope: Any, body: bytes | None) -> WebRequest:
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope.get("headers", ()):
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        separator = "; " if name == "cookie" else ", "
        headers[name] = headers[name] + separator + value if name in headers else value
    server = {"scheme": scope.get("scheme", "http"), "root": scope.get("root_path", "")}
    server["client"] = (scope.get("client") or [None])[0]
    query = scope.get("query_string", b"").decode("latin-1")
    return WebRequest(scope["method"], scope["path"], headers, query, body, server | {"interface": "asgi"})


def to_scope(request: WebRequest) -> dict[str, Any]:
    client = request.server.get("client")
    return {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.3"},
        "http_version": "1.1",
        "method": request.method,
        "scheme": request.server.get("scheme", "http"),
        "path": request.path,
        "raw_path": quote(request.path).encode(),
        "root_path": request.server.get("root", ""),
        "query_string": request.query_string.encode("latin-1"),
        "headers": [(name.encode("latin-1"), value.encode("latin-1")) for name, value in request.headers.items()],
        "client": client and (client, 0),
        "server": ("localhost", 80),
    }


def is_worth_waiting_for(request: WebRequest) -> bool:
    """Say whether the body can be read before the app begins: it is short, and is no stream that waits for answers."""
    length = request.headers.get("content-length", "")
    if length.isdecimal():
        return len(length) < 12 and int(length) <= MAX_BODY
    kind = request.headers.get("content-type", "")
    return kind.startswith(("application/json", _FORM)) or not (kind or "transfer-encoding" in request.headers)


def with_body(request: WebRequest, body: bytes | None) -> WebRequest:
    return replace(request, body=body)


# WSGI


def from_environ(environ: dict[str, Any], body: bytes | None) -> WebRequest:
    headers = {}
    for key, value in environ.items():
        if key.startswith("HTTP_") or (key in ("CONTENT_TYPE", "CONTENT_LENGTH") and value):
            headers[key.removeprefix("HTTP_").replace("_", "-").lower()] = value
    path = environ.get("PATH_INFO", "").encode("latin-1").decode(errors="replace")
    server = {"scheme": environ.get("wsgi.url_scheme", "http"), "root": environ.get("SCRIPT_NAME", "")}
    server |= {"client": environ.get("REMOTE_ADDR"), "interface": "wsgi"}
    return WebRequest(environ["REQUEST_METHOD"], path, headers, environ.get("QUERY_STRING", ""), body, server)


def to_environ(request: WebRequest) -> dict[str, Any]:
    environ: dict[str, Any] = {
        "REQUEST_METHOD": request.method,
        "SCRIPT_NAME": request.server.get("root", ""),
        "PATH_INFO": request.path.encode().decode("latin-1"),
        "QUERY_STRING": request.query_string,
        "REMOTE_ADDR": request.server.get("client") or "",
        "SERVER_NAME": "localhost",
        "SERVER_PORT": "80",
        "SERVER_PROTOCOL": "HTTP/1.1",
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": request.server.get("scheme", "http"),
        "wsgi.input": io.BytesIO(request.body or b""),
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": False,
        "wsgi.multiprocess": False,
        "wsgi.run_once": True,
    }
    for name, value in request.headers.items():
        key = name.replace("-", "_").upper()
        environ[key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}"] = value
    return environ
