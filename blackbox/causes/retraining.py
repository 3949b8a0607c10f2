"""Training the ranker and the checker again, on the causes that were proven in a project's own store."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from blackbox.causes.normalize import canonical
from blackbox.causes.ranking import passing_runs
from blackbox.causes.scoring.training import Example, assign_folds, cross_validate, train
from blackbox.causes.scoring.weights import Weights, save_weights, shipped_weights
from blackbox.causes.similar import failures, proven_repairs
from blackbox.store import Store
from blackbox.trace.errors import BlackboxError, UsageError
from blackbox.trace.run import Trace

_MAX_FAILURES = 500
_MAX_PASSING = 100


@dataclass
class Accuracy:
    """Counts of runs, each measured with weights that were not trained on it."""

    # The failures whose cause the ranker puts first, and among its first three.
    first: int
    first_three: int
    # The failures whose cause the checker flags, and the passing runs in which it flags a step.
    caught: int
    false_alarms: int

    @classmethod
    def of(cls, examples: Sequence[Example], weights: Sequence[Weights]) -> Accuracy:
        accuracy = cls(0, 0, 0, 0)
        for example, own in zip(examples, weights, strict=True):
            place, flagged = example.place_of_cause(own), example.flagged_steps(own)
            accuracy.first += place == 1
            accuracy.first_three += place <= 3
            accuracy.caught += any(number in example.causes for number in flagged)
            accuracy.false_alarms += bool(flagged) and not example.causes
        return accuracy


@dataclass
class Training:
    """What a training learned from, how the shipped and the new weights do, and which were put to use."""

    failures: int
    passing: int
    # `task`, or `run` where every failure had the same input.
    held_out_by: str
    before: Accuracy
    after: Accuracy
    # Of `ranker` and `checker`, those that did no worse than as shipped.
    kept: list[str]
    # Where the weights are now. None if neither was kept, and so nothing changed.
    file: str | None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def retrain(store: Store) -> Training:
    """Train from the shipped weights on the store's proven causes, and keep what does no worse on held-out runs."""
    failed = list(_proven_failures(store))
    if len(failed) < 2:
        raise UsageError(
            f"Training needs at least 2 failed runs with a proven cause, and this store has {len(failed)}. "
            "Prove a cause with: blackbox diagnose RUN"
        )
    examples = [*failed, *_passes(store)]
    held_out_by = "task"
    if len({example.task for example in failed}) == 1:
        held_out_by = "run"
        for number, example in enumerate(examples):
            example.task = str(number)
    folds = assign_folds({example.task for example in examples}) | assign_folds({example.task for example in failed})
    shipped = shipped_weights()
    before = Accuracy.of(examples, [shipped] * len(examples))
    after = Accuracy.of(examples, cross_validate(examples, shipped, folds))
    kept = []
    if (after.first, after.first_three) >= (before.first, before.first_three):
        kept.append("ranker")
    if after.caught - after.false_alarms >= before.caught - before.false_alarms:
        kept.append("checker")
    file = None
    if kept:
        trained = train(examples, shipped)
        ranker = trained if "ranker" in kept else shipped
        checker = trained if "checker" in kept else shipped
        weights = Weights(threshold=checker.threshold, ranker=ranker.ranker, checker=checker.checker)
        file = str(save_weights(store.folder, weights))
    return Training(len(failed), len(examples) - len(failed), held_out_by, before, after, kept, file)


def _proven_failures(store: Store) -> Iterator[Example]:
    for trace in failures(store, noted=True, limit=_MAX_FAILURES):
        if causes := _proven_causes(trace):
            yield Example.of_failure(trace, _task_of(trace), causes, passing_runs(trace))


def _proven_causes(trace: Trace) -> list[int]:
    """Return the steps of the latest diagnosis with a cause. A proof by itself may only have patched a later step."""
    for note in reversed(trace.annotations):
        if note["kind"] == "diagnosis" and note["diagnosis"]["cause_steps"]:
            return list(note["diagnosis"]["cause_steps"])
    return [repair["step"] for repair in proven_repairs(trace)]


def _passes(store: Store) -> Iterator[Example]:
    for summary in store.runs(passing=True, forks=False, limit=_MAX_PASSING):
        with contextlib.suppress(BlackboxError):
            trace = store.load(summary.id)
            yield Example.of_pass(trace, _task_of(trace))


def _task_of(trace: Trace) -> str:
    return canonical([trace.name, trace.header("arguments")])
