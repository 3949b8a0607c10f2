"""A cassette of Chat Completions. Its records are the interactions."""

import email.utils
import json

import yaml

from support.logs import MODEL, SYSTEM

FILE = "test_build.yaml"
CHAT = "https://models.example/v1/chat/completions"
TOOLS = [{"type": "function", "function": {"name": "bash", "description": "Run a command.", "parameters": {}}}]


def interaction(request, response, uri=CHAT, status=200, **headers):
    """Return a request and its response. A body that is neither text nor bytes is written as JSON."""
    sent, answer = (body if isinstance(body, str | bytes | None) else json.dumps(body) for body in (request, response))
    headers = {name.replace("_", "-"): [value] for name, value in headers.items()}
    return {
        "request": {"body": sent, "headers": {"accept": ["application/json"]}, "method": "POST", "uri": uri},
        "response": {"body": {"string": answer}, "headers": headers, "status": {"code": status, "message": ""}},
    }


def completion(id, message, input_tokens=10, output_tokens=2):
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    usage = {"prompt_tokens": input_tokens, "completion_tokens": output_tokens}
    return {"id": id, "object": "chat.completion", "model": MODEL, "choices": [choice], "usage": usage}


def tool_call(id, name, arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def records(story):
    messages = [{"role": "system", "content": SYSTEM}]
    interactions = []
    for turn in story.turns:
        if turn.user:
            messages.append({"role": "user", "content": turn.user})
        reply = {"role": "assistant", "content": turn.text}
        if turn.calls:
            reply["tool_calls"] = [tool_call(call.id, call.name, call.arguments) for call in turn.calls]
        answer = completion(f"chatcmpl-{story.id}-{turn.number}", reply, turn.input_tokens, turn.output_tokens)
        date = email.utils.format_datetime(turn.at(2), usegmt=True)
        interactions.append(interaction({"messages": messages, "model": MODEL, "tools": TOOLS}, answer, Date=date))
        messages.append(reply)
        messages += [{"role": "tool", "tool_call_id": call.id, "content": call.result} for call in turn.calls]
    return interactions


def save(records, story=None):
    return yaml.dump({"interactions": records, "version": 1}, Dumper=yaml.CSafeDumper).encode()
