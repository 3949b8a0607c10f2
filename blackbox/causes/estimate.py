"""The limits on a set of trials, the estimate of what they will cost, and starting them."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from blackbox.causes.checkpoint import Checkpoint
from blackbox.causes.sequential import StoppingRule
from blackbox.causes.trials import Progress, Trials, WorkerFactory
from blackbox.engine.budget import Budget
from blackbox.engine.decision import would_hold
from blackbox.engine.rules import Mode, Permissions, Rules
from blackbox.runner.host import Host
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.rerun import Executor
from blackbox.source.collector import collector_for_run
from blackbox.store.redaction import Redactor
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace


@dataclass(frozen=True)
class Estimate:
    """The least and the most that trials will take, if each makes the calls that the run made from the same step on."""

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
    make_workers: WorkerFactory | None = None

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
    def rule(self) -> StoppingRule:
        return StoppingRule(self.alpha or StoppingRule.alpha, self.min_gain or StoppingRule.min_gain)

    def report(self, update: Estimate | Progress) -> None:
        if self.progress:
            self.progress(update)


def missing_check_message(recording: Trace, host: Host) -> str | None:
    """Return what to tell the user if nothing says what passing means."""
    if host.call(_can_judge):
        return None
    had_check = (recording.header("origin") or {}).get("check")
    lost = " that can be found again" if had_check else ""
    return (
        f"Run {recording.id} has no check{lost}, so there can be no verdict. Give one with --expected VALUE, "
        "--contains TEXT, --check module:function, --check 'SHELL COMMAND' or --judge REQUIREMENT (in Python: "
        "check=, expected=, contains=)"
    )


def _can_judge(executor: Executor) -> bool:
    return bool(executor.target.criteria or executor.target.criteria.must_not_raise)


def _parse_project(executor: Executor) -> None:
    """Read the project's code in the host, so that each trial need not."""
    if sources := collector_for_run(executor.project.store.folder, executor.target.criteria.check):
        sources.refs(Redactor(), None)


def require_check(recording: Trace, host: Host) -> None:
    if message := missing_check_message(recording, host):
        raise UsageError(f"{message}.")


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
    """Estimate the fewest and the most `trials` that go live at `step`."""
    later = recording.steps[step - 1 :]
    costs = [one.cost if one.executed else one.recorded_cost for one in later if one.kind == "model"]
    fewest_calls, most_calls = trials[0] * len(costs), trials[1] * len(costs)
    if max_calls is not None:
        fewest_calls, most_calls = min(fewest_calls, max_calls), min(most_calls, max_calls)
    cost = None
    if None not in costs:
        cost_per_call = sum(filter(None, costs)) / max(len(costs), 1)
        cost = (fewest_calls * cost_per_call, most_calls * cost_per_call)
    rules = Rules(Mode.FORK, permissions)
    tools = {(one.name, one.effect) for one in later}
    held = {name for name, effect in tools if would_hold(name, effect, rules)}
    return Estimate(trials, (fewest_calls, most_calls), cost, max_calls, sorted(held), resumed)


@contextlib.contextmanager
def open_trials(
    prepared: PreparedRerun, host: Host, limits: TrialLimits, budget: Budget, question: Any
) -> Iterator[Trials]:
    """Start the workers for one `question`. If an error or a Ctrl-C ends the block, its results are saved."""
    prepared.project.store.require_writable()
    if prepared.recording.ground:
        host.call(_parse_project)
    checkpoint = Checkpoint(prepared, host, [question, vars(limits.rule)])
    trials = Trials(prepared, host, budget, checkpoint, limits.jobs, limits.report, limits.make_workers)
    try:
        yield trials
    except BaseException:
        checkpoint.save()
        raise
    finally:
        trials.close()
