"""Two runs, step against step."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any

from blackbox.trace.compare import Difference, differences
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

_SHOWN = 20


@dataclass
class Pair:
    """Aligned steps. One side is None for a step that only the other run has."""

    left: Step | None
    right: Step | None
    differences: list[Difference] = field(default_factory=list)

    @property
    def state(self) -> str:
        return "added" if not self.left else "removed" if not self.right else "changed" if self.differences else "same"

    def to_json(self) -> dict[str, Any]:
        step = self.left or self.right
        return {
            "state": self.state,
            "left": self.left and self.left.number,
            "right": self.right and self.right.number,
            "kind": step and step.kind,
            "name": step and step.name,
            "differences": [difference.to_json() for difference in self.differences],
        }


@dataclass
class Diff:
    left: Trace
    right: Trace
    pairs: list[Pair]
    outcome: list[Difference]

    @property
    def first(self) -> Pair | None:
        return next((pair for pair in self.pairs if pair.state != "same"), None)

    def to_json(self) -> dict[str, Any]:
        return {
            "left": self.left.id,
            "right": self.right.id,
            "same": not (self.first or self.outcome),
            "first_difference": self.first and self.first.to_json(),
            "steps": [pair.to_json() for pair in self.pairs],
            "outcome": [difference.to_json() for difference in self.outcome],
        }


def diff(left: Trace, right: Trace) -> Diff:
    pairs = [Pair(old, new) for old, new in align(left.steps, right.steps)]
    told: set[tuple[bytes, bytes]] = set()
    for pair in pairs:
        if pair.left and pair.right:
            pair.differences = list(itertools.islice(_contrast(pair.left, pair.right, told), _SHOWN))
    old, new = (
        {"status": t.status, "passed": t.passed, "output": t.plain_output, "error": t.error} for t in (left, right)
    )
    return Diff(left, right, pairs, list(itertools.islice(differences(old, new), _SHOWN)))


def _identity(step: Step) -> Any:
    return step.kind, step.name if step.kind != "model" else None


def align(left: Sequence[Step], right: Sequence[Step]) -> Iterator[tuple[Step | None, Step | None]]:
    """Equal calls first; between those, calls of the same tool, or of any model."""
    return _align(left, right, [lambda step: (*_identity(step), step.request.key), _identity])


def _align(
    left: Sequence[Step], right: Sequence[Step], keys: list[Callable[[Step], Any]]
) -> Iterator[tuple[Step | None, Step | None]]:
    if not keys:
        yield from ((step, None) for step in left)
        yield from ((None, step) for step in right)
        return
    old, new = list(map(keys[0], left)), list(map(keys[0], right))
    shared = next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
    yield from zip(left[:shared], right[:shared], strict=True)
    left, right = left[shared:], right[shared:]
    for tag, i, j, k, m in SequenceMatcher(None, old[shared:], new[shared:], autojunk=len(left) > 2000).get_opcodes():
        yield from (
            zip(left[i:j], right[k:m], strict=True) if tag == "equal" else _align(left[i:j], right[k:m], keys[1:])
        )


def _contrast(left: Step, right: Step, told: set[tuple[bytes, bytes]]) -> Iterator[Difference]:
    """A message that differs is re-sent by every later call, and reported at the first."""
    if left.request.key != right.request.key:
        old, new = left.plain_input, right.plain_input
        chains = (left.request.messages, right.request.messages)
        if chains[0] and chains[1]:
            name = right.request.body.value["field"]
            for index, (a, b) in enumerate(zip(chains[0].messages(), chains[1].messages(), strict=False)):
                if (a.hash, b.hash) in told:
                    new[name][index] = a.value
                told.add((a.hash, b.hash))
        # Providers make up fresh call ids each time.
        yield from (
            one for one in differences(old, new, "input") if not one.field.endswith((".id", "call_id", "use_id"))
        )
    yield from differences(left.plain_output, right.plain_output, "output")
    edits = [
        {change.path: "\n".join(change.diff()) or change.change for change in step.files} for step in (left, right)
    ]
    yield from differences(edits[0], edits[1], "files")
