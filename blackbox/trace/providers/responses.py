"""OpenAI Responses."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from blackbox.trace.providers import hosted, responses_stream, sse
from blackbox.trace.providers.blocks import Blocks
from blackbox.trace.providers.format import Format, History
from blackbox.trace.providers.neutral import Image, Json, Message, Reply, ToolCall, objects, text_of, without
from blackbox.trace.providers.openai_usage import usage_in

# By the type of each item that asks the agent to act: where its arguments are, and how its id begins.
_CALLS = {
    "function_call": ("arguments", "fc"),
    "custom_tool_call": ("input", "ctc"),
    "shell_call": ("action", "sh"),
    "local_shell_call": ("action", "lsh"),
    "apply_patch_call": ("operation", "apc"),
    "computer_call": ("action", "cu"),
}
# The others are built in, and their type names their tool.
_NAMED_CALLS = ("function_call", "custom_tool_call")
BUILT_IN_TOOLS = tuple(kind.removesuffix("_call") for kind in _CALLS if kind not in _NAMED_CALLS)
_LAST_EVENTS = ("response.completed", "response.failed", "response.incomplete")


def is_under_way(body: Json) -> bool:
    """Say whether the provider is still working on this response, as it is at first on one in the background."""
    return body.get("status") in ("queued", "in_progress")


def _call_in(item: Json) -> ToolCall | None:
    kind = item.get("type")
    if kind not in _CALLS:
        return None
    arguments = item.get(_CALLS[kind][0])
    if item.get("actions"):  # a computer's, several at once
        arguments = {"actions": item["actions"]}
    name = item.get("name") if kind in _NAMED_CALLS else kind.removesuffix("_call")
    return ToolCall.parse(name, arguments, item.get("call_id"))


def _offered(params: Json) -> Iterator[Json]:
    """Yield each tool. One that is in a namespace is given its name as `namespace`."""
    for tool in objects(params.get("tools")):
        if tool.get("type") == "namespace":
            yield from (inner | {"namespace": tool.get("name")} for inner in objects(tool.get("tools")))
        else:
            yield tool


class _Parts(Blocks):
    """The content of one message."""

    def text_in(self, block: Json) -> str | None:
        return block.get("text", block.get("refusal"))

    def call_in(self, block: Json) -> ToolCall | None:
        return None

    def with_text(self, block: Json | None, text: str) -> Json:
        if block is None or block.get("type") == "refusal":
            block = {"type": "output_text", "annotations": []}
        return block | {"text": text}

    def with_call(self, block: Json | None, call: ToolCall) -> Json:
        raise ValueError("A message holds no calls.")


class _Items(Blocks):
    """The output of one response. `params` are those of its request."""

    def __init__(self, body: Json, params: Json) -> None:
        items = body.get("output") or []
        self._response_id = str(body.get("id")).removeprefix("resp_")
        self._offered = {tool.get("name"): tool for tool in _offered(params)}
        self._followers = _followers(items)
        # A shell that the provider hosts has its result in the same reply.
        self._answered = {item.get("call_id") for item in items if str(item.get("type")).endswith("_output")}

    def text_in(self, block: Json) -> str | None:
        return _Parts().read(objects(block.get("content"))).text if block.get("type") == "message" else None

    def call_in(self, block: Json) -> ToolCall | None:
        call = _call_in(block)
        return None if call is None or call.id in self._answered else call

    def with_text(self, block: Json | None, text: str) -> Json:
        block = block or {"type": "message", "id": f"msg_{self._response_id}"[:56] + "_edited", "role": "assistant"}
        parts = _Parts().edited(objects(block.get("content")), Reply(text))
        return block | {"status": "completed", "content": parts}

    def is_needed_empty(self, block: Json) -> bool:
        return block.get("id") in self._followers.values()

    def with_call(self, block: Json | None, call: ToolCall) -> Json:
        old = _call_in(block) if block else None
        if block is None or old is None or old.name != call.name:
            new = self._new_call(call)
            if block and block["type"] == new["type"]:
                new |= without(block, "name", "namespace")
            block = new
        block = block | {"call_id": call.id}
        if block.get("status") in ("in_progress", "incomplete"):
            block["status"] = "completed"
        if block["type"] in _NAMED_CALLS:
            return block | {_CALLS[block["type"]][0]: call.arguments_text}
        if isinstance(call.arguments, dict) and call.arguments.keys() == {"actions"}:
            return without(block, "action") | call.arguments
        return without(block, "actions") | {_CALLS[block["type"]][0]: call.arguments}

    def _new_call(self, call: ToolCall) -> Json:
        tool = self._offered.get(call.name, {})
        item: Json = {"type": "function_call", "name": call.name, "status": "completed"}
        if tool.get("type") == "custom":
            item = {"type": "custom_tool_call", "name": call.name}
        elif not tool and call.name in BUILT_IN_TOOLS:
            item = {"type": f"{call.name}_call", "status": "completed"}
        if item["type"] == "computer_call":
            item["pending_safety_checks"] = []
        if "namespace" in tool:
            item["namespace"] = tool["namespace"]
        return item | {"id": f"{_CALLS[item['type']][1]}_{call.id}"}


def _followers(items: list[Json]) -> dict[str, str]:
    """Return, by the id of each reasoning item, the id of the item that follows it."""
    pairs = itertools.pairwise(items)
    return {one["id"]: after["id"] for one, after in pairs if _is_reasoning(one) and one.get("id") and after.get("id")}


def _leaders(items: list[Json]) -> dict[str, str]:
    """Return, by the id of each item of a reply, the id of the last reasoning item before it."""
    leaders, leader = {}, None
    for item in items:
        if _is_reasoning(item):
            leader = item.get("id")
        elif leader and item.get("id"):
            leaders[item["id"]] = leader
    return leaders


def _is_reasoning(item: Json) -> bool:
    return item.get("type") == "reasoning"


class Responses(Format):
    apis = ("responses",)
    conversation = "input"
    system = ("instructions",)
    has_text_arguments = True

    def assemble(self, events: list[Any]) -> Json:
        return responses_stream.assemble(events)

    def read(self, body: Json) -> Reply:
        items = body.get("output") or []
        reply = _Items(body, {}).read(items)
        reply.truncated = body.get("status") == "incomplete"
        reply.usage = None if is_under_way(body) else usage_in(body)
        if reply.usage:
            actions = [item.get("action") or {} for item in items if item.get("type") == "web_search_call"]
            reply.usage.web_searches = sum(action.get("type", "search") == "search" for action in actions)
        return reply

    def blank(self, model: str) -> Json:
        usage = {
            "input_tokens": 0,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": 0,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": 0,
        }
        head = {"id": "resp_changed", "object": "response", "created_at": 0, "model": model, "status": "completed"}
        return head | {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "output": [], "usage": usage}

    def edit(self, body: Json, reply: Reply, params: Json) -> None:
        old = body["output"]
        # A request for approval that only a re-run has brought about is not for the agent.
        unasked = list(hosted.unasked_approvals(params, body, old))
        items = _Items(body, params).edited([item for item in old if item not in unasked], reply)
        body["output"] = _with_reasoning_in_place(items, old)
        body["status"] = "completed"
        if body.get("incomplete_details"):
            body["incomplete_details"] = None

    def stream(self, body: Json, params: Json) -> str:
        return "".join(sse.event(event, named=True) for event in responses_stream.events_of(body))

    def is_last(self, event: Json) -> bool:
        return event.get("type") in _LAST_EVENTS

    def read_entry(self, entry: Json) -> list[Message] | None:
        kind = str(entry.get("type"))
        if "role" in entry or "parts" in entry:
            return None
        if call := _call_in(entry):
            return [Message("assistant", tool_calls=[call])]
        if kind.endswith("_output"):
            call_id = entry.get("call_id") or entry.get("id") or ""
            return [Message("tool", text_of(entry.get("output") or entry.get("status")), call_id=str(call_id))]
        if kind == "reasoning":
            return []
        return [Message("assistant", text_of(entry.get("content") if kind == "message" else [entry]))]

    def spell(self, messages: list[Message]) -> list[Json]:
        items: list[Json] = []
        for message in messages:
            if message.role == "tool":
                items.append({"type": "function_call_output", "call_id": message.call_id, "output": message.text})
            elif message.text or not message.tool_calls:
                items.append({"role": message.role, "content": message.text})
            for call in message.tool_calls:
                items.append({"type": "function_call", "call_id": call.id} | call.to_chat()["function"])
        return items

    def spell_parts(self, message: Json, parts: list[str | Image]) -> Json:
        if message["role"] != "user":
            return {"role": message["role"], "content": text_of(message["content"])}
        content = []
        for part in parts:
            if isinstance(part, str):
                content.append({"type": "input_text", "text": part})
            else:
                content.append({"type": "input_image", "image_url": part.url, "detail": "auto"})
        return {"role": "user", "content": content}

    def tools(self, params: Json) -> Iterator[tuple[Json, Any]]:
        return super().tools({"tools": list(_offered(params))})

    def mended(self, params: Json, history: History) -> Json:
        """Leave out a reasoning item that a change has parted from its follower, and the ids that needed it."""
        items = params.get("input")
        if not history.is_altered or not isinstance(items, list) or items != objects(items):
            return params
        followers: dict[str, str] = {}
        led_by: dict[str, str] = {}
        for reply in reversed(history.replies()):
            followers |= _followers(objects(reply.get("output")))
            led_by |= _leaders(objects(reply.get("output")))
        kept: list[Json] = []
        for item in reversed(items):
            wanted = followers.get(item.get("id", ""))
            if wanted is None or (kept and _may_be(kept[-1], wanted)):
                kept.append(item)
        known = {item.get("id") for item in (*items, *objects(history.asked.get("input")))}
        lost = known - {item.get("id") for item in kept}
        mended = [_without_id(item) if led_by.get(item.get("id", ""), "") in lost else item for item in reversed(kept)]
        return params | {"input": mended}


def _may_be(item: Json, wanted: str) -> bool:
    """Say whether the item may be the model's one with this id. Some clients send those back without their ids."""
    if item.get("id"):
        return bool(item["id"] == wanted)
    return item.get("role") == "assistant" or item.get("type") in _CALLS


def _without_id(item: Json) -> Json:
    if item.get("type") == "message":  # a message in the form of a reply must have one
        return {"role": item["role"], "content": text_of(item.get("content"))}
    return without(item, "id") if item.get("type") in _CALLS else item


def _with_reasoning_in_place(items: list[Json], old: list[Json]) -> list[Json]:
    """Return edited items with each reasoning item right before the id that followed it, as the provider demands.

    If that id has gone, a later item of the same kind takes it. If there is none, the reasoning has to go too.
    """
    items = list(items)
    followers = _followers(old)
    kinds = {item.get("id"): item.get("type") for item in old}
    for reasoning_id, wanted in reversed(followers.items()):
        ids = [item.get("id") for item in items]
        place = ids.index(reasoning_id)
        reasoning = items.pop(place)
        del ids[place]
        heirs = (at for at in range(place, len(items)) if items[at].get("type") == kinds[wanted])
        heir = next((at for at in heirs if ids[at] not in followers.values()), None)
        if wanted in ids:
            items.insert(ids.index(wanted), reasoning)
        elif heir is not None:
            items[heir : heir + 1] = [reasoning, items[heir] | {"id": wanted}]
    return items
