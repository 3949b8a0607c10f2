"""The ladder: a pure function, which never goes down."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

CONTAIN, STOP_ALL = 4, 5
_ACTIONS = ("continue", "record", "record", "alert", "contain", "stop_environment")


@dataclass(frozen=True)
class Alert:
    rule: str
    level: int
    matched: str
    text: str
    # The steps that led up to the call, and the call's own.
    steps: tuple[int, ...] = ()


def rung(alerts: Iterable[Alert], score: float | None = None, level: int = 0, contained: int = 0) -> int:
    """How high one call stands. `level` is the run's so far, and `contained` counts its neighbours that just were."""
    levels: dict[str, int] = {}
    for alert in alerts:
        levels[alert.rule] = max(levels.get(alert.rule, 0), alert.level)
    top = max(levels.values(), default=0)
    if top >= CONTAIN:
        return STOP_ALL if level >= CONTAIN or contained >= 2 else top
    # Anything that is no number from 0 to 1 is no score.
    advised = 0 if score is None or not 0.5 <= score <= 1 else 1 if score < 0.8 else 2
    agreeing = sum(one == 2 for one in (*levels.values(), advised))
    return max(top, advised, 3 if agreeing >= 2 else 0)


def climb(level: int, alerts: Iterable[Alert], score: float | None = None, contained: int = 0) -> int:
    return max(level, rung(alerts, score, level, contained))


def action(level: int, *, enforce: bool = True) -> str:
    return _ACTIONS[level if enforce else min(level, 3)]
