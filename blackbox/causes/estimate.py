"""What `prove` and `diagnose` share: their options, the estimate, and trials that outlive an interruption."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from blackbox.causes.checkpoint import Ledger
from blackbox.causes.sequential import Rule
from blackbox.causes.trials import Hire, Progress, Trials
from blackbox.engine.budget import Budget
from blackbox.engine.decision import would_hold
from blackbox.engine.rules import Mode, Permissions, Rules
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.rerun import Executor
from blackbox.source import collector
from blackbox.store.redaction import Redactor
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace


@dataclass(frozen=True)
class Estimate:
    """From the recording: a trial is taken to make the calls that the run made from the same step on."""

    trials: tuple[int, int]
    model_calls: tuple[int, int]
    cost: tuple[float, float] | None
    max_calls: int | None
    # Tools that a trial stops at if it calls them in a new way.
    likely_held: list[str]
    # Results kept from an earlier call that was cut short.
    resumed: int


@dataclass(frozen=True)
class TrialLimits:
    max_calls: int | None = None
    max_cost: float | None = None
    alpha: float | None = None
    min_gain: float | None = None
    jobs: int | None = None
    progress: Callable[[Estimate | Progress], None] | None = None
    hire: Hire | None = None

    def __post_init__(self) -> None:
        for name, kinds, low, high, wanted in (
            ("max_calls", int, 0, math.inf, "a whole number, 0 or more"),
            ("max_cost", int | float, 0, 1e12, "dollars, 0 or more"),
            ("alpha", int | float, 1e-6, 0.25, "between 0.000001 and 0.25"),
            ("min_gain", int | float, 0.01, 0.9, "between 0.01 and 0.9"),
            ("jobs", int, 1, 256, "a whole number from 1 to 256"),
        ):
            value: Any = getattr(self, name)
            if value is not None and not (isinstance(value, kinds) and low <= value <= high):
                raise UsageError(f"`{name}` must be {wanted}, not {value!r}.")

    @property
    def rule(self) -> Rule:
        return Rule(self.alpha or Rule.alpha, self.min_gain or Rule.min_gain)

    def tell(self, news: Estimate | Progress) -> None:
        if self.progress:
            self.progress(news)


def without_check(recording: Trace, executor: Executor) -> str | None:
    """What to tell the user if nothing says what passing means."""
    if executor.target.criteria or executor.target.criteria.must_not_raise:
        return None
    lost = " that can be found again" if (recording.header("origin") or {}).get("check") else ""
    return (
        f"Run {recording.id} has no check{lost}, so there can be no verdict. Give one with --expected VALUE, "
        "--contains TEXT, --check module:function, --check 'SHELL COMMAND' or --judge REQUIREMENT (in Python: "
        "check=, expected=, contains=)"
    )


def estimate(prepared: PreparedRerun, step: int, trials: tuple[int, int], budget: Budget, resumed: int) -> Estimate:
    return forecast(prepared.recording, step, trials, prepared.spec.rules.permissions, budget.max_calls, resumed)


def forecast(
    recording: Trace,
    step: int,
    trials: tuple[int, int],
    permissions: Permissions,
    max_calls: int | None,
    resumed: int = 0,
) -> Estimate:
    later = recording.steps[step - 1 :]
    costs = [s.cost if s.executed else s.recorded_cost for s in later if s.kind == "model"]
    known = [cost for cost in costs if cost is not None]
    most = math.inf if max_calls is None else max_calls
    few, many = (int(min(count * len(costs), most)) for count in trials)
    each = sum(known) / max(len(known), 1)
    rules = Rules(Mode.FORK, permissions)
    held = {name for name, effect in {(s.name, s.effect) for s in later} if would_hold(name, effect, rules)}
    cost = (few * each, many * each) if len(known) == len(costs) else None
    return Estimate(trials, (few, many), cost, max_calls, sorted(held), resumed)


@contextlib.contextmanager
def trials_for(
    prepared: PreparedRerun, executor: Executor, limits: TrialLimits, budget: Budget, question: Any
) -> Iterator[Trials]:
    prepared.project.store.require_writable()
    if prepared.recording.ground and (
        warm := collector.for_run(prepared.project.store.folder, executor.target.criteria.check)
    ):
        warm.refs(Redactor(), None)  # here, so that each trial need not parse the project
    ledger = Ledger(prepared, executor, [question, vars(limits.rule)])
    trials = Trials(prepared, executor, budget, ledger, limits.jobs, limits.tell, limits.hire)
    try:
        yield trials
    except BaseException:
        ledger.keep()
        raise
    finally:
        trials.close()
