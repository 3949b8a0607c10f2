"""Restoring the order in which concurrent things happened.

Each recorded start, end and mark is a slot, and a re-run passes the slots in order. The first slot that has not been
passed is the head, and whoever wants a later one waits.

Say two threads each call a tool, and the recording has: start A, start B, end B, end A. In a replay both outcomes are
at hand at once, and A would come back first. But A's end stands behind B's, so A waits, and the agent sees B first, as
it did. B's lane then has a short head start, so that it acts on its answer before A's lane does.

The agent may have changed, so no wait is for ever. A slot that can no longer come is skipped at once: its lane has
ended, or the waiter itself would have to pass it. One that is merely overdue is skipped after a time that allows for
what the agent took to reach it when recorded. The invariant is that waiting changes only when a call gets its answer,
never which answer it gets.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from blackbox.engine.log import EventLog
from blackbox.engine.scope import Caller
from blackbox.engine.stop import StopSignal
from blackbox.engine.waiting import Signal, Waits
from blackbox.trace.events import Mark, StepEnded, StepRetried, StepStarted
from blackbox.trace.run import Trace

# Seconds allowed for an overdue slot, less after each one that never came.
_PATIENCE = (2.0, 0.5, 0.5, 0.0)
_PATIENCE_OFF_RECORDING = 0.05
# How long a lane that has just been answered has to itself.
_HEAD_START = 0.02
# How far behind the head to look for someone who waits.
_LOOKAHEAD = 2000

SlotKind = Literal["start", "end", "mark"]


@dataclass(eq=False)
class Slot:
    index: int
    what: SlotKind
    lane: str
    at: float
    # How long its lane took to get here from its previous slot.
    gap: float
    # The step that it starts or ends; for a mark, the step that it is inside.
    step: int | None
    passed: bool = False
    claimant: Caller | None = None
    # Set for the children of a served step, which no code will come for.
    copy: Callable[[], None] | None = None
    signals: list[Signal] = field(default_factory=list)


class Order:
    """Every method but `wait` expects the session's lock to be held."""

    def __init__(self, recording: Trace, log: EventLog, stop: StopSignal) -> None:
        self.slots: list[Slot] = []
        self.starts: dict[int, Slot] = {}
        self.ends: dict[int, Slot] = {}
        # Marks by lane and label, those of a response's return by label alone, and all by the step that they are in.
        self.marks: dict[tuple[str, str], Slot] = {}
        self.returns: dict[str, Slot] = {}
        self.marks_inside: dict[int | None, list[Slot]] = {}
        # Something has gone live, so slots are hardly waited for any more.
        self.off_recording = False
        # The lanes that are running now.
        self.lanes: set[str] = set()
        self._log = log
        self._stop = stop
        self._ended_lanes: set[str] = set()
        self._cursor = 0
        self._stalls = 0
        # When the head last moved. It starts with the first wait, however long the program has taken to load.
        self._moved_at = 0.0
        self._head_start_lane: str | None = None
        self._head_start_until = 0.0
        self._last_passed_at = 0.0
        self._idle: list[Signal] = []
        self._read(recording)

    def _read(self, recording: Trace) -> None:
        previous: dict[str, float] = {}

        def add(what: SlotKind, lane: str, at: float, step: int | None) -> Slot:
            self.slots.append(Slot(len(self.slots), what, lane, at, at - previous.get(lane, 0.0), step))
            previous[lane] = at
            return self.slots[-1]

        for event in recording.standing():
            at = event.at or 0.0
            if isinstance(event, StepStarted):
                self.starts[event.number] = add("start", recording.steps[event.number - 1].lane, at, event.number)
            elif isinstance(event, StepEnded):
                self.ends[event.number] = add("end", recording.steps[event.number - 1].lane, at, event.number)
            elif isinstance(event, StepRetried):
                if earlier := self.ends.pop(event.number, None):
                    earlier.passed = True
            elif isinstance(event, Mark):
                slot = self.marks[event.lane, event.label] = add("mark", event.lane, at, event.parent)
                self.marks_inside.setdefault(event.parent, []).append(slot)
                if event.label.startswith("returned"):
                    self.returns[event.label] = slot

    def slots_of(self, number: int) -> list[Slot]:
        """Return a step's start, and its end if it has one."""
        return [slot for slot in (self.starts[number], self.ends.get(number)) if slot]

    def wait(self, slot: Slot, caller: Caller, *, quietly: bool = False) -> Waits[None]:
        """Wait until all before `slot` has passed. It then stays at the head until it is passed itself.

        If the re-run ends meanwhile, this raises `Halt`, or just returns if it waits `quietly`.
        """
        self._moved_at = self._moved_at or time.monotonic()
        while True:
            with self._log.lock:
                if self._stop.is_over and quietly:
                    return
                self._stop.unwind_if_over(caller.scope)
                if self._head_start_lane == caller.scope.lane:  # it has acted on its answer
                    self._head_start_lane, self._head_start_until = None, 0.0
                    self._wake_head(but=slot)
                delay = self._delay(slot, caller)
                if delay <= 0:
                    return
                signal = Signal(delay)
                slot.signals.append(signal)
            yield signal

    def idle(self, seconds: float) -> Signal:
        """Return a wait that ends early only when the re-run does."""
        self._idle = [signal for signal in self._idle if not signal.is_set]
        self._idle.append(Signal(seconds))
        return self._idle[-1]

    def _delay(self, slot: Slot, caller: Caller) -> float:
        """Return how long the caller still has to wait, after skipping the slots that are not coming."""
        while not slot.passed and (head := self._head()) is not slot and head is not None:
            if not self._cannot_come(head, slot, caller):
                on_another_thread = head.claimant and head.claimant.thread != caller.thread
                if caller.blocks_loop and not on_another_thread:
                    return 0.0  # waiting would block the very task that it waits for
                delay = self._moved_at + self._patience(head) - time.monotonic()
                if delay > 0:
                    return delay
                if not self.off_recording:
                    self._stalls += 1
                    self._log.note("The agent's threads or tasks did not keep to their recorded order.")
            head.passed = True
            self._wake_head(but=slot)
        if slot.what == "start" or caller.blocks_loop:
            return 0.0
        return self._head_start_until - time.monotonic()

    def _head(self) -> Slot | None:
        while self._cursor < len(self.slots):
            slot = self.slots[self._cursor]
            if slot.copy:
                slot.copy()
            if not slot.passed:
                return slot
            self._cursor += 1
        return None

    def _cannot_come(self, head: Slot, slot: Slot, caller: Caller) -> bool:
        """Say whether nobody can pass `head` while the caller waits for `slot`."""
        if head.claimant:
            return head.claimant.actor == caller.actor
        caller_is_alone = not (self.lanes or caller.on_loop or caller.scope.lane)
        if head.lane in self._ended_lanes or caller_is_alone:
            return True
        if head.what == "mark" and head.lane == caller.scope.path:
            return True
        if head.lane != slot.lane or slot.lane != caller.scope.path:
            return False
        # The caller's own lane has gone past it, unless the two overlapped, as tasks that share a lane do.
        end = head if head.what == "mark" else self.ends.get(head.step or 0)
        start = slot if slot.what == "mark" else self.starts.get(slot.step or 0)
        return end is None or start is None or end.index < start.index

    def _patience(self, head: Slot) -> float:
        if self.off_recording and not head.claimant:
            return _PATIENCE_OFF_RECORDING
        allowance = _PATIENCE[min(self._stalls, len(_PATIENCE) - 1)]
        return allowance + 1.5 * head.gap if allowance else 0.0

    def claim(self, number: int, caller: Caller | None) -> None:
        """Say who is coming for a step's slots."""
        for slot in self.slots_of(number):
            slot.claimant = caller

    def leave(self, slot: Slot | None, lane: str | None = None) -> None:
        """Pass the slot. With `lane`, that lane has just been answered, and gets its head start."""
        if slot is None or slot.passed:
            return
        slot.passed = True
        self._moved_at, self._last_passed_at = time.monotonic(), slot.at
        if lane is not None and (self.lanes or lane):
            self._head_start_lane, self._head_start_until = lane, self._moved_at + _HEAD_START
        self._wake_head()

    def leave_recording(self) -> None:
        self.off_recording = True

    def lane_started(self, lane: str) -> None:
        self.lanes.add(lane)

    def lane_ended(self, lane: str) -> None:
        self.lanes.discard(lane)
        self._ended_lanes.add(lane)
        if self._head_start_lane == lane:
            # Now whoever waits for that lane needs a moment, if it had one when recorded.
            head = self._head()
            pause = min(_HEAD_START, head.at - self._last_passed_at) if head else 0.0
            self._head_start_lane, self._head_start_until = None, time.monotonic() + pause
        self._wake_head()

    def _wake_head(self, but: Slot | None = None) -> None:
        head = self._head()
        if head is None or head is but:
            return
        if not head.signals and not head.claimant and (head.lane in self._ended_lanes or self.off_recording):
            # Nobody may ever come for it, so the first who waits behind it has to look.
            behind = self.slots[self._cursor : self._cursor + _LOOKAHEAD]
            head = next((slot for slot in behind if slot.signals), head)
        _wake(head.signals)

    def wake_all(self) -> None:
        for slot in self.slots[self._cursor :]:
            _wake(slot.signals)
        _wake(self._idle)


def _wake(signals: list[Signal]) -> None:
    while signals:
        signals.pop().set()
