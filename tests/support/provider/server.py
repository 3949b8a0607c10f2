"""The HTTP server, which finds a request's format by its path, has it checked, and sends what the script says."""

import contextlib
import gzip
import itertools
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from support.provider import chat, converse, embeddings, gemini, messages, ollama, responses
from support.provider.exchange import Refusal, Request, Say
from support.provider.scripts import weather_script

# By how the path ends. A group names the model, or marks a stream, where the URL does so.
FORMATS = {
    r"/completions": chat,
    r"/responses": responses,
    r"/embeddings": embeddings,
    r"/messages": messages,
    r"/(?P<model>[^/]+):(generateContent|(?P<stream>streamGenerateContent))": gemini,
    r"/model/(?P<model>[^/]+)/converse(?P<stream>-stream)?": converse,
    r"/api/chat": ollama,
}


def route(request):
    """Return the request's format, if it has one, and fill in its model and whether it wants a stream."""
    for ending, format in FORMATS.items():
        if found := re.search(f"{ending}$", request.path.partition("?")[0]):
            if "model" in found.groupdict():
                request.model, request.streamed = unquote(found["model"]), bool(found["stream"])
            else:
                request.model = str(request.body.get("model", ""))
                stream = request.body.get("stream")
                request.streamed = stream is True or (format is ollama and stream is None)
            return format
    return None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        provider = self.server.provider
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        body = json.loads(raw) if raw[:1] == b"{" else {}
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(body, next(provider.numbers), self.path, headers, issued=provider.issued)
        format = route(request)
        provider.requests.append(body)
        provider.sent.append((self.command, self.path, headers))
        provider.models.append(request.model)
        say = provider.decide(format, request)
        time.sleep(say.delay)
        if format is None:
            answer = {"number": request.number, "text": "heard"}
        elif say.status != 200:
            answer = format.error(say.text or "refused", say.status)
        else:
            answer = format.reply(say, request)
        with contextlib.suppress(OSError):
            self.answer(say, answer, format, request.number)

    do_GET = do_POST

    def answer(self, say, answer, format, number):
        streamed = isinstance(answer, list)
        headers = {
            "content-type": format.STREAM_TYPE if streamed else "application/json",
            "x-request-id": f"req_{number}",
        }
        events = as_bytes(answer)
        data = b"".join(events)
        if say.gzip:
            data, streamed, headers["content-encoding"] = gzip.compress(data), False, "gzip"
        headers |= {"transfer-encoding": "chunked"} if streamed else {"content-length": str(len(data))}
        self.send_response(say.status)
        for name, value in (headers | say.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if not streamed:
            self.wfile.write(data)
            return
        for index, event in enumerate(events):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(event), event))
            if index == 2 and say.cut:
                self.close_connection = True
                return
            if index == 2 and say.gate:
                say.gate.wait(10)
        if say.linger:
            say.linger.wait(10)
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *args):
        pass


def as_bytes(answer):
    """Return the chunks in which a format's answer is sent."""
    if not isinstance(answer, list):
        return [json.dumps(answer).encode()]
    return [event.encode() if isinstance(event, str) else event for event in answer]


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        with contextlib.suppress(ConnectionError):
            raise


class Provider:
    """A running provider, whose `script(body)` returns what the model says.

    It lists every request: its body in `requests`, its method, path and headers in `sent`, and its model in `models`.
    `refused` has the reason for each that broke a rule. A test that means to break one sets `strict` to false.
    """

    def __init__(self, script=weather_script):
        self.script = script
        self.strict = True
        self.requests = []
        self.sent = []
        self.models = []
        self.refused = []
        self.issued = {}
        self.numbers = itertools.count(1)
        self.server = Server(("127.0.0.1", 0), Handler)
        self.server.provider = self
        self.port = self.server.server_port
        self.root = f"http://127.0.0.1:{self.port}"
        self.url = f"{self.root}/v1"
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def says(self, *answers):
        """Give these answers in turn, and the last one from then on."""
        queue = [answer if isinstance(answer, Say) else Say(answer) for answer in answers]
        self.script = lambda body: queue.pop(0) if len(queue) > 1 else queue[0]

    def decide(self, format, request):
        """Return what to answer. The script never sees a request that is refused."""
        if format and self.strict:
            try:
                format.check(request)
            except Refusal as refusal:
                self.refused.append(str(refusal))
                return Say(str(refusal), status=refusal.status)
        if format in (None, embeddings):
            return Say()
        return self.script(request.body)

    def close(self):
        self.server.shutdown()
        self.server.server_close()
