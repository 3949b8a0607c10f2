import json
import re

from openai import OpenAI

import blackbox
from billing import config, prompts
from billing.tools import REGISTRY

client = blackbox.wrap(OpenAI())
PRIVATE_FIELDS = {"account_manager", "margin"}


def ask_model(history):
    recent = history[-config.HISTORY_LIMIT :]
    completion = client.chat.completions.create(
        model=config.MODEL,
        messages=[{"role": "system", "content": prompts.SYSTEM}, *recent],
        tools=prompts.TOOLS,
        tool_choice="auto",
        temperature=config.TEMPERATURE,
        max_tokens=config.MAX_TOKENS,
    )
    return completion.choices[0].message


def run_tool(call):
    arguments = json.loads(call.function.arguments)
    result = REGISTRY[call.function.name](**arguments)
    # The model must not repeat internal figures to a customer.
    public = {key: value for key, value in result.items() if key not in PRIVATE_FIELDS}
    content = json.dumps(public)[: config.RESULT_LIMIT]
    return {"role": "tool", "tool_call_id": call.id, "content": content}


def parse_reply(text):
    match = re.search(r"Due: ([\d.]+) ([A-Z]{3})", text)
    if not match:
        return {"needs_human": True, "reply": text}
    amount = float(match[1])
    return {"amount": amount, "currency": match[2]}


def answer(question, channel="email"):
    history = [{"role": "user", "content": prompts.user_message(question, channel)}]
    for _ in range(config.MAX_TURNS):
        message = ask_model(history)
        if not message.tool_calls:
            return parse_reply(message.content)
        history.append(message.to_dict())
        for call in message.tool_calls:
            history.append(run_tool(call))
    raise RuntimeError("The assistant did not finish.")
