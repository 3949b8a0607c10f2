"""The run's end of the lines to its child processes. It puts their calls to the real session."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
import pickle
import shutil
import socket
import tempfile
import threading
import weakref
from collections.abc import Generator
from multiprocessing.connection import Connection
from typing import Any

from blackbox.capture.children.messages import Place, Status, Ticket, Welcome, answer_of
from blackbox.engine.call import Call
from blackbox.engine.rules import Permissions, Rules
from blackbox.engine.scope import Caller, Halt, Refused, Scope, Turn, reaching_out
from blackbox.engine.session import Session, session_of
from blackbox.engine.waiting import Waits
from blackbox.sandbox import confinement
from blackbox.trace.content import Blob, digest
from blackbox.trace.reasons import UnseenKind

# How often the hub looks whether its run has ended.
_IDLE_SECONDS = 0.2


def ticket_for(scope: Scope, name: str) -> Ticket:
    """Return the ticket of a new lane that this code starts in another process."""
    session = session_of(scope)
    if session.before_call:
        session.before_call()
    with session.lock:
        if Hub not in session.memo:
            session.memo[Hub] = Hub(session)
        hub: Hub = session.memo[Hub]
        return Ticket(hub.address, lane_below(scope.path, scope.label(name)), hub.number_of(scope.turn), scope.agent)


def lane_below(path: str, label: str) -> str:
    return digest(f"{path}/{label}".encode(errors="replace")).hex()[:10]


class Hub:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.turns: dict[int, Turn] = {}
        self.scopes: dict[str, Scope] = {}
        with reaching_out():
            # Only this user can enter the folder. A socket's path has to be short.
            short = confinement.current.folder if confinement.current else "/tmp"
            folder = tempfile.mkdtemp(prefix="blackbox-", dir=short if os.path.isdir(short) else None)
            self._remove_folder = weakref.finalize(self, _remove, folder, os.getpid())
            self.address = os.path.join(folder, "run")
            self._listener = socket.socket(socket.AF_UNIX)
            self._listener.bind(self.address)
            self._listener.listen(128)
            self._listener.settimeout(_IDLE_SECONDS)
            threading.Thread(target=self._accept, name="blackbox hub", daemon=True).start()

    def number_of(self, turn: Turn | None) -> int:
        if turn is None:
            return 0
        self.turns[id(turn)] = turn
        return id(turn)

    def _accept(self) -> None:
        with self._listener:
            while not self.session.closed:
                with contextlib.suppress(TimeoutError):
                    accepted, _ = self._listener.accept()
                    accepted.setblocking(True)
                    threading.Thread(target=_Child(self).serve, args=(accepted.detach(),), daemon=True).start()
        self._remove_folder()


def _remove(folder: str, process: int) -> None:
    if process == os.getpid():
        shutil.rmtree(folder, ignore_errors=True)


class _Child:
    """Answers one child process. Each request names one of the public methods below `serve`."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._session = hub.session
        self._lanes: set[str] = set()
        self._waits: dict[int, Waits[Any]] = {}
        self._numbers = itertools.count()

    def serve(self, descriptor: int) -> None:
        with contextlib.suppress(EOFError, OSError), Connection(descriptor) as line:
            while True:
                name, arguments, secrets = line.recv()
                line.send_bytes(self._reply(name, arguments, secrets))
        for lane in list(self._lanes):
            self.lane_ended(lane)

    def _reply(self, name: str, arguments: tuple[Any, ...], secrets: dict[str, str]) -> bytes:
        self._session.redactor.adopt(secrets)
        if self._session.released and name != "end":
            return pickle.dumps((Status.RELEASED, None))
        try:
            result = getattr(self, name)(*arguments)
            if isinstance(result, Generator):
                return pickle.dumps(self._advance(result))
            return pickle.dumps((Status.DONE, result))
        except Halt as halt:
            return pickle.dumps((Status.HALTED, str(halt)))
        except Refused as refusal:
            return pickle.dumps((Status.REFUSED, str(refusal)))
        except (pickle.PicklingError, AttributeError) as error:  # a stub that is a local function
            return pickle.dumps((Status.REFUSED, f"Blackbox cannot hand this answer to another process: {error}"))

    def _advance(self, waits: Waits[Any]) -> tuple[Status, Any]:
        """Go on until the work has to wait. The child does the waiting, since its other threads and tasks must not."""
        try:
            next(waits)
        except StopIteration as done:
            return Status.DONE, done.value
        number = next(self._numbers)
        self._waits[number] = waits
        return Status.WAITING, number

    def _scope(self, place: Place) -> Scope:
        scopes = self._hub.scopes
        if place.path not in scopes:
            scopes[place.path] = Scope(self._session, place.path, place.lane, self._hub.turns.get(place.turn))
        scopes[place.path].agent = place.agent
        return scopes[place.path]

    def _caller(self, place: Place) -> Caller:
        if place.lane not in self._lanes:
            self._lanes.add(place.lane)
            self._session.lane_started(place.lane)
        caller = Caller(self._scope(place), sync=True)
        caller.actor, caller.thread = place.actor, place.actor[0]
        return caller

    def welcome(self) -> Welcome:
        session, given = self._session, self._session.rules.permissions
        rules = Rules(
            session.rules.mode, Permissions(given.allow, given.allow_hosts), fresh_seed=session.rules.fresh_seed
        )
        here = confinement.current and dataclasses.replace(confinement.current)
        return Welcome(str(session.project.store.folder), rules, session.instrumented, session.redactor.known, here)

    def go_on(self, number: int) -> Waits[Any]:
        return self._waits.pop(number)

    def give_up(self, number: int) -> None:
        self._waits.pop(number).close()

    def start(self, place: Place, call: Call) -> Waits[tuple[int, dict[str, Any], bool]]:
        turn = yield from self._session.start_call(self._caller(place), call)
        return self._hub.number_of(turn), answer_of(turn), turn.confined is turn

    def due(self, number: int) -> Waits[dict[str, Any]]:
        yield from self._session.due(self._hub.turns[number])
        return answer_of(self._hub.turns[number])

    def end(self, number: int, outcome: Blob | None, fields: dict[str, Any]) -> None:
        self._session.end(self._hub.turns[number], outcome, **fields)

    def deliver(self, number: int) -> None:
        self._session.deliver(self._hub.turns[number])

    def retry(self, number: int) -> None:
        self._session.steps.retry(self._hub.turns[number])

    def overrun(self, number: int) -> Waits[None]:
        return self._session.overrun(self._hub.turns[number])

    def cannot_serve(self, number: int, why: str) -> None:
        self._session.cannot_serve(self._hub.turns[number], why)

    def hold_at_obstacle(self, place: Place, number: int | None, call: Call) -> None:
        turn = self._hub.turns[number] if number else Turn(self._caller(place), call)
        turn.call = call
        self._session.hold_at_obstacle(turn)

    def has_recorded(self, place: Place, call: Call) -> bool:
        return self._session.has_recorded(self._caller(place), call)

    def is_left_over(self, label: str, fingerprint: str) -> bool:
        return self._session.is_left_over(label, fingerprint)

    def must_follow_recording(self) -> bool:
        return self._session.must_follow_recording

    def mark(self, place: Place, what: str, wait: bool) -> Waits[None]:
        return self._session.mark(self._caller(place), what, wait=wait)

    def lane_ended(self, lane: str) -> None:
        self._lanes.discard(lane)
        self._session.lane_ended(lane)

    def read(self, place: Place, source: str, site: str, real: Any) -> Any:
        return self._session.read(self._scope(place), source, site, real)

    def reach(self, place: Place, what: str, names: set[str]) -> None:
        scope = self._scope(place)
        if not scope.online:
            self._session.reach(scope, what, names)

    def unseen(self, turn: int, kind: UnseenKind, what: str) -> None:
        if not turn or kind is UnseenKind.HOOK:  # inside a step, the step covers it
            self._session.unseen(kind, what)

    def stand_in(self, name: str) -> str | None:
        return self._session.stand_in(name)

    def note(self, text: str) -> None:
        self._session.note(text)
