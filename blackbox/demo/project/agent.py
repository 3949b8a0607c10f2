import json
from pathlib import Path
from typing import Any

from blackbox.demo import SCRIPTED_MODEL, client_for, tool_schema

from .tools import calculate_refund, find_order, get_refund_policy

PROMPT = Path(__file__).with_name("prompt.md").read_text(encoding="utf-8")
TOOLS: dict[str, Any] = {tool.__name__: tool for tool in (find_order, get_refund_policy, calculate_refund)}


def run_tool(call: Any) -> dict[str, str]:
    try:
        result = TOOLS[call.function.name](**json.loads(call.function.arguments))
    except (LookupError, TypeError, ValueError) as error:
        result = {"error": repr(error)}
    content = json.dumps(result)[:150]
    return {"role": "tool", "tool_call_id": call.id, "content": content}


def refund_agent(question: str, model: str = SCRIPTED_MODEL) -> str:
    client, model = client_for(model)
    tools: Any = [tool_schema(name, tool) for name, tool in TOOLS.items()]
    messages: list[Any] = [{"role": "system", "content": PROMPT}, {"role": "user", "content": question}]
    for _ in range(8):
        reply = client.chat.completions.create(model=model, messages=messages, tools=tools).choices[0].message
        if not reply.tool_calls:
            return str(reply.content)
        messages.append(reply.model_dump(exclude_none=True))
        for call in reply.tool_calls:
            messages.append(run_tool(call))
    return "I could not finish that."
