"""Record an agent, replay it for free, and fork it with another tool result. Needs OPENAI_API_KEY."""

import json

from openai import OpenAI

import blackbox

client = blackbox.wrap(OpenAI())
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": SCHEMA}}]


@blackbox.tool
def get_weather(city: str) -> dict:
    return {"rain": False}


def my_agent(question: str) -> str:
    messages = [{"role": "user", "content": question}]
    while True:
        reply = client.chat.completions.create(model="gpt-5.4-mini", messages=messages, tools=TOOLS).choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply)
        for call in reply.tool_calls:
            result = get_weather(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})


trace = blackbox.run(my_agent, "Will it rain in Pune?")
print("recorded:", trace.output)
print("replayed:", blackbox.replay(trace).output)
child = blackbox.fork(trace, 2, blackbox.Change(kind="output", value={"result": {"rain": True}}))
print("forked:  ", child.output)
print(blackbox.savings(child))
