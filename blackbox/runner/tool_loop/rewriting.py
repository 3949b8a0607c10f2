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
from blackbox.runner.tool_loop.layout import AskedCall
from blackbox.store.secrets import map_text
from blackbox.trace.compare import ABSENT, differences
from blackbox.trace.content import Blob, Chain, Request
from blackbox.trace.links import json_leaves
from blackbox.trace.providers.neutral import text_of
from blackbox.trace.step import Step
from blackbox.trace.text import as_text, brief

Replacement = tuple[str, str]


class Ambiguous(Exception):
    """The text stands more than once, so there is no telling which came from the step."""


class Rewrites:
    def __init__(self) -> None:
        # By the number of the step whose request holds them, the calls that get another result.
        self._results: dict[int, dict[AskedCall, str]] = {}
        self._texts: dict[str, str] = {}
        self._user_message: str | None = None

    def replace_result(self, asked: AskedCall, new: str, following: Step) -> bool:
        """Replace the result of a model's own tool call, and say whether the following step's request holds it."""
        found = _result_of(asked, in_chat_form(following.request).params()["messages"]) is not None
        if found:
            self._results.setdefault(following.number, {})[asked] = new
        return found

    def replace_value(self, wholes: list[Replacement], old: Any, new: Any, requests: list[Request]) -> str | None:
        """Replace one of the ways to write the whole value, or else its changed pieces.

        Return a description of what was replaced, or None if the requests hold none of it.
        """
        prompts = list(map(_all_text, requests))
        attempts = [[whole] for whole in wholes] + [list(_changed_pieces(old, new))]
        for replacements in attempts:
            found = {was: now for was, now in replacements if was and _stands_once(was, prompts)}
            if not found:
                continue
            self._texts |= found
            shown = [f"`{brief(was, 40)}` with `{brief(now, 40)}`" for was, now in found.items()]
            description = f"replacing {', '.join(shown[:3])}"
            if len(found) < len(replacements):
                description += ", and the rest of the change is in no request"
            return description
        return None

    def replace_user_message(self, message: str) -> None:
        """Replace what the user says in the last turn of the next request."""
        self._user_message = message

    def apply(self, step: Step) -> Request:
        """Return the step's request with the changes so far."""
        request, results = step.asked or step.request, self._results.pop(step.number, {})
        if not (results or self._texts or self._user_message is not None):
            return request
        chat = in_chat_form(request)
        before = chat.params()["messages"]
        after = [message | {"content": map_text(message.get("content"), self._text)} for message in before]
        for asked, new in results.items():
            if message := _result_of(asked, after):
                message["content"] = new
                message.pop("is_error", None)
        if self._user_message is not None:
            for message in [one for one in after if one["role"] == "user"][-1:]:
                message["content"] = self._user_message
            self._user_message = None
        if [message.get("content") for message in before] == [message["content"] for message in after]:
            return request
        return Request(chat.body, Chain(None, list(map(Blob.of, after))))

    def _text(self, text: str) -> str:
        if not self._texts:
            return text
        return _pattern(list(self._texts)).sub(lambda match: self._texts[match.group()], text)


def _result_of(asked: AskedCall, messages: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Return the message that answers the call. It is counted from the end, since some providers use an id again."""
    results = [message for message in reversed(messages) if message.get("tool_call_id") == asked.call.id]
    later = asked.later_uses_of_id
    return results[later] if later < len(results) else None


def _all_text(request: Request) -> str:
    return "\0".join(text_of(message.get("content")) for message in in_chat_form(request).params()["messages"])


def _stands_once(text: str, prompts: list[str]) -> bool:
    """Say whether a prompt holds the text. Raises `Ambiguous` if the first that does holds it more than once."""
    for prompt in prompts:
        times = len(_pattern([text]).findall(prompt))
        if times > 1:
            raise Ambiguous(brief(text, 60))
        if times:
            return True
    return False


def _pattern(texts: list[str]) -> re.Pattern[str]:
    """Return a pattern for any of the texts, each as whole words and whole numbers."""
    alternatives = []
    for text in sorted(texts, key=len, reverse=True):
        pattern = re.escape(text)
        if text[0].isalnum():
            pattern = r"(?<!\w)(?<!\d[.,])" + pattern
        if text[-1].isalnum():
            pattern += r"(?!\w|[.,]\d)"
        alternatives.append(pattern)
    return re.compile("|".join(alternatives))


def _changed_pieces(old: Any, new: Any) -> Iterator[Replacement]:
    if isinstance(old, list) and isinstance(new, list) and old and len(old) != len(new):  # other documents
        was, now = list(map(_main_text, old)), list(map(_main_text, new))
        now[len(was) - 1 :] = ["\n".join(now[len(was) - 1 :])]
        yield from ((one, other) for one, other in zip_longest(was, now, fillvalue="") if one != other)
    else:
        yield from ((_main_text(one.old), _main_text(one.new)) for one in differences(old, new))


def _main_text(value: Any) -> str:
    """Return the longest text in a value, which for a document is its content."""
    if value is ABSENT:
        return ""
    return max(map(as_text, json_leaves(value)), key=len, default="")
