"""A hand-written agent loop, and a model that follows a plan."""

import json

from support.provider import Say, tool_results


def offer(**tools):
    """Describe tools to the model, each by the names of its parameters."""
    schemas = {name: {key: {"type": "string"} for key in keys.split()} for name, keys in tools.items()}
    return [
        {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": schema}}}
        for name, schema in schemas.items()
    ]


def converse(client, tools, dispatch):
    """Answer the model's calls with `dispatch(name, arguments)` until it has none, and return its last words."""
    messages = [{"role": "user", "content": "Go."}]
    while True:
        reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=tools).choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply.to_dict())
        for call in reply.tool_calls:
            result = dispatch(call.function.name, json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})


def plan(*calls):
    """Make these calls one by one, and then say all their results."""

    def script(body):
        results = tool_results(body)
        if len(results) < len(calls):
            return Say(calls=[calls[len(results)]])
        return Say(" ".join(results))

    return script


def tools_of(trace):
    return [(step.name, step.plain_input) for step in trace.steps if step.kind == "tool"]


def executed_in(trace):
    return [step.name for step in trace.steps if step.kind == "tool" and step.executed]
