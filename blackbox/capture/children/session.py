"""The session inside a child process. It keeps a copy of its own steps, and leaves every decision to the run's."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import socket
import threading
import weakref
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from blackbox.capture.children.messages import Place, Status, Ticket, Welcome, flattened
from blackbox.engine.call import Call
from blackbox.engine.log import EventLog
from blackbox.engine.project import Project
from blackbox.engine.scope import Caller, Halt, Refused, Scope, Turn, active, reaching_out, within
from blackbox.engine.session import Session
from blackbox.engine.steps import StepWriter
from blackbox.engine.waiting import Signal, Waits, block
from blackbox.store import Store
from blackbox.store.redaction import Redactor
from blackbox.trace.content import Blob
from blackbox.trace.events import RunStarted
from blackbox.trace.reasons import NoteKind, UnseenKind
from blackbox.trace.run import Trace

_PAUSE = 0.002
# Each read of the clock or of chance is a round trip, which a simulation's millions must not pay.
_MAX_READS = 2000


class _Line:
    def __init__(self, address: str) -> None:
        self._lock = threading.RLock()
        self._process = os.getpid()
        with reaching_out(), socket.socket(socket.AF_UNIX) as connected:
            connected.settimeout(None)
            socket.SocketType.connect(connected, address)
            self._connection = Connection(connected.detach())

    def ask(self, name: str, arguments: tuple[Any, ...], secrets: dict[str, str]) -> tuple[Status, Any]:
        if self._process != os.getpid():
            raise EOFError
        with self._lock, within(None):
            self._connection.send((name, arguments, secrets))
            reply: tuple[Status, Any] = self._connection.recv()
            return reply


class _Steps(StepWriter):
    def __init__(self, session: ChildSession) -> None:
        super().__init__(session.log, session.observers, None, session.project.store.folder)
        self._session = session

    def retry(self, turn: Turn) -> None:
        super().retry(turn)
        self._session.report("retry", turn)


class ChildSession(Session):
    def __init__(self, ticket: Ticket) -> None:
        """Join the run that gave the ticket. Raise `OSError` or `EOFError` if that is over."""
        self._line = _Line(ticket.address)
        status, welcome = self._line.ask("welcome", (), {})
        if status is not Status.DONE:
            raise EOFError
        self.welcome: Welcome = welcome
        with reaching_out():
            project = Project.for_recording()
            project.store = Store(welcome.store)
            log = EventLog(Trace.of([RunStarted()]), Redactor(project.dotenv))
            log.redactor.adopt(welcome.secrets)
            super().__init__(project, log, welcome.rules, instrumented=welcome.instrumented)
        self.steps = _Steps(self)
        self._ticket = ticket
        # The hub's number for each turn that it knows.
        self._numbers: weakref.WeakKeyDictionary[Turn, int] = weakref.WeakKeyDictionary()
        # The lanes that have made a call. The others are none of the run's business.
        self._used_lanes: set[str] = set()
        self._shared_secrets = log.redactor.version
        self._reads = 0

    def scope_for(self, ticket: Ticket) -> Scope:
        self._ticket = ticket
        scope = Scope(self, ticket.lane, ticket.lane)
        scope.agent = ticket.agent
        return scope

    @contextlib.contextmanager
    def working_on(self, ticket: Ticket) -> Iterator[None]:
        """Run the block as the lane that the ticket names."""
        outer, scope = self._ticket, self.scope_for(ticket)
        try:
            with within(scope):
                yield
        finally:
            with contextlib.suppress(Halt, Refused):
                for abandon in list(self.open_streams):
                    abandon()
                block(self.mark(Caller(scope, sync=True), "done"))
                self.lane_ended(scope.lane)
            self._ticket = outer

    def ticket_here(self, scope: Scope, lane: str) -> Ticket:
        """Return the ticket for work that this child hands to one of its own."""
        return self._ticket._replace(lane=lane, turn=self._number_around(scope), agent=scope.agent)

    # Asking

    def _exchange(self, name: str, *arguments: Any) -> tuple[Status, Any]:
        known = self.redactor.known
        secrets, self._shared_secrets = {} if len(known) == self._shared_secrets else known, len(known)
        try:
            status, result = self._line.ask(name, arguments, secrets)
        except (EOFError, OSError):
            status, result = (Status.HALTED if self.rerun else Status.RELEASED), "The run is over."
        if status is Status.HALTED:
            raise Halt(result)
        if status is Status.REFUSED:
            raise Refused(result)
        if status is Status.RELEASED:
            self.release()
            return status, None
        return status, result

    def _ask(self, name: str, *arguments: Any) -> Any:
        return self._exchange(name, *arguments)[1]

    def _wait_for(self, name: str, *arguments: Any) -> Waits[Any]:
        status, result = self._exchange(name, *arguments)
        while status is Status.WAITING:
            try:
                yield Signal(_PAUSE)
            except BaseException:
                self._ask("give_up", result)
                raise
            status, result = self._exchange("go_on", result)
        return result

    def report(self, name: str, turn: Turn, *arguments: Any) -> None:
        if turn in self._numbers:
            self._ask(name, self._numbers[turn], *arguments)

    def _number_around(self, scope: Scope) -> int:
        turn = scope.turn
        while turn and turn not in self._numbers:
            turn = turn.parent
        return self._numbers[turn] if turn else self._ticket.turn

    def _place(self, scope: Scope, actor: tuple[int, int] = (0, 0)) -> Place:
        who = (hash((os.getpid(), actor[0])), actor[1])
        return Place(scope.path, scope.lane, self._number_around(scope), scope.agent, who)

    def _place_of(self, caller: Caller) -> Place:
        self._used_lanes.add(caller.scope.lane)
        return self._place(caller.scope, caller.actor)

    # A call

    def start_call(self, caller: Caller, call: Call) -> Waits[Turn]:
        turn = Turn(caller, call)
        turn.online = self.online
        is_step = call.kind == "model" or not self._ticket.models_only
        if is_step and (started := (yield from self._wait_for("start", self._place_of(caller), _to_send(call)))):
            self._numbers[turn], answer, is_confined = started
            vars(turn).update(answer)
            if is_confined:
                turn.confined = turn
        self.steps.start(turn)
        return turn

    def due(self, turn: Turn) -> Waits[None]:
        if turn in self._numbers:
            vars(turn).update((yield from self._wait_for("due", self._numbers[turn])) or {})

    def end(self, turn: Turn, outcome: Blob | None, **fields: Any) -> None:
        if not turn.ended:
            super().end(turn, outcome, **fields)
            self.report("end", turn, outcome, fields)

    def deliver(self, turn: Turn) -> None:
        if not turn.ended:
            super().deliver(turn)
            self.report("deliver", turn)

    def overrun(self, turn: Turn) -> Waits[None]:
        yield from self._wait_for("overrun", self._numbers[turn])

    def cannot_serve(self, turn: Turn, why: str) -> NoReturn:
        self.report("cannot_serve", turn, why)
        raise Halt(why)

    def hold_at_obstacle(self, turn: Turn) -> None:
        self._ask("hold_at_obstacle", self._place_of(turn.caller), self._numbers.get(turn), _to_send(turn.call))

    def has_recorded(self, caller: Caller, call: Call) -> bool:
        return bool(self._ask("has_recorded", self._place_of(caller), _to_send(call)))

    def is_left_over(self, label: str, fingerprint: str) -> bool:
        return bool(self._ask("is_left_over", label, fingerprint))

    @property
    def must_follow_recording(self) -> bool:
        return bool(self._ask("must_follow_recording"))

    # Between calls

    def mark(self, caller: Caller, what: str, *, wait: bool = True) -> Waits[None]:
        if caller.scope.lane in self._used_lanes:
            yield from self._wait_for("mark", self._place_of(caller), what, wait)

    def lane_ended(self, lane: str) -> None:
        if lane in self._used_lanes:
            self._used_lanes.discard(lane)
            self._ask("lane_ended", lane)

    def read(self, scope: Scope, source: str, site: str, real: Any) -> Any:
        self._reads += 1
        if self._ticket.models_only or self._reads > _MAX_READS:
            return real
        status, recorded = self._exchange("read", self._place(scope), source, site, real)
        return recorded if status is Status.DONE else real

    def reach(self, scope: Scope, what: str, names: set[str]) -> None:
        self._ask("reach", self._place(scope), what, names)

    def unseen(self, kind: UnseenKind, what: str) -> None:
        scope = active()
        self._ask("unseen", self._number_around(scope) if scope else self._ticket.turn, kind, what)

    def stand_in(self, name: str) -> str | None:
        value: str | None = self._ask("stand_in", name)
        return value

    def note(self, text: str, kind: NoteKind | None = None) -> None:
        self._ask("note", text)


def _to_send(call: Call) -> Call:
    return dataclasses.replace(call, request=flattened(call.request))
