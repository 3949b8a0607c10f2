"""What a live session asks of whoever supervises it. The guardian answers, in this process or in the parent."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from blackbox.engine.edits import overridden
from blackbox.engine.log import EventLog
from blackbox.engine.scope import Turn
from blackbox.engine.steps import StepWriter
from blackbox.engine.stop import StopSignal
from blackbox.engine.waiting import Signal, Waits
from blackbox.trace.content import Blob
from blackbox.trace.events import Finished
from blackbox.trace.providers import format_of
from blackbox.trace.step import Step


@dataclass(frozen=True)
class Ruling:
    """A supervisor's answer about a call. With nothing set, the call goes ahead."""

    # Ask again after this many seconds.
    wait: float = 0.0
    # End the run so. With `hold`, the call is kept as a held step.
    ending: Finished | None = None
    hold: bool = False
    # Add this to the model's conversation.
    note: str | None = None
    # Make the failed call again after this many seconds.
    retry: float | None = None


GO = Ruling()
# A stream that has not been read for this long is taken to have no reader.
_UNREAD_SECONDS = 1.0


class Supervisor(Protocol):
    """Whoever rules on a session's calls.

    All methods but `finishing` are called with the session's lock held, and return at once.
    """

    def before_step(self, step: Step, can_wait: bool) -> Ruling:
        """Decide whether the step may start. A caller that cannot wait keeps other calls from ending."""

    def failed(self, step: Step, error: str) -> Ruling:
        """Decide what follows when a tool has raised, before the agent hears of it."""

    def ended(self, step: Step) -> None:
        """Take note of a step that has ended."""

    def heartbeat(self, idle_seconds: float) -> None:
        """Postpone the stall timeout: the agent is alive, and expects to be quiet for this long."""

    def finishing(self, value: Any, error: BaseException | None) -> Finished | None:
        """Return how the run ends, if not as the agent has it."""

    def close(self) -> None:
        """Stop supervising: the run is over."""


class SupervisorGate:
    """Puts a session's calls to its supervisor, and carries out the rulings."""

    def __init__(
        self,
        supervisor: Supervisor,
        log: EventLog,
        steps: StepWriter,
        stop: StopSignal,
        open_streams: set[Callable[[], None]],
    ) -> None:
        self.supervisor = supervisor
        self._log = log
        self._steps = steps
        self._stop = stop
        self._open_streams = open_streams
        self._stream_read_at = 0.0

    def stream_read(self, timeout: float) -> None:
        """Take note that the agent has read a piece of a stream, and may wait this long for the next."""
        self._stream_read_at = self._log.seconds
        self.supervisor.heartbeat(timeout)

    def start(self, turn: Turn) -> Waits[None]:
        """Start the turn's step once it may. The ruling and the start are one act, so no other call slips between."""
        call, scope = turn.call, turn.caller.scope
        asked_at = self._log.seconds
        parent = turn.parent.step.number if turn.parent else None
        step = Step(0, call.kind, call.name, call.request, parent=parent, effect=call.effect, timeout=call.timeout)
        step.address = call.address
        while True:
            with self._log.lock:
                if self._stop.halted:
                    self._stop.unwind(scope)
                can_wait = not (turn.caller.blocks_loop or self._has_unread_stream(asked_at))
                ruling = self.supervisor.before_step(step, can_wait)
                if ruling.hold:
                    self._steps.hold(turn)
                if ruling.ending:
                    self._stop.halt(ruling.ending, scope)
                if ruling.note:
                    _add_note(turn, step.api, ruling.note)
                if ruling.note or not ruling.wait:
                    self._steps.start(turn)
                    return
            yield Signal(ruling.wait)

    def _has_unread_stream(self, since: float) -> bool:
        """Say whether a stream is open that nobody reads. It may be waiting for this very call."""
        if not self._open_streams:
            return False
        return not self._steps.concurrent or self._log.seconds > max(since, self._stream_read_at) + _UNREAD_SECONDS

    def after_failure(self, turn: Turn, error: str) -> Waits[Ruling]:
        """Ask about a tool that raised. If the ruling is to retry, the pause is over and the attempt is on record."""
        while True:
            with self._log.lock:
                ruling = GO if self._stop.halted else self.supervisor.failed(turn.step, error)
            if not ruling.wait:
                break
            yield Signal(ruling.wait)
        if ruling.retry is not None:
            yield Signal(ruling.retry)
            if self._stop.halted:
                return GO
            self._steps.retry(turn)
        return ruling


def _add_note(turn: Turn, api: str, note: str) -> None:
    """Change the turn's model request so that its conversation ends with the note."""
    override = format_of(api).with_note(turn.call.request.params(), note)
    turn.note = note
    turn.altered = "note"
    turn.override = Blob.of(override)
    turn.changed_request = overridden("model", turn.call.request, override)
