"""What a model saw differently in two requests: messages, tools and settings."""

from __future__ import annotations

import functools
import os.path
import re
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from blackbox.causes.sent import Said, prompts_of, said_in, settings_of, tools_of
from blackbox.trace.alignment import Pair, changed_stretches, overlap, pair_up, vocabulary
from blackbox.trace.compare import ABSENT, Difference, aligned_differences
from blackbox.trace.content import Blob, Request, dumps
from blackbox.trace.text_changes import TextChange, text_changes

_CUT_MARK = re.compile(r"\s*|(?=.*(?:…|\.\.\.|trunc|omit|snip|elid|\bcut\b)).{1,80}", re.IGNORECASE | re.DOTALL)
_MIN_LIKENESS = 0.4
_MessageKind = Literal["added", "dropped", "moved", "cut", "extended", "reworded"]


class _Entry(NamedTuple):
    # Where the request has it, such as `system` or `messages[3]`.
    place: str
    said: Said


@dataclass(frozen=True)
class MessageChange:
    """A message that differs. Its place, such as `messages[3]`, and its text are None on a side that lacks it."""

    change: _MessageKind
    role: str
    old_place: str | None
    new_place: str | None
    old: str | None
    new: str | None
    # For one that both sides have: where its text differs.
    lines: tuple[TextChange, ...] = ()

    def to_json(self) -> dict[str, Any]:
        """Return it with its whole text only if one side lacks it, since `lines` says the rest."""
        fields = {name: getattr(self, name) for name in ("change", "role", "old_place", "new_place")}
        fields |= {"old_length": len(self.old or ""), "new_length": len(self.new or "")}
        text = None if self.lines else self.old or self.new
        return fields | {"text": text, "lines": [line.to_json() for line in self.lines]}


@dataclass(frozen=True)
class ToolChange:
    change: Literal["added", "removed", "changed"]
    name: str
    # Its description, its parameters and its other fields. For a tool that one side lacks, all of it as one.
    differences: tuple[Difference, ...]

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"differences": [difference.to_json() for difference in self.differences]}


@dataclass
class RequestDiff:
    """What a model saw differently. It is false if it saw the same."""

    messages: list[MessageChange] = field(default_factory=list)
    tools: list[ToolChange] = field(default_factory=list)
    settings: list[Difference] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.messages or self.tools or self.settings)

    def to_json(self) -> dict[str, Any]:
        return {name: [change.to_json() for change in changes] for name, changes in vars(self).items()}

    def as_differences(self) -> Iterator[Difference]:
        """Yield the same as fields of a step's input, each with its whole old and new value."""
        for message in self.messages:
            place = message.old_place or message.new_place or ""
            old, new = (ABSENT if text is None else text for text in (message.old, message.new))
            if message.change == "moved":
                yield Difference(f"input.{place}", message.old_place, message.new_place)
            else:
                yield Difference(
                    f"input.{place}.content" if message.lines and "[" in place else f"input.{place}", old, new
                )
        for tool in self.tools:
            yield from (replace(one, field=f"input.tools.{one.field}") for one in tool.differences)
        yield from (replace(one, field=f"input.{one.field}") for one in self.settings)


def compare_requests(old: Request, new: Request) -> RequestDiff:
    """Return what a model saw differently in two requests, which may be in the formats of two providers."""
    return RequestComparer().compare(old, new)


class RequestComparer:
    """Compares the requests of two runs pair after pair, and reports each change only at the first that has it.

    Changes are counted. If an earlier pair had one added `go on` and this pair has two, the second is new.

    Where both requests only add to a pair that ended in step, just the additions are compared. That keeps the work
    linear in the length of a conversation.
    """

    def __init__(self) -> None:
        self._said_in: dict[bytes, list[Said]] = {}
        self._text_changes = functools.cache(text_changes)
        self._reported: Counter[Hashable] = Counter()
        # By the keys of two conversations that ended in step: how often they hold each change.
        self._held: dict[tuple[bytes, bytes], Counter[Hashable]] = {}
        self._compared_bodies: set[tuple[bytes, bytes]] = set()

    def compare(self, old: Request, new: Request) -> RequestDiff:
        found = RequestDiff()
        if old.key == new.key:
            return found
        found.messages = self._new_message_changes(old, new)
        if (old.body.hash, new.body.hash) not in self._compared_bodies:
            self._compared_bodies.add((old.body.hash, new.body.hash))
            found.tools = [one for one in _tool_changes(old, new) if self._is_new(dumps(one.to_json()), Counter())]
            found.settings = [
                one for one in _setting_changes(old, new) if self._is_new(dumps(one.to_json()), Counter())
            ]
        return found

    def _is_new(self, change: Hashable, held: Counter[Hashable]) -> bool:
        held[change] += 1
        if held[change] <= self._reported[change]:
            return False
        self._reported[change] = held[change]
        return True

    def _new_message_changes(self, old: Request, new: Request) -> list[MessageChange]:
        held = self._held.pop((_parent_key(old), _parent_key(new)), None)
        before, after = (self._entries(request, only_added=held is not None) for request in (old, new))
        held = held or Counter()
        pairs = list(_changed_pairs([entry.said for entry in before], [entry.said for entry in after]))
        if before and after and not {(len(before) - 1, None), (None, len(after) - 1)} & set(pairs):
            self._held[old.key, new.key] = held
        fresh = []
        for change in self._describe(before, after, pairs):
            if lines := tuple(one for one in change.lines if self._is_new((change.role, one.pieces), held)):
                fresh.append(replace(change, lines=lines))
            elif not change.lines and self._is_new((change.role, change.old, change.new), held):
                fresh.append(change)
        return fresh

    def _entries(self, request: Request, *, only_added: bool) -> list[_Entry]:
        entries = [] if only_added else [_Entry(*prompt) for prompt in prompts_of(request)]
        if chain := request.messages:
            messages = chain.added if only_added else chain.messages()
            name = request.body.value["field"]
            for index, message in enumerate(messages, chain.length - len(messages)):
                entries += [_Entry(f"{name}[{index}]", said) for said in self._read(message)]
        return entries

    def _read(self, message: Blob) -> list[Said]:
        if message.hash not in self._said_in:
            self._said_in[message.hash] = said_in(message)
        return self._said_in[message.hash]

    def _describe(self, before: list[_Entry], after: list[_Entry], pairs: list[Pair]) -> Iterator[MessageChange]:
        arrivals: dict[Said, list[int]] = {}
        for left, right in pairs:
            if left is None and right is not None:
                arrivals.setdefault(after[right].said, []).append(right)
        moves = {}
        for left, right in pairs:
            if left is not None and right is None and arrivals.get(before[left].said):
                moves[left] = arrivals[before[left].said].pop(0)
        arrived = set(moves.values())
        for left, right in pairs:
            if left is not None:
                right = moves.get(left, right)
                yield self._change(before[left], None if right is None else after[right])
            elif right is not None and right not in arrived:
                place, (role, text) = after[right]
                yield MessageChange("added", role, None, place, None, text)

    def _change(self, old: _Entry, new: _Entry | None) -> MessageChange:
        role, text = old.said
        if new is None:
            return MessageChange("dropped", role, old.place, None, text, None)
        lines = tuple(self._text_changes(text, new.said.text))
        return MessageChange(_kind_of_edit(text, new.said.text), role, old.place, new.place, text, new.said.text, lines)


def _parent_key(request: Request) -> bytes:
    """Return the key that the request had before its last messages were added."""
    if request.messages and request.messages.parent:
        return request.body.hash + request.messages.parent.key
    return b""


def _changed_pairs(old: list[Said], new: list[Said]) -> Iterator[Pair]:
    words_of = functools.cache(vocabulary)
    in_old, in_new = set(old), set(new)

    def likeness(left: int, right: int, *, in_place: bool) -> float:
        one, other = old[left], new[right]
        if one.role != other.role or (one in in_new and other in in_old):
            return 0
        shared = overlap(words_of(one.text), words_of(other.text))
        if shared >= _MIN_LIKENESS:
            return shared
        if one.text[:40] == other.text[:40]:
            return _MIN_LIKENESS
        return 0.01 if in_place or one.role == "system" else 0

    for gone, come in changed_stretches(old, new):
        # Where as many came as went, each took another's place, however little they have in common.
        yield from pair_up(gone, come, functools.partial(likeness, in_place=len(gone) == len(come)))


def _kind_of_edit(old: str, new: str) -> _MessageKind:
    if old == new:
        return "moved"
    shorter, longer = sorted((old, new), key=len)
    head = len(os.path.commonprefix([shorter, longer]))
    tail = len(os.path.commonprefix([shorter[head:][::-1], longer[::-1]]))
    is_one_word = len(longer) < 20 and " " not in longer  # 100 is no cut of 1000
    if is_one_word or not _CUT_MARK.fullmatch(shorter[head : len(shorter) - tail]):
        return "reworded"
    return "cut" if new is shorter else "extended"


def _tool_changes(old: Request, new: Request) -> Iterator[ToolChange]:
    before, after = tools_of(old), tools_of(new)
    for name in before | after:
        if name not in after:
            yield ToolChange("removed", name, (Difference(name, before[name], ABSENT),))
        elif name not in before:
            yield ToolChange("added", name, (Difference(name, ABSENT, after[name]),))
        elif found := tuple(aligned_differences(before[name], after[name], name)):
            yield ToolChange("changed", name, found)


def _setting_changes(old: Request, new: Request) -> Iterator[Difference]:
    across_providers = old.body.value["api"] != new.body.value["api"]
    old_settings, new_settings = (settings_of(one, common_names=across_providers) for one in (old, new))
    yield from aligned_differences(old_settings, new_settings)
    before, after = tools_of(old), tools_of(new)
    orders = [name for name in before if name in after], [name for name in after if name in before]
    if orders[0] != orders[1]:
        yield Difference("order of tools", *map(", ".join, orders))
