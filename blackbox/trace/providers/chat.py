"""OpenAI Chat Completions. Also the best guess for APIs without a module here: many share its shapes."""

from __future__ import annotations

import re
from typing import Any

from blackbox.trace.providers import gemini, sse
from blackbox.trace.providers.blocks import Blocks
from blackbox.trace.providers.format import Format, History
from blackbox.trace.providers.neutral import (
    Json,
    Message,
    Reply,
    ToolCall,
    objects,
    read_chat_call,
    read_chat_message,
    text_of,
    without,
)
from blackbox.trace.providers.openai_usage import usage_in

# The fields that a stream sends in pieces. Any other comes whole, once or in every event.
_IN_PIECES = {"content", "refusal", "arguments", "input", "text", "summary", "transcript", "data"}
_IN_PIECES |= {"reasoning", "reasoning_content", "thinking"}
_CUT_SHORT = ("length", "content_filter", "error")
# These refuse a call that comes back without the reasoning that led to it, even if there was none.
_NEEDS_REASONING = re.compile("deepseek|kimi", re.IGNORECASE)


class ChatBlocks(Blocks):
    """The parts of a message's content, and its calls. `params` are those of the request."""

    def __init__(self, params: Json) -> None:
        self._custom = [tool["custom"].get("name") for tool in objects(params.get("tools")) if "custom" in tool]

    def text_in(self, block: Json) -> str | None:
        return block.get("text")

    def call_in(self, block: Json) -> ToolCall | None:
        return read_chat_call(block) if block.keys() & {"function", "custom"} else None

    def with_text(self, block: Json | None, text: str) -> Json:
        return (block or {"type": "text"}) | {"text": text}

    def with_call(self, block: Json | None, call: ToolCall) -> Json:
        block = block or {}
        is_custom = call.name in self._custom or ("custom" in block and block["custom"].get("name") == call.name)
        kind, field = ("custom", "input") if is_custom else ("function", "arguments")
        inner = block.get(kind, {}) | {"name": call.name, field: call.arguments_text}
        return without(block, "function", "custom") | {"id": call.id, "type": kind, kind: inner}


class Chat(Format):
    apis = ("chat",)
    has_text_arguments = True

    def assemble(self, events: list[Any]) -> Json:
        body: Json = {}
        choices: dict[int, Json] = {}
        for event in events:
            # Azure's first event has an empty id and model.
            body |= {key: value for key, value in without(event, "choices").items() if value or key not in body}
            for part in event.get("choices") or []:
                choice = choices.setdefault(part.get("index") or 0, {"message": {"role": "assistant", "content": None}})
                add_delta(choice, without(part, "delta", "message"))
                add_delta(choice["message"], part.get("delta") or {})
        for choice in choices.values():
            if calls := choice["message"].get("tool_calls"):
                choice["message"]["tool_calls"] = [without(call, "index") for call in calls]
        return body | {"object": "chat.completion", "choices": [choices[index] for index in sorted(choices)]}

    def read(self, body: Json) -> Reply:
        choice = _first_choice(body)
        answer = Message("assistant")
        if isinstance(choice.get("message"), dict):
            answer = read_chat_message(choice["message"])
        text = answer.text or text_of(choice.get("text"))
        reply = Reply(text, answer.tool_calls, usage_in(body), truncated=choice.get("finish_reason") == "length")
        if problem := choice.get("error"):  # a gateway's provider has failed, after the gateway answered 200
            reply.error = text_of(problem.get("message") if isinstance(problem, dict) else problem)
        return reply

    def blank(self, model: str) -> Json:
        choice = {"index": 0, "message": {"role": "assistant", "content": None}, "finish_reason": None}
        usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
        head = {"id": "chatcmpl-changed", "object": "chat.completion", "created": 0, "model": model}
        return head | {"choices": [choice], "usage": usage}

    def edit(self, body: Json, reply: Reply, params: Json) -> None:
        choice, blocks = _first_choice(body), ChatBlocks(params)
        message = choice["message"]
        old = read_chat_message(message)
        is_mute = not reply.text and not reply.tool_calls and message.get("content") is None
        if reply.text != old.text or is_mute:
            _edit_text(message, reply, blocks)
        field = _edit_calls(message, reply, blocks, params)
        if bool(reply.tool_calls) != bool(old.tool_calls) or choice.get("finish_reason") in (None, *_CUT_SHORT):
            choice["finish_reason"] = field if reply.tool_calls else "stop"

    def stream(self, body: Json, params: Json) -> str:
        body = self.blank(params.get("model", "")) | {"usage": None} | body
        head = without(body, "choices", "usage") | {"object": "chat.completion.chunk"}
        events = []
        for index, choice in enumerate(body["choices"]):
            message = choice["message"]
            deltas = [without(message, "tool_calls")]
            deltas += [{"tool_calls": [call | {"index": n}]} for n, call in enumerate(message.get("tool_calls") or [])]
            events += [head | {"choices": [{"index": index, "delta": one, "finish_reason": None}]} for one in deltas]
            events.append(head | {"choices": [without(choice, "message") | {"index": index, "delta": {}}]})
        if (params.get("stream_options") or {}).get("include_usage"):
            events.append(head | {"choices": [], "usage": body["usage"]})
        elif body["usage"]:  # an agent that did not ask for the usage expects a choice in every event
            events[-1]["usage"] = body["usage"]
        return "".join(sse.event(event, named=False) for event in events) + f"data: {sse.DONE}\n\n"

    def spell(self, messages: list[Message]) -> list[Json]:
        return [message.to_chat() for message in messages]

    def is_plain(self, entry: Json) -> bool:
        return False

    def mended(self, params: Json, history: History) -> Json:
        if not history.is_altered or not isinstance(params.get("messages"), list):
            return params
        return params | {"messages": [with_required_fields(message, history.model) for message in params["messages"]]}


def _first_choice(body: Json) -> Json:
    choice: Json = (body.get("choices") or [body])[0]
    return choice


def _edit_text(message: Json, reply: Reply, blocks: ChatBlocks) -> None:
    if isinstance(message.get("content"), list):
        others = [part for part in message["content"] if blocks.text_in(part) is None]
        texts = [part for part in message["content"] if part not in others]
        message["content"] = others + blocks.with_all_text(texts[:1], reply.text)
    elif reply.text or not reply.tool_calls:
        message["content"] = reply.text
    else:
        message["content"] = None
    if message.get("refusal"):
        message["refusal"] = None


def _edit_calls(message: Json, reply: Reply, blocks: ChatBlocks, params: Json) -> str:
    """Give the message the reply's calls, and return the field that has them."""
    if (message.get("function_call") or params.get("functions")) and len(reply.tool_calls) == 1:
        old = [{"function": message["function_call"]}] if message.get("function_call") else []
        message["function_call"] = blocks.with_all_calls(old, reply.tool_calls)[0]["function"]
        return "function_call"
    if message.get("function_call"):
        del message["function_call"]
    old = message.get("tool_calls") or []
    if reply.tool_calls:
        calls = message["tool_calls"] = blocks.with_all_calls(old, reply.tool_calls)
        # Gemini signs only the first of several calls, and looks for the signature there.
        if old and "extra_content" in old[0] and "extra_content" not in calls[0]:
            calls[0] = calls[0] | {"extra_content": old[0]["extra_content"]}
    elif old:
        del message["tool_calls"]
    return "tool_calls"


def with_required_fields(message: Any, model: str) -> Any:
    """Return a message of calls that the model did not make itself, with what its provider demands of its own."""
    if not isinstance(message, dict) or not objects(message.get("tool_calls")):
        return message
    first, *rest = message["tool_calls"]
    if gemini.checks_signatures(model) and not first.get("extra_content"):
        signed = first | {"extra_content": {"google": {"thought_signature": gemini.NO_SIGNATURE}}}
        return message | {"tool_calls": [signed, *rest]}
    if _NEEDS_REASONING.match(model) and message.get("reasoning_content") is None:
        return message | {"reasoning_content": ""}
    return message


def add_delta(whole: Json, delta: Json) -> None:
    """Add a streamed piece to what has come so far, whether or not its fields are known."""
    for key, piece in delta.items():
        have: Any = whole.get(key)
        if piece is None or (piece == "" and have):
            whole.setdefault(key, piece)
        elif key in ("tool_calls", "reasoning_details"):
            whole[key] = have or []
            for fragment in piece:
                add_delta(_continued_by(fragment, whole[key]), fragment)
        elif key == "content" and isinstance(have, list) and isinstance(piece, str):
            _add_text_part(have, piece)  # Mistral streams its thinking as parts, and then plain text
        elif isinstance(piece, dict) and isinstance(have, dict):
            add_delta(have, piece)
        elif type(piece) is type(have) and (isinstance(piece, list) or (key in _IN_PIECES and isinstance(piece, str))):
            whole[key] = have + piece
        else:
            whole[key] = piece


def _add_text_part(parts: list[Json], piece: str) -> None:
    if not parts or parts[-1].get("type") != "text":
        parts.append({"type": "text", "text": ""})
    parts[-1]["text"] += piece


def _continued_by(fragment: Json, items: list[Json]) -> Json:
    """Return the item that a fragment adds to, which may be a new one."""
    item = next((item for item in reversed(items) if item.get("index") == fragment.get("index")), None)
    # Some servers give every item the same index, or none. Another id or type then starts a new one.
    if item is None or any(item.get(key) and fragment.get(key) not in (None, "", item[key]) for key in ("id", "type")):
        item = next((one for one in items if fragment.get("id") and _has_ids_of(one, fragment)), None)
    if item is None:
        item = {}
        items.append(item)
    return item


def _has_ids_of(item: Json, fragment: Json) -> bool:
    return all(item.get(key) == fragment.get(key) for key in ("index", "id"))
