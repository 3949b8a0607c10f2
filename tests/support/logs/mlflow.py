"""A trace of MLflow 3, with OpenAI's client under autolog and each tool under `@mlflow.trace`."""

import base64
import json

from support.logs import MODEL, SYSTEM

FILE = "trace.json"
TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]


def span_id(number):
    return base64.b64encode(number.to_bytes(8)).decode()


def span(number, name, kind, start, end, inputs, outputs, *, parent=1, more=None):
    attributes = {"mlflow.spanType": kind, "mlflow.spanInputs": inputs, "mlflow.spanOutputs": outputs} | (more or {})
    return {
        "span_id": span_id(number),
        "parent_span_id": span_id(parent) if parent else None,
        "name": name,
        "start_time_unix_nano": int(start.timestamp()) * 10**9,
        "end_time_unix_nano": int(end.timestamp()) * 10**9,
        "events": [],
        "status": {"code": "STATUS_CODE_OK", "message": ""},
        "attributes": {key: json.dumps(value) for key, value in attributes.items()},
    }


def reply(turn):
    message = {"role": "assistant", "content": turn.text}
    for call in turn.calls:
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        message.setdefault("tool_calls", []).append({"id": call.id, "type": "function", "function": function})
    return message


def records(story):
    opening, closing = story.turns[0], story.turns[-1]
    spans = [span(1, "build", "AGENT", opening.at(0), closing.at(59), {"task": opening.user}, "Done.", parent=None)]
    history = [{"role": "system", "content": SYSTEM}]
    for turn in story.turns:
        if turn.user:
            history.append({"role": "user", "content": turn.user})
        request = {"model": MODEL, "messages": history, "tools": TOOLS}
        response = {"id": f"chatcmpl-{turn.number}", "choices": [{"message": reply(turn), "finish_reason": "stop"}]}
        usage = {"mlflow.chat.tokenUsage": {"input_tokens": turn.input_tokens, "output_tokens": turn.output_tokens}}
        times = turn.at(1), turn.at(9)
        spans.append(span(len(spans) + 1, "Completions", "CHAT_MODEL", *times, request, response, more=usage))
        history.append(reply(turn))
        for position, call in enumerate(turn.calls):
            times = turn.at(10 + position), turn.at(20 - position)
            spans.append(span(len(spans) + 1, call.name, "TOOL", *times, call.arguments, call.result))
            history.append({"role": "tool", "tool_call_id": call.id, "content": call.result})
    trace = base64.b64encode(bytes.fromhex(story.id.replace("-", ""))).decode()
    return [{"trace_id": trace} | one for one in spans]


def document(records, story):
    tokens = sum(turn.output_tokens for turn in story.turns)
    metadata = {
        "mlflow.trace_schema.version": "3",
        "mlflow.trace.sizeStats": json.dumps({"num_spans": 1 + len(story.turns) + len(story.calls)}),
        "mlflow.trace.tokenUsage": json.dumps({"output_tokens": tokens}),
    }
    info = {"trace_id": "tr-" + story.id.replace("-", ""), "state": "OK", "trace_metadata": metadata}
    return {"info": info | {"tags": {"mlflow.traceName": "build"}}, "data": {"spans": records}}


def save(records, story):
    return json.dumps(document(records, story)).encode()
