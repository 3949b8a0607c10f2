"""What a model request holds, whoever the provider, and what is new in it apart from the history it sends again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from blackbox.trace.content import Chain, Request
from blackbox.trace.providers import Message, read_messages
from blackbox.trace.providers.neutral import text_of
from blackbox.trace.step import Step

_SYSTEM_PARAMS = ("system", "instructions", "systemInstruction")
_PROMPT_PARAMS = dict.fromkeys(_SYSTEM_PARAMS, "system") | {"input": "user", "prompt": "user"}


def new_messages(steps: Iterable[Step]) -> dict[int, list[Message]]:
    """For each model step, the messages that its conversation did not hold before."""
    found: dict[int, list[Message]] = {}
    parsed: dict[bytes, list[Message]] = {}
    # By what is said rather than by hash: clients move cache markers about in messages that they re-send.
    most_seen: Counter[Any] = Counter()
    counts: dict[bytes, Counter[Any]] = {}

    def said(chain: Chain, whole: bool) -> list[Message]:
        blobs = chain.messages() if whole else chain.added
        for blob in blobs:
            if blob.hash not in parsed:
                parsed[blob.hash] = read_messages(blob.value)
        return [message for blob in blobs for message in parsed[blob.hash]]

    for step in steps:
        if step.kind != "model":
            continue
        chain, params = step.request.messages, step.request.body.value["params"]
        prompts = [Message(role, text_of(params[name])) for name, role in _PROMPT_PARAMS.items() if params.get(name)]
        fresh = [m for m in prompts if m.role != "system" or not most_seen[_identity(m)]]
        for message in prompts:
            most_seen[_identity(message)] = 1
        if chain:
            held = counts.pop(chain.parent.key, None) if chain.parent else None
            extends = held is not None
            held = held or Counter()
            messages = said(chain, whole=not extends)
            for message in messages:
                identity = _identity(message)
                held[identity] += 1
                if extends or held[identity] > most_seen[identity]:
                    fresh.append(message)
                most_seen[identity] = max(most_seen[identity], held[identity])
            counts[chain.key] = held
            if len(counts) > 64:
                del counts[next(iter(counts))]
            fresh = fresh or messages[-1:]
        found[step.number] = fresh
    return found


def _identity(message: Message) -> tuple[Any, ...]:
    return (message.role, message.text, message.call_id, *((call.id, call.name) for call in message.tool_calls))


def offered_tools(request: Request) -> dict[str, dict[str, Any]]:
    """By name, each tool's description and parameters, whichever provider's request this is."""
    tools = request.body.value["params"].get("tools")
    if isinstance(tools, list) and tools and isinstance(tools[0], dict):
        tools = tools[0].get("functionDeclarations") or tools
    found = (
        [tool.get("function") or tool for tool in tools if isinstance(tool, dict)] if isinstance(tools, list) else []
    )
    return {
        tool["name"]: {
            "description": tool.get("description") or "",
            "parameters": tool.get("parameters") or tool.get("input_schema") or {"type": "object"},
        }
        for tool in found
        if isinstance(tool, dict) and isinstance(tool.get("name"), str)
    }


def conversation(request: Request) -> list[Message]:
    """All that a model was sent."""
    params, chain = request.body.value["params"], request.messages
    system = [Message("system", text_of(params[name])) for name in _SYSTEM_PARAMS if params.get(name)]
    if chain is None:
        return [*system, *(Message("user", text_of(params[name])) for name in ("input", "prompt") if params.get(name))]
    merged = system
    for message in (message for raw in chain.messages() for message in read_messages(raw.value)):
        if merged and message.tool_calls and merged[-1].role == "assistant":  # Responses lists each call by itself
            merged[-1].tool_calls += message.tool_calls
        else:
            merged.append(message)
    return merged


def as_chat(message: Message) -> dict[str, Any]:
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments_text}}
        for call in message.tool_calls
    ]
    extra: dict[str, Any] = (
        {"tool_calls": calls} if calls else {"tool_call_id": message.call_id} if message.call_id else {}
    )
    return {"role": message.role, "content": message.text} | extra
