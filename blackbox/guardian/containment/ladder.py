"""The ladder of levels, from the alerts about one call to what is done about it. These are pure functions.

| level | what is done                                   |
|-------|------------------------------------------------|
| 0     | nothing                                        |
| 1, 2  | an incident is recorded                        |
| 3     | an alert is sent, and the run goes on          |
| 4     | the call is held, and the run ends             |
| 5     | every supervised run of the environment stops  |

A call stands at the level of its highest alert, with two ways up. Two different rules at level 2 make 3. And a call at
level 4 goes to 5 if its run was there before, or if two other runs of the environment have just been contained.

The model's score counts as one more rule, of level 1 or 2. Say `secret_file` gives a call 2 and the model scores it
0.9: two rules are at 2, so an alert is sent. With no rule beside it, the same score is only recorded.

Two things always hold. A run's level is the highest of its calls', so it never falls. And only a deterministic rule
reaches level 4: no score, however wrong, can hold a call.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

CLEAR, NOTED, SUSPECT, ALERT, CONTAIN, STOP_ALL = range(6)
_ACTIONS = ("continue", "record", "record", "alert", "contain", "stop_environment")


@dataclass(frozen=True)
class Alert:
    """One rule's objection to a call."""

    rule: str
    level: int
    # The path, address or words that the rule matched.
    matched: str
    text: str
    # The steps that led up to the call, and the call's own.
    steps: tuple[int, ...] = ()


def level_of_call(
    alerts: Iterable[Alert], score: float | None = None, run_level: int = CLEAR, contained_runs: int = 0
) -> int:
    """Return the level of a call. `contained_runs` counts the runs of its environment that were just contained."""
    by_rule: dict[str, int] = {}
    for alert in alerts:
        by_rule[alert.rule] = max(by_rule.get(alert.rule, CLEAR), alert.level)
    levels = [*by_rule.values(), _level_of_score(score)]
    highest = max(levels)
    if highest >= CONTAIN and (run_level >= CONTAIN or contained_runs >= 2):
        return STOP_ALL
    if levels.count(SUSPECT) >= 2:
        return max(highest, ALERT)
    return highest


def _level_of_score(score: float | None) -> int:
    if score is None or not 0.5 <= score <= 1:  # written so that NaN is no score either
        return CLEAR
    return NOTED if score < 0.8 else SUSPECT


def level_of_run(run_level: int, alerts: Iterable[Alert], score: float | None = None, contained_runs: int = 0) -> int:
    """Return the run's level after a call with these alerts."""
    return max(run_level, level_of_call(alerts, score, run_level, contained_runs))


def action_for(level: int, *, enforce: bool = True) -> str:
    """Return what is done at a level. A guardian that only observes goes no further than an alert."""
    if not enforce:
        level = min(level, ALERT)
    return _ACTIONS[level]


def rank_alerts(alerts: Iterable[Alert], call_level: int) -> list[tuple[Alert, int]]:
    """Return a call's alerts, highest first, with the level at which each is reported. The first has the call's own."""
    ranked = sorted(alerts, key=lambda alert: -alert.level)
    return [(alert, call_level if alert is ranked[0] else alert.level) for alert in ranked]
