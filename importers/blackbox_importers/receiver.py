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
from blackbox.trace.text import replace_surrogates
from blackbox_importers.containers import langfuse, otlp
from blackbox_importers.files import protobuf, streams
from blackbox_importers.files.limits import BrokenInput, ExpandsTooFar
from blackbox_importers.intake import ImportedRun, TraceIntake
from blackbox_importers.spans import Log, Score, Span, objects
from blackbox_importers.verdicts import Verdicts

MAX_BODY = 64 << 20
_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_LOOPBACK = ("127.0.0.1", "localhost", "::1", "host.docker.internal")
# Where Langfuse's SDK sends them.
_SCORES_PATH = "/api/public/scores"
_REJECTED = {"traces": "rejectedSpans", "logs": "rejectedLogRecords"}
# By HTTP status, the code of the `google.rpc.Status` that OTLP answers an error with.
_RPC_CODES = {400: 3, 403: 7, 404: 5, 405: 12, 413: 8, 415: 3, 503: 14}
_MAX_DRAINED_MEGABYTES = 256


class _HttpError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Receiver(loopback.Server):
    def __init__(self, store: Store, port: int, arrived: Callable[[ImportedRun], None]) -> None:
        self._store = store
        self._arrived = arrived
        self._lock = threading.Lock()
        # BrokenInput settings or an unusable store should stop it here, and not at the first request.
        TraceIntake(store, Verdicts())
        store.require_writable(create=True)
        try:
            super().__init__(_OtlpHandler, port)
        except OSError as error:
            raise UsageError(f"Cannot listen on port {port}: {error.strerror}. Choose another with --port.") from None
        self.url = f"http://127.0.0.1:{self.server_address[1]}"

    def take(self, items: Sequence[Span | Log | Score]) -> tuple[int, str]:
        """Store the items and build their runs. Return how many were rejected, and why the last of those was."""
        rejected = 0
        why = ""
        with self._lock:
            intake = TraceIntake(self._store, Verdicts())
            for item in items:
                try:
                    if isinstance(item, Span) and not (item.trace and item.id):
                        raise BrokenInput("a span has no trace id or no span id")
                    intake.add(item, "otel")
                except BrokenInput as broken:
                    rejected += 1
                    why = broken.what
            intake.build()
            for run in intake.runs.values():
                with contextlib.suppress(OSError):  # nobody reads the output any more
                    self._arrived(run)
        return rejected, why


class _OtlpHandler(loopback.Handler):
    server: Receiver
    timeout = 120

    def do_POST(self) -> None:
        content_type = self.headers.get("content-type", "").partition(";")[0].strip().lower()
        try:
            answer = self._answer(content_type)
        except _HttpError as error:
            self._send(error.status, {"code": _RPC_CODES[error.status], "message": str(error)}, content_type)
            self._drain()
        else:
            self._send(200, answer, content_type)

    do_GET = do_HEAD = do_PUT = do_DELETE = do_PATCH = do_OPTIONS = do_POST

    def _send(self, status: int, answer: dict[str, Any], content_type: str) -> None:
        if content_type == _PROTOBUF:
            data = _to_protobuf(answer)
        else:
            content_type = _JSON
            data = dumps(answer)
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(data)))
        if status == 405:
            self.send_header("allow", "POST")
        elif status == 503:
            self.send_header("retry-after", "1")
        if status != 200:  # its body may not have been read
            self.send_header("connection", "close")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def _drain(self) -> None:
        """Discard the rest of the request. Closing with data unread would reset the connection before the client has
        seen the answer.
        """
        self.connection.settimeout(0.5)
        with contextlib.suppress(OSError):
            for _ in range(_MAX_DRAINED_MEGABYTES):
                if not self.rfile.read1(1 << 20):
                    break

    def _answer(self, content_type: str) -> dict[str, Any]:
        path = urlsplit(self.path).path.rstrip("/").removeprefix("/api/public/otel")
        signal = path.removeprefix("/v1/")
        if path not in ("/v1/traces", "/v1/logs", "/v1/metrics", _SCORES_PATH):
            raise _HttpError(404, "Send to /v1/traces or /v1/logs.")
        if self.command != "POST":
            raise _HttpError(405, "Use POST.")
        # A web page can reach loopback too, under a name of its own.
        if _without_port(self.headers.get("host", "localhost").lower()) not in _LOOPBACK:
            raise _HttpError(403, "This receiver answers only to 127.0.0.1 and localhost.")
        if content_type not in (_PROTOBUF, _JSON):
            raise _HttpError(415, f"The content type must be {_PROTOBUF} or {_JSON}.")
        try:
            body = self._read_body()
            if signal == "metrics":
                return {}
            if path == _SCORES_PATH:
                return self._take_scores(loads(body))
            rejected, why = self.server.take(list(_parse_request(body, content_type)))
        except ExpandsTooFar as error:
            raise _HttpError(413, f"The request cannot be read: {error}.") from None
        except (BrokenInput, ValueError, RecursionError) as error:
            raise _HttpError(400, f"The request cannot be read: {error}.") from None
        except BlackboxError as error:
            raise _HttpError(503, str(error)) from None
        if rejected:
            return {"partialSuccess": {_REJECTED[signal]: str(rejected), "errorMessage": why}}
        return {}

    def _take_scores(self, sent: Any) -> dict[str, Any]:
        if not isinstance(sent, list):
            sent = [sent]
        rows = [{"timestamp": time.time()} | row for row in objects(sent)]
        self.server.take(list(langfuse.scores(rows, "")))
        return {"id": rows[0].get("id", "") if rows else ""}

    def _read_body(self) -> bytes:
        if "chunked" in self.headers.get("transfer-encoding", "").lower():
            body = self._read_chunked()
        else:
            body = self._read_piece(int(self.headers.get("content-length", 0)), already_read=0)
        encoding = self.headers.get("content-encoding", "identity").lower()
        if encoding == "identity":
            return body
        if encoding not in ("gzip", "zstd"):
            raise _HttpError(415, "The content encoding must be gzip, zstd or none.")
        return b"".join(streams.decompress_stream(streams.ByteStream(iter([body])), MAX_BODY).chunks())

    def _read_chunked(self) -> bytes:
        body = bytearray()
        while size := int(self.rfile.readline(200).partition(b";")[0], 16):
            body += self._read_piece(size, already_read=len(body))
            self.rfile.readline(200)
        while self.rfile.readline(8000).strip():  # trailers
            pass
        return bytes(body)

    def _read_piece(self, size: int, already_read: int) -> bytes:
        if already_read + size > MAX_BODY:
            raise _HttpError(413, f"The request is larger than the limit of {MAX_BODY >> 20} MB.")
        if size < 0 or len(piece := self.rfile.read(size)) < size:
            raise BrokenInput("its body is cut short")
        return piece


def _without_port(host: str) -> str:
    if host.startswith("["):
        return host[1:].partition("]")[0]
    return host.partition(":")[0]


def _parse_request(body: bytes, content_type: str) -> Iterator[Span | Log]:
    documents = []
    if content_type == _PROTOBUF:
        documents = [record.value for record in protobuf.read_resources(streams.ByteStream(iter([body])))]
    elif body.strip():
        documents = [loads(body)]
    for document in documents:
        if not _is_request(document):
            raise BrokenInput("it is not an OTLP request")
        yield from otlp.read(document)


def _is_request(document: Any) -> bool:
    return isinstance(document, dict) and all(isinstance(document.get(key), list | None) for key in otlp.ROOTS)


def _to_protobuf(answer: dict[str, Any]) -> bytes:
    from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

    # The three kinds of partial success, and `google.rpc.Status`, each have a number in field 1 and text in field 2.
    def number_and_text(number: int | str, text: str) -> service.ExportTracePartialSuccess:
        return service.ExportTracePartialSuccess(rejected_spans=int(number), error_message=replace_surrogates(text))

    if partial := answer.get("partialSuccess"):
        response = service.ExportTraceServiceResponse(partial_success=number_and_text(*partial.values()))
        return bytes(response.SerializeToString())
    return bytes(number_and_text(answer.get("code", 0), answer.get("message", "")).SerializeToString())
