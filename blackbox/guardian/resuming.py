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
from blackbox.guardian import alerts, approvals
from blackbox.guardian.approvals import ResumePlan
from blackbox.guardian.containment import ladder
from blackbox.guardian.detection.findings import Finding, describe_step
from blackbox.guardian.incidents import new_incident, store_incident
from blackbox.guardian.running import PreparedGuardian
from blackbox.guardian.settings import Guardian, resolve_guardian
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
from blackbox.trace.step import Step


def require_resumable(store: Store, trace: Trace) -> None:
    """Raise UsageError unless this is an original run of this host that has come to a stop without ending."""
    if trace.parent or trace.imported:
        kind = "an import" if trace.imported else "a fork"
        raise UsageError(f"Run {trace.id} is {kind}. Only an original run can be resumed.")
    if trace.status == "running":
        raise UsageError(f"Run {trace.id} is running: another process has it, or has just resumed it.")
    if trace.status in ("done", "error"):
        raise UsageError(f"Run {trace.id} has ended ({trace.status}), so there is nothing to resume. Fork it instead.")
    owner = store.owner(trace.id)[0]
    if not owners.is_local(owner):
        raise UsageError(f"Run {trace.id} belongs to {owners.host_of(owner)}. Resume it there.")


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
    """Carry a run on, or hold it if a question about it has no answer yet.

    `settle` answers for open steps, by number. `known` is the agent, if it is in this process.
    """
    store.require_writable()  # this waits for any lock, behind which the run's last steps may still be
    trace = store.load(name)
    trace.target = known
    require_resumable(store, trace)
    if trace.incomplete and not trace.ending and not force:
        raise UsageError(
            f"The last steps of run {trace.id} could not be stored, so a resume may repeat them, writes too. "
            "If that is safe, add --force."
        )
    _require_recorded_agent(trace, force)
    if waiting := _settle_open_steps(store, trace, settle or {}, guardian).waiting:
        return _hold(trace, waiting[0]["question"])
    if is_contained(trace):
        raise UsageError(
            f"Run {trace.id} is contained. To let it go on: blackbox guardian lower {trace.id} 3 --why TEXT"
        )
    prepared = PreparedRerun(trace, RerunSpec(agent=agent, sandbox=False))

    def carry_on(executor: Executor) -> Trace:
        target = dataclasses.replace(executor.target, guardian=_guardian_for(trace, executor.target, guardian))
        return restarted(rerun(trace, *_prepare_resume(prepared.project, trace, target)), target)

    return prepared.with_executor(carry_on)


def restarted(trace: Trace, target: Target) -> Trace:
    """Carry the run on for as long as it ends in order to be rolled back."""
    while trace.restart_at and not trace.incomplete:
        stored = Store(trace.store).load(trace.id)
        trace = rerun(stored, *_prepare_resume(Project.for_recording(), stored, target))
    return trace


async def arestarted(trace: Trace, target: Target) -> Trace:
    """Carry the run on for as long as it ends in order to be rolled back, on the running event loop."""
    while trace.restart_at and not trace.incomplete:
        stored = Store(trace.store).load(trace.id)
        trace = await arerun(stored, *_prepare_resume(Project.for_recording(), stored, target))
    return trace


def _require_recorded_agent(trace: Trace, force: bool) -> None:
    origin = trace.header("origin")
    if not origin:
        raise UsageError(f"Run {trace.id} is a loop under `supervise`. Start its program again, and it goes on.")
    if origin.get("command", {}).get("how") == "proxy" and not force:
        raise UsageError(
            f"Blackbox saw only the model calls of run {trace.id}, so resuming it executes all its tools again. "
            "If that is safe, add --force."
        )


def is_contained(trace: Trace) -> bool:
    """Say whether the run stays where it is until a person lowers its level."""
    if trace.level < ladder.CONTAIN or not trace.ended_by_guardian:
        return False
    return any(incident["action"] in ("contain", "stop_environment") for incident in trace.incidents)


def _guardian_for(trace: Trace, target: Target | None, given: Guardian | bool | None) -> Guardian | bool:
    """Return the guardian of a resume: the stored settings, overridden by the agent's own, and those by `given`."""
    stored = trace.header("guardian")
    if given is False or (stored is None and not given):
        return False
    # A list of channels is stored empty if its URLs were secret, and must not hide those in blackbox.toml.
    settings = {name: value for name, value in (stored or {}).items() if value != []}
    own = None
    if target:
        own = target.guardian or getattr(target.agent, "blackbox_guardian", None)
    for layer in (own, given):
        if isinstance(layer, Guardian):
            settings |= layer.given
    return resolve_guardian(True, settings) or False


def _prepare_resume(project: Project, trace: Trace, target: Target) -> tuple[RerunSpec, Executor]:
    """Return what `rerun` needs to carry the run on: what people have decided, and the agent with its guardian."""
    guardian = target.guardian if isinstance(target.guardian, Guardian) else resolve_guardian(target.guardian)
    prepared = PreparedGuardian(guardian) if guardian else None

    def supervise(session: Session) -> None:
        if prepared and isinstance(target.agent, Launch):
            prepared.attach(session, restartable=target.agent.has_engine, launch=target.agent)
        elif prepared:
            prepared.attach(session, restartable=True)

    plan = approvals.plan_resume(project.store, trace)
    edits = (*plan.outcomes, *(Edit(step, "rerun") for step in plan.repeat))
    spec = RerunSpec(Rules(Mode.RESUME, edits=edits), rollback=plan.rollback)
    return spec, Executor(project, target, supervise=supervise)


def _settle_open_steps(
    store: Store, trace: Trace, settle: Mapping[int, Change], guardian: Guardian | bool | None
) -> ResumePlan:
    """Ask about each write that may or may not have happened, and give the answers that came with the call."""
    plan = approvals.plan_resume(store, trace)
    _check_answers(trace, plan, settle)
    channels = []
    if plan.doubts and isinstance(settings := _guardian_for(trace, None, guardian), Guardian):
        channels = alerts.list_channels(settings)
    for step in plan.doubts:
        # Nobody is alerted about a question whose answer is here already.
        _ask_about(store, trace, step, [] if step.number in settle else channels)
    if channels:
        alerts.start_courier(store, channels)

    now = approvals.plan_resume(store, trace)
    # An earlier answer must not pass for this one: giving it again is harmless, and giving another is refused.
    for decision in (*now.answered.values(), *now.waiting):
        if decision["about"] == "call" and decision["step"] in settle:
            _answer_with(store, decision, settle[decision["step"]])
    return approvals.plan_resume(store, trace)


def _answer_with(store: Store, decision: decisions.Decision, change: Change) -> None:
    if change.kind == "output":
        approvals.answer_decision(store, decision["id"], "deny", log.current_author("resume"), change)
    else:
        approvals.answer_decision(store, decision["id"], "approve", log.current_author("resume"))


def _check_answers(trace: Trace, plan: ResumePlan, settle: Mapping[int, Change]) -> None:
    open_steps = {step.number for step in plan.doubts}
    open_steps |= {decision["step"] for decision in plan.waiting if decision["about"] == "call"}
    repeated = {step.number for step in plan.repeat}
    for number, change in settle.items():
        kind = getattr(change, "kind", None)
        if kind == "rerun" and number in repeated:
            continue
        if (number not in open_steps and number not in plan.answered) or kind not in ("output", "rerun"):
            hint = "No step is open."
            if open_steps:
                hint = f"These are open: {', '.join(map(str, sorted(open_steps)))}."
            raise UsageError(
                f"Only a step whose outcome is open can be settled, by an `output` or `rerun` change. {hint}"
            )
        change.check(trace.step(number))


def _ask_about(store: Store, trace: Trace, step: Step, channels: list[alerts.Channel]) -> None:
    text = f"`{step.name}` was under way when the run ended, so it may or may not have happened"
    incident = new_incident(Finding("in_doubt", [step.number], text, subject=step.name), "hold", trace.steps)
    question = approvals.question_about(trace, step)
    question.update(evidence=[describe_step(step)], run=trace.id, options=["approve", "deny"])
    with store.open(write=True) as connection:
        decision = decisions.add_decision(connection, "guardian", **question)
        incident.update(decision=decision["id"], after=len(trace.steps))
        trace.annotate(store_incident(connection, store, trace, incident, channels))


def _hold(trace: Trace, question: str) -> Trace:
    if trace.status != "held":
        ways = f"blackbox resume {trace.id} with --result JSON if it happened, --error TEXT if it failed, or --rerun"
        ending = Finished(status="held", error=f"{question}\nWays forward: {ways}")
        sessions.end_stored_run(Project.for_recording(), trace, ending, None)
    return trace
