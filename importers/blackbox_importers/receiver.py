"""An OTLP/HTTP receiver on loopback. It answers 200 only once what it was sent is in the store."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

from blackbox.config import loopback
from blackbox.store import Store
from blackbox.trace.content import dumps, loads
from blackbox.trace.errors import BlackboxError, UsageError
from blackbox_importers.containers import langfuse, otlp
from blackbox_importers.files import protobuf, streams
from blackbox_importers.files.limits import Broken
from blackbox_importers.intake import ImportedRun, Intake
from blackbox_importers.spans import Log, Score, Span, objects
from blackbox_importers.verdicts import Verdicts

MAX_BODY = 64 << 20
_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_LOOPBACK = ("127.0.0.1", "localhost", "::1", "host.docker.internal")
# Where Langfuse's SDK sends them.
_SCORES = "/api/public/scores"
_REJECTED = {"traces": "rejectedSpans", "logs": "rejectedLogRecords"}
_CODES = {400: 3, 403: 7, 404: 5, 405: 12, 413: 8, 415: 3, 503: 14}


class _Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Receiver(loopback.Server):
    def __init__(self, store: Store, port: int, arrived: Callable[[ImportedRun], None]) -> None:
        self._store = store
        self._arrived = arrived
        self._lock = threading.Lock()
        Intake(store, Verdicts())
        with store.open(write=True, create=True):
            pass
        try:
            super().__init__(_Handler, port)
        except OSError as error:
            raise UsageError(f"Cannot listen on port {port}: {error.strerror}. Choose another with --port.") from None
        self.url = f"http://127.0.0.1:{self.server_address[1]}"

    def take(self, items: Sequence[Span | Log | Score]) -> tuple[int, str]:
        """How many were rejected, and why."""
        rejected, why = 0, ""
        with self._lock:
            intake = Intake(self._store, Verdicts())
            for item in items:
                try:
                    if isinstance(item, Span) and not (item.trace and item.id):
                        raise Broken("a span has no trace id or no span id")
                    intake.add(item, "otel")
                except Broken as broken:
                    rejected, why = rejected + 1, broken.what
            intake.build()
            for run in intake.runs.values():
                with contextlib.suppress(OSError):  # nobody reads the output any more
                    self._arrived(run)
        return rejected, why


class _Handler(loopback.Handler):
    server: Receiver
    timeout = 120

    def do_POST(self) -> None:
        kind = self.headers.get("content-type", "").partition(";")[0].strip().lower()
        try:
            status, answer = 200, self._take(kind)
        except _Refusal as refusal:
            status, answer = refusal.status, {"code": _CODES[refusal.status], "message": str(refusal)}
        data = _encoded(answer) if kind == _PROTOBUF else dumps(answer)
        self.send_response(status)
        self.send_header("content-type", _PROTOBUF if kind == _PROTOBUF else _JSON)
        self.send_header("content-length", str(len(data)))
        for name, value in {405: [("allow", "POST")], 503: [("retry-after", "1")]}.get(status, ()):
            self.send_header(name, value)
        if status != 200:  # its body may not have been read
            self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write(data * (self.command != "HEAD"))
        if status != 200:
            self._drain()

    do_GET = do_HEAD = do_PUT = do_DELETE = do_PATCH = do_OPTIONS = do_POST

    def _drain(self) -> None:
        """Closing with data unread would reset the connection before the client has seen the answer."""
        self.connection.settimeout(0.5)
        with contextlib.suppress(OSError):
            for _ in range(256):
                if not self.rfile.read1(1 << 20):
                    break

    def _take(self, kind: str) -> dict[str, Any]:
        path = urlsplit(self.path).path.rstrip("/").removeprefix("/api/public/otel")
        signal = path.removeprefix("/v1/")
        if path not in ("/v1/traces", "/v1/logs", "/v1/metrics", _SCORES):
            raise _Refusal(404, "Send to /v1/traces or /v1/logs.")
        if self.command != "POST":
            raise _Refusal(405, "Use POST.")
        host = self.headers.get("host", "localhost").lower()
        # A web page can reach loopback too, under a name of its own.
        if (host[1:].partition("]")[0] if host[:1] == "[" else host.partition(":")[0]) not in _LOOPBACK:
            raise _Refusal(403, "This receiver answers only to 127.0.0.1 and localhost.")
        if kind not in (_PROTOBUF, _JSON):
            raise _Refusal(415, f"The content type must be {_PROTOBUF} or {_JSON}.")
        try:
            body = self._body()
            if signal == "metrics":
                return {}
            if path == _SCORES:
                sent = loads(body)
                rows = [{"timestamp": time.time()} | row for row in objects(sent if isinstance(sent, list) else [sent])]
                self.server.take(list(langfuse.scores(rows, "")))
                return {"id": rows[0].get("id", "") if rows else ""}
            rejected, why = self.server.take(list(_items(body, kind)))
        except (Broken, ValueError, RecursionError) as error:
            raise _Refusal(
                413 if "limit of 64" in str(error) else 400, f"The request cannot be read: {error}."
            ) from None
        except BlackboxError as error:
            raise _Refusal(503, str(error)) from None
        return {"partialSuccess": {_REJECTED[signal]: str(rejected), "errorMessage": why}} if rejected else {}

    def _body(self) -> bytes:
        chunked = "chunked" in self.headers.get("transfer-encoding", "").lower()
        body = bytearray()
        while (
            size := int(self.rfile.readline(200).partition(b";")[0], 16)
            if chunked
            else int(self.headers.get("content-length", 0))
        ):
            if len(body) + size > MAX_BODY:
                raise _Refusal(413, f"The request is larger than the limit of {MAX_BODY >> 20} MB.")
            if size < 0 or len(piece := self.rfile.read(size)) < size:
                raise Broken("its body is cut short")
            body += piece
            if not chunked:
                break
            self.rfile.readline(200)
        while chunked and self.rfile.readline(8000).strip():  # trailers
            pass
        encoding = self.headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "zstd"):
            raise _Refusal(415, "The content encoding must be gzip, zstd or none.")
        stream = streams.Bytes(iter([bytes(body)]))
        return b"".join((stream if encoding == "identity" else streams.unpacked(stream, MAX_BODY)).chunks())


def _items(body: bytes, kind: str) -> Iterator[Span | Log]:
    if kind == _PROTOBUF:
        documents = [record.value for record in protobuf.resources(streams.Bytes(iter([body])))]
    else:
        documents = [loads(body) if body.strip() else {}]
    for document in documents:
        if not isinstance(document, dict) or not all(
            isinstance(document[key], list | None) for key in otlp.ROOTS & document.keys()
        ):
            raise Broken("it is not an OTLP request")
        yield from otlp.read(document)


def _encoded(answer: dict[str, Any]) -> bytes:
    from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

    # The three kinds of partial success, and `google.rpc.Status`, each have a number in field 1 and text in field 2.
    part = answer.get("partialSuccess")
    number, told = part.values() if part else (answer.get("code", 0), answer.get("message", ""))
    pair = service.ExportTracePartialSuccess(
        rejected_spans=int(number), error_message=told.encode(errors="replace").decode()
    )
    return bytes((service.ExportTraceServiceResponse(partial_success=pair) if part else pair).SerializeToString())
