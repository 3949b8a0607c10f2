"""Restoring the order in which concurrent things happened.

Each recorded start, end and mark is a slot, and a re-run passes the slots in order. The agent may have changed, so no
wait is for ever: a slot that can no longer come is skipped at once, and one that is merely overdue is skipped after
a time that allows for what the agent took to reach it when recorded.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from blackbox.engine.session import Session
from blackbox.engine.waiting import Caller, Signal, Waits
from blackbox.trace.run import Trace

# Seconds allowed for an overdue slot, less after each one that never came.
_PATIENCE = (2.0, 0.5, 0.5, 0.0)
_PATIENCE_OFF_RECORDING = 0.05
# How long a lane that has just been answered has to itself, so that it acts on its answer before the next lane does.
_HEAD_START = 0.02


@dataclass(eq=False)
class Slot:
    index: int
    what: str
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

    def __init__(self, recording: Trace, session: Session) -> None:
        self._session = session
        self.slots: list[Slot] = []
        self.starts: dict[int, Slot] = {}
        self.ends: dict[int, Slot] = {}
        self.marks: dict[tuple[str, str], Slot] = {}
        self.returns: dict[str, Slot] = {}
        self.marks_inside: dict[int | None, list[Slot]] = {}
        self._read(recording)
        self.off_recording = False
        self.lanes: set[str] = set()
        self._ended_lanes: set[str] = set()
        self._cursor = 0
        self._stalls = 0
        self._moved = time.monotonic()
        self._head_start: tuple[str | None, float] = (None, 0.0)
        self._last_at = 0.0
        self._idle: list[Signal] = []

    def _read(self, recording: Trace) -> None:
        previous: dict[str, float] = {}
        for event in recording.standing():
            what = event["type"]
            if what == "retry":
                if earlier := self.ends.pop(event["number"], None):
                    earlier.passed = True
            elif what in ("start", "end", "mark"):
                number = event.get("parent") if what == "mark" else event["number"]
                lane = event["lane"] if what == "mark" else recording.steps[event["number"] - 1].lane
                slot = Slot(len(self.slots), what, lane, event["at"], event["at"] - previous.get(lane, 0.0), number)
                previous[lane] = slot.at
                self.slots.append(slot)
                if what == "mark":
                    self.marks[lane, event["label"]] = slot
                    if event["label"].startswith("returned"):
                        self.returns[event["label"]] = slot
                    self.marks_inside.setdefault(number, []).append(slot)
                else:
                    (self.starts if what == "start" else self.ends)[event["number"]] = slot

    def wait(self, slot: Slot, caller: Caller, *, quietly: bool = False) -> Waits[None]:
        """Until all before `slot` has passed. It then stays at the head until it is passed itself.

        If the re-run ends meanwhile, this raises `Halt`, or just returns if it waits `quietly`.
        """
        while True:
            with self._session.lock:
                if self._session.halted or self._session.closed:
                    if quietly:
                        return
                    self._session.unwind(caller.scope)
                if self._head_start[0] == caller.scope.lane:
                    self._head_start = (None, 0.0)
                    self._wake_head(but=slot)
                delay = self._delay(slot, caller)
                if delay <= 0:
                    return
                signal = Signal(delay)
                slot.signals.append(signal)
            yield signal

    def idle(self, seconds: float) -> Signal:
        """A wait that ends early only when the re-run does."""
        self._idle = [signal for signal in self._idle if not signal.is_set]
        self._idle.append(Signal(seconds))
        return self._idle[-1]

    def _delay(self, slot: Slot, caller: Caller) -> float:
        while not slot.passed and (head := self._head()) is not slot and head is not None:
            if not self._cannot_come(head, slot, caller):
                if caller.blocks_loop and not (head.claimant and head.claimant.thread != caller.thread):
                    return 0.0
                delay = self._moved + self._patience(head) - time.monotonic()
                if delay > 0:
                    return delay
                if not self.off_recording:
                    self._stalls += 1
                    self._session.note("The agent's threads or tasks did not keep to their recorded order.")
            head.passed = True
            self._wake_head(but=slot)
        if slot.what == "start" or caller.blocks_loop:
            return 0.0
        return self._head_start[1] - time.monotonic()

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
        if head.claimant:
            return head.claimant.actor == caller.actor
        if head.lane in self._ended_lanes or not (self.lanes or caller.on_loop or caller.scope.lane):
            return True
        if head.what == "mark" and head.lane == caller.scope.path:
            return True
        if head.lane != slot.lane or slot.lane != caller.scope.path:
            return False
        # The caller's own lane has gone past it, unless the two overlapped, as tasks that share a lane do.
        end = self.ends.get(head.step or 0) if head.what != "mark" else head
        start = self.starts.get(slot.step or 0) if slot.what != "mark" else slot
        return end is None or start is None or end.index < start.index

    def _patience(self, head: Slot) -> float:
        if self.off_recording and not head.claimant:
            return _PATIENCE_OFF_RECORDING
        allowance = _PATIENCE[min(self._stalls, len(_PATIENCE) - 1)]
        return allowance and allowance + 1.5 * head.gap

    def claim(self, number: int, caller: Caller | None) -> None:
        for slot in (self.starts[number], self.ends.get(number)):
            if slot:
                slot.claimant = caller

    def leave(self, slot: Slot | None, lane: str | None = None) -> None:
        """Pass the slot. With `lane`, that lane has just been answered, and gets its head start."""
        if slot is None or slot.passed:
            return
        slot.passed = True
        self._moved, self._last_at = time.monotonic(), slot.at
        if lane is not None and (self.lanes or lane):
            self._head_start = (lane, self._moved + _HEAD_START)
        self._wake_head()

    def lane_ended(self, lane: str) -> None:
        self.lanes.discard(lane)
        self._ended_lanes.add(lane)
        if self._head_start[0] == lane:
            # Now whoever waits for that lane needs a moment, if it had one when recorded.
            head = self._head()
            self._head_start = (None, time.monotonic() + min(_HEAD_START, head.at - self._last_at if head else 0.0))
        self._wake_head()

    def _wake_head(self, but: Slot | None = None) -> None:
        head = self._head()
        if head is None or head is but:
            return
        if not head.signals and not head.claimant and (head.lane in self._ended_lanes or self.off_recording):
            # Nobody may ever come for it, so the first who waits behind it has to look.
            head = next((slot for slot in self.slots[self._cursor : self._cursor + 2000] if slot.signals), head)
        _wake(head.signals)

    def wake_all(self) -> None:
        for slot in self.slots[self._cursor :]:
            _wake(slot.signals)
        _wake(self._idle)


def _wake(signals: list[Signal]) -> None:
    while signals:
        signals.pop().set()
