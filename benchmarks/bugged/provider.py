"""A provider on loopback. An agent's script says what the model means to reply, and the settings are applied here."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import random
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from bugged.cases import Agent
from bugged.formats import FORMATS, Reply
from bugged.mind import CANNOT_TELL, Call, Dice, Mind, Request

_CHARACTERS_PER_TOKEN = 4


class Provider(ThreadingHTTPServer):
    """Serves one agent's model, and the outside service that its tools read."""

    def __init__(self, agent: Agent, seed: str, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.agent = agent
        self.dice = Dice(random.Random(seed))
        self.calls = 0

    @property
    def environment(self) -> dict[str, str]:
        url = f"http://127.0.0.1:{self.server_port}"
        urls = {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url, "SERVICE_URL": url}
        return urls | {"OPENAI_API_KEY": "not-a-real-key", "ANTHROPIC_API_KEY": "not-a-real-key"}

    @contextlib.contextmanager
    def serving(self) -> Iterator[Provider]:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield self
        finally:
            self.shutdown()
            self.server_close()

    @contextlib.contextmanager
    def steady(self, fluke: str | None = None) -> Iterator[None]:
        self.dice.steady, self.dice.fluke = True, fluke
        try:
            yield
        finally:
            self.dice.steady, self.dice.fluke = False, None

    def answer(self, request: Request) -> Reply:
        self.calls += 1
        meant = self._apply_tool_choice(request, self._think(request))
        if isinstance(meant, Call):
            reply = Reply(tool=meant.name, arguments=json.dumps(meant.arguments))
        else:
            reply = Reply(meant)
        for stop in request.stop:
            if stop and stop in reply.text:
                reply.text, reply.stopped_at = reply.text.partition(stop)[0], stop
        if request.max_tokens and reply.tokens > request.max_tokens:
            room = request.max_tokens * _CHARACTERS_PER_TOKEN - 1
            reply = Reply(reply.text[:room], reply.tool, reply.arguments[:room], is_cut=True)
        return reply

    def _think(self, request: Request) -> str | Call:
        try:
            return self.agent.model(Mind(request, self.dice))
        except (ValueError, TypeError, LookupError, ArithmeticError):  # it was sent something that it cannot read
            return CANNOT_TELL

    def _apply_tool_choice(self, request: Request, meant: str | Call) -> str | Call:
        choice = request.tool_choice
        if isinstance(meant, Call) and (choice == "none" or meant.name not in request.tools):
            meant = "I have no way to look that up, so I cannot tell."
        if choice in ("auto", "none") or not request.tools:
            return meant
        if isinstance(meant, Call) and choice in ("required", meant.name):
            return meant
        # It must call a tool that it has no use for, so it repeats itself.
        for call, _ in reversed(request.results):
            if choice in ("required", call.name):
                return call
        first = self._think(dataclasses.replace(request, results=[]))
        if isinstance(first, Call) and choice in ("required", first.name):
            return first
        return Call(next(iter(request.tools)) if choice == "required" else choice, {})


class _Handler(BaseHTTPRequestHandler):
    server: Provider
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_POST(self) -> None:
        sent = self.rfile.read(int(self.headers.get("content-length", 0)))
        try:
            read, write = FORMATS[urlsplit(self.path).path.rpartition("/")[2]]
            request = read(json.loads(sent))
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            self._refuse(400, f"The request is malformed: {error!r}")
            return
        if not str(request.model).startswith(("gpt-", "claude-")):
            self._refuse(404, f"The model {request.model} does not exist.")
            return
        self._send(200, write(self.server.answer(request), request.model, len(sent) // _CHARACTERS_PER_TOKEN))

    def do_GET(self) -> None:
        service = self.server.agent.service
        found = service and service(self.path, self.server.dice.fluke == "stale")
        if found is None:
            self._refuse(404, "There is nothing at this path.")
        else:
            self._send(200, found)

    def _refuse(self, status: int, message: str) -> None:
        self._send(status, {"type": "error", "error": {"type": "invalid_request_error", "message": message}})

    def _send(self, status: int, body: object) -> None:
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args: object) -> None:
        pass
