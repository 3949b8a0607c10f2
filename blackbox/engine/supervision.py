"""What a live session asks of whoever supervises it. The guardian answers, in this process or in the parent."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

from blackbox.engine.call import Turn
from blackbox.engine.edits import overridden, with_note
from blackbox.engine.waiting import Signal, Waits
from blackbox.trace.content import Blob
from blackbox.trace.step import Step


@dataclass(frozen=True)
class Ruling:
    # Ask again after this many seconds.
    wait: float = 0.0
    # End the run, with these fields for its `finish` event. With `hold`, the call is kept as a held step.
    ending: dict[str, Any] | None = None
    hold: bool = False
    # Add this to the model's conversation.
    note: str | None = None
    # Make the failed call again after this many seconds.
    retry: float | None = None


GO = Ruling()


class Supervisor(Protocol):
    """All but `finishing` are called with the session's lock held, and return at once."""

    def before(self, step: Step, patient: bool) -> Ruling:
        """About a step that has not started. A caller that is not `patient` keeps other calls from ending."""

    def failed(self, step: Step, error: str) -> Ruling:
        """About a tool that has raised, before the agent hears of it."""

    def ended(self, step: Step) -> None: ...

    def stirs(self, seconds: float) -> None:
        """The agent is alive, and expects to be quiet for this long."""

    def finishing(self, value: Any, error: BaseException | None) -> dict[str, Any] | None:
        """How the run ends, if not as the agent has it."""

    def close(self) -> None: ...


def begin(supervisor: Supervisor, turn: Turn) -> Waits[None]:
    """Start the turn's step once it may. The ruling and the start are one act, so no other call slips between."""
    session, call, caller = turn.session, turn.call, turn.caller
    began = session.seconds
    parent = turn.parent.step.number if turn.parent else None
    step = Step(0, call.kind, call.name, call.request, parent=parent, effect=call.effect, timeout=call.timeout)
    while True:
        with session.lock:
            if session.halted:
                session.unwind(caller.scope)
            # A stream that nobody is reading may be waiting for this very call.
            unread = session.open_streams and (
                not session.concurrent or session.seconds > max(began, session.streamed_at) + 1
            )
            ruling = supervisor.before(step, not (caller.blocks_loop or unread))
            if ruling.hold:
                session.start(turn, source="held")
                session.end(turn, None, status="held")
            if ruling.ending:
                session.halt(ruling.ending, caller.scope)
            if ruling.note:
                override = with_note(step.api, call.request.params(), ruling.note)
                turn.note, turn.override = ruling.note, Blob.of(override)
                return session.start(turn, overridden("model", call.request, override), executed=True, altered="note")
            if not ruling.wait:
                return session.start(turn, executed=True)
        yield Signal(ruling.wait)


def after_failure(supervisor: Supervisor, turn: Turn, error: str) -> Waits[Ruling]:
    """If the ruling is to retry, the pause is over and the next attempt is on record."""
    session = turn.session
    while True:
        with session.lock:
            ruling = GO if session.halted else supervisor.failed(turn.step, error)
        if not ruling.wait:
            break
        yield Signal(ruling.wait)
    if ruling.retry is not None:
        yield Signal(ruling.retry)
        if session.halted:
            return GO
        session.retry(turn)
    return ruling
