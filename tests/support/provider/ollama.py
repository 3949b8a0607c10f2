"""Ollama's own /api/chat, which streams lines of JSON unless it is told not to.

The real server ignores unknown fields and unpaired results. Here they are refused, since its model would be misled.
"""

import json

from support.provider.exchange import THOUGHT, pieces, require
from support.provider.sdk_types import refusing_misfits

STREAM_TYPE = "application/x-ndjson"


def error(message, status):
    """Return the body of an error."""
    return {"error": message}


def check(request):
    """Refuse a request that does not fit the SDK's types, or whose results do not match its calls."""
    from ollama._types import ChatRequest, Message

    unknown = request.body.keys() - ChatRequest.model_fields.keys()
    require(not unknown, f"unknown fields {sorted(unknown)}")
    with refusing_misfits():
        # The request's type takes any mapping as a message, and a message's type wraps each image.
        given = ChatRequest.model_validate(request.body).messages or ()
        messages = [Message.model_validate(dict(message) | {"images": None}) for message in given]
    waiting = []
    for message in messages:
        require(message.role in ("system", "user", "assistant", "tool"), f"unknown role {message.role}")
        if message.role == "tool":
            require(waiting and message.tool_name in (None, waiting.pop(0)), "a result answers no tool call")
        else:
            require(not waiting, f"the calls {waiting} have no results")
            waiting = [call.function.name for call in message.tool_calls or ()]
    require(not waiting, f"the calls {waiting} have no results")


def reply(say, request):
    """Return a response, or its lines."""
    thought = THOUGHT if request.body.get("think") else ""
    calls = [
        {"id": f"call_{request.number}_{i}", "function": {"index": i, "name": name, "arguments": arguments}}
        for i, (name, arguments) in enumerate(say.calls)
    ]
    ending = {"done": True, "done_reason": "stop", "total_duration": 5000, "prompt_eval_count": 1000, "eval_count": 20}

    def response(**said):
        message = {"role": "assistant", "content": ""} | {key: value for key, value in said.items() if value}
        return {"model": request.model, "created_at": "2026-01-01T00:00:00Z", "message": message, "done": False}

    if not request.streamed:
        return response(content=say.text, thinking=thought, tool_calls=calls) | ending
    lines = [response(thinking=piece) for piece in pieces(thought)]
    lines += [response(content=piece) for piece in pieces(say.text)]
    lines += [response(tool_calls=[call]) for call in calls]
    return [json.dumps(line) + "\n" for line in (*lines, response() | ending)]
