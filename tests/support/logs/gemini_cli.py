"""A Gemini CLI session as one object, in which a reply holds its calls and their results."""

import json

from support.logs import START

FILE = "session.json"


def call_record(id, name, arguments, response, status="success"):
    result = [{"functionResponse": {"id": id, "name": name, "response": response}}]
    return {"id": id, "name": name, "args": arguments, "result": result, "status": status}


def records(story):
    messages = []
    for turn in story.turns:
        if turn.user:
            messages.append({"id": f"u{turn.number}", "timestamp": turn.at(0).isoformat(), "type": "user"})
            messages[-1]["content"] = turn.user
        reply = {"id": f"g{story.id}{turn.number}", "timestamp": turn.at(2).isoformat(), "type": "gemini"}
        tokens = {"input": turn.input_tokens, "output": turn.output_tokens - 2, "thoughts": 2, "cached": 40}
        calls = [call_record(call.id, call.name, call.arguments, {"output": call.result}) for call in turn.calls]
        messages.append(
            reply | {"content": turn.text, "model": "gemini-2.5-flash", "tokens": tokens, "toolCalls": calls}
        )
    return messages


def leaves_no_sign(record):
    """Nothing refers to a reply, so a file without one is the whole log of a shorter session."""
    return record["type"] == "gemini"


def save(records, story):
    about = {"sessionId": story.id, "projectHash": "7e89", "startTime": START.isoformat()}
    return json.dumps(about | {"messages": records}, indent=2).encode()
