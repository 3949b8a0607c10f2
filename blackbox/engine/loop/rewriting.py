"""Putting a changed result into the later requests that held the old one."""

from __future__ import annotations

from typing import Any

from blackbox.engine.loop.calls import in_chat_form
from blackbox.store.secrets import map_text
from blackbox.trace.compare import differences
from blackbox.trace.content import Blob, Chain, Request
from blackbox.trace.providers.neutral import text_of
from blackbox.trace.text import as_text

# Shorter text turns up by chance.
_TELLING = 4


class Rewrites:
    def __init__(self) -> None:
        self._results: dict[str, str] = {}
        self._texts: list[tuple[str, str]] = []
        self._said: str | None = None

    def result(self, call_id: str, new: str, request: Request) -> bool:
        """False if the request does not hold that call's result."""
        found = any(message.get("tool_call_id") == call_id for message in in_chat_form(request).params()["messages"])
        if found:
            self._results[call_id] = new
        return found

    def value(self, old: Any, new: Any, requests: list[Request]) -> bool:
        """The whole value, or else the pieces of text in it that differ. False if no request holds any."""
        held = "\0".join(text_of(m.get("content")) for one in requests for m in in_chat_form(one).params()["messages"])
        pieces = [(one.old, one.new) for one in differences(old, new) if isinstance(one.old, str)]
        for pairs in ([(as_text(old), as_text(new))], [(repr(old), repr(new))], pieces):
            if found := [
                (was, now if isinstance(now, str) else "") for was, now in pairs if len(was) >= _TELLING and was in held
            ]:
                self._texts += found
                return True
        return False

    def said(self, words: str) -> None:
        """What the user says instead, in the last turn of the next request."""
        self._said = words

    def apply(self, request: Request) -> Request:
        if not (self._results or self._texts or self._said is not None):
            return request
        chat = in_chat_form(request)
        before = chat.params()["messages"]
        after = [message | {"content": map_text(message.get("content"), self._text)} for message in before]
        for call_id, new in list(self._results.items()):
            # The last one, since some providers use an id again.
            if message := next((one for one in reversed(after) if one.get("tool_call_id") == call_id), None):
                message["content"] = new
                message.pop("is_error", None)
                del self._results[call_id]
        if self._said is not None:
            for message in [one for one in after if one["role"] == "user"][-1:]:
                message["content"] = self._said
            self._said = None
        if [message.get("content") for message in before] == [message["content"] for message in after]:
            return request
        return Request(chat.body, Chain(None, list(map(Blob.of, after))))

    def _text(self, text: str) -> str:
        for old, new in self._texts:
            text = text.replace(old, new)
        return text
