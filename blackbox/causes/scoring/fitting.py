"""Fitting a linear model to choices, in plain Python and with no chance in it.

The ranker chooses one step among a run's steps, which is a conditional logit. The checker chooses between a step and
an option with no features, which is logistic regression. So one function fits both. Each weight is drawn towards a
starting value by a Gaussian prior, which makes the loss convex, and leaves alone any weight that the data is silent on.
"""

from __future__ import annotations

import math
import operator
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

Vector = list[float]
_MAX_ROUNDS = 300
_REMEMBERED_ROUNDS = 12
_FLAT = 1e-3


class Choice(NamedTuple):
    """Some options, each given by its features, and which of them are right."""

    options: Sequence[Mapping[str, float]]
    right: Sequence[int]
    # How much it counts beside the other choices.
    weight: float = 1.0


def logistic(value: float) -> float:
    return 0.5 + 0.5 * math.tanh(value / 2)


def softmax(values: Sequence[float]) -> Vector:
    highest = max(values, default=0.0)
    powers = [math.exp(value - highest) for value in values]
    total = sum(powers)
    return [power / total for power in powers]


def fit(choices: Sequence[Choice], start: Mapping[str, float], spread: float) -> dict[str, float]:
    """Return the likeliest weights. `spread` is the standard deviation of the prior around `start`."""
    names = sorted({name for choice in choices for option in choice.options for name in option} | set(start))
    index = {name: at for at, name in enumerate(names)}
    centre = [start.get(name, 0.0) for name in names]
    rows = [[[(index[name], value) for name, value in option.items()] for option in one.options] for one in choices]

    def loss_and_slope(weights: Vector) -> tuple[float, Vector]:
        offsets = _add(weights, -1, centre)
        slope = [offset / spread**2 for offset in offsets]
        loss = _dot(slope, offsets) / 2
        for choice, options in zip(choices, rows, strict=True):
            chances = softmax([sum([weights[at] * value for at, value in option]) for option in options])
            for right in choice.right:
                loss -= choice.weight / len(choice.right) * math.log(max(chances[right], 1e-300))
                chances[right] -= 1 / len(choice.right)
            for error, option in zip(chances, options, strict=True):
                error *= choice.weight
                for at, value in option:
                    slope[at] += error * value
        return loss, slope

    return {name: round(weight, 3) for name, weight in zip(names, _minimise(loss_and_slope, centre), strict=True)}


def _minimise(loss_and_slope: Callable[[Vector], tuple[float, Vector]], point: Vector) -> Vector:
    """Find the lowest point of a convex function by L-BFGS, halving each move until it goes downhill."""
    loss, slope = loss_and_slope(point)
    history: deque[tuple[Vector, Vector]] = deque(maxlen=_REMEMBERED_ROUNDS)
    for _ in range(_MAX_ROUNDS):
        if max(map(abs, slope), default=0.0) < _FLAT:
            break
        uphill = _newton_direction(slope, history)
        for halvings in range(40):
            moved = _add(point, -(0.5**halvings), uphill)
            new_loss, new_slope = loss_and_slope(moved)
            if new_loss < loss:
                break
        else:
            break
        history.append((_add(moved, -1, point), _add(new_slope, -1, slope)))
        point, loss, slope = moved, new_loss, new_slope
    return point


def _newton_direction(slope: Vector, history: Sequence[tuple[Vector, Vector]]) -> Vector:
    """Correct the slope for the curvature that the latest moves, and the changes of slope along them, have shown."""
    if not history:
        return [value / math.hypot(*slope) for value in slope]
    direction, shares = slope, []
    for move, change in reversed(history):
        shares.append(_dot(move, direction) / _dot(move, change))
        direction = _add(direction, -shares[-1], change)
    move, change = history[-1]
    scale = _dot(move, change) / _dot(change, change)
    direction = [scale * value for value in direction]
    for (move, change), share in zip(history, reversed(shares), strict=True):
        direction = _add(direction, share - _dot(change, direction) / _dot(move, change), move)
    return direction


def _dot(one: Vector, other: Vector) -> float:
    return float(sum(map(operator.mul, one, other)))


def _add(one: Vector, times: float, other: Vector) -> Vector:
    return [a + times * b for a, b in zip(one, other, strict=True)]
