"""A web site on loopback, whose pages are functions of the request."""

import contextlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Page:
    # Bytes, or JSON. A list of bytes is sent in chunks: an event among them is waited for, and None cuts the line.
    body: object = b""
    status: int = 200
    headers: list = field(default_factory=list)
    reason: str | None = None


@dataclass
class Heard:
    method: str
    path: str
    headers: object
    body: bytes


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def read_body(self):
        if self.headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def do_GET(self):
        heard = Heard(self.command, self.path, self.headers, self.read_body())
        self.server.heard.append(heard)
        page = self.server.answer(heard)
        page = page if isinstance(page, Page) else Page(page)
        self.send_response_only(page.status, page.reason)
        for name, value in page.headers:
            self.send_header(name, value)
        if isinstance(page.body, list):
            self.send_chunks(page.body)
            return
        body = page.body
        if not isinstance(body, bytes):
            body = json.dumps(body).encode()
            self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_POST = do_PUT = do_HEAD = do_GET

    def send_chunks(self, chunks):
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        with contextlib.suppress(OSError):
            for chunk in chunks:
                if chunk is None or (isinstance(chunk, threading.Event) and not chunk.wait(10)):
                    self.close_connection = True
                    return
                if isinstance(chunk, bytes):
                    self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")


class Site(ThreadingHTTPServer):
    block_on_close = False

    def __init__(self, answer=lambda heard: {}):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.heard, self.url = answer, [], f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def handle_error(self, *args):
        pass

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()

    @property
    def paths(self):
        return [heard.path for heard in self.heard]
