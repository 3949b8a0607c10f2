"""What can be added up over runs. A run that does not record a measure is counted apart, and never as zero."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from blackbox.trace.run import Summary
from blackbox.trace.text import count


class Measure(NamedTuple):
    """One quantity of a run."""

    noun: str
    # None if the run does not record it.
    of: Callable[[Summary], float | None]
    format: Callable[[float], str]

    def known(self, runs: list[Summary]) -> list[float]:
        """Return the values of the runs that record one."""
        return [value for run in runs if (value := self.of(run)) is not None]

    def describe_total(self, runs: list[Summary]) -> str:
        """Return the sum over some runs, and how many of them it leaves out."""
        known = self.known(runs)
        if not known:
            return f"{self.noun} unknown"
        if len(known) == len(runs):
            return self.format(sum(known))
        return f"{self.format(sum(known))} ({self.noun} unknown for {count(len(runs) - len(known), 'run')})"


def _tokens(run: Summary) -> int | None:
    tokens = run.input_tokens + run.output_tokens
    return None if run.model_calls and not tokens else tokens


def _format_dollars(amount: float) -> str:
    if amount == 0:
        return "$0"
    if amount >= 100:
        return f"${amount:,.2f}"
    return f"${amount:.4f}" if amount >= 0.001 else f"${amount:.6f}"


def _format_seconds(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.3g} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds // 60:,.0f} min {int(seconds % 60)} s"


def _counted(noun: str) -> Callable[[float], str]:
    return lambda number: count(int(number), noun) if number % 1 == 0 else f"{number:,.1f} {noun}s"


MEASURES = {
    "cost": Measure("cost", lambda run: run.cost, _format_dollars),
    "tokens": Measure("tokens", _tokens, _counted("token")),
    "seconds": Measure("duration", lambda run: run.seconds or None, _format_seconds),
    "steps": Measure("calls", lambda run: run.model_calls + run.tool_calls, _counted("call")),
}
