"""One of Blackbox's own requests, in the form that its model takes.

It is written for Chat Completions, which every provider copies. OpenAI's reasoning models differ: some answer only
through Responses, most take tools only there, and none takes `max_tokens` or a temperature. The model's name tells
that. Where it does not, as for a deployment on Azure, the provider's refusal does, and a refusal costs nothing.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from blackbox.trace.providers.chat import with_required_fields
from blackbox.trace.providers.neutral import Json, without
from blackbox.trace.providers.responses import Responses

_GENERATION = re.compile(r"gpt-(\d+)(?:\.(\d+))?(?![\d.]|.*chat)")
_O_SERIES = re.compile(r"o\d")
_ONLY_RESPONSES = re.compile(r"-(?:pro|codex|deep-research|cyber|healthcare)\b")
_REASONS_SINCE, _NO_TOOLS_IN_CHAT_SINCE = (5, 0), (5, 4)
_SAMPLING = ("temperature", "top_p", "stop")
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")
_LEAST_OUTPUT_TOKENS = 16


def _generation_of(model: str) -> tuple[int, int]:
    named = _GENERATION.match(model.replace("gpt-35", "gpt-3.5"))  # Azure spells it without the point
    return (int(named[1]), int(named[2] or 0)) if named else (0, 0)


def refuses_tools_in_chat(model: str) -> bool:
    """Say whether Chat Completions takes tools for this model only if its reasoning is turned off."""
    return _generation_of(model) >= _NO_TOOLS_IN_CHAT_SINCE


@dataclass
class OwnRequest:
    model: str
    params: Json
    api: str = "chat"
    token_limit: str = "max_tokens"
    # The refusals that it has been adapted to. None is answered twice.
    _adapted: set[str] = field(default_factory=set)

    @classmethod
    def for_model(cls, model: str, params: Json) -> OwnRequest:
        if not (_generation_of(model) >= _REASONS_SINCE or _O_SERIES.match(model)):
            return cls(model, params)
        needs_responses = _ONLY_RESPONSES.search(model) or (params.get("tools") and refuses_tools_in_chat(model))
        api = "responses" if needs_responses else "chat"
        return cls(model, without(params, *_SAMPLING), api, "max_completion_tokens")

    @property
    def path(self) -> str:
        return "/responses" if self.api == "responses" else "/chat/completions"

    def body(self) -> Json:
        limit = next(filter(None, map(self.params.get, _TOKEN_LIMITS)), None)
        body = {"model": self.model} | without(self.params, *_TOKEN_LIMITS)
        if self.api == "responses":
            return _for_responses(body, limit)
        body["messages"] = [with_required_fields(message, self.model) for message in body["messages"]]
        if body.get("tools") and refuses_tools_in_chat(self.model):
            body["reasoning_effort"] = "none"
        return body | {self.token_limit: limit} if limit else body

    def adapt(self, status: int, message: str) -> bool:
        """Change the request as a refusal asks, and say whether there was anything to change."""
        if status not in (400, 404, 405, 422):
            return False
        if "api" not in self._adapted and self._is_wrong_api(status, message):
            self._adapted.add("api")
            self.api = "chat" if self.api == "responses" else "responses"
            return True
        if "limit" not in self._adapted and self.token_limit in self.body() and self.token_limit in message:
            self._adapted.add("limit")
            self.token_limit = next(name for name in _TOKEN_LIMITS if name != self.token_limit)
            return True
        refused = [name for name in _SAMPLING if name in self.params and re.search(rf"\b{name}\b", message)]
        self.params = without(self.params, *refused)
        return bool(refused)

    def _is_wrong_api(self, status: int, message: str) -> bool:
        if self.api == "chat":
            return "responses" in message.lower() or "not a chat model" in message
        # A gateway may have only Chat Completions.
        return status in (404, 405) and not _ONLY_RESPONSES.search(self.model) and "model_not_found" not in message


def _for_responses(chat: Json, limit: int | None) -> Json:
    messages = [without(message, "name") for message in chat["messages"]]
    # Unlike Chat Completions, it keeps a copy unless it is told not to.
    body: Json = {"model": chat["model"], "store": False} | Responses().with_messages(messages, {})
    body |= {name: chat[name] for name in ("temperature", "top_p") if name in chat}
    if limit:
        body["max_output_tokens"] = max(limit, _LEAST_OUTPUT_TOKENS)
    if chat.get("tools"):
        body["tools"] = list(map(_flat_tool, chat["tools"]))
    if choice := chat.get("tool_choice"):
        body["tool_choice"] = _flat(choice) if isinstance(choice, dict) else choice
    if chat.get("response_format"):
        body["text"] = {"format": _flat(chat["response_format"])}
    return body


def _flat_tool(tool: Json) -> Json:
    if tool.get("type") == "custom":
        return _flat(tool)
    return {"parameters": None, "strict": False} | _flat({"type": "function"} | tool)


def _flat(entry: Json) -> Json:
    """Lift the fields that Chat Completions nests under an entry's type, as in `{"type": "x", "x": {...}}`."""
    kind = str(entry.get("type"))
    if isinstance(entry.get(kind), dict):
        return {"type": kind, **entry[kind]}
    return entry
