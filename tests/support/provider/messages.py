"""Anthropic's Messages API."""

import itertools
import json
import re

from anthropic.types.beta.message_create_params import MessageCreateParamsNonStreaming as BetaParams
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming as Params

from support.provider import thinking
from support.provider.exchange import THOUGHT, named, pieces, require
from support.provider.sdk_types import check_typed_dict

STREAM_TYPE = "text/event-stream"

_ERROR_TYPES = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}
# The SDK has dropped the sampling settings from its types, and only these models still take them.
_SAMPLING = ("temperature", "top_p", "top_k")
_SAMPLING_MODELS = re.compile(r"claude-(3|\w+-4-[0-6])")


def error(message, status):
    """Return the body of an error."""
    return {"type": "error", "error": {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}}


def check(request):
    """Refuse a request that Anthropic would refuse."""
    body = dict(request.body)
    if request.streamed:
        del body["stream"]
    if _SAMPLING_MODELS.match(request.model):
        body = {key: value for key, value in body.items() if key not in _SAMPLING}
    check_typed_dict(BetaParams if _betas(request) else Params, body, closed=True)
    messages = body["messages"]
    require(messages, "messages: at least one message is required.")
    require(messages[0]["role"] != "system", "messages.0: the first system prompt belongs in `system`.")
    for at, message in enumerate(messages):
        is_prefill = message["role"] == "assistant" and at == len(messages) - 1
        require(message["content"] or is_prefill or message["role"] == "system", f"messages.{at} has no content.")
    for content in (body.get("system"), *(message["content"] for message in messages)):
        texts = [block["text"] for block in _blocks(content) if block["type"] == "text"]
        require(all(text.strip() for text in texts), "Text blocks must not be empty.")
    _check_pairs(messages)
    thinking.check(request, _conversation(request))


def _betas(request):
    return request.headers.get("anthropic-beta", "").replace(",", " ").split()


def _blocks(content):
    if content and isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content or []


def _check_pairs(messages):
    """Match results with calls. Messages in a row that have one role count as one turn."""
    waiting, used = [], set()
    for role, turn in itertools.groupby(messages, lambda message: message["role"]):
        blocks = [block for message in turn for block in _blocks(message["content"])]
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        require(sorted(results) == sorted(waiting), f"The calls {waiting} are followed by the results {results}.")
        leading = blocks[: len(results)]
        require(all(block["type"] == "tool_result" for block in leading), "Tool results must come first.")
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        require(role == "assistant" or not waiting, "Only the assistant can call a tool.")
        for id in waiting:
            require(re.fullmatch(r"[a-zA-Z0-9_-]+", id), f"The tool_use id {id!r} has a forbidden character.")
            require(id not in used, f"The tool_use id {id} is used twice.")
            used.add(id)
    require(not waiting, f"The calls {waiting} have no results.")


def _conversation(request):
    def unmarked(block):
        return {key: value for key, value in block.items() if key != "cache_control" and value is not None}

    body = request.body
    blocks = [unmarked(block) for block in (*_blocks(body.get("system")), *(body.get("tools") or ()))]
    for message in body.get("messages", ()):
        for block in _blocks(message["content"]):
            if block["type"] == "thinking":
                blocks.append(thinking.Thought(block["thinking"], block["signature"]))
            else:
                blocks.append((message["role"], unmarked(block)))
    return thinking.Conversation(blocks, body.get("thinking") or {}, _betas(request))


def reply(say, request):
    """Return a message, or its events."""
    blocks, conversation = [], _conversation(request)
    if say.thinking:
        thinking.sign(say.thinking["thinking"], request, conversation, say.thinking["signature"])
        blocks.append(say.thinking)
    elif thinking.thinks(request, conversation):
        signature = thinking.sign(THOUGHT, request, conversation)
        blocks.append({"type": "thinking", "thinking": THOUGHT, "signature": signature})
    if say.text:
        blocks.append({"type": "text", "text": say.text})
    for i, (name, arguments) in enumerate(say.calls):
        blocks.append({"type": "tool_use", "id": f"toolu_{request.number}_{i}", "name": name, "input": arguments})
        if thinking.thinks(request, conversation):
            blocks[-1]["caller"] = {"type": "direct"}
    usage = {"input_tokens": 100, "cache_read_input_tokens": 900, "output_tokens": 20}
    stop = {"stop_reason": "tool_use" if say.calls else "end_turn", "stop_sequence": None}
    head = {"id": f"msg_{request.number}", "type": "message", "role": "assistant", "model": request.model}
    if not request.streamed:
        return head | stop | {"usage": usage, "content": blocks}
    start = head | dict.fromkeys(stop) | {"usage": usage | {"output_tokens": 1}, "content": []}
    events = [{"type": "message_start", "message": start}]
    for index, block in enumerate(blocks):
        events += [event | {"index": index} for event in _block_events(block)]
    events += [{"type": "message_delta", "delta": stop, "usage": {"output_tokens": 20}}, {"type": "message_stop"}]
    return named(events)


def _block_events(block):
    if block["type"] == "text":
        empty, deltas = {"text": ""}, [{"type": "text_delta", "text": piece} for piece in pieces(block["text"])]
    elif block["type"] == "thinking":
        empty = {"thinking": "", "signature": ""}
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(block["thinking"])]
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
    else:
        empty = {"input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces(json.dumps(block["input"]))]
    yield {"type": "content_block_start", "content_block": block | empty}
    for delta in deltas:
        yield {"type": "content_block_delta", "delta": delta}
    yield {"type": "content_block_stop"}
