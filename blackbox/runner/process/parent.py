"""Serving a Python program that has the engine inside it: storing its events, and answering for budget and guardian."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import tempfile
import threading
from concurrent.futures import Future
from multiprocessing.connection import AuthenticationError, Client, Connection, Listener  # type: ignore[attr-defined]
from pathlib import Path

import msgspec

from blackbox.engine.session import Session
from blackbox.engine.supervision import GO, Ruling
from blackbox.runner import streams
from blackbox.runner.process import link, warm
from blackbox.runner.process.program import Program
from blackbox.sandbox import confinement
from blackbox.store.transfer import Recipient
from blackbox.trace.content import Request, dumps, loads
from blackbox.trace.events import Finished, StepStarted
from blackbox.trace.source import with_known
from blackbox.trace.step import Step


class Parent:
    def __init__(self, session: Session, assignment: link.Assignment) -> None:
        self.attached = False
        # How the program's own session says that it ended, and whether that left anything to chance.
        self.ending: Finished | None = None
        self.left_to_chance = False
        self.program: Future[Program] = Future()
        self._session = session
        self._assignment = assignment
        self._key = os.urandom(16)
        # A socket's path has to be short.
        short = confinement.current.folder if confinement.current else "/tmp"
        self._folder = tempfile.TemporaryDirectory(prefix="blackbox-", dir=short if os.path.isdir(short) else None)
        address = None if os.name == "nt" else os.path.join(self._folder.name, "engine")
        self._listener = Listener(address, authkey=self._key)
        self._recipient = Recipient()
        self._line: Connection | None = None
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def environment(self, given: dict[str, str]) -> dict[str, str]:
        """Return the variables that make a Python program attach to this process as it starts."""
        boot, earlier = Path(__file__).with_name("boot"), given.get("PYTHONPATH")
        packages = {str(Path(sys.modules[name].__file__ or "").parents[1]) for name in ("blackbox", "msgspec")}
        parent = {
            "address": self._listener.address,
            "key": self._key.hex(),
            "pythonpath": earlier,
            "version": sys.version_info[:2],
            "path": sorted(packages),
            "rerun": self._session.may_halt,
        }
        pythonpath = os.pathsep.join(filter(None, (str(boot), earlier)))
        return {"BLACKBOX_PARENT": json.dumps(parent), "PYTHONPATH": pythonpath}

    def order_for_copy(self) -> warm.Start:
        """Return what makes a copy of a template attach to this process."""
        return warm.Start(str(self._listener.address), self._key)

    def close(self) -> None:
        """Stop serving a program that has ended. It waited for the reply to each request, so none is unread."""
        if self._line is None:
            with contextlib.suppress(OSError, EOFError):
                Client(self._listener.address).close()  # wakes the thread that waits for it
        self._thread.join(0.5)
        self._listener.close()
        self._folder.cleanup()

    def _serve(self) -> None:
        with contextlib.suppress(EOFError, OSError, AuthenticationError), self._listener.accept() as line:
            self._line = line
            while True:
                link.send(line, self._reply(link.receive(line, link.Request)))

    def _reply(self, request: link.Request) -> object:
        session = self._session
        match request:
            case link.Attach():
                self.attached = True
                return msgspec.structs.replace(self._assignment, seconds=session.log.seconds)
            case link.KeepEvent():
                self._keep(request)
            case link.LearnSecrets():
                session.redactor.adopt(loads(request.known))
            case link.Done():
                self.left_to_chance = request.left_to_chance
            case link.Mute():
                self.program.result().mute(request.on)
            case link.Printed():
                return self.program.result().printed_before(request.mark)
            case link.Admit() if session.meter:
                return session.meter.admit(request.model)
            case link.Settle() if session.meter:
                session.meter.settle(request.cost)
            case link.AdoptGuardian():
                if session.supervisor is None and session.adopt_guardian:
                    session.adopt_guardian(session, loads(request.settings))
                return session.supervisor is not None
            case link.BeforeStep() | link.ToolFailed() | link.Heartbeat():
                with session.lock:
                    ruling = self._ruling(request)
                ending = dumps(ruling.ending.to_json()) if ruling.ending else None
                return link.PackedRuling(ruling.wait, ending, ruling.hold, ruling.note, ruling.retry)
            case link.ReadLine():
                return streams.read_for_child("")
        return None

    def _keep(self, request: link.KeepEvent) -> None:
        event = self._recipient.unpack(*request.event)
        if isinstance(event, Finished):
            self.ending = event
        elif not self._session.closed:
            recording = self._session.recording or self._session.trace
            self._session.log.keep(with_known(event, recording.source), durable=request.durable)

    def _ruling(self, request: link.BeforeStep | link.ToolFailed | link.Heartbeat) -> Ruling:
        supervisor = self._session.supervisor
        if isinstance(request, link.BeforeStep):
            step = self._coming_step(request)  # its content is sent only once, so it is taken in either way
            return supervisor.before_step(step, request.can_wait) if supervisor else GO
        if supervisor is None:
            return GO
        if isinstance(request, link.ToolFailed):
            return supervisor.failed(self._session.trace.step(request.number), request.error)
        supervisor.heartbeat(request.idle_seconds)
        return GO

    def _coming_step(self, request: link.BeforeStep) -> Step:
        start = self._recipient.unpack(*request.start)
        assert isinstance(start, StepStarted)
        asked = Request(start.refs["input"], start.refs.get("messages"))
        return Step(request=asked, timeout=request.timeout, address=request.address, **start.given_fields())
