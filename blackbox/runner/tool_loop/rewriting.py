"""Putting a changed result into the later requests that held the old one.

A model's own tool call is answered by its id, which is certain. Whatever the agent's code pasted into a prompt can only
be found by its text, so that has to stand exactly once in a request, and each such guess is reported.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from blackbox.runner.tool_loop.calls import in_chat_form
from blackbox.store.secrets import map_text
from blackbox.trace.compare import ABSENT, differences
from blackbox.trace.content import Blob, Chain, Request
from blackbox.trace.links import leaves
from blackbox.trace.providers.neutral import text_of
from blackbox.trace.text import as_text, brief

Pair = tuple[str, str]


class Ambiguous(Exception):
    """The text stands more than once, so there is no telling which came from the step."""


class Rewrites:
    def __init__(self) -> None:
        self._results: dict[str, str] = {}
        self._texts: dict[str, str] = {}
        self._said: str | None = None

    def result(self, call_id: str, new: str, request: Request) -> bool:
        """False if the request does not hold that call's result."""
        found = any(message.get("tool_call_id") == call_id for message in in_chat_form(request).params()["messages"])
        if found:
            self._results[call_id] = new
        return found

    def value(self, wholes: list[Pair], old: Any, new: Any, requests: list[Request]) -> str | None:
        """One of the ways to write the whole value, or else its pieces. Says what it did; None if nothing fits."""
        held = [
            "\0".join(text_of(m.get("content")) for m in in_chat_form(one).params()["messages"]) for one in requests
        ]
        for pairs in (*([whole] for whole in wholes), list(_pieces(old, new))):
            times = {
                was: next(filter(None, (len(_pattern([was]).findall(text)) for text in held)), 0)
                for was, _ in pairs
                if was
            }
            if repeated := [was for was, found in times.items() if found > 1]:
                raise Ambiguous(brief(repeated[0], 60))
            if found := {was: now for was, now in pairs if times.get(was)}:
                self._texts |= found
                told = ", ".join(f"`{brief(was, 40)}` with `{brief(now, 40)}`" for was, now in list(found.items())[:3])
                return f"replacing {told}" + ", and the rest of the change is in no request" * (len(found) < len(pairs))
        return None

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
        return _pattern(list(self._texts)).sub(lambda match: self._texts[match.group()], text) if self._texts else text


def _pattern(texts: list[str]) -> re.Pattern[str]:
    """Each as whole words and whole numbers."""
    wanted = [
        r"(?<!\w)(?<!\d[.,])" * text[0].isalnum() + re.escape(text) + r"(?!\w|[.,]\d)" * text[-1].isalnum()
        for text in sorted(texts, key=len, reverse=True)
    ]
    return re.compile("|".join(wanted))


def _pieces(old: Any, new: Any) -> Iterator[Pair]:
    if isinstance(old, list) and isinstance(new, list) and old and len(old) != len(new):  # other documents
        was, now = list(map(_words, old)), list(map(_words, new))
        now[len(was) - 1 :] = ["\n".join(now[len(was) - 1 :])]
        yield from ((one, other) for one, other in zip_longest(was, now, fillvalue="") if one != other)
    else:
        yield from ((_words(one.old), _words(one.new)) for one in differences(old, new))


def _words(value: Any) -> str:
    """A document's text is the longest thing in it."""
    return "" if value is ABSENT else max(map(as_text, leaves(value)), key=len, default="")
