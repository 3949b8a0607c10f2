"""A model provider on loopback. It writes the wire formats by itself, so it checks the product's reading of them."""

import contextlib
import gzip
import itertools
import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)
    status: int = 200
    delay: float = 0.0
    headers: dict = field(default_factory=dict)
    gzip: bool = False
    thinking: dict | None = None
    # A stream waits for `gate` after its first words, stays open after its last event until `linger`, or is cut.
    gate: threading.Event | None = None
    linger: threading.Event | None = None
    cut: bool = False


def history(body):
    given = body.get("messages", body.get("input"))
    return given if isinstance(given, list) else [{"role": "user", "content": given}]


def tool_results(body):
    found = []
    for message in history(body):
        if message.get("role") == "tool":
            found.append(message["content"])
        elif message.get("type") == "function_call_output":
            found.append(message["output"])
        elif isinstance(message.get("content"), list):
            found += [block["content"] for block in message["content"] if block.get("type") == "tool_result"]
    return found


def weather_script(body):
    """Asks for the weather if it has tools, reports what it was told, and otherwise echoes."""
    if results := tool_results(body):
        return Say("Yes, take an umbrella." if "true" in results[-1].lower() else f"No: {results[-1]}")
    if body.get("tools"):
        return Say(calls=[("get_weather", {"city": "Pune"})])
    return Say(f"echo: {history(body)[-1]['content']}")


def pieces(text, size=5):
    return [text[at : at + size] for at in range(0, len(text), size)]


def chat(say, body, n):
    calls = [
        {"id": f"call_{n}_{i}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for i, (name, arguments) in enumerate(say.calls)
    ]
    usage = {"prompt_tokens": 1000, "completion_tokens": 20, "total_tokens": 1020}
    usage["prompt_tokens_details"] = {"cached_tokens": 900}
    head = {"id": f"chatcmpl-{n}", "created": 1, "model": body["model"]}
    finish = "tool_calls" if calls else "stop"
    if not body.get("stream"):
        message = {"role": "assistant", "content": say.text or None} | ({"tool_calls": calls} if calls else {})
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return head | {"object": "chat.completion", "choices": [choice], "usage": usage}
    deltas = [{"role": "assistant", "content": ""}, *({"content": piece} for piece in pieces(say.text))]
    for i, call in enumerate(calls):
        deltas.append({"tool_calls": [call | {"index": i, "function": call["function"] | {"arguments": ""}}]})
        deltas += [
            {"tool_calls": [{"index": i, "function": {"arguments": p}}]} for p in pieces(call["function"]["arguments"])
        ]
    choices = [[{"index": 0, "delta": delta, "finish_reason": None}] for delta in deltas]
    choices.append([{"index": 0, "delta": {}, "finish_reason": finish}])
    events = [head | {"object": "chat.completion.chunk", "choices": choice} for choice in choices]
    events.append(head | {"object": "chat.completion.chunk", "choices": [], "usage": usage})
    return [f"data: {json.dumps(event)}\n\n" for event in events] + ["data: [DONE]\n\n"]


def named(events):
    return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events]


def messages(say, body, n):
    blocks = [say.thinking] if say.thinking else []
    blocks += [{"type": "text", "text": say.text}] if say.text else []
    blocks += [
        {"type": "tool_use", "id": f"toolu_{n}_{i}", "name": c[0], "input": c[1]} for i, c in enumerate(say.calls)
    ]
    usage = {"input_tokens": 100, "cache_read_input_tokens": 900, "output_tokens": 20}
    stop = {"stop_reason": "tool_use" if say.calls else "end_turn", "stop_sequence": None}
    whole = {"id": f"msg_{n}", "type": "message", "role": "assistant", "model": body["model"], "usage": usage} | stop
    if not body.get("stream"):
        return whole | {"content": blocks}
    events = [{"type": "message_start", "message": whole | {"content": [], "usage": usage | {"output_tokens": 1}}}]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": p} for p in pieces(block["text"])]
        elif block["type"] == "thinking":
            empty = {"thinking": "", "signature": ""}
            deltas = [{"type": "thinking_delta", "thinking": p} for p in pieces(block["thinking"])]
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        else:
            empty = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in pieces(json.dumps(block["input"]))]
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    return named(
        [*events, {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 20}}, {"type": "message_stop"}]
    )


def responses(say, body, n):
    part = {"type": "output_text", "text": say.text, "annotations": []}
    items = [{"type": "message", "id": f"msg_{n}", "role": "assistant", "status": "completed", "content": [part]}]
    items = items if say.text else []
    for i, (name, arguments) in enumerate(say.calls):
        ids = {"id": f"fc_{n}_{i}", "call_id": f"call_{n}_{i}"}
        items.append({"type": "function_call", "name": name, "arguments": json.dumps(arguments)} | ids)
    usage = {
        "input_tokens": 1000,
        "input_tokens_details": {"cached_tokens": 900},
        "output_tokens": 20,
        "total_tokens": 1020,
    }
    whole = {"id": f"resp_{n}", "object": "response", "created_at": 1, "model": body["model"], "status": "completed"}
    whole |= {"output": items, "usage": usage, "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    if not body.get("stream"):
        return whole
    events = [{"type": "response.created", "response": whole | {"output": [], "usage": None, "status": "in_progress"}}]
    for index, item in enumerate(items):
        at = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            at["content_index"] = 0
            events.append({"type": "response.output_item.added", "item": item | {"content": []}} | at)
            events.append({"type": "response.content_part.added", "part": part | {"text": ""}} | at)
            events += [
                {"type": "response.output_text.delta", "delta": p, "logprobs": []} | at for p in pieces(say.text)
            ]
        else:
            events.append({"type": "response.output_item.added", "item": item | {"arguments": ""}} | at)
            events += [
                {"type": "response.function_call_arguments.delta", "delta": p} | at for p in pieces(item["arguments"])
            ]
        events.append({"type": "response.output_item.done", "item": item} | at)
    events.append({"type": "response.completed", "response": whole})
    return named(event | {"sequence_number": i} for i, event in enumerate(events))


def embeddings(say, body, n):
    data = [{"object": "embedding", "index": 0, "embedding": [0.25, -0.5, n / 8]}]
    return {"object": "list", "model": body["model"], "data": data, "usage": {"prompt_tokens": 7, "total_tokens": 7}}


def gemini(say, body, n, words=None):
    parts = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in say.calls]
    candidate = {"content": {"role": "model", "parts": parts or [{"text": words or say.text}]}, "finishReason": "STOP"}
    return {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 20}}


def gemini_stream(say, body, n):
    return [f"data: {json.dumps(gemini(say, body, n, words))}\r\n\r\n" for words in pieces(say.text)]


FORMATS = {"completions": chat, "messages": messages, "responses": responses, "embeddings": embeddings}
FORMATS |= {"generateContent": gemini, "streamGenerateContent": gemini_stream}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        provider = self.server.provider
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        body = json.loads(raw) if raw[:1] == b"{" else {}
        number = next(provider.numbers)
        provider.requests.append(body)
        provider.sent.append((self.command, self.path, {name.lower(): value for name, value in self.headers.items()}))
        write = FORMATS.get(self.path.partition("?")[0].replace(":", "/").rpartition("/")[2])
        say = provider.script(body) if write not in (None, embeddings) else Say()
        time.sleep(say.delay)
        if say.status != 200:
            answer = {"error": {"message": say.text or "refused", "type": "test_error"}}
        else:
            answer = write(say, body, number) if write else {"number": number, "text": "heard"}
        with contextlib.suppress(OSError):
            self.answer(say, answer, number)

    do_GET = do_POST

    def answer(self, say, answer, number):
        self.send_response(say.status)
        streamed = isinstance(answer, list)
        headers = {
            "content-type": "text/event-stream" if streamed else "application/json",
            "x-request-id": f"req_{number}",
        }
        data = ("".join(answer) if streamed else json.dumps(answer)).encode()
        if say.gzip:
            data, streamed, headers["content-encoding"] = gzip.compress(data), False, "gzip"
        headers |= {"transfer-encoding": "chunked"} if streamed else {"content-length": str(len(data))}
        for name, value in (headers | say.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if not streamed:
            self.wfile.write(data)
            return
        for index, event in enumerate(answer):
            self.wfile.write(f"{len(event.encode()):x}\r\n{event}\r\n".encode())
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


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        with contextlib.suppress(ConnectionError):
            raise


class Provider:
    def __init__(self, script=weather_script):
        self.script = script
        self.requests = []
        self.sent = []
        self.numbers = itertools.count(1)
        self.server = Server(("127.0.0.1", 0), Handler)
        self.server.provider = self
        self.port = self.server.server_port
        self.root = f"http://127.0.0.1:{self.port}"
        self.url = f"{self.root}/v1"
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def says(self, *answers):
        """These answers in turn, and the last one from then on."""
        queue = [answer if isinstance(answer, Say) else Say(answer) for answer in answers]
        self.script = lambda body: queue.pop(0) if len(queue) > 1 else queue[0]

    def close(self):
        self.server.shutdown()
        self.server.server_close()
