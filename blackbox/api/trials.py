"""The public functions that run many trials: `prove`, `diagnose`, `verify`, `crash_test` and `fleet`."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from blackbox.api.options import TrialOptions, limits_for_trials, prepare_trials
from blackbox.engine.coroutines import to_thread
from blackbox.runner.spec import RerunSpec
from blackbox.store import Store, load
from blackbox.trace.change import Change
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace

if TYPE_CHECKING:
    from blackbox.causes.diagnosis import Diagnosis
    from blackbox.causes.estimate import Estimate, TrialLimits
    from blackbox.causes.proof import Proof
    from blackbox.causes.trials import Progress
    from blackbox.fixing.result import Fix
    from blackbox.fixing.verification import Verification
    from blackbox.regression.crash import CrashTest
    from blackbox.regression.fleet import Fleet
    from blackbox.runner.prepare import PreparedRerun

T = TypeVar("T")


def prove(run: Trace | str, step: int, change: Change, **options: Unpack[TrialOptions]) -> Proof:
    """Test whether the change makes the run pass more often than leaving the step as it was recorded."""
    from blackbox.causes.prove import prove_change

    prepared, limits = prepare_trials(run, dict(options))
    return prove_change(_on_fitting_source(prepared, limits, step, change), step, change, limits)


async def aprove(run: Trace | str, step: int, change: Change, **options: Unpack[TrialOptions]) -> Proof:
    """Test a change as `prove` does, from a running event loop."""
    return await _run_on_thread(lambda given: prove(run, step, change, **given), options)


def diagnose(
    run: Trace | str, /, *, rank_only: bool = False, repair_model: str | None = None, **options: Unpack[TrialOptions]
) -> Diagnosis:
    """Find the line or the step that caused a failure, and prove it. With `rank_only`, only rank the steps."""
    from blackbox.causes.diagnosis import diagnose_run

    prepared, limits = prepare_trials(run, dict(options))
    if not rank_only:
        prepared = _on_fitting_source(prepared, limits)
    return diagnose_run(prepared, limits, rank_only=rank_only, repair_model=repair_model)


async def adiagnose(
    run: Trace | str, /, *, rank_only: bool = False, repair_model: str | None = None, **options: Unpack[TrialOptions]
) -> Diagnosis:
    """Find the cause as `diagnose` does, from a running event loop."""
    return await _run_on_thread(
        lambda given: diagnose(run, rank_only=rank_only, repair_model=repair_model, **given), options
    )


def verify(
    runs: Trace | str | Iterable[Trace | str] = (), /, *, pattern: str | None = None, **options: Unpack[TrialOptions]
) -> Verification:
    """Test whether the source as it is now fixes a failed run, or several, and whether it breaks passing runs or pins.

    The control is the source that each run was recorded with, and the recorded check judges both arms. A `pattern` is
    the id of a kind of failure, as `blackbox patterns` lists it.
    """
    from blackbox.causes.similar import runs_of_pattern
    from blackbox.fixing.verify import verify_runs

    given: dict[str, Any] = dict(options)
    limits = limits_for_trials(given)
    named = list(runs) if isinstance(runs, Iterable) and not isinstance(runs, str) else [runs]
    if pattern is not None:
        named += runs_of_pattern(Store(), pattern)
    failed = {trace.id: trace for trace in map(load, named)}
    return verify_runs(list(failed.values()), RerunSpec.from_options(**given), limits)


async def averify(
    runs: Trace | str | Iterable[Trace | str] = (), /, *, pattern: str | None = None, **options: Unpack[TrialOptions]
) -> Verification:
    """Test a change to the source as `verify` does, from a running event loop."""
    return await _run_on_thread(lambda given: verify(runs, pattern=pattern, **given), options)


def fix(
    run: Trace | str, /, *, apply: bool = False, repair_model: str | None = None, **options: Unpack[TrialOptions]
) -> Fix:
    """Find the cause of a failure, write the smallest patch for it, and verify that in the trials' private files.

    `.patch` is a unified diff, or None unless one is proven and breaks nothing. Only with `apply` is it written into
    the project: then `.applied` is true, or else `.refused` says why not. The limits are for all of it together.
    """
    from blackbox.fixing.fix import fix_run

    return fix_run(*prepare_trials(run, dict(options)), apply=apply, repair_model=repair_model)


async def afix(
    run: Trace | str, /, *, apply: bool = False, repair_model: str | None = None, **options: Unpack[TrialOptions]
) -> Fix:
    """Write and verify a patch as `fix` does, from a running event loop."""
    return await _run_on_thread(lambda given: fix(run, apply=apply, repair_model=repair_model, **given), options)


def crash_test(
    run: Trace | str, /, *, steps: Iterable[int] = (), faults: Iterable[str] = (), **options: Unpack[TrialOptions]
) -> CrashTest:
    """Plant each kind of fault at each step of a passing run, or only the `faults` and `steps` given."""
    from blackbox.regression.crash import run_crash_test

    return run_crash_test(*prepare_trials(run, dict(options)), list(steps), list(faults))


def fleet(
    run: Trace | str,
    /,
    *,
    rule: str | None = None,
    use_model: str | None = None,
    sample: int = 30,
    margin: float = 0.1,
    **options: Unpack[TrialOptions],
) -> Fleet:
    """Try one fix on a failed run, on the failures like it, and on a `sample` of passing runs.

    The fix adds `rule` to the system prompt of every call, or has `use_model` answer them all. It is approved if it
    helps the failures, and the passing runs are shown to lose less than `margin` in pass rate.
    """
    from blackbox.regression.fleet import run_fleet_test

    fix = {kind: value for kind, value in (("rule", rule), ("model", use_model)) if value is not None}
    if len(fix) > 1 or not all(value.strip() for value in fix.values()):
        raise UsageError("Give one fix: a rule that is not empty, or a model.")
    if not (0.01 <= margin <= 0.5 and sample >= 1):
        raise UsageError("`margin` must be between 0.01 and 0.5, and `sample` at least 1.")
    return run_fleet_test(*prepare_trials(run, dict(options)), fix, sample, margin)


def _on_fitting_source(
    prepared: PreparedRerun, limits: TrialLimits, step: int | None = None, change: Change | None = None
) -> PreparedRerun:
    """Choose the source for trials. A cluster's workers have only their own checkout."""
    return prepared if limits.make_workers else prepared.on_fitting_source(step, change)


async def _run_on_thread(work: Callable[[TrialOptions], T], options: TrialOptions) -> T:
    """Run trials on a thread, which stops spending when the task that waits for it is cancelled."""
    cancelled = threading.Event()
    watch = options.get("progress")

    def progress(update: Estimate | Progress) -> None:
        if cancelled.is_set():
            raise asyncio.CancelledError
        if watch:
            watch(update)

    try:
        return await to_thread(work, options | {"progress": progress})
    finally:
        cancelled.set()
