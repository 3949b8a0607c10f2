"""The engine inside a Python program that another process has started."""

from __future__ import annotations

import atexit
import contextlib
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Client, Connection
from multiprocessing.reduction import recv_handle
from typing import Any

from blackbox.capture import console, patches
from blackbox.capture.instrument import instrument
from blackbox.capture.patching import around
from blackbox.engine.call import request_refs
from blackbox.engine.project import Project
from blackbox.engine.rerun import Rerun
from blackbox.engine.resume import Resume
from blackbox.engine.scope import current, within
from blackbox.engine.session import Session
from blackbox.engine.supervision import Ruling
from blackbox.engine.waiting import block
from blackbox.runner.call_agent import conduct
from blackbox.runner.criteria import Criteria
from blackbox.runner.process import link
from blackbox.runner.rerun import Options, Rerunner
from blackbox.runner.target import Target
from blackbox.source import collector
from blackbox.store import Store
from blackbox.store.redaction import Redactor
from blackbox.store.transfer import Sender
from blackbox.trace.content import dumps
from blackbox.trace.errors import say
from blackbox.trace.run import Event
from blackbox.trace.step import Step
from blackbox.workspace.copy import PrivateCopy


class _Parent:
    """Stands in for the store and for the budget."""

    def __init__(self, line: Connection) -> None:
        self.line = line
        self.lock = threading.RLock()
        self.needed = False
        self.sender = Sender()
        self._process: int | None = os.getpid()

    def ask(self, *message: Any) -> Any:
        if self._process != os.getpid():
            return None
        with self.lock, within(None):
            try:
                link.send(self.line, *message)
                return link.receive(self.line)[0]
            except (EOFError, OSError):
                if self.needed:
                    os._exit(70)
                self._process = None
                say("warning: the process that records this one has gone. The program carries on.")
                return None

    def append(self, event: Event, *, durable: bool = True) -> None:
        with self.lock:
            self.ask("event", *self.sender.pack(event), durable)

    def close(self) -> None:
        pass

    def admit(self, model: str) -> bool:
        return bool(self.ask("admit", model))

    def settle(self, cost: float | None) -> None:
        self.ask("settle", cost)

    def finish(self, session: Session) -> None:
        self.ask("last", dumps(session.redactor.known), isinstance(session, Rerun) and session.left_to_chance)


class _Supervisor:
    """The guardian is in the parent, out of the program's reach. It sees each step end as the events arrive."""

    def __init__(self, parent: _Parent, redactor: Redactor) -> None:
        self._parent, self._redactor, self._secrets = parent, redactor, 0
        self._stirred = 0.0

    def _ruling(self, *message: Any) -> Ruling:
        return Ruling(*self._parent.ask(*message) or ())

    def before(self, step: Step, patient: bool) -> Ruling:
        facts = {name: getattr(step, name) for name in ("kind", "name", "parent", "effect", "effect_basis", "timeout")}
        with self._parent.lock:
            if self._secrets != self._redactor.version:  # so that they are known however they are encoded
                self._secrets = self._redactor.version
                self._parent.ask("last", dumps(self._redactor.known), False)
            packed = self._parent.sender.pack(facts | {"refs": request_refs(step.request, None, None)})
            return self._ruling("before", *packed, patient)

    def failed(self, step: Step, error: str) -> Ruling:
        return self._ruling("failed", step.number, error.encode(errors="replace").decode())

    def stirs(self, seconds: float) -> None:
        with within(None):
            if time.monotonic() + seconds > self._stirred + 0.1:
                self._stirred = time.monotonic() + seconds
                self._parent.ask("stirs", float(seconds))

    def ended(self, step: Step) -> None:
        self._stirred = 0.0

    def finishing(self, value: Any, error: BaseException | None) -> None:
        pass

    def close(self) -> None:
        pass


class _Rerun(Rerun):
    def compare_outcome(self, ending: dict[str, Any]) -> None:
        """Only the parent has the output and the exit code."""


def _leave(session: Session, parent: _Parent) -> None:
    """A whole process is surer to end than to unwind."""
    _finish(session, parent, None)
    if not session.rerun:
        from blackbox.sandbox.kill import kill_tree

        kill_tree(os.getpid(), itself=False)
    os._exit(0)


def _finish(session: Session, parent: _Parent, error: BaseException | None) -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    if not session.closed:
        session.finish(None, error)
        parent.finish(session)


def attach(address: str, key: bytes) -> None:
    parent = _Parent(Client(address, authkey=key))
    job = parent.ask("job")
    if job["isolated"]:
        _tunnel(parent)
    if not job["function"]:
        instrument()
    if "events" not in job:
        session = Session(Project.for_recording(), stored=False)
    else:
        recording, plan = link.unpack_rerun(job)
        recording.store, parent.needed = Store(job["store"]).folder, True
        patches.for_rerun(recording)
        project = Project.for_rerun(recording)
        session = Resume(project, recording) if job["resuming"] else _Rerun(project, recording, plan, stored=False)
        session.isolated, session.meter = job["isolated"], parent if job["metered"] else None
    if not session.resuming:
        session.open("", {})
    session.report_to(parent, job["seconds"])
    if not isinstance(session, _Rerun) or (session.plan.forks and session.recording.ground):
        session.notes = collector.for_run(Store(job["store"]).folder)
    if session.notes:
        session.notes.whole_program = not job["function"]
    session.end_process = lambda: _leave(session, parent)

    def supervised(settings: dict[str, Any] | None) -> _Supervisor | None:
        parent.needed |= bool(job["supervised"] or (settings is not None and parent.ask("supervise", dumps(settings))))
        return _Supervisor(parent, session.redactor) if job["supervised"] or settings is not None else None

    session.supervisor, session.find_supervisor = supervised(None), supervised
    if job["copy"] and isinstance(session, Rerun):
        session.work_in(PrivateCopy(session.recording, session.project.store.folder, job["copy"]))
    if folder := job["copy"] or job["workspace"]:
        session.watch(folder)
    if job["function"]:
        _attached.append((session, parent, job["agent"]))
    else:
        _run_as_program(session, parent, job["terminal"])


def _run_as_program(session: Session, parent: _Parent, terminal: bool) -> None:
    @contextlib.contextmanager
    def aside() -> Iterator[None]:
        def mute(on: bool) -> None:
            if terminal:
                sys.stdout.flush()
                time.sleep(0.02)  # a terminal passes text on a moment after it is written
                parent.ask("mute", on)

        mute(True)
        try:
            yield
        finally:
            mute(False)

    def end(process: int = os.getpid()) -> None:
        if process == os.getpid():
            block(session.drain())
            with within(None):
                _finish(session, parent, error := getattr(sys, "last_value", None))
            if type(error) is KeyboardInterrupt:
                # Python ends by SIGINT only if the last text it evaluated raised this, and imports evaluate some.
                with contextlib.suppress(KeyboardInterrupt):
                    exec("raise KeyboardInterrupt")

    def exit_now(original: Any, code: int) -> None:
        if not session.halted:
            end()
        original(code)

    console.install(aside)
    atexit.register(end)  # the first registered is the last to run
    around(os, "_exit", exit_now)
    current.set(session.root)


_attached: list[tuple[Session, _Parent, str | None]] = []


def run_function() -> None:
    """The whole program of a sandboxed re-run of a function."""
    session, parent, agent = _attached[0]
    assert isinstance(session, Rerun)

    def run(target: Target) -> None:
        target.criteria = Criteria()
        conduct(session, target)

    Rerunner(session.recording, Options(agent=agent)).with_agent(run)
    parent.finish(session)
    sys.stdout.flush()
    os._exit(0)


def _tunnel(parent: _Parent) -> None:
    """The sandbox has no network. The parent looks up and connects to what it allows, and hands over the socket."""

    def look_up(original: Any, host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
        found = parent.ask("look up", host.decode() if isinstance(host, bytes) else str(host)) or [host]
        return [entry for address in found for entry in original(address, port, *args, **kwargs)]

    def connect(original: Any, sock: socket.socket, address: Any) -> Any:
        with parent.lock:
            if not (isinstance(address, tuple) and parent.ask("connect", str(address[0]), address[1])):
                return original(sock, address)
            handle = recv_handle(parent.line)
        timeout = sock.gettimeout()
        os.dup2(handle, sock.fileno(), inheritable=False)
        os.close(handle)
        sock.settimeout(timeout)
        return None

    around(socket, "getaddrinfo", look_up)
    around(socket.socket, "connect", connect)
