"""A LangGraph agent's runs as LangSmith's SDK sends them, each in two halves."""

import json
import uuid

from support.logs import MODEL, SYSTEM, json_lines

FILE = "runs.jsonl"
TOOLS = [{"type": "function", "function": {"name": "bash", "description": "Run it.", "parameters": {"type": "object"}}}]


def constructor(kind, **fields):
    return {"lc": 1, "type": "constructor", "id": ["langchain", "schema", "messages", kind], "kwargs": fields}


def run_id(story, *path):
    return str(uuid.uuid5(uuid.UUID(story.id), str(path)))


def reply(story, turn):
    calls = [{"name": call.name, "args": call.arguments, "id": call.id, "type": "tool_call"} for call in turn.calls]
    usage = {"input_tokens": turn.input_tokens, "output_tokens": turn.output_tokens}
    name = f"lc_run--{run_id(story, turn.number, 'llm')}-0"
    return constructor("AIMessage", content=turn.text, id=name, tool_calls=calls, usage_metadata=usage)


def runs(story):
    """Return the story's runs, each whole, with a parent before its children."""
    found = []

    def add(name, kind, parent, path, start, end, inputs, outputs, **extra):
        own = run_id(story, *path)
        order = f"{start:%Y%m%dT%H%M%S%f}Z{own}"
        run = {"id": own, "name": name, "run_type": kind, "inputs": inputs, "outputs": outputs, "extra": extra}
        run |= {"start_time": start.replace(tzinfo=None).isoformat(), "end_time": end.isoformat()}
        run |= {"trace_id": own, "parent_run_id": None, "dotted_order": order}
        if parent:
            run |= {"trace_id": parent["trace_id"], "parent_run_id": parent["id"]}
            run["dotted_order"] = f"{parent['dotted_order']}.{order}"
        found.append(run)
        return run

    opening, closing = story.turns[0], story.turns[-1]
    root = add("build", "chain", None, (), opening.at(0), closing.at(59), {"task": opening.user}, {"output": "Done."})
    history = [constructor("SystemMessage", content=SYSTEM)]
    for turn in story.turns:
        if turn.user:
            history = [*history, constructor("HumanMessage", content=turn.user)]
        said = reply(story, turn)
        metadata = {"langgraph_node": "model"}
        given, returned = {"messages": history[1:]}, {"messages": [said]}
        node = add("model", "chain", root, [turn.number], turn.at(1), turn.at(9), given, returned, metadata=metadata)
        given, returned = {"messages": [history]}, {"generations": [[{"text": turn.text, "message": said}]]}
        extra = {"invocation_params": {"model": MODEL, "tools": TOOLS}, "metadata": metadata}
        add("ChatOpenAI", "llm", node, [turn.number, "llm"], turn.at(2), turn.at(8), given, returned, **extra)
        history = [*history, said]
        for position, call in enumerate(turn.calls):
            result = {"content": call.result, "name": call.name, "tool_call_id": call.id, "status": "success"}
            times = turn.at(10 + position), turn.at(20 - position)
            given = {"input": repr(call.arguments)}
            add(call.name, "tool", root, [call.id], *times, given, {"output": result | {"type": "tool"}})
            history = [*history, constructor("ToolMessage", **result)]
    return json.loads(json.dumps(found))


def halves(run):
    post = {key: value for key, value in run.items() if key not in ("end_time", "outputs")}
    patch = {key: run[key] for key in ("id", "trace_id", "dotted_order", "parent_run_id", "end_time", "outputs")}
    return {"operation": "post"} | post, {"operation": "patch"} | patch


def records(story):
    root, *others = map(halves, runs(story))
    return [root[0], *(half for pair in others for half in pair), root[1]]


def save(records, story):
    return json_lines(records)
