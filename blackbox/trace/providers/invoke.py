"""Amazon Bedrock's InvokeModel API, whose bodies are each maker's own. Anthropic's are read as its Messages API."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Any

from blackbox.trace.providers import sse
from blackbox.trace.providers.chat import Chat
from blackbox.trace.providers.converse import Converse
from blackbox.trace.providers.format import Format, History
from blackbox.trace.providers.neutral import Json, Message, Reply, Usage, count_at, objects

# Where the models that only complete text put it: Llama, Titan, Mistral and Cohere.
_LISTS = ("results", "outputs", "generations")
_TEXTS = ("generation", "outputText", "text")
# The last event of any stream has this.
_METRICS = "amazon-bedrock-invocationMetrics"
# Amazon's own models take the bodies of Converse, and most others those of Chat Completions.
_CONVERSE, _CHAT = Converse(), Chat()


class Invoke(Format):
    apis = ("invoke", "invoke-with-response-stream")
    has_text_arguments = True

    def assemble(self, events: list[Any]) -> Json:
        if maker := _format_of_reply(events[0]):
            body = maker.assemble(events)
        else:
            body = copy.deepcopy(events[0])
            holder, key = _place_of_text(body)
            holder[key] = "".join(part.get(name) or "" for part, name in map(_place_of_text, events))
        return body | {key: events[-1][key] for key in (_METRICS, "error") if key in events[-1]}

    def read(self, body: Json) -> Reply:
        if maker := _format_of_reply(body):
            reply = maker.read(body)
        else:
            holder, key = _place_of_text(body)
            reply = Reply(holder.get(key) or "")
        if (metrics := body.get(_METRICS)) and not reply.usage:
            reply.usage = Usage(count_at(metrics, "inputTokenCount"), count_at(metrics, "outputTokenCount"))
        return reply

    def blank(self, model: str) -> Json:
        return {}

    def edit(self, body: Json, reply: Reply, params: Json) -> None:
        if not body and "messages" in params:
            body |= _format_of_request(params).blank("")
        if maker := _format_of_reply(body):
            maker.edit(body, reply, params)
        else:
            holder, key = _place_of_text(body)
            holder[key] = reply.text

    def stream(self, body: Json, params: Json) -> str:
        maker = _format_of_reply(body)
        return maker.stream(body, params) if maker else sse.event(body, named=False)

    def spell(self, messages: list[Message]) -> list[Json]:
        return _CHAT.spell(messages)

    def tools(self, params: Json) -> Iterator[tuple[Json, Any]]:
        return _format_of_request(params).tools(params)

    def mended(self, params: Json, history: History) -> Json:
        return _format_of_request(params).mended(params, history)

    def with_messages(self, entries: list[Json], params: Json) -> Json:
        return _format_of_request(params).with_messages(entries, params)

    def with_instructions(self, params: Json, change: Callable[[str], str]) -> Json:
        return _format_of_request(params).with_instructions(params, change)

    def with_note(self, params: Json, note: str) -> Json:
        return _format_of_request(params).with_note(params, note)


def _format_of_reply(body: Json) -> Format | None:
    if "output" in body or "messageStart" in body:
        return _CONVERSE
    return _CHAT if "choices" in body else None


def _format_of_request(params: Json) -> Format:
    blocks = [block for message in objects(params.get("messages")) for block in objects(message.get("content"))]
    return _CONVERSE if any("type" not in block for block in blocks) else _CHAT


def _place_of_text(body: Json) -> tuple[Json, str]:
    holder = next((body[name][0] for name in _LISTS if body.get(name)), body)
    return holder, next((key for key in _TEXTS if key in holder), _TEXTS[0])
