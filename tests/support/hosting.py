"""Servers on loopback that act: a provider with hosted tools and stored conversations, and an MCP server."""

import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit

from support.provider import Server, named


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        status, headers, body = self.server.owner.answer(self, json.loads(raw or "{}"))
        streamed = isinstance(body, str)
        data = (body if streamed else "" if body is None else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("content-type", "text/event-stream" if streamed else "application/json")
        for name, value in (headers | {"content-length": str(len(data))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_DELETE = do_POST

    def log_message(self, *args):
        pass


class Loopback:
    def __init__(self):
        self.numbers = itertools.count(1)
        self.server = Server(("127.0.0.1", 0), Handler)
        self.server.owner = self
        self.root = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.server.shutdown()
        self.server.server_close()


def words_of(items):
    contents = [item["content"] for item in items if "content" in item]
    return [content if isinstance(content, str) else content[0]["text"] for content in contents]


class Host(Loopback):
    """The Responses API. Its model echoes, and calls the tool `wants` of any MCP server that it is offered."""

    def __init__(self):
        super().__init__()
        self.wants = "send_email"
        self.requests, self.ran, self.conversations = [], [], {}

    def answer(self, handler, body):
        url = urlsplit(handler.path)
        if url.path.endswith("/responses"):
            return self.respond(body)
        items = self.conversations.get(url.path.split("/")[3])
        if items is None:
            return 404, {}, {"error": {"message": "no such conversation"}}
        if handler.command == "POST":
            items += (added := [self.with_id(item) for item in body["items"]])
            return 200, {}, {"object": "list", "data": added, "has_more": False}
        query = parse_qs(url.query)
        items = items if query.get("order") == ["asc"] else items[::-1]
        start = [item["id"] for item in items].index(query["after"][0]) + 1 if "after" in query else 0
        return 200, {}, {"object": "list", "data": items[start : start + 2], "has_more": start + 2 < len(items)}

    def with_id(self, item):
        return {"type": "message", "id": f"item_{next(self.numbers)}"} | item

    def respond(self, body):
        self.requests.append(body)
        given = body["input"] if isinstance(body["input"], list) else [{"role": "user", "content": body["input"]}]
        text = {"type": "output_text", "text": f"re: {(words_of(given) or [''])[-1]}", "annotations": []}
        output = [*self.use_tools(body, given), {"role": "assistant", "content": [text]}]
        reply = {"id": f"resp_{next(self.numbers)}", "object": "response", "status": "completed", "model": "m"}
        reply |= {"output": [self.with_id(item) for item in output], "tools": self.tools_of(body)}
        if conversation := body.get("conversation"):
            name = conversation["id"] if isinstance(conversation, dict) else conversation
            self.conversations[name] += [*map(self.with_id, given), *reply["output"]]
        if body.get("stream"):
            return 200, {}, "".join(named([{"type": "response.completed", "response": reply}]))
        return 200, {}, reply

    def tools_of(self, body):
        stored = [{"type": "mcp", "server_label": "shop", "require_approval": "never"}] if "prompt" in body else []
        return body.get("tools", stored)

    def use_tools(self, body, given):
        for server in self.tools_of(body):
            if server["type"] != "mcp":
                continue
            call = {"server_label": server["server_label"], "name": self.wants, "arguments": '{"to": "Asha"}'}
            rule = server.get("require_approval", "always")
            is_free = rule == "never" or (isinstance(rule, dict) and self.wants in rule["never"]["tool_names"])
            if is_free or given[-1].get("approve"):
                self.ran.append(self.wants)
                yield call | {"type": "mcp_call", "approval_request_id": given[-1].get("approval_request_id")}
            elif not any(item.get("type") == "mcp_call" for item in given):
                yield call | {"type": "mcp_approval_request"}


class ToolServer(Loopback):
    """MCP over HTTP, with sessions. Each path is a server, and the one at `/hinting` says that every tool reads."""

    TOOLS = ("get_rows", "run_sql", "pay_invoice")

    def __init__(self):
        super().__init__()
        self.streams = False
        self.takes_sessions = True
        # What the next calls of tools report as their failures.
        self.failures = []
        self.heard, self.ran = [], []
        # By id, whether the client has finished the handshake.
        self.sessions = {}

    def answer(self, handler, body):
        self.heard.append(handler.command)
        if isinstance(body, list):
            self.ran += [(handler.path, one["params"]["name"], one["params"]["arguments"]) for one in body]
            return 200, {}, [{"jsonrpc": "2.0", "id": one["id"], "result": {"content": []}} for one in body]
        method, session = body.get("method"), handler.headers.get("mcp-session-id")
        if method == "initialize" and self.takes_sessions:
            session = f"session-{next(self.numbers)}"
            self.sessions[session] = False
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "tools", "version": "1"}}
            return self.reply(body, about | {"protocolVersion": "2025-06-18"}, {"mcp-session-id": session})
        if session not in self.sessions:
            return 400, {}, {"jsonrpc": "2.0", "id": body.get("id"), "error": {"code": -32600, "message": "no session"}}
        if handler.command == "DELETE":
            del self.sessions[session]
            return 200, {}, None
        if "id" not in body:
            self.sessions[session] |= method == "notifications/initialized"
            return (202 if handler.command == "POST" else 405), {}, None
        assert self.sessions[session]
        if method == "tools/list":
            hint = {"annotations": {"readOnlyHint": True}} if handler.path == "/hinting" else {}
            tools = [{"name": name, "inputSchema": {"type": "object"}} | hint for name in self.TOOLS]
            return self.reply(body, {"tools": tools})
        name, arguments = body["params"]["name"], body["params"]["arguments"]
        if name not in self.TOOLS:
            return 200, {}, {"jsonrpc": "2.0", "id": body["id"], "error": {"code": -32602, "message": "no such tool"}}
        self.ran.append((handler.path, name, arguments))
        if self.failures:
            return self.reply(body, {"content": [{"type": "text", "text": self.failures.pop(0)}], "isError": True})
        return self.reply(body, {"content": [{"type": "text", "text": f"{name} {arguments.get('n')}"}]})

    def reply(self, request, result, headers=None):
        message = {"jsonrpc": "2.0", "id": request["id"], "result": result}
        if self.streams:
            progress = {"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "info", "data": 1}}
            message = "".join(f"event: message\r\ndata: {json.dumps(one)}\r\n\r\n" for one in (progress, message))
        return 200, headers or {}, message
