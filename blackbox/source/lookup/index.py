"""What is worked out once for a snapshot, however often it is searched, and choosing among the places found."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from blackbox.source.lookup.bindings import Bindings
from blackbox.source.lookup.documents import DataFile
from blackbox.source.lookup.literals import texts_in
from blackbox.source.lookup.modules import Program
from blackbox.source.lookup.templates import Pattern, Reading, readings_of
from blackbox.trace.source import Snapshot

T = TypeVar("T")
_indexes: weakref.WeakKeyDictionary[Snapshot, Index] = weakref.WeakKeyDictionary()
_SHORTEST_TEXT = 4
# So many characters, without whitespace, are a text's beginning or its ending.
EDGE = 6


class Index:
    def __init__(self, snapshot: Snapshot) -> None:
        self.program = Program(snapshot)
        others = [path for path in snapshot.paths if not path.endswith(".py")]
        self.data_files = [DataFile(path, snapshot.text(path) or "") for path in others]

    @cached_property
    def bindings(self) -> Bindings:
        return Bindings(self.program, [entry for file in self.data_files for entry in file.entries])

    @cached_property
    def readings(self) -> list[Reading]:
        texts = [written for file in self.data_files for written in file.texts]
        for module in self.program.modules.values():
            with contextlib.suppress(RecursionError):
                texts += texts_in(module)
        return [reading for written in texts if len(written.text) >= _SHORTEST_TEXT for reading in readings_of(written)]

    @cached_property
    def beginnings(self) -> set[str]:
        return {reading.squeezed[:EDGE] for reading in self.readings}

    @cached_property
    def endings(self) -> set[str]:
        return {reading.squeezed[-EDGE:] for reading in self.readings}

    @cached_property
    def patterns(self) -> dict[str, list[tuple[Reading, Pattern]]]:
        """Return the patterns of all templates, by their longest fixed part."""
        found: dict[str, list[tuple[Reading, Pattern]]] = {}
        for reading in self.readings:
            for pattern in reading.patterns:
                found.setdefault(pattern.longest, []).append((reading, pattern))
        return found


def index_of(snapshot: Snapshot) -> Index:
    if snapshot not in _indexes:
        _indexes[snapshot] = Index(snapshot)
    return _indexes[snapshot]


def only_best(candidates: list[T], merit: Callable[[T], Any]) -> T | None:
    """Return the candidate with the highest merit, or None if there is none or another has as much."""
    merits = list(map(merit, candidates))
    if not merits or merits.count(max(merits)) > 1:
        return None
    return candidates[merits.index(max(merits))]
