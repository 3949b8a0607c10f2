"""The parent process as its child sees it: it stands in for the store, the budget and the guardian."""

from __future__ import annotations

import os
import threading
import time
from multiprocessing.connection import Connection
from typing import Any

from blackbox.engine.scope import within
from blackbox.engine.steps import request_refs
from blackbox.engine.supervision import GO, Ruling
from blackbox.runner.process import link
from blackbox.store.redaction import Redactor
from blackbox.store.scrubbing import Scrubber
from blackbox.store.transfer import Sender
from blackbox.trace.content import dumps, loads
from blackbox.trace.errors import say
from blackbox.trace.events import Event, Finished, StepStarted
from blackbox.trace.step import Step

_EXIT_WITHOUT_PARENT = 70


class ParentLine:
    """It is the child's `Writer` and its `Meter`."""

    def __init__(self, line: Connection) -> None:
        self.lock = threading.RLock()
        self.sender = Sender()
        self._line = line
        self._needed = False
        self._owner = os.getpid()
        self._process: int | None = self._owner

    @property
    def is_ours(self) -> bool:
        """Say whether this is the process that the line belongs to, and no fork that the program has made."""
        return self._owner == os.getpid()

    def fileno(self) -> int:
        return self._line.fileno()

    def close_line(self) -> None:
        self._line.close()

    def reconnect(self, line: Connection) -> None:
        """Go on with another parent, in a copy of a template."""
        self._line, self.sender = line, Sender()
        self._owner = self._process = os.getpid()

    def depend_on_parent(self) -> None:
        """Exit from now on if the parent has gone, since the program would run unguarded."""
        self._needed = True

    def ask(self, request: link.Request, reply: Any = Any) -> Any:
        """Return the reply, or None in a process that the program forked or if the parent has gone."""
        if self._process != os.getpid():
            return None
        with self.lock, within(None):
            try:
                link.send(self._line, request)
                return link.receive(self._line, reply)
            except (EOFError, OSError):
                if self._needed:
                    os._exit(_EXIT_WITHOUT_PARENT)
                self._process = None
                say("warning: the process that records this one has gone. The program carries on.")
                return None

    def append(self, event: Event, *, durable: bool = True) -> None:
        with self.lock:
            self.ask(link.KeepEvent(self.sender.pack(event), durable))

    def rewrite(self, scrubber: Scrubber) -> None:
        """Do nothing: the parent has scrubbed the run, since it was told the secrets."""

    def close(self) -> None:
        """Do nothing: the parent has every event already."""

    def admit(self, model: str) -> bool:
        return bool(self.ask(link.Admit(model)))

    def settle(self, cost: float | None) -> None:
        self.ask(link.Settle(cost))

    def share_secrets(self, redactor: Redactor) -> None:
        self.ask(link.LearnSecrets(dumps(redactor.known)))

    def read_line(self) -> str:
        return str(self.ask(link.ReadLine()) or "")


class ParentSupervisor:
    """The guardian is in the parent, out of the program's reach. It sees each step end as the events arrive."""

    def __init__(self, parent: ParentLine, redactor: Redactor) -> None:
        self._parent = parent
        self._redactor = redactor
        self._shared_version = 0
        self._quiet_until = 0.0

    def before_step(self, step: Step, can_wait: bool) -> Ruling:
        facts = {name: getattr(step, name) for name in ("kind", "name", "parent", "effect", "effect_basis")}
        start = StepStarted(number=0, refs=request_refs(step.request, None, None), **facts)
        with self._parent.lock:
            if self._shared_version != self._redactor.version:  # so that they are known however they are encoded
                self._shared_version = self._redactor.version
                self._parent.share_secrets(self._redactor)
            return self._ruling(link.BeforeStep(self._parent.sender.pack(start), step.timeout, step.address, can_wait))

    def failed(self, step: Step, error: str) -> Ruling:
        return self._ruling(link.ToolFailed(step.number, error.encode(errors="replace").decode()))

    def _ruling(self, request: link.Request) -> Ruling:
        packed: link.PackedRuling | None = self._parent.ask(request, link.PackedRuling)
        if packed is None:
            return GO
        ending = Event.from_json(loads(packed.ending)) if packed.ending else None
        assert isinstance(ending, Finished | None)
        return Ruling(packed.wait, ending, packed.hold, packed.note, packed.retry)

    def heartbeat(self, idle_seconds: float) -> None:
        with within(None):
            quiet_until = time.monotonic() + idle_seconds
        if quiet_until > self._quiet_until + 0.1:  # a stream would otherwise ask at every chunk
            self._quiet_until = quiet_until
            self._parent.ask(link.Heartbeat(float(idle_seconds)))

    def ended(self, step: Step) -> None:
        self._quiet_until = 0.0

    def finishing(self, value: Any, error: BaseException | None) -> None:
        """Leave the ending to the parent, which has the program's output."""

    def close(self) -> None:
        """Do nothing: the parent closes the guardian."""
