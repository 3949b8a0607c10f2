"""The engine inside a Python program that another process has started."""

from __future__ import annotations

import atexit
import contextlib
import functools
import gc
import os
import sys
import time
from collections.abc import Iterator
from multiprocessing.connection import Client
from typing import Any

from blackbox.capture import console, patches
from blackbox.capture.instrument import instrument
from blackbox.capture.memory.customers import Customers
from blackbox.capture.memory.observers import MemoryRecall, MemoryRecorder
from blackbox.capture.patch_table import When
from blackbox.engine.observers import Observer
from blackbox.engine.project import Project
from blackbox.engine.rules import Mode
from blackbox.engine.scope import current, within
from blackbox.engine.session import Session
from blackbox.engine.waiting import block
from blackbox.runner import debugging, sessions
from blackbox.runner.process import link, warm
from blackbox.runner.process.to_parent import ParentLine, ParentSupervisor
from blackbox.runner.streams import ParentsInput
from blackbox.sandbox.confinement import Backend
from blackbox.source.collector import collector_for_run
from blackbox.source.keeper import keeper_for
from blackbox.source.tracing import LineTracer
from blackbox.store import Store
from blackbox.trace.content import dumps
from blackbox.trace.events import RunStarted
from blackbox.trace.run import Trace
from blackbox.workspace.copy import PrivateCopy
from blackbox.workspace.observer import Workspace


def attach(address: str, key: bytes) -> None:
    """Ask the parent what to do, and put this whole process into a session. This runs before the program does."""
    parent = ParentLine(Client(address, authkey=key))
    assignment: link.Assignment = parent.ask(link.Attach(), link.Assignment)
    if assignment.listener is not None:
        from blackbox.sandbox import linux

        if assignment.confinement and assignment.confinement.backend is Backend.NAMESPACES:
            linux.drop_capabilities()  # it was given some, for its copies to join their trials with
        linux.stay_tied_to_parent()
    instrument()
    if assignment.confinement:
        assignment.confinement.adopt()
    session = _session_for(assignment, parent)
    session.stop.ends_process(lambda: _leave(session, parent, assignment))
    if assignment.supervised:
        session.supervise(ParentSupervisor(parent, session.redactor))
    if session.may_halt:
        parent.depend_on_parent()
    if session.rerun:
        console.program_events.keyboard = ParentsInput(parent.read_line)
        patches.install(When.RERUN_PROGRAM)
    if assignment.confinement:
        patches.install_for_confinement()
    if memory := session.observer(MemoryRecall):
        memory.restore(is_new_process=True)
    _run_as_program(session, parent, assignment)
    if assignment.listener is not None:
        from blackbox.runner.process.template import Template  # it needs Linux

        Template(assignment.listener, session, parent, functools.partial(_go_on_as_trial, session, parent))


def _go_on_as_trial(session: Session, parent: ParentLine, order: warm.Start, paused: float) -> None:
    """Make a copy of the template the trial of a new parent, which is told what has happened so far.

    The copy has the template's files already, restored memory included. It may be in the middle of a change to its
    private layer, where paths are not led there, so nothing here may write a file.
    """
    parent.reconnect(Client(order.address, authkey=order.key))
    assignment: link.Assignment = parent.ask(link.Attach(), link.Assignment)
    assert session.recording
    session.trace.id = assignment.run
    session.log.set_clock(assignment.seconds)
    session.go_on_with(assignment.rules.unpack(session.recording), paused)
    parent.share_secrets(session.redactor)
    for event in session.trace.events[1:]:
        parent.append(event, durable=False)


def _session_for(assignment: link.Assignment, parent: ParentLine) -> Session:
    store = Store(assignment.store).folder
    recording = assignment.recording.unpack() if assignment.recording else None
    if recording:
        recording.store = store
        patches.install_for_rerun(recording)
    project = Project.for_rerun(recording) if recording else Project.for_recording()
    rules = assignment.rules.unpack(recording or Trace())
    if recording and rules.mode is Mode.RESUME:
        trace = recording
    else:
        trace = Trace.of([RunStarted(id=assignment.run)])  # the parent has written the real first event
        trace.store = store
    log = sessions.continued_log(project, trace, parent, assignment.seconds)
    log.redactor.checks_fingerprints = bool(recording and recording.imported)

    source = None
    if rules.live or (rules.forks and recording and recording.ground):
        source = collector_for_run(store, whole_program=True)
    keeper = keeper_for(source, project.settings.source, None if rules.live else recording)
    copy = PrivateCopy(recording, store, assignment.copy) if recording and assignment.copy else None
    if copy and not copy.is_mounted:
        patches.install(When.NO_OVERLAY)
    folder = assignment.copy or assignment.workspace
    workspace = Workspace(log, store, watch=folder, copy=copy) if folder else None

    memory: Observer | None = None
    if recording is None:
        memory = MemoryRecorder(log, store, assignment.workspace, Customers.of_program(log.trace, sys.orig_argv[1:]))
    elif not rules.live:
        memory = MemoryRecall(log, recording, rules.permissions, assignment.later)

    tracer = LineTracer(log, rules.watch) if rules.watch else None

    def adopt_guardian(session: Session, settings: dict[str, Any]) -> None:
        if parent.ask(link.AdoptGuardian(dumps(settings))):
            parent.depend_on_parent()
        session.supervise(ParentSupervisor(parent, session.redactor))

    return Session(
        project,
        log,
        rules,
        recording=recording,
        observers=sessions.present(workspace, memory, keeper, source, tracer),
        files=workspace if copy else None,
        meter=parent if assignment.metered else None,
        in_child=True,
        adopt_guardian=adopt_guardian,
    )


def _leave(session: Session, parent: ParentLine, assignment: link.Assignment) -> None:
    """End a halted run by exiting. A whole process is surer to end than to unwind."""
    if assignment.pdb:
        debugging.debug_here()
    _finish(session, parent, None)
    if session.online:
        from blackbox.sandbox.kill import kill_tree  # psutil is slow to import

        kill_tree(os.getpid(), itself=False)
    os._exit(0)


def _finish(session: Session, parent: ParentLine, error: BaseException | None) -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    if not session.closed:
        session.finish(None, error)
        _report(session, parent)


def _report(session: Session, parent: ParentLine) -> None:
    parent.share_secrets(session.redactor)
    parent.ask(link.Done(session.trace.left_to_chance))


def _run_as_program(session: Session, parent: ParentLine, assignment: link.Assignment) -> None:
    """Make the program's main thread the run, from here until the process exits."""

    def mute(on: bool) -> None:
        if assignment.terminal:
            sys.stdout.flush()
            time.sleep(0.02)  # a terminal passes text on a moment after it is written
            parent.ask(link.Mute(on))

    @contextlib.contextmanager
    def muted() -> Iterator[None]:
        mute(True)
        try:
            yield
        finally:
            mute(False)

    def end() -> None:
        if not parent.is_ours:
            return
        block(session.drain())
        error = getattr(sys, "last_value", None)
        if assignment.pdb and error:
            debugging.debug_after(error)
        with within(None):
            _finish(session, parent, error)
        if session.rerun:
            gc.freeze()  # or collecting the libraries' objects on the way out would be most of a warm trial
        if type(error) is KeyboardInterrupt:
            # Python ends by SIGINT only if the last text it evaluated raised this, and imports evaluate some.
            with contextlib.suppress(KeyboardInterrupt):
                exec("raise KeyboardInterrupt")

    def end_unless_halted() -> None:
        if not session.halted:
            end()

    console.program_events.prompting = muted
    console.program_events.exiting = end_unless_halted
    patches.install(When.PROGRAM)
    atexit.register(end)  # the first registered is the last to run
    current.set(session.root)
