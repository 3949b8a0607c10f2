"""Phoenix's table of a LangGraph agent's spans, as pandas writes it to CSV."""

import csv
import io
import json

from support.logs import MODEL, SYSTEM
from support.logs.langsmith import TOOLS, constructor, reply

FILE = "spans.csv"


def flat_reply(turn):
    message = {"message.role": "assistant", "message.content": turn.text}
    for call in turn.calls:
        function = {"tool_call.function.name": call.name, "tool_call.function.arguments": json.dumps(call.arguments)}
        message.setdefault("message.tool_calls", []).append({"tool_call.id": call.id} | function)
    return message


def records(story):
    rows = []

    def add(name, kind, parent, start, end, attributes):
        own = f"{len(rows) + 1:x}".rjust(16, "a")
        row = {"name": name, "span_kind": kind, "parent_id": parent, "start_time": str(start), "end_time": str(end)}
        row |= {"status_code": "OK", "events": [], "context.span_id": own}
        row["context.trace_id"] = story.id.replace("-", "")
        rows.append(row | {f"attributes.{key}": value for key, value in attributes.items()})
        return own

    root = add("build", "CHAIN", None, story.turns[0].at(0), story.turns[-1].at(59), {"output.value": "Done."})
    history = [{"message.role": "system", "message.content": SYSTEM}]
    state = []
    for turn in story.turns:
        if turn.user:
            history = [*history, {"message.role": "user", "message.content": turn.user}]
            state.append(constructor("HumanMessage", content=turn.user))
        node = {"metadata": {"langgraph_node": "model"}, "input.value": json.dumps({"messages": state})}
        state.append(reply(story, turn))
        node["output.value"] = json.dumps({"messages": state[-1:]})
        call = {
            "llm.model_name": MODEL,
            "llm.input_messages": history,
            "llm.output_messages": [flat_reply(turn)],
            "llm.tools": [{"tool.json_schema": json.dumps(tool)} for tool in TOOLS],
            "llm.token_count.prompt": float(turn.input_tokens),
            "llm.token_count.completion": float(turn.output_tokens),
        }
        add(
            "ChatOpenAI", "LLM", add("model", "CHAIN", root, turn.at(1), turn.at(9), node), turn.at(2), turn.at(8), call
        )
        history = [*history, flat_reply(turn)]
        for position, call in enumerate(turn.calls):
            result = {"type": "tool", "data": {"content": call.result, "tool_call_id": call.id}}
            tool = {"tool.name": call.name, "input.value": repr(call.arguments), "output.value": json.dumps(result)}
            add(call.name, "TOOL", root, turn.at(10 + position), turn.at(20 - position), tool)
            answer = {"message.role": "tool", "message.content": call.result, "message.tool_call_id": call.id}
            history = [*history, answer]
    return rows[::-1]  # the newest comes first


def save(records, story):
    columns = ["context.span_id", *dict.fromkeys(name for row in records for name in row)]
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(
        [columns, *([row.get(name) for name in columns] for row in records)]
    )
    return file.getvalue().encode()
