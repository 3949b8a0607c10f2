"""Carrying a run on from its recording: after a crash, a stop, an approval or a rollback."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from blackbox.engine.edits import Edit
from blackbox.engine.project import Project
from blackbox.engine.rules import Mode, Rules
from blackbox.engine.session import Session
from blackbox.evidence import decisions
from blackbox.guardian import alerts, approvals, incidents, recovery
from blackbox.guardian.adviser import line_of
from blackbox.guardian.approvals import Standing
from blackbox.guardian.findings import Finding
from blackbox.guardian.running import Post
from blackbox.guardian.settings import Guardian, resolve
from blackbox.runner import sessions
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.process.launch import Launch
from blackbox.runner.rerun import Executor, arerun, rerun
from blackbox.runner.spec import RerunSpec
from blackbox.runner.target import Target
from blackbox.store import Store, log, owners
from blackbox.trace.change import Change
from blackbox.trace.errors import UsageError
from blackbox.trace.events import Finished
from blackbox.trace.run import Trace


def require_resumable(store: Store, trace: Trace) -> None:
    if trace.parent or trace.imported:
        raise UsageError(
            f"Run {trace.id} is {'an import' if trace.imported else 'a fork'}. Only an original run can be resumed."
        )
    if trace.status == "running":
        raise UsageError(f"Run {trace.id} is running: another process has it, or has just resumed it.")
    if trace.status in ("done", "error"):
        raise UsageError(f"Run {trace.id} has ended ({trace.status}), so there is nothing to resume. Fork it instead.")
    if not owners.is_local(owner := store.owner(trace.id)[0]):
        raise UsageError(
            f"Run {trace.id} belongs to {owner.removeprefix(owners.REMOTE).partition(' ')[0]}. Resume it there."
        )


def resume(
    store: Store,
    name: str,
    *,
    agent: Callable[..., Any] | str | None = None,
    guardian: Guardian | bool | None = None,
    settle: Mapping[int, Change] | None = None,
    force: bool = False,
    known: Target | None = None,
) -> Trace:
    trace = store.load(name)
    trace.target = known
    require_resumable(store, trace)
    origin = trace.header("origin") or {}
    if not origin:
        raise UsageError(f"Run {trace.id} is a loop under `supervise`. Start its program again, and it goes on.")
    if origin.get("command", {}).get("how") == "proxy" and not force:
        raise UsageError(
            f"Blackbox saw only the model calls of run {trace.id}, so resuming it executes all its tools again. "
            "If that is safe, add --force."
        )
    if _settled(store, trace, settle or {}, guardian).waiting:
        return _hold(store, trace)
    if (
        trace.level > 3
        and trace.ended_by_guardian
        and any(one["action"] in ("contain", "stop_environment") for one in trace.incidents)
    ):
        raise UsageError(
            f"Run {trace.id} is contained. To let it go on: blackbox guardian lower {trace.id} 3 --why TEXT"
        )
    prepared = PreparedRerun(trace, RerunSpec(agent=agent, sandbox=False))

    def carry_on(executor: Executor) -> Trace:
        target = dataclasses.replace(executor.target, guardian=_guardian(trace, executor.target, guardian))
        return restarted(rerun(trace, *_resumption(prepared.project, trace, target)), target)

    return prepared.with_executor(carry_on)


def _guardian(trace: Trace, target: Target | None, given: Guardian | bool | None) -> Guardian | bool:
    own = target and (target.guardian or getattr(target.agent, "blackbox_guardian", None))
    stored = trace.header("guardian")
    if given is False or not (given or stored is not None):
        return False
    settings = {name: value for name, value in (stored or {}).items() if value != []}
    for layer in (own, given):
        settings |= layer.given if isinstance(layer, Guardian) else {}
    return resolve(True, settings) or False


def restarted(trace: Trace, target: Target) -> Trace:
    """Carry the run on for as long as it ends in order to be rolled back."""
    while trace.restart_at and not trace.incomplete:
        stored = Store(trace.store).load(trace.id)
        trace = rerun(stored, *_resumption(Project.for_recording(), stored, target))
    return trace


async def arestarted(trace: Trace, target: Target) -> Trace:
    while trace.restart_at and not trace.incomplete:
        stored = Store(trace.store).load(trace.id)
        trace = await arerun(stored, *_resumption(Project.for_recording(), stored, target))
    return trace


def _resumption(project: Project, trace: Trace, target: Target) -> tuple[RerunSpec, Executor]:
    """Return what `rerun` needs to carry the run on: what people have decided, and the agent with its guardian."""
    guardian = target.guardian if isinstance(target.guardian, Guardian) else resolve(target.guardian)
    post, now = Post(guardian) if guardian else None, approvals.standing(project.store, trace)
    launch = target.agent if isinstance(target.agent, Launch) else None

    def supervise(session: Session) -> None:
        if post:
            supervisor = post.attach(session, restartable=launch is None or launch.has_engine)
            supervisor.watch.heart.body = launch.body if launch else None

    edits = (*now.outcomes, *(Edit(step, "rerun") for step in now.again))
    return RerunSpec(Rules(Mode.RESUME, edits=edits), rollback=now.rollback), Executor(
        project, target, supervise=supervise
    )


def _settled(store: Store, trace: Trace, settle: Mapping[int, Change], guardian: Guardian | bool | None) -> Standing:
    """Ask about each write that may or may not have happened, and take the answers that came with the call."""
    now = approvals.standing(store, trace)
    open_ = {step.number for step in now.doubts} | {one["step"] for one in now.waiting if one["about"] == "call"}
    # The same answer may have been given to a resume that was killed before it could act on it.
    answered = {(step.number, "rerun") for step in now.again} | {(edit.step.number, "output") for edit in now.outcomes}
    for number, change in settle.items():
        if (number, getattr(change, "kind", None)) in answered:
            continue
        if number not in open_ or getattr(change, "kind", None) not in ("output", "rerun"):
            listed = f"These are open: {', '.join(map(str, sorted(open_)))}." if open_ else "No step is open."
            raise UsageError(
                f"Only a step whose outcome is open can be settled, by an `output` or `rerun` change. {listed}"
            )
        change.check(trace.step(number))
    settings = _guardian(trace, None, guardian) if now.doubts else False
    channels = alerts.channels(settings) if isinstance(settings, Guardian) else []
    for step in now.doubts:
        told = f"`{step.name}` was under way when the run ended, so it may or may not have happened"
        incident = recovery.incident(Finding("in_doubt", [step.number], told, subject=step.name), "hold", trace.steps)
        with store.open(write=True) as connection:
            asked = approvals.question(trace, step)
            asked.update(evidence=[line_of(step)], run=trace.id, options=["approve", "deny"])
            incident["decision"] = decisions.put(connection, "guardian", **asked)["id"]
            to = [] if step.number in settle else channels
            trace.annotate(incidents.keep(connection, store, trace, incident | {"after": len(trace.steps)}, to))
    if channels:
        alerts.dispatch(store, channels)
    for decision in approvals.standing(store, trace).waiting if settle else ():
        if decision["about"] == "call" and decision["step"] in settle:
            outcome = settle[decision["step"]] if settle[decision["step"]].kind == "output" else None
            approvals.answer(store, decision["id"], "deny" if outcome else "approve", log.person("resume"), outcome)
    return approvals.standing(store, trace)


def _hold(store: Store, trace: Trace) -> Trace:
    if trace.status == "held":
        return trace
    first = approvals.standing(store, trace).waiting[0]
    ways = f"blackbox resume {trace.id} with --result JSON if it happened, --error TEXT if it failed, or --rerun"
    ending = Finished(status="held", error=f"{first['question']}\nWays forward: {ways}")
    sessions.end_stored_run(Project.for_recording(), trace, ending, None)
    return trace
