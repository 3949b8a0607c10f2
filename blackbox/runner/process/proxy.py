"""A model provider on loopback that stands between a program in any language and the real one."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from blackbox.capture.http import sdks
from blackbox.capture.http.errands import http_module
from blackbox.capture.instrument import wrap
from blackbox.config import loopback
from blackbox.engine.scope import Caller, Halt, Refused, Turn, within
from blackbox.engine.session import Session
from blackbox.trace import values
from blackbox.trace.content import digest, dumps

PROVIDERS = {"OPENAI_BASE_URL": "https://api.openai.com/v1", "ANTHROPIC_BASE_URL": "https://api.anthropic.com"}
_OWN_HEADERS = {"host", "connection", "keep-alive", "content-length", "transfer-encoding", "accept-encoding", "expect"}


class Proxy(loopback.Server):
    block_on_close = False

    def __init__(self, session: Session, environment: Mapping[str, str]) -> None:
        super().__init__(_ProxyHandler)
        self.session = session
        self.port = self.server_address[1]
        # Other users of this machine can reach the port, but cannot guess the path.
        self.upstream = {f"/{os.urandom(8).hex()}": environment.get(name) or url for name, url in PROVIDERS.items()}
        local = ("127.0.0.1", "localhost", "::1")
        self.clients = {
            path: wrap(http_module().Client(timeout=None, trust_env=urlsplit(url).hostname not in local))
            for path, url in self.upstream.items()
        }
        self.halt: Callable[[], None] = lambda: None
        # By request, the last turn that it made, for an SDK's retry to join.
        self.turns: dict[bytes, Turn] = {}
        self._thread: threading.Thread | None = None

    def environment(self) -> dict[str, str]:
        return {
            name: f"http://127.0.0.1:{self.port}{path}" for name, path in zip(PROVIDERS, self.upstream, strict=True)
        }

    def start(self) -> None:
        self._thread = threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True)
        self._thread.start()

    def close(self) -> None:
        if self._thread:
            self.shutdown()
        self.server_close()


class _ProxyHandler(loopback.Handler):
    server: Proxy

    def do_POST(self) -> None:
        proxy, prefix = self.server, self.path[:17]
        if prefix not in proxy.upstream:
            self.send_error(404)
            return
        client, body = proxy.clients[prefix], self._body()
        headers = [
            (name, value.encode("latin-1")) for name, value in self.headers.items() if name.lower() not in _OWN_HEADERS
        ]
        url = proxy.upstream[prefix].rstrip("/") + self.path[17:]
        request, key = (
            client.build_request(self.command, url, headers=headers, content=body),
            digest(url.encode() + body),
        )
        lane = proxy.session.root.spawn("request")
        caller, self._answered = Caller(lane, sync=True), False
        sdks.set_latest_turn(proxy.turns.pop(key, None), caller)
        try:
            with within(lane), contextlib.closing(client.send(request, stream=True)) as response:
                if response.status_code >= 400 and (turn := sdks.latest_turn(caller)):
                    response.read()
                    proxy.turns[key] = turn
                self._relay(response)
        except (Halt, Refused):
            proxy.halt()
            self.close_connection = True
        except Exception as error:
            self.close_connection = True
            if not self._answered:
                proxy.turns.update({key: turn} if (turn := sdks.latest_turn(caller)) else {})
                self._refuse(f"Blackbox's proxy could not reach the provider: {values.describe(error)}")
        finally:
            proxy.session.lane_ended(lane.lane)

    do_GET = do_PUT = do_PATCH = do_DELETE = do_POST

    def _body(self) -> bytes:
        if "chunked" not in self.headers.get("transfer-encoding", "").lower():
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = bytearray()
        while size := int(self.rfile.readline().partition(b";")[0], 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return bytes(body)

    def _relay(self, response: Any) -> None:
        self._answered = True
        self.send_response_only(response.status_code)
        for name, value in response.headers.multi_items():
            if name.lower() not in (*_OWN_HEADERS, "content-encoding"):
                self.send_header(name, value.encode().decode("latin-1"))
        if response.status_code in (204, 304):
            response.read()
            self.end_headers()
            return
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for chunk in filter(None, response.iter_bytes()):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def _refuse(self, message: str) -> None:
        data = dumps({"error": {"type": "api_error", "message": self.server.session.redactor.redact(message)}})
        self.send_response_only(502)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
