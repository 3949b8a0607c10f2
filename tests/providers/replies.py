"""Random replies in each wire format, with signatures, reasoning, and fields that no SDK knows."""

import itertools
import json

WORDS = ("tea", "Tee für zwei", 'a "quoted" word', "two\nlines", "茶", "40")
TOOLS = ("get_price", "get_rate", "search")


class Maker:
    """Draws the parts of one reply. Every id, signature and unknown field has a value of its own."""

    def __init__(self, rng):
        self.rng, self._numbers = rng, itertools.count(1)

    def unique(self, prefix):
        return f"{prefix}_{next(self._numbers)}"

    def unknown(self):
        return {"vendor": {"mark": self.unique("mark")}} if self.rng.random() < 0.7 else {}

    def texts(self, most=2):
        return [self.rng.choice(WORDS) + self.unique(" ") for _ in range(self.rng.randint(0, most))]

    def call(self):
        return self.rng.choice(TOOLS), {"query": self.rng.choice(WORDS), "limit": next(self._numbers)}

    def words_and_calls(self, most_texts=2):
        texts, calls = self.texts(most_texts), [self.call() for _ in range(self.rng.randint(0, 3))]
        return texts or ([] if calls else ["Done."]), calls


def chat(make):
    texts, calls = make.words_and_calls(1)
    message = {"role": "assistant", "content": "".join(texts) or None, "reasoning_content": make.unique("thought")}
    for name, arguments in calls:
        function = {"name": name, "arguments": json.dumps(arguments, indent=1)} | make.unknown()
        call = {"id": make.unique("call"), "type": "function", "function": function} | make.unknown()
        if "tool_calls" not in message:
            call["extra_content"] = {"google": {"thought_signature": make.unique("signature")}}
        message.setdefault("tool_calls", []).append(call)
    choices = [{"index": 0, "message": message | make.unknown(), "finish_reason": "tool_calls" if calls else "stop"}]
    choices.append({"index": 1, "message": {"role": "assistant", "content": "Another."}, "finish_reason": "stop"})
    head = {"id": make.unique("chatcmpl"), "object": "chat.completion", "created": 7, "model": "m"}
    return head | {"choices": choices, "usage": {"prompt_tokens": 9, "completion_tokens": 3}} | make.unknown()


def responses(make):
    texts, calls = make.words_and_calls()
    items = [{"type": "web_search_call", "id": make.unique("ws"), "status": "completed"}]
    items.append({"type": "reasoning", "id": make.unique("rs"), "summary": [], "encrypted_content": make.unique("e")})
    for text in texts:
        part = {"type": "output_text", "text": text, "annotations": [make.unknown()]} | make.unknown()
        head = {"type": "message", "id": make.unique("msg"), "role": "assistant", "status": "completed"}
        items.append(head | {"phase": "commentary", "content": [part]} | make.unknown())
    for name, arguments in calls:
        item = {"type": "function_call", "name": name, "namespace": "shop", "arguments": json.dumps(arguments)}
        if name == "search":
            item = {"type": "custom_tool_call", "name": name, "input": json.dumps(arguments)}
        elif name == "get_rate":
            item = {"type": "shell_call", "status": "completed", "action": arguments}
        items.append(item | {"id": make.unique("item"), "call_id": make.unique("call")} | make.unknown())
    head = {"id": make.unique("resp"), "object": "response", "status": "completed", "model": "m"}
    return head | {"output": items, "usage": {"input_tokens": 9, "output_tokens": 3}} | make.unknown()


def messages(make):
    texts, calls = make.words_and_calls()
    blocks = [{"type": "thinking", "thinking": "Hm.", "signature": make.unique("signature")}]
    blocks.append({"type": "redacted_thinking", "data": make.unique("data")})
    blocks.append({"type": "server_tool_use", "id": make.unique("srvtoolu"), "name": "web_search", "input": {"q": 1}})
    blocks += [{"type": "text", "text": text, "citations": [make.unknown()]} | make.unknown() for text in texts]
    for name, arguments in calls:
        blocks.append({"type": "tool_use", "id": make.unique("toolu"), "name": name, "input": arguments})
        blocks[-1] |= make.unknown()
    head = {"id": make.unique("msg"), "type": "message", "role": "assistant", "model": "m", "content": blocks}
    stop = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    return head | stop | {"usage": {"input_tokens": 9, "output_tokens": 3}} | make.unknown()


def gemini(make):
    texts, calls = make.words_and_calls()
    said = [{"text": text, "partMetadata": {"mark": make.unique("mark")}} for text in texts]
    asked = [{"functionCall": {"id": make.unique("call"), "name": name, "args": args}} for name, args in calls]
    (asked[0] if asked else said[-1])["thoughtSignature"] = make.unique("signature")
    content = {"role": "model", "parts": [{"text": "Hm.", "thought": True}, *said, *asked]}
    candidate = {"content": content, "finishReason": "STOP", "index": 0} | make.unknown()
    return {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 9}, "modelVersion": "m"} | make.unknown()


def converse(make):
    texts, calls = make.words_and_calls()
    blocks = [{"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": make.unique("signature")}}}]
    blocks += [{"text": text} for text in texts]
    for name, arguments in calls:
        blocks.append({"toolUse": {"toolUseId": make.unique("use"), "name": name, "input": arguments} | make.unknown()})
    body = {"output": {"message": {"role": "assistant", "content": blocks}}, "usage": {"inputTokens": 9}}
    return body | {"stopReason": "tool_use" if calls else "end_turn", "metrics": {"latencyMs": 5}} | make.unknown()


def ollama(make):
    texts, calls = make.words_and_calls(1)
    message = {"role": "assistant", "content": "".join(texts), "thinking": make.unique("thought")} | make.unknown()
    if calls:
        functions = [{"name": name, "arguments": arguments} for name, arguments in calls]
        message["tool_calls"] = [{"id": make.unique("call"), "function": function} for function in functions]
    head = {"model": "m", "created_at": "2027-01-01T00:00:00Z", "message": message}
    return head | {"done": True, "done_reason": "stop", "prompt_eval_count": 9, "eval_count": 3} | make.unknown()


# By API, for a whole reply and for a stream.
MAKERS = {
    ("chat", "chat"): chat,
    ("responses", "responses"): responses,
    ("messages", "messages"): messages,
    ("generateContent", "streamGenerateContent"): gemini,
    ("converse", "converse-stream"): converse,
    ("invoke", "invoke-with-response-stream"): converse,
    ("api/chat", "api/chat"): ollama,
}
