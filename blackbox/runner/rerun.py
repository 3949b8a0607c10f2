"""The one way to re-run: `rerun(recording, spec, executor)`.

A replay, a fork, a trial, a resume, a pin's check and a recheck differ only in their spec. The executor is the agent,
found and ready to be called: a function in this process, or a program to start. A forked or a Dask worker calls this
same function with the spec that it is sent.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from blackbox.capture import patches
from blackbox.capture.instrument import wrap
from blackbox.capture.memory.observers import MemoryRecall, inherit_memory
from blackbox.capture.memory.scratch import ScratchRecall
from blackbox.capture.memory.variable_recall import VariableRecall
from blackbox.capture.patch_table import When
from blackbox.engine.budget import Meter
from blackbox.engine.endings import KnownEnding
from blackbox.engine.log import EventLog, Writer
from blackbox.engine.project import Project
from blackbox.engine.rules import Mode, Rules
from blackbox.engine.scope import Scope, within
from blackbox.engine.session import Session
from blackbox.runner import imported, sessions
from blackbox.runner.call_agent import acall_agent, call_agent
from blackbox.runner.debugging import debug_after
from blackbox.runner.origin import encode_arguments, reference
from blackbox.runner.process.launch import Launch
from blackbox.runner.process.record import start_recording_command
from blackbox.runner.record import remember, remembered
from blackbox.runner.spec import RerunSpec
from blackbox.runner.staging import Stage
from blackbox.runner.target import Target
from blackbox.sandbox import confinement
from blackbox.source.collector import collector_for_run
from blackbox.source.keeper import keeper_for
from blackbox.source.tracing import LineTracer
from blackbox.trace.content import Blob
from blackbox.trace.errors import UsageError
from blackbox.trace.events import StepEnded, StepRetried
from blackbox.trace.reasons import NoteKind
from blackbox.trace.run import Trace
from blackbox.workspace.copy import PrivateCopy
from blackbox.workspace.observer import Workspace


@dataclass(frozen=True)
class Executor:
    """What a re-run calls, and what it answers to."""

    project: Project
    # The agent with its arguments, and the criteria that it is judged by.
    target: Target
    # Those criteria are not the ones that the run was recorded with.
    criteria_given: bool = False
    # The run had a check, which could not be found again.
    check_lost: bool = False
    # In a trial, who is asked before each live model call. Whoever started the trial stores it.
    meter: Meter | None = None
    # In a confined host, what takes a fork's events to the caller, who stores them.
    writer: Writer | None = None
    # In a resume, what puts the guardian on the session.
    supervise: Callable[[Session], None] | None = None
    # The other version of the source that the host has been given.
    stage: Stage | None = None

    @property
    def launch(self) -> Launch | None:
        """Return the program to start, if the agent runs in another process."""
        return self.target.agent if isinstance(self.target.agent, Launch) else None

    @property
    def engine_in_child(self) -> bool:
        return self.launch is not None and self.launch.has_engine


@dataclass(frozen=True)
class _Ready:
    session: Session
    target: Target
    # Where the check runs. That of a real run is as free as its agent.
    check_scope: Scope | None = None


def rerun(recording: Trace, spec: RerunSpec, executor: Executor) -> Trace:
    """Run the agent again as the spec says, and return the run that comes of it.

    A divergence is not raised: it is the trace's `divergence`.
    """
    with _ready(recording, spec, executor) as ready:
        error = call_agent(ready.session, ready.target, ready.check_scope)
        if spec.pdb and error and not executor.launch:
            debug_after(error)
    return _result(ready.session, error)


async def arerun(recording: Trace, spec: RerunSpec, executor: Executor) -> Trace:
    """Do what `rerun` does, on the running event loop."""
    with _ready(recording, spec, executor) as ready:
        error = await acall_agent(ready.session, ready.target, ready.check_scope)
    return _result(ready.session, error)


def or_raise(trace: Trace) -> Trace:
    if divergence := trace.divergence:
        # What the re-run lacked, such as a cookie, is often the cause.
        notes = [f"Note: {note}" for note in trace.notes if note not in divergence.advice]
        divergence.advice = "\n".join(filter(None, [*notes, divergence.advice]))
        raise divergence
    return trace


def _ready(recording: Trace, spec: RerunSpec, executor: Executor) -> contextlib.AbstractContextManager[_Ready]:
    if spec.rules.mode is Mode.RESUME:
        return _ready_to_resume(recording, spec, executor)
    if spec.rules.mode is Mode.RECHECK:
        return _ready_to_recheck(recording, spec, executor)
    return _ready_to_follow(recording, spec, executor)


def _result(session: Session, error: BaseException | None) -> Trace:
    """Return the run, unless what ended it was meant for the caller, as Ctrl-C or a cancelled task is."""
    if isinstance(error, KeyboardInterrupt):
        raise error
    if isinstance(error, OSError) and session.rules.mode is Mode.RECHECK:
        raise UsageError(f"The command could not be started: {error.strerror}.")
    interrupted = session.trace.status == "stopped" and not (session.halted or isinstance(error, KnownEnding))
    if error and interrupted and not session.trace.trial:
        raise error
    return session.trace


# A replay or a fork


@contextlib.contextmanager
def _ready_to_follow(recording: Trace, spec: RerunSpec, executor: Executor) -> Iterator[_Ready]:
    project, rules, target = executor.project, spec.rules, executor.target
    stored = rules.forks and executor.meter is None
    if not (rules.forks or spec.judges_anew):
        # The outcome is the recorded one, and so is the verdict. A check may well call a model.
        target = target.unjudged()
    log = sessions.new_log(project, stored=stored, writer=executor.writer)
    _open_rerun(log, recording, spec, executor)
    shipping = sessions.Shipping(project) if stored and not executor.writer else None
    if stored and remembered(recording):
        remember(log.trace, target)
    source = None
    if rules.forks and recording.ground and executor.launch is None:
        source = collector_for_run(project.store.folder, target.criteria.check)
    keeper = keeper_for(source, project.settings.source, recording)
    with _private_workspace(log, recording, executor) as workspace:
        check = sessions.check_session(
            project,
            recording,
            rules.permissions,
            observers=sessions.present(workspace and workspace.without_watching()),
            meter=executor.meter,
        )
        if target.service:  # its memory may be kept under a credential that the request has
            encode_arguments(target, log.redactor)
        # A program with the engine inside it recalls its memory itself.
        memory = None if executor.launch else MemoryRecall(log, recording, rules.permissions, project.later)
        if memory:
            memory.restore(is_new_process=False)
        target = target.frozen()
        variables = None if executor.launch else VariableRecall(log, recording, target.roots, _new_client, rules)
        scratch = ScratchRecall(log, recording, project.temporary_folder) if project.temporary_folder else None
        tracer = LineTracer(log, rules.watch) if rules.watch and not executor.launch else None
        for_check = executor.stage.before_check(workspace.copy if workspace else None) if executor.stage else None
        observers = sessions.present(workspace, memory, scratch, variables, keeper, source, shipping, tracer, for_check)
        session = Session(
            project, log, rules, recording=recording, observers=observers, files=workspace, meter=executor.meter
        )
        try:
            with _variables_restored(session, target):
                yield _Ready(session, target, check.root)
        finally:
            check.release()
    if not rules.forks:
        log.trace.parent, log.trace.forked_at = recording.parent, recording.forked_at
        if not target.criteria:
            log.trace.passed = recording.passed


def _new_client(cls: type) -> Any:
    return wrap(cls())


@contextlib.contextmanager
def _variables_restored(session: Session, target: Target) -> Iterator[None]:
    variables = session.observer(VariableRecall)
    if variables and not target.service:  # a service's are restored once its app has started
        with within(session.root):  # where a client finds a stand-in for its key
            variables.restore()
    try:
        yield
    finally:
        if variables:
            variables.undo()


def _open_rerun(log: EventLog, recording: Trace, spec: RerunSpec, executor: Executor) -> None:
    """Write the new run's first event, and the notes that its reader needs from the start."""
    head, criteria, redact = recording.head, executor.target.criteria, log.redactor.redact
    refs: dict[str, Any] = {name: head.refs[name] for name in ("origin", "arguments") if name in head.refs}
    fields: dict[str, Any] = {
        "call": head.call,
        "confinement": confinement.current and confinement.current.backend.value,
    }
    rests_on = imported.rests_on(recording, spec.agent)
    if recording.imported:
        log.redactor.checks_fingerprints = True
        refs.pop("origin", None)
        fields |= {"imported": True, "fidelity": recording.fidelity, "rests_on": rests_on}
    if spec.rules.forks:
        change = _describe_change(spec.rules)
        refs |= {"change": Blob.of(redact(change)), "criteria": Blob.of(redact(criteria.to_json()))}
        if executor.criteria_given and criteria.check and "origin" in refs:
            refs["origin"] = Blob.of(refs["origin"].value | {"check": reference(criteria.check) or "inline"})
        fields |= {"parent": recording.id, "forked_at": change["step"], "criteria_given": executor.criteria_given}
        fields["trial"] = executor.meter is not None
    log.open(recording.name, refs, **fields)
    if spec.rules.forks:
        inherit_memory(log, recording)
    if rests_on:
        log.note(imported.RESTS_ON[rests_on])
    for note in spec.notes if executor.meter is None else ():
        log.note(note)
    if spec.rules.forks and executor.check_lost:
        advice = "Give one with --check, --expected or --contains."
        log.note(f"The run's check could not be found again. {advice}", NoteKind.CHECK_LOST)


def _describe_change(rules: Rules) -> dict[str, Any]:
    if not rules.edits:
        return {"step": 1, "kind": "onward", "value": dict(rules.fix)}
    first, *also = [edit.to_json() for edit in rules.edits]
    if rules.rewrites:
        first |= {"rewrites": [rewrite.to_json() for rewrite in rules.rewrites]}
    return first | {"also": also} if also else first


@contextlib.contextmanager
def _private_workspace(log: EventLog, recording: Trace, executor: Executor) -> Iterator[Workspace | None]:
    if not recording.workspace or recording.imported:
        yield None
        return
    store = executor.project.store.folder
    copy = PrivateCopy(recording, store)
    if not copy.is_mounted:
        patches.install(When.NO_OVERLAY)
    try:
        copy.fill(log.redactor, log.note)
        if executor.stage:
            executor.stage.put_into(copy)
        yield Workspace(log, store, watch=None if executor.engine_in_child else copy.folder, copy=copy)
    finally:
        copy.remove()


# A resume


@contextlib.contextmanager
def _ready_to_resume(trace: Trace, spec: RerunSpec, executor: Executor) -> Iterator[_Ready]:
    project, launch, store = executor.project, executor.launch, executor.project.store.folder
    log = sessions.reopen(project, trace, spec.rollback)
    shipping = sessions.Shipping(project)
    _settle_open_steps(log, spec.rules)
    if launch:
        launch.resume(trace)
    source = None if launch else collector_for_run(store, executor.target.criteria.check)
    workspace = None
    if not executor.engine_in_child and os.path.isdir(trace.workspace or ""):
        workspace = sessions.workspace_observer(log, store, trace.workspace)
    target = executor.target.frozen()
    variables = None if launch else VariableRecall(log, trace, target.roots, _new_client, spec.rules)
    session = Session(
        project,
        log,
        Rules(Mode.RESUME),
        recording=None if executor.engine_in_child else trace,
        observers=sessions.present(workspace, variables, keeper_for(source, project.settings.source), source, shipping),
    )
    if executor.supervise:
        executor.supervise(session)
    with _variables_restored(session, target):
        yield _Ready(session, target)


def _settle_open_steps(log: EventLog, rules: Rules) -> None:
    """Write what a person said of each step that was under way: what it gave, or that it is to be made again."""
    for edit in rules.edits:
        number = edit.step.number
        if edit.kind != "output":
            log.emit(StepRetried(number=number))
            continue
        outcome, error = edit.outcome(edit.step.request, log.redactor), edit.tree.get("error")
        status = None if error is None else "error"
        log.emit(StepRetried(number=number, settled=True), durable=False)
        log.emit(StepEnded(number=number, source="changed", status=status, error=error, refs={"output": outcome}))


# A recheck


@contextlib.contextmanager
def _ready_to_recheck(recording: Trace, spec: RerunSpec, executor: Executor) -> Iterator[_Ready]:
    """Record a command again as a new run, in its own folder and with today's environment."""
    launch, command = executor.launch, recording.header("origin")["command"]
    assert launch
    with contextlib.chdir(launch.folder):
        session, target = start_recording_command(
            launch.argv,
            name=recording.name,
            proxy=not launch.has_engine,
            echo=2,
            check=command["check"],
            depends=command["depends"],
            outputs=command["outputs"],
            rules=spec.rules,
        )
        yield _Ready(session, target)
