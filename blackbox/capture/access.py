"""What an executed tool gets beyond the confinement, for as long as it runs.

| the tool                    | native code and programs       | its changes to files |
|-----------------------------|--------------------------------|----------------------|
| is only guessed to read     | are refused, and it is held    | stay private         |
| is declared to read         | reach the network              | stay private         |
| is allowed by name          | reach the network              | are made for real    |
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from blackbox.engine import wording
from blackbox.engine.scope import Halt, Refused, Scope, Turn, active
from blackbox.engine.session import session_of
from blackbox.sandbox import confinement
from blackbox.sandbox.confinement import Confinement
from blackbox.trace.events import Finished

_allowed_writes: list[Access] = []
# By lane, the one that started it; and the lanes that are running the user's code.
_started_by: dict[str, str] = {}
_running: dict[str, Scope] = {}


def note_lane(starter: Scope, lane: Scope, runs_users_code: bool) -> None:
    if confinement.covers_process():
        _started_by[lane.lane] = starter.lane
        if runs_users_code:
            _running[lane.lane] = lane


def forget_lane(lane: Scope) -> None:
    _running.pop(lane.lane, None)


class Access:
    def __init__(self, turn: Turn, here: Confinement) -> None:
        self._turn = turn
        self._here = here
        self._opens_gate = turn.online and here.has_gate
        # The files that it has opened for writing, and those that other code has meanwhile.
        self._own: set[str] = set()
        self._others: set[str] = set()
        if turn.confined:
            report_refused(turn.caller.scope)
        if self._opens_gate:
            here.ask("set_open", True)
        if turn.is_allowed:
            self._began_alone, self._uncommitted = self._is_alone(), here.uncommitted()
            here.ask("begin_write", turn.inner.path, here.layers, here.view(os.getpid()))
            _allowed_writes.append(self)

    @classmethod
    def open_for(cls, turn: Turn) -> Access | None:
        here = confinement.current
        if here and here.whole_process and turn.action == "execute" and (turn.online or turn.confined):
            return cls(turn, here)
        return None

    def close(self) -> None:
        """Take the access away. If the tool was refused something or its write failed, the run stops here."""
        turn, here = self._turn, self._here
        if self._opens_gate:
            here.ask("set_open", False)
        if self in _allowed_writes:
            _allowed_writes.remove(self)
            if problems := self._publish():
                ending = Finished(status="stopped", error=wording.not_written(turn.call, problems), halted=True)
                session_of(turn.inner).stop.halt(ending, turn.caller.scope)
        if turn.confined:
            report_refused(turn.inner)

    def _is_alone(self) -> bool:
        """Say whether no other code of the agent is running, apart from that which has started this call."""
        scope = self._turn.caller.scope
        above = [scope.lane]
        while above[-1] in _started_by:
            above.append(_started_by[above[-1]])
        others = [lane for lane in list(_running.values()) if lane.session is scope.session and lane.lane not in above]
        return all(lane.is_inside(self._turn) for lane in others)

    def _publish(self) -> list[str]:
        """Have the parent make the tool's changes for real, and return a sentence for each that was not made."""
        before, after = self._uncommitted, self._here.uncommitted()
        others = self._others - self._own
        unclear = dict.fromkeys(before - after, "it committed rows that the agent had written before it")
        unclear |= dict.fromkeys(after - before - others, "it left its rows for the agent to commit")
        for path in sorted(before & after):
            name = self._turn.call.name
            session_of(self._turn.inner).note(f"{path} was in a transaction, so `{name}` added no real rows to it.")
        was_alone = self._began_alone and self._is_alone()
        problems: list[str] = self._here.ask("end_write", self._turn.inner.path, [*others, *unclear], was_alone)
        return problems + [f"{path}: {why}" for path, why in unclear.items()]

    def note_write(self, path: str, flags: int) -> None:
        scope = active()
        if scope and not scope.is_inside(self._turn):
            self._others.add(path)
        elif path not in self._own:
            self._own.add(path)
            self._here.ask("touch", self._turn.inner.path, path, flags)


def note_write(given: str, flags: int) -> None:
    """Tell the allowed tools that are running of a file that is about to change."""
    here = confinement.current
    if here and _allowed_writes:
        path = os.path.realpath(given)
        for access in list(_allowed_writes):
            access.note_write(here.python_layer.outside_name(path) if here.python_layer else path, flags)


def report_refused(scope: Scope) -> None:
    """Stop as for Python's own attempt, if native code or a program has been refused a way out."""
    here, session = confinement.current, session_of(scope)
    for what, names in here.ask("take_attempts") if here and here.has_gate else ():
        if session.halted:
            session.note(f"Native code or a program tried to {what}, and was refused.")
        else:
            session.reach(scope, what, set(names))


def report_refused_at_end(scope: Scope) -> None:
    with contextlib.suppress(Halt, Refused):
        report_refused(scope)


@contextlib.contextmanager
def open_gate() -> Iterator[None]:
    """Let native code connect within the block."""
    here = confinement.current
    if not (here and here.has_gate):
        yield
        return
    here.ask("set_open", True)
    try:
        yield
    finally:
        here.ask("set_open", False)
