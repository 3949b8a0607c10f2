"""Every place where two texts differ: each changed line, and the changed words in it."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from blackbox.trace.alignment import changed_stretches, overlap, pair_up, vocabulary

# Chinese, Japanese and Thai have no spaces, so there each character is a word.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]|[^\W\u0e00-\u0e7f\u3040-\u9fff]+ ?|\s+|.", re.DOTALL)
_MIN_LIKENESS = 0.3


class Piece(NamedTuple):
    state: Literal["same", "removed", "added"]
    text: str


@dataclass(frozen=True)
class TextChange:
    """One changed line, or one place in a long one. Lines count from 1, and are None on a side that lacks the line."""

    old_line: int | None
    new_line: int | None
    # Unchanged text that is far from the change is left out, with `…` in its place.
    pieces: tuple[Piece, ...]

    @property
    def old(self) -> str:
        return "".join(piece.text for piece in self.pieces if piece.state != "added")

    @property
    def new(self) -> str:
        return "".join(piece.text for piece in self.pieces if piece.state != "removed")

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"pieces": [piece._asdict() for piece in self.pieces]}


def text_changes(old: str, new: str, context: int = 40) -> list[TextChange]:
    """Return every place where the texts differ, each with about `context` unchanged characters on either side."""
    old_lines, new_lines = old.split("\n"), new.split("\n")
    words_of = functools.cache(vocabulary)

    def likeness(left: int, right: int) -> float:
        one, other = old_lines[left], new_lines[right]
        if one and other and (one.startswith(other) or other.startswith(one)):
            return 1
        shared = overlap(words_of(one), words_of(other))
        return shared if shared >= _MIN_LIKENESS else 0

    changes = []
    for gone, come in changed_stretches(old_lines, new_lines):
        pairs = [(gone[0], come[0])] if len(gone) == len(come) == 1 else pair_up(gone, come, likeness)
        for left, right in pairs:
            if left is not None and right is not None:
                places = _places(list(_pieces(old_lines[left], new_lines[right])), context)
                changes += [TextChange(left + 1, right + 1, pieces) for pieces in places]
            elif left is not None:
                changes.append(TextChange(left + 1, None, (Piece("removed", old_lines[left]),)))
            elif right is not None:
                changes.append(TextChange(None, right + 1, (Piece("added", new_lines[right]),)))
    return changes


def joined(changes: Iterable[TextChange]) -> Iterator[TextChange]:
    """Make one change of each run of whole lines that were all removed or all added."""

    def run_of(entry: tuple[int, TextChange]) -> object:
        index, change = entry
        if change.old_line and change.new_line:
            return index
        return change.pieces[0].state, (change.old_line or change.new_line or 0) - index

    for _, group in itertools.groupby(enumerate(changes), run_of):
        first, *rest = (change for _, change in group)
        if rest:
            text = "\n".join(change.pieces[0].text for change in (first, *rest))
            first = replace(first, pieces=(Piece(first.pieces[0].state, text),))
        yield first


def _pieces(old: str, new: str) -> Iterator[Piece]:
    """Split two lines into what is the same, removed and added. They start and end with a piece that is the same."""
    old_words, new_words = _WORD.findall(old), _WORD.findall(new)
    start = 0
    for gone, come in changed_stretches(old_words, new_words):
        yield Piece("same", "".join(old_words[start : gone.start]))
        yield Piece("removed", "".join(old_words[gone.start : gone.stop]))
        yield Piece("added", "".join(new_words[come.start : come.stop]))
        start = gone.stop
    yield Piece("same", "".join(old_words[start:]))


def _places(pieces: list[Piece], context: int) -> Iterator[tuple[Piece, ...]]:
    """Group a line's pieces into places, which long unchanged stretches keep apart."""
    place: list[Piece] = []
    for index, piece in enumerate(pieces):
        if piece.state == "same" and len(piece.text) > 2 * context:
            if place:
                yield (*place, Piece("same", f"{piece.text[:context]}…"))
            place = [Piece("same", f"…{piece.text[-context:]}")] if index < len(pieces) - 1 else []
        elif piece.text:
            place.append(piece)
    if place:
        yield tuple(place)
