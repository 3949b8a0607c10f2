"""Amazon Bedrock's Converse, and ConverseStream with its binary frames. The model is in the URL."""

import functools
import json
import re
import struct
import zlib

from support.provider import thinking
from support.provider.exchange import THOUGHT, pieces, require

STREAM_TYPE = "application/vnd.amazon.eventstream"


def error(message, status):
    """Return the body of an error."""
    return {"__type": "ValidationException" if status == 400 else "ModelErrorException", "message": message}


@functools.cache
def service_model():
    """Return botocore's description of the service."""
    import botocore.session

    return botocore.session.get_session().get_service_model("bedrock-runtime")


def misfits(value, shape):
    """Return botocore's report on how a value differs from the service's shape of this name, which may be empty."""
    from botocore.validate import ParamValidator

    return ParamValidator().validate(value, service_model().shape_for(shape)).generate_report()


def check(request):
    """Refuse a request that Bedrock would refuse."""
    body = request.body
    require("modelId" not in body, "The model belongs in the URL.")
    report = misfits(
        body | {"modelId": request.model}, "ConverseStreamRequest" if request.streamed else "ConverseRequest"
    )
    require(not report, report)
    messages = body.get("messages")
    require(messages and messages[0]["role"] == "user", "A conversation must start with a user message.")
    roles = [message["role"] for message in messages if message["role"] != "system"]
    require(roles == (["user", "assistant"] * len(roles))[: len(roles)], "User and assistant must alternate.")
    for at, message in enumerate(messages):
        require(message["content"], f"messages.{at} has no content.")
        for block in message["content"]:
            require("text" not in block or block["text"].strip(), f"messages.{at} has a blank text.")
            if "toolUse" in block or "toolResult" in block:
                require("toolConfig" in body, "toolConfig must be defined when there are tool blocks.")
    _check_pairs(messages)
    thinking.check(request, _conversation(request))


def _check_pairs(messages):
    limits, waiting = service_model().shape_for("ToolUseId").metadata, []
    for at, message in enumerate(messages):
        blocks = message["content"]
        results = [block["toolResult"]["toolUseId"] for block in blocks if "toolResult" in block]
        require(sorted(results) == sorted(waiting), f"messages.{at} answers the calls {waiting} with {results}.")
        require(all("toolResult" in block for block in blocks[: len(results)]), "Tool results must come first.")
        calls = [block["toolUse"] for block in blocks if "toolUse" in block]
        require(all(isinstance(call["input"], dict) for call in calls), "A tool's input must be an object.")
        waiting = [call["toolUseId"] for call in calls]
        require(len(set(waiting)) == len(waiting), f"messages.{at} uses a toolUseId twice.")
        for id in waiting:
            require(re.fullmatch(limits["pattern"], id) and len(id) <= limits["max"], f"{id!r} is no valid toolUseId.")
    require(not waiting, f"The calls {waiting} have no results.")


def _conversation(request):
    body = request.body
    preamble = (*body.get("system", ()), *body.get("toolConfig", {}).get("tools", ()))
    blocks = [block for block in preamble if "cachePoint" not in block]
    for message in body.get("messages", ()):
        for block in message["content"]:
            if reasoning := block.get("reasoningContent", {}).get("reasoningText"):
                blocks.append(thinking.Thought(reasoning["text"], reasoning.get("signature")))
            elif "cachePoint" not in block:
                blocks.append((message["role"], block))
    fields = body.get("additionalModelRequestFields") or {}
    return thinking.Conversation(blocks, fields.get("thinking") or {}, fields.get("anthropic_beta") or [])


def reply(say, request):
    """Return a message, or its frames."""
    blocks, conversation = [], _conversation(request)
    if thinking.thinks(request, conversation):
        reasoning = {"text": THOUGHT, "signature": thinking.sign(THOUGHT, request, conversation)}
        blocks.append({"reasoningContent": {"reasoningText": reasoning}})
    if say.text:
        blocks.append({"text": say.text})
    for i, (name, arguments) in enumerate(say.calls):
        blocks.append({"toolUse": {"toolUseId": f"tooluse_{request.number}_{i}", "name": name, "input": arguments}})
    stop = {"stopReason": "tool_use" if say.calls else "end_turn"}
    stop["additionalModelResponseFields"] = {"stop_sequence": None}
    usage = {"inputTokens": 100, "cacheReadInputTokens": 900, "outputTokens": 20, "totalTokens": 1020}
    metadata = {"usage": usage, "metrics": {"latencyMs": 1}}
    if not request.streamed:
        return {"output": {"message": {"role": "assistant", "content": blocks}}} | stop | metadata
    frames = [frame("messageStart", {"role": "assistant"})]
    for index, block in enumerate(blocks):
        frames += [frame(name, event | {"contentBlockIndex": index}) for name, event in _block_events(block)]
    return [*frames, frame("messageStop", stop), frame("metadata", metadata)]


def _block_events(block):
    if "text" in block:
        deltas = [{"text": piece} for piece in pieces(block["text"])]
    elif call := block.get("toolUse"):
        yield "contentBlockStart", {"start": {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}}
        deltas = [{"toolUse": {"input": piece}} for piece in pieces(json.dumps(call["input"]))]
    else:
        reasoning = block["reasoningContent"]["reasoningText"]
        deltas = [{"reasoningContent": {"text": piece}} for piece in pieces(reasoning["text"])]
        deltas.append({"reasoningContent": {"signature": reasoning["signature"]}})
    for delta in deltas:
        yield "contentBlockDelta", {"delta": delta}
    yield "contentBlockStop", {}


def frame(name, payload):
    """Write one event: two lengths and their checksum, the headers, the payload, and a checksum of it all."""
    pairs = [(b":event-type", name.encode()), (b":content-type", b"application/json"), (b":message-type", b"event")]
    head = b"".join(bytes([len(key)]) + key + struct.pack(">BH", 7, len(value)) + value for key, value in pairs)
    body = json.dumps(payload).encode()
    data = struct.pack(">II", 16 + len(head) + len(body), len(head))
    data += struct.pack(">I", zlib.crc32(data)) + head + body
    return data + struct.pack(">I", zlib.crc32(data))
