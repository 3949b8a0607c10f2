"""Serving a Python program that has the engine inside it: storing its events, and answering for the budget."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import socket
import sys
import tempfile
import threading
from collections.abc import Callable
from multiprocessing.connection import AuthenticationError, Client, Connection, Listener  # type: ignore[attr-defined]
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any

from blackbox.engine.session import Session
from blackbox.engine.supervision import GO, Ruling
from blackbox.runner.process import link
from blackbox.store.transfer import Recipient
from blackbox.trace.content import Request, loads
from blackbox.trace.run import Event
from blackbox.trace.step import Step


class Parent:
    def __init__(self, session: Session, job: dict[str, Any], reachable: set[tuple[str, int | None]]) -> None:
        """`reachable` are the hosts and ports that a sandboxed program may be connected to."""
        self._session = session
        self._job = job
        self._reachable = reachable
        self._key = os.urandom(16)
        self._folder = tempfile.TemporaryDirectory(prefix="blackbox-", dir="/tmp" if os.path.isdir("/tmp") else None)
        self._listener = Listener(
            None if os.name == "nt" else os.path.join(self._folder.name, "engine"), authkey=self._key
        )
        self._recipient = Recipient()
        self._line: Connection | None = None
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()
        self.mute: Callable[[bool], None] = lambda on: None
        self.attached = False
        # How the program's own engine says that it ended.
        self.ending: Event | None = None

    def environment(self, given: dict[str, str]) -> dict[str, str]:
        boot, earlier = Path(__file__).with_name("boot"), given.get("PYTHONPATH")
        packages = {str(Path(sys.modules[name].__file__ or "").parents[1]) for name in ("blackbox", "msgspec")}
        told = {"address": self._listener.address, "key": self._key.hex(), "pythonpath": earlier}
        told |= {"version": sys.version_info[:2], "path": sorted(packages), "rerun": self._session.may_halt}
        return {"BLACKBOX_PARENT": json.dumps(told), "PYTHONPATH": os.pathsep.join(filter(None, (str(boot), earlier)))}

    @property
    def folder(self) -> str:
        return self._folder.name

    def close(self) -> None:
        """Call once the program has ended. It waited for the answer to each message, so none is unread."""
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
                what, *content = link.receive(line)
                if what == "connect":
                    self._connect(line, *content)
                else:
                    link.send(line, self._answer(what, *content))

    def _answer(self, what: str, *content: Any) -> Any:
        session = self._session
        if what == "job":
            self.attached = True
            return self._job | {"seconds": session.seconds}
        if what == "event":
            event = self._recipient.unpack(content[0], content[1])
            if event["type"] == "finish":
                self.ending = event
            elif not session.closed:
                session.keep(event, durable=content[2])
        elif what == "last":
            session.redactor.adopt(loads(content[0]))
            session.chanced = content[1]
        elif what == "mute":
            self.mute(content[0])
        elif what == "supervise":
            return bool(session.supervisor or (session.find_supervisor and session.find_supervisor(loads(content[0]))))
        elif what in ("before", "failed", "stirs"):
            with session.lock:
                return dataclasses.astuple(self._ruling(what, *content))
        elif what == "look up":
            return self._look_up(content[0])
        elif session.meter:
            return session.meter.admit(content[0]) if what == "admit" else session.meter.settle(content[0])
        return None

    def _ruling(self, what: str, *content: Any) -> Ruling:
        supervisor = self._session.supervisor
        if what == "before":
            facts = self._recipient.unpack(content[0], content[1])
            refs = facts.pop("refs")
            step = Step(0, request=Request(refs["input"], refs.get("messages")), **facts)
            return supervisor.before(step, content[2]) if supervisor else GO
        if supervisor and what == "failed":
            return supervisor.failed(self._session.trace.step(content[0]), content[1])
        if supervisor:
            supervisor.stirs(content[0])
        return GO

    def _look_up(self, host: str) -> list[str]:
        ports = [port for name, port in self._reachable if name == host.lower()]
        with contextlib.suppress(OSError, UnicodeError):
            found = list(dict.fromkeys(str(info[4][0]) for info in socket.getaddrinfo(host, None))) if ports else []
            self._reachable |= {(address, port) for address in found for port in ports}
            return found
        return []

    def _connect(self, line: Connection, host: str, port: int) -> None:
        connection = None
        if self._reachable & {(host, port), (host, None)}:
            with contextlib.suppress(OSError):
                connection = socket.create_connection((host, port), 30)
        link.send(line, connection is not None)
        if connection:
            with connection:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                send_handle(line, connection.fileno(), 0)
