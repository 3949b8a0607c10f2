import datetime as dt
import json
import uuid

import openai

import blackbox

client = blackbox.wrap(openai.OpenAI())
TOOLS = [{"type": "function", "function": {"name": "get_weather"}}]


@blackbox.tool
def get_weather(city):
    return {"rain": False, "day": dt.date(2026, 12, 24), "range": (3, 9.5), "place": "Pünë 🌦"}


def agent(question):
    messages = [{"role": "user", "content": f"{question} ({uuid.uuid4()})"}]
    reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=TOOLS).choices[0].message
    (call,) = reply.tool_calls
    result = json.dumps(get_weather(**json.loads(call.function.arguments)), default=str)
    messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": result}]
    stream = client.chat.completions.create(model="gpt-4o-mini", messages=messages, stream=True)
    return "".join(chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices)
