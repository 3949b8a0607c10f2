"""An Inspect log in JSON, with one sample. Its records are the sample's events."""

import hashlib
import json

from support.logs import MODEL, START, SYSTEM

FILE = "2026-03-02T09-00-00_builds.json"
SOLVER = "span-generate"


def event(kind, uuid, time, span=SOLVER, **fields):
    return {"uuid": uuid, "span_id": span, "timestamp": time.isoformat(), "event": kind} | fields


def span_begin(id, type, name, time, parent=None):
    return event("span_begin", f"begin-{id}", time, id, id=id, parent_id=parent, type=type, name=name)


def span_end(id, time):
    return event("span_end", f"end-{id}", time, id, id=id)


def output(message, input_tokens, output_tokens):
    usage = {"input_tokens": input_tokens, "output_tokens": output_tokens, "total_tokens": input_tokens + output_tokens}
    stop = "tool_calls" if message.get("tool_calls") else "stop"
    return {"model": MODEL, "choices": [{"message": message, "stop_reason": stop}], "usage": usage}


def model_event(uuid, time, answer, span=SOLVER, **fields):
    tool = {"name": "bash", "description": "Run a command.", "parameters": {"type": "object", "properties": {}}}
    call = {"model": f"openai/{MODEL}", "input": [], "tools": [tool], "tool_choice": "auto", "config": {}}
    return event("model", uuid, time, span, **call | {"output": answer} | fields)


def reply(turn):
    message = {"id": f"reply-{turn.number}", "content": turn.text, "source": "generate", "role": "assistant"}
    calls = [{"id": call.id, "function": call.name, "arguments": call.arguments} for call in turn.calls]
    return message | {"tool_calls": calls} if calls else message


def conversation(story):
    """Return the messages, and how many of them each turn's request has."""
    messages = [{"id": "system", "content": SYSTEM, "role": "system"}]
    lengths = []
    for turn in story.turns:
        if turn.user:
            messages.append({"id": f"user-{turn.number}", "content": turn.user, "role": "user"})
        lengths.append(len(messages))
        messages.append(reply(turn))
        for call in turn.calls:
            result = {"id": f"result-{call.id}", "content": call.result, "role": "tool"}
            messages.append(result | {"tool_call_id": call.id, "function": call.name})
    return messages, lengths


def attachment_key(text):
    return hashlib.md5(text.encode()).hexdigest()


def records(story):
    _, lengths = conversation(story)
    events = [span_begin(SOLVER, "solver", "generate", START)]
    for turn, length in zip(story.turns, lengths, strict=True):
        answer = output(reply(turn), turn.input_tokens, turn.output_tokens)
        ended = turn.at(3).isoformat()
        events.append(
            model_event(f"model-{turn.number}", turn.at(1), answer, input_refs=[[0, length]], completed=ended)
        )
        for position, call in enumerate(turn.calls):
            at = 4 + 3 * position
            made = {"id": call.id, "function": call.name, "arguments": call.arguments, "events": []}
            made |= {"result": f"attachment://{attachment_key(call.result)}", "completed": turn.at(at + 2).isoformat()}
            events.append(span_begin(f"span-{call.id}", "tool", call.name, turn.at(at + 1), SOLVER))
            events.append(event("tool", f"tool-{call.id}", turn.at(at), **made))
            events.append(span_end(f"span-{call.id}", turn.at(at + 2)))
    last = story.turns[-1]
    grade = output({"id": "grade", "content": "GRADE: C", "source": "generate", "role": "assistant"}, 50, 4)
    question = [{"content": "Is the answer right?", "role": "user"}]
    return [
        *events,
        span_end(SOLVER, last.at(30)),
        span_begin("span-grader", "scorer", "model_graded_qa", last.at(31)),
        model_event("model-grader", last.at(32), grade, "span-grader", input=question, tools=[]),
        event("score", "score", last.at(33), "span-grader", score={"value": "C"}),
        span_end("span-grader", last.at(34)),
    ]


def sample(events, story):
    messages, lengths = conversation(story)
    written = 4 + sum(turn.output_tokens for turn in story.turns)
    return {
        "id": 1,
        "epoch": 1,
        "input": story.turns[0].user,
        "target": "the module",
        "messages": messages,
        "scores": {"model_graded_qa": {"value": "C"}},
        "events": events,
        "model_usage": {f"openai/{MODEL}": {"output_tokens": written}},
        "started_at": START.isoformat(),
        "uuid": f"sample-{story.id}",
        "attachments": {attachment_key(call.result): call.result for call in story.calls},
        "events_data": {"messages": messages[: lengths[-1]], "calls": []},
    }


def header(story):
    spec = {"run_id": story.id, "created": START.isoformat(), "task": "builds", "task_id": "task-builds"}
    plan = {"name": "plan", "steps": [{"solver": "generate", "params": {}}], "config": {}}
    return {"version": 2, "status": "success", "eval": spec | {"model": f"openai/{MODEL}"}, "plan": plan}


def save(records, story):
    return json.dumps(header(story) | {"samples": [sample(records, story)]}, indent=2).encode()
