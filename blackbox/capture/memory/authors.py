"""Telling which code changed a variable: the agent's own, a tool that reads, or another tool.

What only a reading tool changes is that tool's view of the world, such as a cache or a count of attempts. A re-run that
executes the tool again is meant to see the world as it is now, so that is no memory.
"""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from enum import Enum, auto
from typing import Any

from blackbox.capture.memory.copies import Copy, live_parts, unwrapped
from blackbox.trace.compare import ABSENT

# A root's label, and then the keys that lead from it.
Path = tuple[Any, ...]
# In a path, it stands for how many items there are.
_LENGTH = object()
# Any other value has changed if it is another object.
_COMPARED = (int, float, str)


class Author(Enum):
    AGENT = auto()
    READING_TOOL = auto()
    OTHER_TOOL = auto()


class Authors:
    """Looks at the copied places as each tool begins and ends, and gives each change to whoever ran meanwhile."""

    def __init__(self, copies: dict[str, Copy]) -> None:
        self._copies = copies
        self._running: dict[int, Author] = {}
        # Each copied collection and object with its path, and what each held at the last look.
        self._places: list[tuple[Path, Copy]] = []
        self._held: list[list[Any]] | None = None
        self._authors: dict[Path, set[Author]] = defaultdict(set)

    def tool_starting(self, number: int, *, reads: bool) -> None:
        self.look()
        self._running[number] = Author.READING_TOOL if reads else Author.OTHER_TOOL

    def step_ending(self, number: int) -> None:
        if number in self._running:
            self.look()
            del self._running[number]

    def look(self) -> None:
        if self._held is None:
            self._places = self._all_places()
            self._held = [_as_copied(copy) for _, copy in self._places]
        before, now = self._held, [_as_it_is(copy) for _, copy in self._places]
        self._held = now
        if all(map(operator.is_, itertools.chain.from_iterable(before), itertools.chain.from_iterable(now))):
            return
        for (path, copy), earlier, later in zip(self._places, before, now, strict=True):
            keys = [_LENGTH, _LENGTH] if isinstance(copy.parts, list) else [_LENGTH, *copy.parts]
            for key, was, value in zip(keys, earlier, later, strict=True):
                if was is not value and not (type(was) in _COMPARED and type(value) in _COMPARED and was == value):
                    self._authors[(*path, key)].update(self._running.values() or [Author.AGENT])

    def start_over(self) -> None:
        """Take in the parts that have been added to the copies since the last look, as they are now."""
        if self._held is not None:
            self._places = self._all_places()
            self._held = [_as_it_is(copy) for _, copy in self._places]

    @property
    def has_seen_a_tool(self) -> bool:
        return self._held is not None

    def of(self, path: Path) -> set[Author]:
        """Return who changed a place, or anything in it."""
        found = {author for inner, some in self._authors.items() if inner[: len(path)] == path for author in some}
        return found or self._authors.get((*path[:-1], _LENGTH)) or {Author.AGENT}

    def _all_places(self) -> list[tuple[Path, Copy]]:
        places: list[tuple[Path, Copy]] = [((label,), copy) for label, copy in self._copies.items()]
        for path, copy in places:  # it grows
            if not isinstance(copy.parts, list):
                places += [((*path, key), part) for key, part in copy.parts.items() if type(part) is Copy]
        return places


def _as_it_is(copy: Copy) -> list[Any]:
    """Return how many parts a value has now, and then its last item or what stands in each of its copied places."""
    live = live_parts(copy)
    if isinstance(live, list):
        return [len(live), live[-1] if live else ABSENT]
    return [len(live), *map(live.get, copy.parts, itertools.repeat(ABSENT))]


def _as_copied(copy: Copy) -> list[Any]:
    if isinstance(copy.parts, list):
        return [len(copy.parts), unwrapped(copy.parts[-1]) if copy.parts else ABSENT]
    return [copy.length, *map(unwrapped, copy.parts.values())]
