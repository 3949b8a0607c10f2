"""Amazon Bedrock's InvokeModel API, whose bodies are each maker's own. Anthropic's are read as its Messages API."""

from __future__ import annotations

import copy
from typing import Any

from blackbox.trace.providers import chat, converse, sse
from blackbox.trace.providers.neutral import Reply, Usage, count_at

# Where the models that only complete text put it: Llama, Titan, Mistral and Cohere.
_LISTS = ("results", "outputs", "generations")
_TEXTS = ("generation", "outputText", "text")
# The last event of any stream has this.
_METRICS = "amazon-bedrock-invocationMetrics"


def _place_of_text(body: dict[str, Any]) -> tuple[dict[str, Any], str]:
    holder = next((body[name][0] for name in _LISTS if body.get(name)), body)
    return holder, next((key for key in _TEXTS if key in holder), _TEXTS[0])


def assemble(events: list[Any]) -> dict[str, Any]:
    if "messageStart" in events[0]:
        body = converse.assemble(events)
    elif "choices" in events[0]:
        body = chat.assemble(events)
    else:
        body = copy.deepcopy(events[0])
        holder, key = _place_of_text(body)
        holder[key] = "".join(part.get(name) or "" for part, name in map(_place_of_text, events))
    return body | {key: events[-1][key] for key in (_METRICS, "error") if key in events[-1]}


def read(body: dict[str, Any]) -> Reply:
    if "output" in body:
        reply = converse.read(body)
    elif "choices" in body:
        reply = chat.read(body)
    else:
        holder, key = _place_of_text(body)
        reply = Reply(holder.get(key) or "")
    if metrics := body.get(_METRICS):
        reply.usage = reply.usage or Usage(count_at(metrics, "inputTokenCount"), count_at(metrics, "outputTokenCount"))
    return reply


def write(reply: Reply, like: dict[str, Any]) -> dict[str, Any]:
    if "output" in like:
        return converse.write(reply, like)
    if "choices" in like:
        return chat.write(reply, like)
    body = copy.deepcopy({key: value for key, value in like.items() if key not in ("model", _METRICS)})
    holder, key = _place_of_text(body)
    holder[key] = reply.text
    return body


def stream(body: dict[str, Any], params: dict[str, Any]) -> str:
    if "output" in body:
        return converse.stream(body, params)
    if "choices" in body:
        return chat.stream(body, params)
    return sse.event(body, named=False)
