"""What the two support agents need to talk to their model."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from openai import DefaultHttpxClient, OpenAI

from blackbox.capture.instrument import wrap
from blackbox.config.models import load_catalog
from blackbox.demo import scripted, server
from blackbox.runner.own_request import refuses_tools_in_chat


def tool_schema(name: str, function: Callable[..., Any]) -> dict[str, Any]:
    types = {
        key: {"type": "string" if kind in (str, "str") else "number"} for key, kind in function.__annotations__.items()
    }
    del types["return"]
    parameters = {"type": "object", "properties": types, "required": list(types)}
    return {"type": "function", "function": {"name": name, "description": function.__doc__, "parameters": parameters}}


@functools.cache
def client_for(model: str) -> tuple[OpenAI, str]:
    """Return a recorded client for the scripted model or for one of models.yaml, and the id to ask it for."""
    if model == scripted.MODEL:
        direct = DefaultHttpxClient(trust_env=False)  # a proxy in the environment must not get loopback calls
        return wrap(OpenAI(base_url=server.serve(scripted.answer), api_key="none", http_client=direct)), model
    real = load_catalog().find(model)
    client: Any = OpenAI(base_url=real.url, api_key=real.secret() or "none")
    if refuses_tools_in_chat(real.id):
        client.chat.completions.create = functools.partial(client.chat.completions.create, reasoning_effort="none")
    return wrap(client), real.id
