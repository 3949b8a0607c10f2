"""What a re-run did not have to spend."""

from __future__ import annotations

from dataclasses import dataclass

from blackbox.store import load
from blackbox.trace.run import Trace


@dataclass(frozen=True)
class Savings:
    steps_reused: int
    steps_executed: int
    tokens_saved: int
    # None when the price of a reused model call is unknown.
    cost_saved: float | None
    # The time that the reused steps took when they really ran, with a tool's children counted once.
    seconds_saved: float


def savings(run: Trace | str) -> Savings:
    """Return what a fork or a replay saved by serving recorded steps."""
    steps = load(run).steps
    reused = [step for step in steps if step.source == "recorded"]
    costs = [step.recorded_cost for step in reused if step.recorded_cost is not None]
    outermost = [step for step in reused if step.parent is None or steps[step.parent - 1].source != "recorded"]
    return Savings(
        steps_reused=len(reused),
        steps_executed=sum(step.executed for step in steps),
        tokens_saved=sum(step.input_tokens + step.output_tokens for step in reused),
        cost_saved=round(sum(costs), 10) if len(costs) == len(reused) else None,
        seconds_saved=round(sum(step.recorded_seconds for step in outermost), 6),
    )
