"""Handing on whole what the agent's code cut, left out or changed: a tool's result, a document, or the answer."""

from __future__ import annotations

import contextlib
import copy
import re
from collections.abc import Sequence
from typing import Any

from blackbox.engine.rewrites.base import Params, Rewrite, given_by, map_prompts, prompt_texts
from blackbox.trace.asked import pair_calls
from blackbox.trace.content import parse_if_json
from blackbox.trace.copies import (
    holds,
    is_number,
    leaves_of,
    missing_from,
    numbers_in,
    original_of,
    with_cut_mended,
    with_number_mended,
    with_text_mended,
)
from blackbox.trace.providers.neutral import answer_in
from blackbox.trace.step import Step
from blackbox.trace.text import as_text

# By the key under which a provider's tool result names its call, the key of its content.
_RESULT_KEYS = {"tool_call_id": "content", "tool_use_id": "content", "toolUseId": "content", "call_id": "output"}
_RESULT_KEYS |= {"id": "response"}
_DISTINCTIVE_LENGTH = 12
# Looking for the damaged copy of a string or a number takes a pass over the text. These limit the passes, and the
# characters in all of them. What is not looked for counts as lost.
_MAX_MENDED = 200
_MAX_SEARCHED = 1_000_000


class WholeResults(Rewrite, frozen=True):
    """Sends each result of a tool whole, whether as the answer to the model's call or inside a prompt."""

    tool: str

    def request(self, api: str, params: Params, earlier: Sequence[Step]) -> Params:
        answered = pair_calls(earlier).answered
        last_model = max((step.number for step in earlier if step.kind == "model" and not step.parent), default=0)
        # Some providers use an id again, so each has a list. None stands for a result that is to stay as it is.
        by_call: dict[str, list[Any]] = {}
        for step in earlier:
            is_chosen = step.name == self.tool and step.kind != "model"
            result = (step.plain_output or {}).get("result") if is_chosen else None
            if step in answered and answered[step].id:
                by_call.setdefault(answered[step].id, []).append(result)
            elif result is not None and not step.parent:
                params = hand_on(result, params, is_new=step.number > last_model)
        return _with_results(params, by_call) if by_call else params


def _with_results(value: Any, by_call: dict[str, list[Any]]) -> Any:
    """Put the results in, and use them up. It goes from the last one back, since a window lacks the first ones."""
    if isinstance(value, list):
        return [_with_results(item, by_call) for item in reversed(value)][::-1]
    if not isinstance(value, dict):
        return value
    for id_key, key in _RESULT_KEYS.items():
        call_id = value.get(id_key)
        if key in value and isinstance(call_id, str) and by_call.get(call_id):
            result = by_call[call_id].pop()
            if result is None or not missing_from(as_text(value[key]), result):
                return value
            text = as_text(result)
            shapes = {"toolUseId": [{"text": text}], "id": {"result": text}}  # Bedrock's and Gemini's
            return value | {key: shapes.get(id_key, text)}
    return {key: _with_results(item, by_call) for key, item in value.items()}


class WholeValue(Rewrite, frozen=True):
    """Sends a value whole wherever a prompt has a part of it: the agent's input, a file's text, or a model's reply."""

    value: Any
    # The step that gave it, if one did.
    after: int = 0

    def request(self, api: str, params: Params, earlier: Sequence[Step]) -> Params:
        if len(earlier) < self.after:
            return params
        return hand_on(self.value, params, is_new=False)


def hand_on(value: Any, params: Params, *, is_new: bool) -> Params:
    """Mend the damaged copies of a value in a request, and add what is still missing after the part that is there.

    If no part is there, the request is taken not to be about the value, unless that `is_new`.
    """
    texts = prompt_texts(params)
    if not texts or not missing_from(as_text(params), value):
        return params
    mended = {text: mend_copies(text, value) for text in texts}
    lost = missing_from(" ".join([as_text(params), *mended.values()]), value)
    holders = [text for text in texts if _has_part_of(mended[text], value)]
    if lost and (holders or is_new):
        mended[(holders or texts)[-1]] += "\n" + "\n".join(_describe_lost(value, set(lost)))
    return map_prompts(params, lambda text: mended[text])


def mend_copies(text: str, value: Any) -> str:
    """Put each string and number of the value in the place of its cut or altered copy."""
    lost = set(missing_from(text, value))
    if not lost:
        return text
    kept = [leaf for leaf in leaves_of(value) if leaf not in lost]
    kept_texts = [leaf for leaf in kept if isinstance(leaf, str)]
    if isinstance(value, dict | list) and as_text(value)[:_DISTINCTIVE_LENGTH] in text:
        text = with_cut_mended(text, as_text(value), kept_texts) if _is_cut_json(text, value) else text
    kept_numbers = numbers_in(kept)
    for leaf in missing_from(text, value)[: _passes_over(text)]:
        if is_number(leaf):
            text = with_number_mended(text, leaf, kept_numbers)
        else:
            text = with_text_mended(text, leaf, kept_texts)
    return text


def _passes_over(text: str) -> int:
    return min(_MAX_MENDED, 1 + _MAX_SEARCHED // (len(text) or 1))


def _is_cut_json(text: str, value: Any) -> bool:
    """Say whether the text has the start of the value's JSON, and leaves brackets open."""
    rest = text[text.index(as_text(value)[:_DISTINCTIVE_LENGTH]) :]
    return rest.count("{") + rest.count("[") > rest.count("}") + rest.count("]")


def _has_part_of(text: str, value: Any) -> bool:
    leaves, lost = leaves_of(value), set(missing_from(text, value))
    held = [leaf for leaf in leaves if leaf not in lost]
    return 2 * len(held) >= len(leaves) or any(len(str(leaf)) >= _DISTINCTIVE_LENGTH for leaf in held)


def _describe_lost(value: Any, lost: set[Any], key: str = "") -> list[str]:
    """Return a line for each lost string or number, with the key that says what it is."""
    value = parse_if_json(value)
    if isinstance(value, dict):
        return [line for name, item in value.items() for line in _describe_lost(item, lost, f"{name}: ")]
    if isinstance(value, list):
        return [line for item in value for line in _describe_lost(item, lost, key)]
    return [f"{key}{value}"] if value in lost and not isinstance(value, bool) else []


class WholeOutput(Rewrite, frozen=True):
    """Puts what a step gave in the place of its damaged copy in the run's output, or `instead` of the output."""

    # The keys that lead to the copy, in an output that is no single value.
    path: tuple[str | int, ...] = ()
    instead: bool = False

    def output(self, value: Any, earlier: Sequence[Step]) -> Any:
        if not self.instead:
            return self._mend(value, self.path, earlier)
        answer = last_answer(earlier)
        if answer is None or not isinstance(value, str | int | float | dict | list | None):
            return value
        if isinstance(value, str):
            return as_text(answer) + "\n" * value.endswith("\n")
        return parse_if_json(answer)

    def _mend(self, value: Any, path: tuple[Any, ...], earlier: Sequence[Step]) -> Any:
        if not path:
            return _mended_value(value, self.path[-1] if self.path else None, earlier)
        key, rest = path[0], path[1:]
        if isinstance(value, dict) and key in value:
            return value | {key: self._mend(value[key], rest, earlier)}
        if isinstance(value, list | tuple):
            names = getattr(value, "_fields", ())
            place = names.index(key) if key in names else key
            items = [self._mend(item, rest, earlier) if index == place else item for index, item in enumerate(value)]
            return getattr(value, "_make", type(value))(items)
        if isinstance(key, str) and hasattr(value, key):  # a dataclass or a model, which may be frozen or have slots
            mended = copy.copy(value)
            with contextlib.suppress(AttributeError, TypeError):  # it cannot be set, as a property cannot
                object.__setattr__(mended, key, self._mend(getattr(value, key), rest, earlier))
            return mended
        return value


def last_answer(steps: Sequence[Step]) -> Any:
    """Return what the last of the agent's own steps gave, if that could be its answer."""
    last = next((step for step in reversed(steps) if not step.parent and step.kind != "user"), None)
    if last is None or last.status != "done":
        return None
    if last.kind != "model":
        return (last.plain_output or {}).get("result")
    reply = last.reply
    if reply.tool_calls:
        return answer_in(reply.tool_calls[0])
    return reply.text.strip() or None


def _mended_value(value: Any, key: Any, earlier: Sequence[Step]) -> Any:
    answer = last_answer(earlier)
    # A text may be the answer with more around it, as when a program prints it.
    if isinstance(value, str) and answer is not None and value.strip() not in leaves_of(answer):
        text, numbers = mend_copies(value, answer), numbers_in(answer)
        for number in numbers[: _passes_over(text)]:
            if not holds(text, number):
                text = with_number_mended(text, number, numbers)
        if text != value:
            return text
    original = original_of(value, key, given_by(earlier))
    if original is None and key is not None and isinstance(value, str) and isinstance(answer, str):
        original = _whole_phrase(value, answer)
    if original is None:
        return value
    return original + "\n" * value.endswith("\n") if isinstance(value, str) else original


def _whole_phrase(start: str, answer: str) -> str | None:
    """Return a labelled value of the answer, as in `Hotel: Douro Park`, of which a field has only the start."""
    found = re.search(rf":[ \t]*({re.escape(start)}[^\n]+)", answer) if start.strip() else None
    return found[1].strip() if found and found[1].strip() != start else None
