"""The tool loop of the supervised demos, on the real openai SDK."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any

from blackbox.capture.instrument import wrap
from blackbox.demo import scripted, server


def scripted_client(script: server.Script) -> Any:
    """Return a recorded OpenAI client whose model is the script."""
    import openai

    direct = openai.DefaultHttpxClient(trust_env=False)  # a proxy in the environment must not get loopback calls
    return wrap(openai.OpenAI(base_url=server.serve(script), api_key="none", http_client=direct))


def run_tool_loop(client: Any, messages: list[Any], tools: Mapping[str, Callable[..., Any]]) -> str:
    offered = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in tools]
    while True:
        completion = client.chat.completions.create(model=scripted.MODEL, messages=messages, tools=offered)
        reply = completion.choices[0].message
        if not reply.tool_calls:
            return str(reply.content)
        messages.append(reply.model_dump(exclude_none=True))
        for call in reply.tool_calls:
            result = tools[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
