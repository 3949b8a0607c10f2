"""Comparing two runs step against step, or any two steps."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any

from blackbox.causes.request_diff import RequestComparer, RequestDiff
from blackbox.trace.compare import Difference, aligned_differences
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

_MAX_DIFFERENCES = 200


@dataclass
class StepPair:
    """Aligned steps. One side is None for a step that only the other run has."""

    left: Step | None
    right: Step | None
    # For two model calls: what the model saw differently, without what an earlier pair has reported.
    sent: RequestDiff = field(default_factory=RequestDiff)
    # How the inputs of other steps differ, and the outputs and files of any.
    others: list[Difference] = field(default_factory=list)

    @property
    def differences(self) -> list[Difference]:
        """Return the first differences of both kinds, as fields with their old and new values."""
        return [*itertools.islice(self.sent.as_differences(), _MAX_DIFFERENCES), *self.others[:_MAX_DIFFERENCES]]

    @property
    def state(self) -> str:
        if not self.left:
            return "added"
        if not self.right:
            return "removed"
        if self.sent or self.others:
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
            "sent": self.sent.to_json() if self.sent else None,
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
    requests = RequestComparer()
    pairs = [_compare_pair(old, new, requests) for old, new in align(left.steps, right.steps)]
    return Diff(left, right, pairs, list(aligned_differences(_outcome(left), _outcome(right))))


def compare_steps(left: Trace, left_number: int | None, right: Trace, right_number: int | None) -> Diff:
    """Compare two steps, of one run or of two. One number may be None, for the step that lines up with the other."""
    old = None if left_number is None else left.step(left_number)
    new = None if right_number is None else right.step(right_number)
    if old and not new:
        new = aligned_with(old, left.steps, right.steps)
    elif new and not old:
        old = aligned_with(new, right.steps, left.steps)
    if not (old and new):
        lacking = right if old else left
        raise UsageError(f"No step of run {lacking.id} lines up with that one. Name one, as in {lacking.id[:6]}:1.")
    return Diff(left, right, [_compare_pair(old, new, RequestComparer())], [])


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


def _compare_pair(left: Step | None, right: Step | None, requests: RequestComparer) -> StepPair:
    pair = StepPair(left, right)
    if not (left and right):
        return pair
    if left.kind == right.kind == "model":
        pair.sent = requests.compare(left.request, right.request)
    elif left.request.key != right.request.key:
        pair.others += aligned_differences(left.plain_input, right.plain_input, "input")
    if (left.kind, left.name) != (right.kind, right.name) and not left.kind == right.kind == "model":
        pair.others.insert(0, Difference("call", left.label, right.label))
    pair.others += aligned_differences(left.plain_output, right.plain_output, "output")
    pair.others += aligned_differences(_file_changes(left), _file_changes(right), "files")
    return pair


def _file_changes(step: Step) -> dict[str, str]:
    return {change.path: "\n".join(change.diff()) or change.change for change in step.files}
