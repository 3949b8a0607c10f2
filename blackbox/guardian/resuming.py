"""Carrying a run on from its recording: after a crash, a stop, an approval or a rollback."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from blackbox.capture import patches
from blackbox.engine.project import Project
from blackbox.engine.resume import Resume
from blackbox.engine.session import Session
from blackbox.evidence import decisions
from blackbox.guardian import alerts, approvals, incidents, recovery
from blackbox.guardian.adviser import line_of
from blackbox.guardian.approvals import Standing
from blackbox.guardian.findings import Finding
from blackbox.guardian.running import Post
from blackbox.guardian.settings import Guardian, resolve
from blackbox.runner.call_agent import aconduct, conduct
from blackbox.runner.process.launch import Launch
from blackbox.runner.process.rerun import rerunner_of
from blackbox.runner.rerun import Options
from blackbox.runner.target import Target
from blackbox.source import collector
from blackbox.store import Store, log, owners
from blackbox.store.writer import RunWriter
from blackbox.trace.change import Change
from blackbox.trace.errors import UsageError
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


def take_over(project: Project, trace: Trace, rollback: int | None = None) -> Session:
    """A session that writes on at the end of a stored run."""
    session, writer = Session(project, stored=False), RunWriter(project.store.folder, trace)
    at = max(event.get("at", 0.0) for event in trace.events)
    with project.store.connection():
        writer.take_over({"type": "resume", "at": at} | ({"rollback": rollback} if rollback else {}))
    session.trace = trace
    session.report_to(writer, at)
    session.ship()
    return session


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
        and trace.ending.get("guardian")
        and any(one["action"] in ("contain", "stop_environment") for one in trace.incidents)
    ):
        raise UsageError(
            f"Run {trace.id} is contained. To let it go on: blackbox guardian lower {trace.id} 3 --why TEXT"
        )
    options = Options(agent=agent, sandbox=False)
    patches.for_rerun(trace)
    rerunner = rerunner_of(trace, options)

    def carry(target: Target) -> Trace:
        target = dataclasses.replace(target, guardian=_guardian(trace, target, guardian))
        return restarted(_go_on(rerunner.project, trace, target), target)

    return rerunner.with_agent(carry)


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
    """The run, carried on for as long as it ends in order to be rolled back."""
    while trace.ending.get("restart") and not trace.incomplete:
        store = Store(trace.store)
        trace = _go_on(Project.for_recording(), store.load(trace.id), target)
    return trace


async def arestarted(trace: Trace, target: Target) -> Trace:
    while trace.ending.get("restart") and not trace.incomplete:
        with _session(Project.for_recording(), Store(trace.store).load(trace.id), target) as (session, ready):
            error = await aconduct(session, ready)
        trace = _ended(session, error)
    return trace


def _go_on(project: Project, trace: Trace, target: Target) -> Trace:
    with _session(project, trace, target) as (session, ready):
        error = conduct(session, ready)
    return _ended(session, error)


def _ended(session: Session, error: BaseException | None) -> Trace:
    if error and not (isinstance(error, Exception | SystemExit) or session.halted):
        raise error
    session.trace.divergence = getattr(session, "divergence", None)
    return session.trace


@contextlib.contextmanager
def _session(project: Project, trace: Trace, target: Target) -> Iterator[tuple[Session, Target]]:
    guardian = target.guardian if isinstance(target.guardian, Guardian) else resolve(target.guardian)
    post, now = Post(guardian) if guardian else None, approvals.standing(project.store, trace)
    session = first = take_over(project, trace, now.rollback)
    for edit in now.outcomes:
        outcome = edit.outcome(edit.step.request, first.redactor)
        failed = {"status": "error", "error": edit.tree["error"]} if "error" in edit.tree else {}
        first.emit({"type": "retry", "number": edit.step.number, "settled": True}, durable=False)
        first.emit(
            {"type": "end", "number": edit.step.number, "source": "changed", **failed, "refs": {"output": outcome}}
        )
    for step in now.again:
        first.emit({"type": "retry", "number": step.number})
    launch = target.agent if isinstance(target.agent, Launch) else None
    if launch:
        launch.resume(trace)
    if launch and launch.has_engine:
        session.resuming = True
    else:
        session = Resume(project, trace)
        session.report_to(*first.hand_over())
        session.notes = None if launch else collector.for_run(project.store.folder, target.criteria.check)
        if trace.workspace and not launch and os.path.isdir(trace.workspace):
            session.watch(trace.workspace)
    if post:
        post.attach(session, restartable=not launch or launch.has_engine).watch.heart.body = (
            launch.body if launch else None
        )
    with target.rewound() as ready:
        yield session, ready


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
    session = take_over(Project.for_recording(), trace)
    session.emit({"type": "finish", "status": "held", "error": f"{first['question']}\nWays forward: {ways}"})
    session.conclude(None)
    return trace
