"""Editing a reply that is a list of blocks, so that only what the edit names is changed.

Say a reply is `[thinking, text, search(q="tea"), search(q="cups")]`, and the edit has the same text and one call,
`search(q="mugs")`. The thinking and the text are not touched. The new call takes the place of the first, with its id,
its signature and whatever else it had, and the second goes.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

from blackbox.trace.providers.neutral import Json, Reply, ToolCall

# From the strongest sign that a new call is an old one edited, to none at all.
_LIKENESSES: tuple[Callable[[ToolCall, ToolCall], bool], ...] = (
    lambda old, new: bool(new.id) and old.id == new.id,
    lambda old, new: old.name == new.name and old.has_arguments_of(new),
    lambda old, new: old.name == new.name,
    lambda old, new: True,
)


def pair_calls(old: list[ToolCall], new: list[ToolCall]) -> dict[int, int]:
    """Return, by the index of each new call that is an edit of an old one, the index of that one."""
    pairs: dict[int, int] = {}
    for is_alike in _LIKENESSES:
        for index, call in enumerate(new):
            free = (at for at in range(len(old)) if at not in pairs.values() and is_alike(old[at], call))
            if index not in pairs and (found := next(free, None)) is not None:
                pairs[index] = found
    return pairs


class Blocks(ABC):
    """How a format spells text and calls as blocks. A block that is neither is kept as it is."""

    @abstractmethod
    def text_in(self, block: Json) -> str | None:
        """Return the block's text, or None if it is another kind of block."""

    @abstractmethod
    def call_in(self, block: Json) -> ToolCall | None:
        """Return the call that the block makes, if it is one for the agent to run."""

    @abstractmethod
    def with_text(self, block: Json | None, text: str) -> Json:
        """Return the block with this text, or a new one."""

    @abstractmethod
    def with_call(self, block: Json | None, call: ToolCall) -> Json:
        """Return the block with this call, or a new one."""

    def is_needed_empty(self, block: Json) -> bool:
        """Say whether a block has to stay when it loses all its text."""
        return False

    def read(self, blocks: list[Json]) -> Reply:
        text = "".join(self.text_in(block) or "" for block in blocks)
        return Reply(text, [call for block in blocks if (call := self.call_in(block))])

    def edited(self, blocks: list[Json], reply: Reply) -> list[Json]:
        """Return the blocks, changed to say the reply."""
        edited = self.with_all_text(self.with_all_calls(blocks, reply.tool_calls), reply.text)
        had_words = any(self.text_in(block) is not None or self.call_in(block) for block in blocks)
        says_nothing = not reply.tool_calls and all(self.text_in(block) is None for block in edited)
        if says_nothing and (had_words or not blocks):  # agents expect a reply to have a block
            edited.append(self.with_text(None, ""))
        return edited

    def with_all_calls(self, blocks: list[Json], calls: list[ToolCall]) -> list[Json]:
        """Fill the places of the old calls with the new ones, in their order."""
        old = {place: call for place, block in enumerate(blocks) if (call := self.call_in(block))}
        places = list(old)
        pairs = pair_calls(list(old.values()), calls)
        new = []
        for index, call in enumerate(calls):
            if index not in pairs:
                new.append(self.with_call(None, call))
                continue
            block, was = blocks[places[pairs[index]]], old[places[pairs[index]]]
            is_same = call.name == was.name and call.has_arguments_of(was) and was.id in ("", call.id)
            new.append(block if is_same else self.with_call(block, call))
        edited = []
        for place, block in enumerate(blocks):
            if place not in old:
                edited.append(block)
            elif place == places[-1]:
                edited += new
                new = []
            elif new:
                edited.append(new.pop(0))
        return edited + new

    def with_all_text(self, blocks: list[Json], text: str) -> list[Json]:
        """Keep the blocks that the text still begins and ends with, and put the rest in the first of the others."""
        old = {place: words for place, block in enumerate(blocks) if (words := self.text_in(block)) is not None}
        if text == "".join(old.values()):
            return blocks
        if not old:
            first_call = next((place for place, block in enumerate(blocks) if self.call_in(block)), len(blocks))
            return [*blocks[:first_call], self.with_text(None, text), *blocks[first_call:]]
        changing = list(old)
        while len(changing) > 1 and text.startswith(old[changing[0]]):
            text = text.removeprefix(old[changing.pop(0)])
        while len(changing) > 1 and text.endswith(old[changing[-1]]):
            text = text.removesuffix(old[changing.pop()])
        edited = []
        for place, block in enumerate(blocks):
            if place not in changing:
                edited.append(block)
            elif text or self.is_needed_empty(block):
                edited.append(self.with_text(block, text))
                text = ""
        return edited


def stop_reason(old: str | None, reply: Reply, *, for_text: tuple[str, ...], for_calls: str) -> str:
    """Return why an edited reply stopped: as before if that still fits, and never because it was cut or refused."""
    if reply.tool_calls:
        return for_calls
    return old if old in for_text else for_text[0]
