"""The front door: record, replay, fork, prove and diagnose."""

from __future__ import annotations

import asyncio
import functools
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack

from blackbox.api import starting
from blackbox.capture import patches
from blackbox.engine.scope import active, within
from blackbox.engine.session import Session, session_of
from blackbox.runner import record
from blackbox.runner.call_agent import acall_agent, call_agent
from blackbox.runner.criteria import Check, Criteria
from blackbox.runner.nesting import ScriptCalls, ainner_run, inner_run, script_run
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.rerun import or_raise
from blackbox.runner.spec import RerunSpec
from blackbox.runner.target import Target
from blackbox.store import Store, load
from blackbox.trace.change import Change
from blackbox.trace.compare import ABSENT
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace

if TYPE_CHECKING:
    from blackbox.causes.diagnosis import Diagnosis
    from blackbox.causes.estimate import Estimate, TrialLimits
    from blackbox.causes.proof import Proof
    from blackbox.causes.trials import Progress
    from blackbox.guardian.settings import Guardian

T = TypeVar("T")
_LIMIT_OPTIONS = ("max_calls", "max_cost", "alpha", "min_gain", "jobs", "progress")


class RerunOptions(TypedDict, total=False):
    """What everything that re-runs takes.

    - `agent`: the function to call instead of the recorded one, or its name as `module:function`
    - `check`, `expected`, `contains`: how to judge the outcome, instead of what the run was recorded or marked with.
      As text, `check` is `module:function`, a shell command, or `judge: REQUIREMENT`
    - `allow`: write tools that may really execute
    - `stubs`: by tool, the result to give, or a function to call, when there is no recording to serve
    - `allow_hosts`: hosts that the agent may reach outside any step
    - `sandbox`: whether to run inside bubblewrap. By default only a program that was recorded by proxy does

    For the built-in loop, which carries on an imported run that is given no `agent`:

    - `model`: the live model, by default the recorded one
    - `tools`: the tools' code, as a module, its name, a list of functions or a mapping
    - `simulate_user`: have the model play the user's later turns, instead of stopping at the next one
    """

    agent: Callable[..., Any] | str | None
    check: Check | str | None
    expected: Any
    contains: str | None
    allow: Iterable[str] | None
    stubs: Mapping[str, Any] | None
    allow_hosts: Iterable[str] | None
    sandbox: bool | None
    model: str | None
    tools: Any
    simulate_user: bool


class TrialOptions(RerunOptions, total=False):
    """What everything that runs trials also takes.

    - `max_calls`, `max_cost`: hard limits on live model calls, and on their cost in dollars
    - `alpha`: the greatest chance of a false proof, 0.01 by default
    - `min_gain`: a repair is refuted once it is shown to gain less than this, 0.2 by default
    - `jobs`: how many trials run at once, 4 by default
    - `cluster`: the address of a Dask scheduler, whose workers then run the trials
    - `progress`: a function that is given an estimate before anything is spent, and then the progress
    """

    max_calls: int | None
    max_cost: float | None
    alpha: float | None
    min_gain: float | None
    jobs: int | None
    cluster: str | None
    progress: Callable[[Estimate | Progress], None] | None


def run(
    agent: Callable[..., Any],
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    name: str | None = None,
    check: Check | None = None,
    expected: Any = ABSENT,
    workspace: str | os.PathLike[str] | None = None,
    guardian: Guardian | bool | None = None,
) -> Trace:
    """Call the agent, sync or async, and record it. If it raises, the trace has the status `error`.

    With a `workspace`, what each step changes in that folder is kept, and a re-run gets a private copy of it. A
    `guardian` supervises the run; by default it has one if blackbox.toml has a `[guardian]` table.
    """
    target = _make_target(agent, args, kwargs, Criteria(check, expected), guardian)
    if scope := active():
        starting.adopt_guardian(scope, target)
        return script_run(scope, target) or inner_run(scope, target, name)
    session = _start(target, name, workspace)
    error = call_agent(session, target)
    return _finish(session, starting.after_rollbacks(session.trace), error)


async def arun(
    agent: Callable[..., Any],
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    name: str | None = None,
    check: Check | None = None,
    expected: Any = ABSENT,
    workspace: str | os.PathLike[str] | None = None,
    guardian: Guardian | bool | None = None,
) -> Trace:
    """Record the agent as `run` does, from a running event loop. A sync agent gets a thread."""
    target = _make_target(agent, args, kwargs, Criteria(check, expected), guardian)
    if scope := active():
        starting.adopt_guardian(scope, target)
        return script_run(scope, target) or await ainner_run(scope, target, name)
    session = _start(target, name, workspace)
    error = await acall_agent(session, target)
    return _finish(session, await starting.aafter_rollbacks(session.trace), error)


def resume(
    run: Trace | str,
    /,
    *,
    settle: Mapping[int, Change] | None = None,
    agent: Callable[..., Any] | str | None = None,
    guardian: Guardian | bool | None = None,
    force: bool = False,
) -> Trace:
    """Carry a crashed, stopped or held run on, for real. No finished call is made again.

    A write that was under way leaves the run `held`, until a person says what happened: in `settle`, by step, with an
    `output` change for what it gave, or `rerun` to make it again. `guardian` adds to the settings that the run had.
    Raises `Divergence`, having done nothing new, if the agent no longer follows its recording.
    """
    from blackbox.guardian import resuming

    if (scope := active()) and session_of(scope).rerun:
        raise UsageError("A run cannot be resumed from inside a re-run: it would make live calls.")
    trace = load(run)
    with within(None):
        trace = resuming.resume(
            Store(trace.store), trace.id, agent=agent, guardian=guardian, settle=settle, force=force, known=trace.target
        )
    return record.report(or_raise(trace))


def replay(run: Trace | str, /, **options: Unpack[RerunOptions]) -> Trace:
    """Run the agent again on its recording, with no live call. Raises `Divergence` where the two part."""
    prepared = prepare_rerun(run, **options)
    return or_raise(prepared.run(prepared.spec))


async def areplay(run: Trace | str, /, **options: Unpack[RerunOptions]) -> Trace:
    """Replay a run as `replay` does, from a running event loop."""
    prepared = prepare_rerun(run, **options)
    return or_raise(await prepared.arun(prepared.spec))


def fork(run: Trace | str, step: int, change: Change, **options: Unpack[RerunOptions]) -> Trace:
    """Replay up to `step`, make the change there, and go on live. The result is a new run; the parent never changes."""
    if earlier := _fork_in_script():
        return earlier
    prepared = prepare_rerun(run, **options)
    return record.report(prepared.run(prepared.with_change(step, change)))


async def afork(run: Trace | str, step: int, change: Change, **options: Unpack[RerunOptions]) -> Trace:
    """Fork a run as `fork` does, from a running event loop."""
    if earlier := _fork_in_script():
        return earlier
    prepared = prepare_rerun(run, **options)
    return record.report(await prepared.arun(prepared.with_change(step, change)))


def prove(run: Trace | str, step: int, change: Change, **options: Unpack[TrialOptions]) -> Proof:
    """Test whether the change makes the run pass more often than leaving the step as it was recorded."""
    from blackbox.causes.prove import prove_change

    prepared, limits = prepare_trials(run, dict(options))
    return prove_change(prepared, step, change, limits)


async def aprove(run: Trace | str, step: int, change: Change, **options: Unpack[TrialOptions]) -> Proof:
    """Test a change as `prove` does, from a running event loop."""
    return await _run_on_thread(lambda given: prove(run, step, change, **given), options)


def diagnose(
    run: Trace | str, /, *, rank_only: bool = False, repair_model: str | None = None, **options: Unpack[TrialOptions]
) -> Diagnosis:
    """Find the step that caused a failure, and prove it. With `rank_only`, rank the steps and re-run nothing."""
    from blackbox.causes.diagnosis import diagnose_run

    return diagnose_run(*prepare_trials(run, dict(options)), rank_only=rank_only, repair_model=repair_model)


async def adiagnose(
    run: Trace | str, /, *, rank_only: bool = False, repair_model: str | None = None, **options: Unpack[TrialOptions]
) -> Diagnosis:
    """Find the cause as `diagnose` does, from a running event loop."""
    return await _run_on_thread(
        lambda given: diagnose(run, rank_only=rank_only, repair_model=repair_model, **given), options
    )


def prepare_trials(run: Trace | str, options: dict[str, Any]) -> tuple[PreparedRerun, TrialLimits]:
    if (scope := active()) and session_of(scope).rerun:
        raise UsageError("Trials cannot be started from inside a re-run: they would make live calls.")
    limits = take_limits(options)
    return prepare_rerun(run, **options), limits


def take_limits(options: dict[str, Any]) -> TrialLimits:
    """Take the limits on trials out of the options, which leaves those of a re-run."""
    from blackbox.causes.estimate import TrialLimits

    given = {name: options.pop(name) for name in _LIMIT_OPTIONS if name in options}
    if (address := options.pop("cluster", None)) is not None:
        from blackbox.cluster.dask_workers import DaskWorkers

        given["make_workers"] = functools.partial(DaskWorkers, str(address))
    return TrialLimits(**given)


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
        return await asyncio.to_thread(work, options | {"progress": progress})
    finally:
        cancelled.set()


def prepare_rerun(run: Trace | str, **options: Unpack[RerunOptions]) -> PreparedRerun:
    return PreparedRerun(load(run), RerunSpec.from_options(**options))


def _make_target(
    agent: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any] | None, criteria: Criteria, guardian: Any
) -> Target:
    if not callable(agent):
        raise UsageError("Pass the agent function itself, followed by its arguments: blackbox.run(my_agent, question).")
    if not (criteria.check is None or callable(criteria.check)):
        raise UsageError("`check` must be a function that takes the trace and returns whether it passed.")
    patches.install_for_recording(agent)
    if guardian is None:
        guardian = getattr(agent, "blackbox_guardian", None)
    return Target(agent, args, dict(kwargs or {}), criteria or getattr(agent, "blackbox_criteria", criteria), guardian)


def _start(target: Target, name: str | None, workspace: str | os.PathLike[str] | None) -> Session:
    name = name or getattr(target.agent, "blackbox_name", None)
    return starting.start(target, name, keep=True, workspace=record.workspace_at(workspace))


def _finish(session: Session, trace: Trace, error: BaseException | None) -> Trace:
    record.report(trace)
    if error and not isinstance(error, Exception) and (not session.halted or isinstance(error, KeyboardInterrupt)):
        raise error
    return trace


def _fork_in_script() -> Trace | None:
    scope = active()
    if scope is None or not session_of(scope).rerun:
        return None
    if script := session_of(scope).observer(ScriptCalls):
        return script.on_fork()
    raise UsageError("A fork cannot be made from inside a re-run: it would make live calls.")
