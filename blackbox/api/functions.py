"""The public functions that make one run: `run`, `resume`, `replay` and `fork`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Unpack

from blackbox.api import starting
from blackbox.api.options import RerunOptions, prepare_rerun
from blackbox.capture import patches
from blackbox.engine.scope import active, within
from blackbox.engine.session import Session, session_of
from blackbox.runner import record
from blackbox.runner.call_agent import acall_agent, call_agent
from blackbox.runner.criteria import Check, Criteria
from blackbox.runner.nesting import ScriptCalls, ainner_run, inner_run, script_run
from blackbox.runner.rerun import or_raise
from blackbox.runner.target import Target
from blackbox.store import Store, load
from blackbox.trace.change import Change
from blackbox.trace.compare import ABSENT
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace
from blackbox.workspace import written

if TYPE_CHECKING:
    from blackbox.guardian.settings import Guardian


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
    """Continue a crashed, stopped or held run. Its finished calls are replayed, and new ones really execute.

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
    return record.report_if_failed(or_raise(trace))


def replay(run: Trace | str, /, **options: Unpack[RerunOptions]) -> Trace:
    """Run the agent again on its recording, with no live call. Raises `Divergence` at the first difference."""
    prepared = prepare_rerun(run, **options).for_replay()
    return or_raise(prepared.run(prepared.spec))


async def areplay(run: Trace | str, /, **options: Unpack[RerunOptions]) -> Trace:
    """Replay a run as `replay` does, from a running event loop."""
    prepared = prepare_rerun(run, **options).for_replay()
    return or_raise(await prepared.arun(prepared.spec))


def fork(run: Trace | str, step: int, change: Change, **options: Unpack[RerunOptions]) -> Trace:
    """Replay up to `step`, make the change there, and go on live. The result is a new run; the parent never changes."""
    if earlier := _fork_in_script():
        return earlier
    prepared = prepare_rerun(run, **options).on_fitting_source(step, change)
    return record.report_if_failed(prepared.run(prepared.with_change(step, change)))


async def afork(run: Trace | str, step: int, change: Change, **options: Unpack[RerunOptions]) -> Trace:
    """Fork a run as `fork` does, from a running event loop."""
    if earlier := _fork_in_script():
        return earlier
    prepared = prepare_rerun(run, **options).on_fitting_source(step, change)
    return record.report_if_failed(await prepared.arun(prepared.with_change(step, change)))


def keep(run: Trace | str, /, *paths: str | os.PathLike[str], to: str | os.PathLike[str] | None = None) -> list[str]:
    """Make what a fork wrote to its private files real: the given paths, or else all of `run.written`.

    It refuses if a real file has changed since. With `to`, the files go under that folder instead. Returns their paths.
    """
    return written.keep(load(run), paths, to)


def runs(
    *, session: str | None = None, user: str | None = None, tags: Iterable[str] | str = (), limit: int | None = None
) -> list[Trace]:
    """Return the stored runs that have all of these labels, oldest first. A `limit` keeps the latest."""
    store = Store()
    wanted = [tags] if isinstance(tags, str) else list(tags)
    ids = [None if value is None else str(value) for value in (session, user)]
    found = store.runs(session=ids[0], user=ids[1], tags=wanted, limit=limit)
    return [store.load(one.id) for one in reversed(found)]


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
    record.report_if_failed(trace)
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
