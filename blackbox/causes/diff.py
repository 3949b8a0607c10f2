"""Comparing two runs, step against step."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any

from blackbox.trace.compare import Difference, differences
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

_MAX_DIFFERENCES = 20
# Providers make up fresh call ids each time.
_CALL_ID_FIELDS = (".id", "call_id", "use_id")


@dataclass
class StepPair:
    """Aligned steps. One side is None for a step that only the other run has."""

    left: Step | None
    right: Step | None
    differences: list[Difference] = field(default_factory=list)

    @property
    def state(self) -> str:
        if not self.left:
            return "added"
        if not self.right:
            return "removed"
        if self.differences:
            return "changed"
        return "same"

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
    pairs: list[StepPair]
    outcome: list[Difference]

    @property
    def first(self) -> StepPair | None:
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


def compare_runs(left: Trace, right: Trace) -> Diff:
    """Align the steps of two runs, and list how each pair and the outcomes differ."""
    pairs = [StepPair(old, new) for old, new in align(left.steps, right.steps)]
    reported: set[tuple[bytes, bytes]] = set()
    for pair in pairs:
        if pair.left and pair.right:
            found = _step_differences(pair.left, pair.right, reported)
            pair.differences = list(itertools.islice(found, _MAX_DIFFERENCES))
    outcome = itertools.islice(differences(_outcome(left), _outcome(right)), _MAX_DIFFERENCES)
    return Diff(left, right, pairs, list(outcome))


def _outcome(trace: Trace) -> dict[str, Any]:
    return {"status": trace.status, "passed": trace.passed, "output": trace.plain_output, "error": trace.error}


def align(left: Sequence[Step], right: Sequence[Step]) -> Iterator[tuple[Step | None, Step | None]]:
    """Pair up the steps of two runs: equal calls first, and between those, calls of the same tool or of any model."""
    return _align(left, right, [_call_key, _callee_key])


def aligned_with(step: Step, steps: Sequence[Step], others: Sequence[Step]) -> Step | None:
    """Return the step among `others` that is in the place which `step` has among `steps`."""
    for mine, theirs in align(steps, others):
        if mine is step:
            return theirs
    return None


def _callee_key(step: Step) -> Any:
    if step.kind == "model":
        return step.kind
    return step.kind, step.name


def _call_key(step: Step) -> Any:
    return _callee_key(step), step.request.key


def _align(
    left: Sequence[Step], right: Sequence[Step], keys: list[Callable[[Step], Any]]
) -> Iterator[tuple[Step | None, Step | None]]:
    """Pair the steps whose first key is equal, and align what lies between them by the remaining keys."""
    if not keys:
        yield from ((step, None) for step in left)
        yield from ((None, step) for step in right)
        return
    old = list(map(keys[0], left))
    new = list(map(keys[0], right))
    shared = 0
    while shared < min(len(old), len(new)) and old[shared] == new[shared]:
        shared += 1
    yield from zip(left[:shared], right[:shared], strict=True)
    left, right = left[shared:], right[shared:]
    matcher = SequenceMatcher(None, old[shared:], new[shared:], autojunk=len(left) > 2000)
    for tag, left_start, left_end, right_start, right_end in matcher.get_opcodes():
        left_part, right_part = left[left_start:left_end], right[right_start:right_end]
        if tag == "equal":
            yield from zip(left_part, right_part, strict=True)
        else:
            yield from _align(left_part, right_part, keys[1:])


def _step_differences(left: Step, right: Step, reported: set[tuple[bytes, bytes]]) -> Iterator[Difference]:
    if left.request.key != right.request.key:
        yield from _input_differences(left, right, reported)
    yield from differences(left.plain_output, right.plain_output, "output")
    yield from differences(_file_changes(left), _file_changes(right), "files")


def _input_differences(left: Step, right: Step, reported: set[tuple[bytes, bytes]]) -> Iterator[Difference]:
    """Yield how two inputs differ. Every later call re-sends a message, so it is reported only at the first."""
    old, new = left.plain_input, right.plain_input
    if left.request.messages and right.request.messages:
        field_name = right.request.body.value["field"]
        pairs = zip(left.request.messages.messages(), right.request.messages.messages(), strict=False)
        for index, (old_message, new_message) in enumerate(pairs):
            if (old_message.hash, new_message.hash) in reported:
                new[field_name][index] = old_message.value
            reported.add((old_message.hash, new_message.hash))
    for difference in differences(old, new, "input"):
        if not difference.field.endswith(_CALL_ID_FIELDS):
            yield difference


def _file_changes(step: Step) -> dict[str, str]:
    return {change.path: "\n".join(change.diff()) or change.change for change in step.files}
