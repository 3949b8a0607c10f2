"""An OpenAI-compatible server on loopback whose answers come from a script rather than from a model."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable
from typing import Any

from blackbox.config import loopback
from blackbox.engine.scope import within
from blackbox.trace.providers import Reply
from blackbox.trace.providers.chat import Chat

Script = Callable[[dict[str, Any]], Reply]
_CHARACTERS_PER_TOKEN = 4
_CHAT = Chat()


def serve(script: Script) -> str:
    """Start a server that lasts as long as the process, and return its base URL."""

    class ScriptHandler(loopback.Handler):
        def do_POST(self) -> None:
            sent = self.rfile.read(int(self.headers["content-length"]))
            request = json.loads(sent)
            reply = script(request)
            for index, call in enumerate(reply.tool_calls):
                call.id = f"call_{len(request['messages'])}_{index}"
            body = _CHAT.blank(request["model"]) | {"id": "chatcmpl-scripted"}
            _CHAT.edit(body, reply, request)
            read = len(sent) // _CHARACTERS_PER_TOKEN
            written = len(json.dumps(reply.to_json())) // _CHARACTERS_PER_TOKEN
            body["usage"] = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
            data = json.dumps(body).encode()
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    with within(None):  # it stands for a provider, so it is no part of whichever run first needs it
        server = loopback.Server(ScriptHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"
