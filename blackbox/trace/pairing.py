"""Telling which of a model's calls a tool's execution answered, where no id says so.

Parallel calls of one tool start and end in any order. Their arguments tell them apart first, though an execution may
have defaults that the model left out. Among calls with the same arguments, the result that a later request holds under
each call's id decides. Where nothing does, they stay in order.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from blackbox.trace.compare import ABSENT
from blackbox.trace.content import parse_if_json

E = TypeVar("E")
C = TypeVar("C")
_MAX_PASSES = 8


class Fit(NamedTuple):
    """How well an execution fits a call. Greater is better, and an earlier field outweighs a later one."""

    # Minus the number of arguments that both have, with different values.
    arguments: int
    # From 0 to 2, how much of its result is in the text that the model was given for the call.
    result: float
    # The number of the call's values that the execution has too, under any name.
    shared: int


def fit(asked: Any, given: Any, result: Any = ABSENT, answer: str | None = None) -> Fit:
    """Compare a call that `asked` for arguments and got an `answer` with an execution's arguments and `result`."""
    wanted, found = dict(_leaves(asked)), dict(_leaves(given))
    conflicts = sum(found.get(path, value) != value for path, value in wanted.items())
    shared = len(set(wanted.values()) & set(found.values()))
    return Fit(-conflicts, _likeness(result, answer), shared)


def _likeness(result: Any, answer: str | None) -> float:
    if result is ABSENT or answer is None:
        return 0
    leaves = dict(_leaves(parse_if_json(result)))
    if leaves == dict(_leaves(parse_if_json(answer))):
        return 2
    # The agent's code may have put the result in words of its own.
    words = answer.casefold()
    return sum(value in words for value in leaves.values()) / max(len(leaves), 1)


def _leaves(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], str]]:
    """Yield each plain value with its path, as text that is the same after a framework has converted its type."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _leaves(item, (*path, index))
    elif isinstance(value, float) and value.is_integer():
        yield path, str(int(value))
    elif value is not None:
        yield path, str(value).strip().casefold()


def improve_pairs(
    paired: dict[E, C], choices: Mapping[E, Sequence[C]], score: Callable[[E, C], tuple[float, ...]]
) -> None:
    """Let executions trade their calls for as long as that makes the two fit better together.

    `paired` is a first guess, and is changed in place. An execution only gets a call among its `choices`, and one that
    has none keeps its call. No two ever have the same call.
    """
    holders = {call: execution for execution, call in paired.items()}
    scores: dict[tuple[E, C], tuple[float, ...]] = {}

    def gain(execution: E, call: C) -> list[float]:
        for key in ((execution, call), (execution, paired[execution])):
            if key not in scores:
                scores[key] = score(*key)
        return list(map(operator.sub, scores[execution, call], scores[execution, paired[execution]]))

    def trade(execution: E, call: C) -> bool:
        own, holder = paired[execution], holders.get(call)
        if holder is execution:
            return False
        total = gain(execution, call)
        if holder is not None:
            if own not in choices.get(holder, ()):
                return False
            total = list(map(operator.add, total, gain(holder, own)))
        if total <= [0] * len(total):
            return False
        del holders[own]
        paired[execution], holders[call] = call, execution
        if holder is not None:
            paired[holder], holders[own] = own, holder
        return True

    for _ in range(_MAX_PASSES):
        trades = sum(trade(execution, call) for execution, calls in choices.items() for call in calls)
        if not trades:
            return
