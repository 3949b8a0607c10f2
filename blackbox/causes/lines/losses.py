"""What a hand-over lost, worked out from what its rewrite would put back."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass
from typing import Any

from blackbox.causes.lines.lead import changeable_steps
from blackbox.causes.normalize import fields
from blackbox.engine.rewrites import Rewrite, WholeHistory, WholeResults, WholeValue
from blackbox.engine.value_watch import ValueWatch
from blackbox.trace.content import Request, parse_if_json
from blackbox.trace.copies import altered_copy, cut_copy, holds, words_of
from blackbox.trace.links import json_leaves
from blackbox.trace.providers import WRITABLE, Message
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import as_text, signature
from blackbox.trace.transcript import conversation

_SHORTEST_CUT = 30
_LONGEST_MARK = 20
_FEW_WORDS = 6


@dataclass(frozen=True)
class Loss:
    # Where the value arrived, or None for the run's output.
    step: Step | None
    whole: str
    arrived: str
    # All else that arrived with it. A word that is in here was not lost.
    beside: str = ""
    # What arrived is no copy, but a model's summary or what is left of a conversation.
    is_shortened: bool = False
    # The value by itself, where `whole` is a prompt with it inside.
    original: Any = None
    # The step that gave the value, if that is known.
    given_at: int = 0

    @property
    def number(self) -> float:
        return self.step.number if self.step else float("inf")

    @functools.cached_property
    def watch(self) -> ValueWatch:
        whole, arrived = set(words_of(self.whole)), set(words_of(self.arrived))
        lost = whole - arrived - set(words_of(self.beside)) or whole - arrived
        added = set() if self.is_cut else arrived - whole
        number = self.step.number if self.step else None
        # An altered word is followed by itself, since the code may take it out of its text first.
        is_altered = not (self.is_shortened or self._is_replaced) and bool(added) and 2 * len(added) >= len(lost)
        kept = set() if is_altered else whole & arrived
        if self.step and self.step.kind == "tool" and self.beside:  # nothing is left to follow but the other arguments
            kept, added = set(words_of(self.beside)) - lost, set()
        return ValueWatch(number, tuple(sorted(lost)), tuple(sorted(kept)), tuple(sorted(added)), self.given_at)

    @property
    def _is_replaced(self) -> bool:
        """Say whether a longer value gave way to something else altogether, such as "[omitted]"."""
        whole = set(words_of(self.whole))
        return len(whole) > _FEW_WORDS and 3 * len(whole.intersection(words_of(self.arrived))) < len(whole)

    @property
    def is_cut(self) -> bool:
        """Say whether a long text was cut off, perhaps in the middle of a word and with a mark after it."""
        if len(self.arrived) < _SHORTEST_CUT:
            return False
        shared = len(os.path.commonprefix([self.whole, self.arrived]))
        is_marked = len(self.arrived) - shared <= _LONGEST_MARK and len(self.whole) - shared > 2 * _LONGEST_MARK
        return is_marked or shared == len(self.arrived)

    @property
    def is_altered(self) -> bool:
        """Say whether other words arrived in the place of the lost ones, or a text lacks words all along."""
        if self.is_shortened or self.is_cut:
            return False
        if self.watch.added and not self.watch.kept and not self._is_replaced:
            return True
        is_prose = isinstance(self.original, str) and parse_if_json(self.original) is self.original
        return is_prose and altered_copy(self.arrived, self.original) is not None

    @property
    def is_damage(self) -> bool:
        """Say whether the value was cut or altered, which code does less often on purpose than leave a part out."""
        return self.is_cut or self.is_altered

    @functools.cached_property
    def cut_sizes(self) -> set[int]:
        """Return how long each cut copy of one of the whole value's texts is, give or take its white space."""
        arrived = [leaf for leaf in (self.arrived, *json_leaves(self.arrived)) if isinstance(leaf, str)]
        wholes = [leaf for leaf in (self.original, *json_leaves(self.whole)) if isinstance(leaf, str)]
        copies = [cut_copy(text, whole) for whole in wholes for text in arrived]
        return {len(copy) + spaces for copy in copies if copy for spaces in (-1, 0, 1)}

    @property
    def lost_text(self) -> str:
        """Return the whole value from its first lost word to its last, with two more on each side."""
        lost = set(self.watch.lost)
        pieces = self.whole.split()
        places = [index for index, piece in enumerate(pieces) if lost.intersection(words_of(piece))]
        if not places:
            return self.whole
        return " ".join(pieces[max(places[0] - 2, 0) : places[-1] + 3])


def loss_in_request(run: Trace, rewrite: Rewrite) -> Loss | None:
    for step in changeable_steps(run, "model"):
        if step.api not in WRITABLE or step.override:  # what a fork has changed is no doing of the agent's code
            continue
        params = step.request.params()
        mended = rewrite.request(step.api, params, run.steps[: step.number - 1])
        if mended == params:
            continue
        sent = list(map(_text_of, conversation(step.request)))
        whole = list(map(_text_of, conversation(Request.of(step.api, mended))))
        if isinstance(rewrite, WholeHistory):
            system = [message.text for message in conversation(step.request) if message.role == "system"]
            arrived = "\n".join(text for text in sent if text not in system)
            restored = "\n".join(text for text in whole if text not in system)
        else:
            pairs = zip(whole, sent, strict=False)
            restored, arrived = next(((new, old) for new, old in pairs if new != old), ("", ""))
        replies = [one.reply.text for one in run.steps[: step.number - 1] if one.kind == "model" and one.reply.text]
        is_shortened = any(holds(arrived, reply) and not holds(restored, reply) for reply in replies)
        is_shortened |= isinstance(rewrite, WholeHistory)
        original = getattr(rewrite, "value", None)
        return Loss(step, restored, arrived, "\n".join(sent), is_shortened, original, _given_at(run, rewrite))
    return None


def _given_at(run: Trace, rewrite: Rewrite) -> int:
    if isinstance(rewrite, WholeResults):
        return next(step.number for step in run.steps if step.name == rewrite.tool)
    return rewrite.after if isinstance(rewrite, WholeValue) else 0


def _text_of(message: Message) -> str:
    return " ".join([message.text, *(signature(call.name, call.arguments) for call in message.tool_calls)]).strip()


def loss_in_arguments(run: Trace, rewrite: Rewrite) -> Loss | None:
    for step in changeable_steps(run, "tool"):
        if step.override:
            continue
        given = step.plain_input
        mended = rewrite.arguments(step.name, given, run.steps[: step.number - 1])
        if name := next((name for name in mended if name not in given or mended[name] != given[name]), None):
            if name not in given:
                return Loss(step, as_text(mended), as_text(given))
            is_emptied = given[name] in (None, "", [], {})
            return Loss(step, as_text(mended[name]), as_text(given[name]), as_text(given) if is_emptied else "")
    return None


def loss_in_output(run: Trace, rewrite: Rewrite) -> Loss | None:
    output: Any = run.plain_output
    mended = rewrite.output(output, run.steps)
    if mended == output:
        return None
    whole = dict(fields(mended))
    for path, value in fields(output):
        if whole.get(path, value) != value:
            return Loss(None, as_text(whole[path]), as_text(value))
    return Loss(None, as_text(mended), as_text(output))
