"""OpenAI's Responses API."""

import base64
import json

from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

from support.provider import openai_rules
from support.provider.exchange import THOUGHT, named, pieces, require
from support.provider.sdk_types import check_typed_dict

STREAM_TYPE = "text/event-stream"
error = openai_rules.error

_CALLS = ("function_call", "custom_tool_call", "shell_call", "apply_patch_call", "computer_call")
_ID_PREFIXES = {"message": "msg", "function_call": "fc", "custom_tool_call": "ctc", "reasoning": "rs"}


def check(request):
    """Refuse a request that OpenAI would refuse."""
    body = request.body
    unstreamed = body | {"stream": False} if request.streamed else body
    check_typed_dict(ResponseCreateParamsNonStreaming, unstreamed, closed=True, adjust=openai_rules.null_is_absent)
    require(body.get("model") or body.get("prompt"), "'model' is missing.")
    openai_rules.check_settings(request, _effort(request))
    if isinstance(items := body.get("input"), list):
        _check_ids(items)
        _check_pairs(items, continues=body.get("previous_response_id") or body.get("conversation"))
        _check_reasoning(items, request)


def _effort(request):
    return (request.body.get("reasoning") or {}).get("effort")


def _check_ids(items):
    seen = set()
    for item in items:
        require(len(item.get("call_id") or "") <= 64, "A call_id has over 64 characters.")
        if id := item.get("id"):
            prefix = _ID_PREFIXES.get(item.get("type"), "")
            require(id.startswith(prefix), f"The id {id} should begin with '{prefix}'.")
            require(id not in seen, f"Two items have the id {id}.")
            seen.add(id)


def _check_pairs(items, continues):
    """Match outputs with calls. If the request `continues` a stored history, a call may be in that."""
    called, answered = set(), set()
    for item in items:
        kind = item.get("type") or ""
        if kind in _CALLS:
            called.add((kind, item["call_id"]))
        elif kind.removesuffix("_output") in _CALLS:
            call = (kind.removesuffix("_output"), item.get("call_id"))
            require(call in called or continues, f"No tool call comes before the output for {call[1]}.")
            answered.add(call)
    require(called <= answered, f"No output was found for {sorted(called - answered)}.")


def _check_reasoning(items, request):
    """Keep each reasoning item and the item that it was made with side by side."""
    ids = [item.get("id") for item in items]
    for item, before, after in zip(items, [None, *ids], [*ids[1:], None], strict=False):
        id = item.get("id")
        if item.get("type") == "reasoning":
            follower, sealed = request.issued.get(("item after", id)), item.get("encrypted_content")
            kept = sealed or request.body.get("store") is not False
            require(follower and kept, f"The item {id} was not found.", 404)
            require(sealed in (None, _encrypted(id)), f"The encrypted content of {id} cannot be verified.")
            require(after == follower, f"The reasoning item {id} came without its required following item.")
        elif reasoning := request.issued.get(("reasoning before", id)):
            require(before == reasoning, f"The item {id} came without its required reasoning item {reasoning}.")


def _encrypted(id):
    return base64.b64encode(f"the reasoning of {id}".encode()).decode()


def reply(say, request):
    """Return a response, or its events."""
    usage = {"input_tokens": 1000, "output_tokens": 20, "total_tokens": 1020}
    usage["input_tokens_details"] = {"cached_tokens": 900, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    whole = {"id": f"resp_{request.number}", "object": "response", "created_at": 1, "model": request.model}
    whole |= {"status": "completed", "output": _items(say, request), "usage": usage}
    whole |= {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    if not request.streamed:
        return whole
    events = [{"type": "response.created", "response": whole | {"output": [], "usage": None, "status": "in_progress"}}]
    for index, item in enumerate(whole["output"]):
        events += [event | {"output_index": index} for event in _item_events(item)]
    events.append({"type": "response.completed", "response": whole})
    return named(event | {"sequence_number": i} for i, event in enumerate(events))


def _items(say, request):
    n, items = request.number, []
    if say.text:
        part = {"type": "output_text", "text": say.text, "annotations": []}
        items.append({"type": "message", "id": f"msg_{n}", "role": "assistant", "content": [part]})
        items[0]["status"] = "completed"
    for i, (name, arguments) in enumerate(say.calls):
        ids = {"id": f"fc_{n}_{i}", "call_id": f"call_{n}_{i}"}
        items.append({"type": "function_call", "name": name, "arguments": json.dumps(arguments)} | ids)
    if not items or not openai_rules.reasons(request.model, _effort(request)):
        return items
    if say.text:
        items[0]["phase"] = "commentary" if say.calls else "final_answer"
    reasoning = {"type": "reasoning", "id": f"rs_{n}", "summary": [{"type": "summary_text", "text": THOUGHT}]}
    if "reasoning.encrypted_content" in (request.body.get("include") or ()) or request.body.get("store") is False:
        reasoning["encrypted_content"] = _encrypted(reasoning["id"])
    request.issued["item after", reasoning["id"]] = items[0]["id"]
    request.issued["reasoning before", items[0]["id"]] = reasoning["id"]
    return [reasoning, *items]


def _item_events(item):
    at = {"item_id": item["id"]}
    if item["type"] == "message":
        (part,) = item["content"]
        at["content_index"] = 0
        yield {"type": "response.output_item.added", "item": item | {"content": []}}
        yield {"type": "response.content_part.added", "part": part | {"text": ""}} | at
        for piece in pieces(part["text"]):
            yield {"type": "response.output_text.delta", "delta": piece, "logprobs": []} | at
        yield {"type": "response.output_text.done", "text": part["text"], "logprobs": []} | at
        yield {"type": "response.content_part.done", "part": part} | at
    elif item["type"] == "reasoning":
        (part,) = item["summary"]
        at["summary_index"] = 0
        yield {"type": "response.output_item.added", "item": item | {"summary": []}}
        yield {"type": "response.reasoning_summary_part.added", "part": part | {"text": ""}} | at
        for piece in pieces(part["text"]):
            yield {"type": "response.reasoning_summary_text.delta", "delta": piece} | at
        yield {"type": "response.reasoning_summary_text.done", "text": part["text"]} | at
        yield {"type": "response.reasoning_summary_part.done", "part": part} | at
    else:
        yield {"type": "response.output_item.added", "item": item | {"arguments": ""}}
        for piece in pieces(item["arguments"]):
            yield {"type": "response.function_call_arguments.delta", "delta": piece} | at
        yield {"type": "response.function_call_arguments.done", "arguments": item["arguments"]} | at
    yield {"type": "response.output_item.done", "item": item}
