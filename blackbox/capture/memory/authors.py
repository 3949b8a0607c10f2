"""Telling which code changed a variable: the agent's own, a tool that reads, or another tool.

What only a reading tool changes is that tool's view of the world, such as a cache or a count of attempts. A re-run that
executes the tool again is meant to see the world as it is now, so that is no memory.
"""

from __future__ import annotations

from collections import defaultdict
from enum import Enum, auto
from typing import Any

from blackbox.capture.memory.copies import Copy, live_parts, unwrapped
from blackbox.trace.compare import ABSENT

# A root's label, and then the keys that lead from it.
Path = tuple[Any, ...]
# In a path, it stands for how many items there are.
_LENGTH = object()


class Author(Enum):
    AGENT = auto()
    READING_TOOL = auto()
    OTHER_TOOL = auto()


class Authors:
    """Looks at the copied places as each tool begins and ends, and gives each change to whoever ran meanwhile."""

    def __init__(self, copies: dict[str, Copy]) -> None:
        self._copies = copies
        self._running: dict[int, Author] = {}
        self._marks: dict[Path, Any] | None = None
        self._authors: dict[Path, set[Author]] = defaultdict(set)

    def tool_starting(self, number: int, *, reads: bool) -> None:
        self.look()
        self._running[number] = Author.READING_TOOL if reads else Author.OTHER_TOOL

    def step_ending(self, number: int) -> None:
        if number in self._running:
            self.look()
            del self._running[number]

    def look(self) -> None:
        before, now = self._marks, self._marks_of(as_copied=False)
        if before is None:
            before = self._marks_of(as_copied=True)
        self._marks = now
        if now != before:
            for path in now.keys() | before.keys():
                if now.get(path) != before.get(path):
                    self._authors[path].update(self._running.values() or [Author.AGENT])

    @property
    def has_seen_a_tool(self) -> bool:
        return self._marks is not None

    def of(self, path: Path) -> set[Author]:
        """Return who changed a place, or anything in it."""
        found = {author for inner, some in self._authors.items() if inner[: len(path)] == path for author in some}
        return found or self._authors.get((*path[:-1], _LENGTH)) or {Author.AGENT}

    def _marks_of(self, *, as_copied: bool) -> dict[Path, Any]:
        marks: dict[Path, Any] = {}
        pending: list[tuple[Path, Copy]] = [((label,), copy) for label, copy in self._copies.items()]
        for path, copy in pending:
            parts = copy.parts if as_copied else live_parts(copy)
            if isinstance(parts, list):
                marks[(*path, _LENGTH)] = (len(parts), _mark(parts[-1]) if parts else None)
                continue
            marks[(*path, _LENGTH)] = copy.length if as_copied else len(parts)
            for key, part in copy.parts.items():
                marks[(*path, key)] = _mark(parts.get(key, ABSENT))
                if type(part) is Copy:
                    pending.append(((*path, key), part))
        return marks


def _mark(part: Any) -> Any:
    """Return what differs when a place has another value."""
    value = unwrapped(part)
    return value if type(value) in (int, float, str) else id(value)
