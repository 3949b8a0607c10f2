"""Chat Completions, as OpenAI serves it, and with what DeepSeek and Gemini add for their own models."""

import json
import re

from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming

from support.provider import gemini, openai_rules
from support.provider.exchange import THOUGHT, pieces, require
from support.provider.sdk_types import check_typed_dict

STREAM_TYPE = "text/event-stream"
error = openai_rules.error


def check(request):
    """Refuse a request that the provider of its model would refuse."""
    body = request.body
    unstreamed = body | {"stream": False} if request.streamed else body
    check_typed_dict(CompletionCreateParamsNonStreaming, unstreamed, closed=False, adjust=openai_rules.null_is_absent)
    require(body["messages"], "'messages' is empty.")
    require(request.streamed or not body.get("stream_options"), "'stream_options' needs 'stream'.")
    require(body.get("tools") or not body.get("tool_choice"), "'tool_choice' needs 'tools'.")
    _check_pairs(body["messages"])
    if openai_rules.can_reason(request.model):
        _check_reasoning_model(request)
    if _is_deepseek_thinking(request.model):
        for message in body["messages"]:
            returned = message.get("reasoning_content") is not None
            require(returned or not message.get("tool_calls"), "'reasoning_content' must come back with tool calls.")
    if gemini.signs(request.model):
        _check_signatures(request)


def _check_pairs(messages):
    waiting = []
    for at, message in enumerate(messages):
        if message["role"] == "tool":
            require(message["tool_call_id"] in waiting, f"messages[{at}] answers no tool call just before it.")
            waiting.remove(message["tool_call_id"])
            continue
        require(not waiting, f"The tool calls {waiting} have no result before messages[{at}].")
        if message["role"] == "assistant":
            require(message.get("tool_calls") != [], f"messages[{at}].tool_calls is an empty array.")
            said = [message.get(key) for key in ("content", "tool_calls", "function_call", "refusal", "audio")]
            require(any(one is not None for one in said), f"messages[{at}] has neither content nor tool calls.")
            waiting = [call["id"] for call in message.get("tool_calls") or ()]
            require(len(set(waiting)) == len(waiting), f"messages[{at}] uses a tool call's id twice.")
            require(all(len(id) <= 40 for id in waiting), f"messages[{at}] has an id of over 40 characters.")
    require(not waiting, f"The tool calls {waiting} have no result.")


def _check_reasoning_model(request):
    body, model, effort = request.body, request.model, request.body.get("reasoning_effort")
    require(not openai_rules.is_pro(model), f"{model} is served only by v1/responses.", 404)
    require(body.get("max_tokens") is None, f"{model} takes 'max_completion_tokens', and not 'max_tokens'.")
    openai_rules.check_settings(request, effort)
    if openai_rules.generation(model) >= (5, 4) and openai_rules.reasons(model, effort):
        functions = [tool for tool in body.get("tools") or () if tool["type"] == "function"]
        require(not functions, f"For function tools with {model}, use v1/responses or set reasoning_effort to 'none'.")


def _check_signatures(request):
    for message in reversed(request.body["messages"]):
        if message["role"] == "user":
            return
        if calls := message.get("tool_calls"):
            extra = calls[0].get("extra_content") or {}
            gemini.check_signature(extra.get("google", {}).get("thought_signature"), request)


def _is_deepseek_thinking(model):
    return re.match(r"deepseek-(reasoner|v4)", model) is not None


def reply(say, request):
    """Return a completion, or its chunks."""
    calls = []
    for i, (name, arguments) in enumerate(say.calls):
        function = {"name": name, "arguments": json.dumps(arguments)}
        calls.append({"id": f"call_{request.number}_{i}", "type": "function", "function": function})
    message = {"role": "assistant", "content": say.text or None}
    usage = {"prompt_tokens": 1000, "completion_tokens": 20, "total_tokens": 1020}
    usage["prompt_tokens_details"] = {"cached_tokens": 900}
    if calls:
        message["tool_calls"] = calls
    if calls and gemini.signs(request.model):
        calls[0]["extra_content"] = {"google": {"thought_signature": gemini.sign(request)}}
    if _is_deepseek_thinking(request.model):
        message["reasoning_content"] = THOUGHT
        usage |= {"prompt_cache_hit_tokens": 900, "prompt_cache_miss_tokens": 100}
    head = {"id": f"chatcmpl-{request.number}", "created": 1, "model": request.model}
    finish = "tool_calls" if calls else "stop"
    if not request.streamed:
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return head | {"object": "chat.completion", "choices": [choice], "usage": usage}
    head["object"] = "chat.completion.chunk"
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in _deltas(message)]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish})
    events = [head | {"choices": [choice]} for choice in choices]
    events.append(head | {"choices": [], "usage": usage})
    return [f"data: {json.dumps(event)}\n\n" for event in events] + ["data: [DONE]\n\n"]


def _deltas(message):
    yield {"role": "assistant", "content": ""}
    for key in ("reasoning_content", "content"):
        for piece in pieces(message.get(key) or ""):
            yield {key: piece}
    for index, call in enumerate(message.get("tool_calls", ())):
        yield {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]}
        for piece in pieces(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
