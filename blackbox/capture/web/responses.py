"""A service's response as the output of its run: its `status`, and its whole `body`, streamed or not."""

from __future__ import annotations

import contextlib
import json
import sys
import zlib
from collections.abc import Iterable
from typing import Any

from blackbox.capture.web.requests import MAX_BODY, hide
from blackbox.engine.endings import KnownEnding
from blackbox.store.redaction import Redactor
from blackbox.trace import values
from blackbox.trace.content import Blob
from blackbox.trace.events import Finished

_GZIP_OR_ZLIB = 47


class Reply:
    """Takes down a response while it goes out."""

    def __init__(self, redactor: Redactor) -> None:
        self.status: int | None = None
        self._redactor = redactor
        self._headers: dict[str, str] = {}
        self._body = bytearray()
        self._size = 0

    def start(self, status: int, headers: Iterable[tuple[Any, Any]]) -> None:
        self.status = status
        for pair in headers:
            name, value = (part.decode("latin-1") if isinstance(part, bytes) else str(part) for part in pair)
            if name.lower() == "set-cookie":  # the body or a step may hold it too
                hide(value.partition(";")[0].partition("=")[2].strip('"'), self._redactor)
            else:
                self._headers[name.lower()] = value

    def add(self, chunk: Any) -> None:
        if not isinstance(chunk, bytes | bytearray | memoryview):
            text = chunk if isinstance(chunk, str) else json.dumps(values.plain(values.encode(chunk))) + "\n"
            chunk = text.encode(errors="replace")
        self._size += len(chunk)
        if self._size <= MAX_BODY:
            self._body += chunk

    def output(self) -> dict[str, Any]:
        return {"status": self.status, "body": self._content()}

    def failure(self) -> KnownEnding | None:
        """Return the ending of a run whose app has made an error into a response, if it has."""
        if self.status is None or self.status < 500:
            return None
        error, output = f"HTTP {self.status}", Blob.of(self._redactor.redact(values.encode(self.output())))
        return KnownEnding(error, Finished(status="error", error=error, refs={"output": output}))

    def _content(self) -> Any:
        body, kind = bytes(self._body), self._headers.get("content-type", "")
        if self._headers.get("content-encoding") in ("gzip", "deflate"):
            with contextlib.suppress(zlib.error):
                body = zlib.decompressobj(_GZIP_OR_ZLIB).decompress(body, MAX_BODY)
        try:
            text = body.decode()
        except UnicodeDecodeError:
            text = None
        if text is None or self._size > MAX_BODY:
            return f"({self._size:,} bytes of {kind or 'data'})"
        if kind.startswith("text/event-stream"):
            return self._redactor.redact_stream(text)
        with contextlib.suppress(ValueError, RecursionError):
            if "json" in kind:
                return json.loads(text)
        return text


def _is_a(value: Any, module: str) -> bool:
    return module in sys.modules and isinstance(value, sys.modules[module].Response)


def is_asgi_response(value: Any) -> bool:
    return _is_a(value, "starlette.responses")


def is_wsgi_response(value: Any) -> bool:
    return _is_a(value, "werkzeug.wrappers")


def is_streamed(value: Any) -> bool:
    """Say whether a route has returned a response whose body has yet to be made."""
    if is_asgi_response(value):
        return hasattr(value, "body_iterator")
    return is_wsgi_response(value) and value.is_streamed and not value.direct_passthrough


def reply_of(response: Any, redactor: Redactor) -> Reply:
    """Begin to take down a response that a route has returned."""
    reply = Reply(redactor)
    reply.start(response.status_code, response.headers.items())
    return reply


def as_output(value: Any, redactor: Redactor) -> Any:
    """Return what a route has returned, with a framework's response read out as data."""
    if is_asgi_response(value) and hasattr(value, "body"):
        chunks = [value.body]
    elif is_wsgi_response(value) and value.is_sequence:
        chunks = value.response
    else:
        return value
    reply = reply_of(value, redactor)
    for chunk in chunks:
        reply.add(chunk)
    return reply.output()
