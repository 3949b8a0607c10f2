"""Running a pin's input with a live model: to carry a changed pin on, and to measure a baseline."""

from __future__ import annotations

import contextlib
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from blackbox.causes.estimate import TrialLimits, missing_check_message, open_trials
from blackbox.causes.jobs import Job, Outcome
from blackbox.causes.trials import Trials, TrialsStopped
from blackbox.engine.budget import Budget
from blackbox.regression.checking import PinResult, prepare_pin
from blackbox.regression.pins import Pin
from blackbox.regression.rate_change import RateChangeTest
from blackbox.runner.host import Host
from blackbox.store import Store
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace
from blackbox.trace.text import brief

# By whether the pinned run failed, and whether the pass rate has changed.
_STATUSES = {
    (False, False): "still_passes",
    (False, True): "regressed",
    (True, False): "still_fails",
    (True, True): "fixed",
}


def carry_on(
    result: PinResult,
    options: dict[str, Any],
    limits: TrialLimits,
    budget: Budget,
    alpha: float,
    force: frozenset[str] = frozenset(),
) -> None:
    """Go on live from the pin's first difference, until a change in its pass rate can be told from luck."""
    job = Job((), resample=False, verify=True, stale=force, fresh_seed=False)
    calls_before = budget.calls
    start = time.perf_counter()
    if message := _with_trials(result.pin, options, limits, budget, lambda trials: _judge(result, trials, job, alpha)):
        result.reason = f"{result.reason} {message}."
    result.live_model_calls = budget.calls - calls_before
    result.seconds += time.perf_counter() - start


def measure_baseline(pin: Pin, options: dict[str, Any], limits: TrialLimits, budget: Budget, count: int) -> None:
    """Run the pin's input `count` times, and keep how often it passed."""

    def measure(trials: Trials) -> None:
        try:
            outcomes = trials.outcomes(Job((), fresh_seed=False), count)
        except TrialsStopped as stop:
            raise UsageError(f"The baseline of run {pin.trace.id} could not be measured: {stop}.") from None
        if refusal := next(filter(None, (outcome.refused for outcome in outcomes)), None):
            raise UsageError(f"The baseline of run {pin.trace.id} could not be measured: the provider said {refusal}.")
        judged = [outcome.passed for outcome in outcomes if outcome.passed is not None]
        pin.baseline = (sum(judged), len(judged))

    if message := _with_trials(pin, options, limits, budget, measure):
        raise UsageError(f"{message}.")


def _judge(result: PinResult, trials: Trials, job: Job, alpha: float) -> None:
    pin_failed = result.pin.trace.passed is False
    changed, stopped = _test_rate(trials, job, result.pin, alpha)
    outcomes = trials.known(job)
    result.live = (_passes(outcomes), len(outcomes))
    if changed is None:
        result.status = "inconclusive"
        result.reason = stopped or result.reason
    else:
        result.status = _STATUSES[pin_failed, changed]
    finished = [outcome for outcome in outcomes if outcome.run]
    if finished and not trials.has_criteria:
        output = brief(trials.trace(finished[-1]).plain_output, 300)
        result.reason += f" It has no check, so any end without an error passes. Its output is now: {output}"
    passes_now = result.status in ("still_passes", "fixed")
    result.successor = next((trials.trace(outcome) for outcome in finished if outcome.passed is passes_now), None)


def _test_rate(trials: Trials, job: Job, pin: Pin, alpha: float) -> tuple[bool | None, str | None]:
    """Return whether the pass rate has changed, and why the trials stopped if they did so early."""
    pin_failed = pin.trace.passed is False
    test = RateChangeTest.of(not pin_failed, pin.baseline, alpha)
    wanted = 1  # the first trial may be exact
    while True:
        stopped = None
        try:
            trials.outcomes(job, wanted)
        except TrialsStopped as stop:
            stopped = str(stop)
        outcomes = [outcome.as_evidence() for outcome in trials.known(job)]
        if not outcomes:
            return None, stopped
        passes = _passes(outcomes)
        failures = len(outcomes) - passes
        problems = [outcome.problem for outcome in outcomes if outcome.passed is None]
        if len(problems) > len(outcomes) / 2 and (len(outcomes) >= 3 or outcomes[0].exact or outcomes[0].refused):
            return None, f"its trials could not be judged: {problems[0]}"
        if len(outcomes) == 1 and outcomes[0].exact:
            return bool(passes) == pin_failed, stopped
        changed = test.has_changed(passes, failures)
        if changed is not None or stopped:
            return changed, stopped
        wanted = len(outcomes) + test.trials_needed(passes, failures)


def _passes(outcomes: list[Outcome]) -> int:
    return sum(outcome.passed is True for outcome in outcomes)


def _with_trials(
    pin: Pin, options: dict[str, Any], limits: TrialLimits, budget: Budget, action: Callable[[Trials], None]
) -> str | None:
    """Call `action` with trials of the pin. If the pin has no check, return the message that says so instead."""

    def run_action(host: Host) -> str | None:
        if message := missing_check_message(pin.trace, host):
            return message
        with open_trials(prepared, host, limits, budget, "ci") as trials:
            action(trials)
        return None

    with in_scratch_store(pin.trace):
        prepared = prepare_pin(pin, options)
        return prepared.with_host(run_action)


@contextlib.contextmanager
def in_scratch_store(trace: Trace) -> Iterator[None]:
    """Lend the run a temporary store. Trials have to be stored somewhere, and a fresh clone has no store."""
    before = trace.store
    with tempfile.TemporaryDirectory() as folder:
        Store(folder).add([trace])
        trace.store = Path(folder)
        try:
            yield
        finally:
            trace.store = before
