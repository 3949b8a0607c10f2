"""Carrying what is served over into the new run, so that it stands alone even if its parent is removed."""

from __future__ import annotations

import functools
from collections import deque
from typing import Any

from blackbox.engine.log import EventLog
from blackbox.engine.matching.matcher import Matcher
from blackbox.engine.replayer.order import Order, Slot
from blackbox.engine.replayer.tape import Tape
from blackbox.engine.steps import request_refs
from blackbox.trace.events import Event, Reads, StepEnded, StepStarted
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

_COPIED = ("kind", "name", "effect", "effect_basis", "open_arguments", "altered", "lane", "agent", "undone")
_COPIED_MARKS = ("rebuilt", "sought", "cacheable")


class Copier:
    """Copies a served tool's children, each when the recorded order reaches it, so that steps keep their numbers."""

    def __init__(self, log: EventLog, matcher: Matcher, order: Order, tape: Tape, served: Step) -> None:
        self._log = log
        self._tape = tape
        self._served = served
        self._children = {step.number: step for step in matcher.descendants(served)}
        # By a recorded step's number, that of its copy.
        self._numbers: dict[int, int] = {}
        slots = [slot for number in self._children for slot in order.slots_of(number)]
        self._slots = deque(sorted(slots, key=lambda slot: slot.index))
        for number in (served.number, *self._children):
            for mark in order.marks_inside.get(number, ()):
                mark.passed = True
        for step in self._children.values():
            matcher.use(step)

    def skip(self) -> None:
        for slot in self._slots:
            slot.passed = True

    def copy_into(self, parent: Step) -> None:
        """Have each child copied, under this step of the new run, when its slot comes up."""
        self._numbers[self._served.number] = parent.number
        for slot in self._slots:
            slot.copy = functools.partial(self._copy_through, slot)
        self._copy_reads(self._served.number)

    def finish(self) -> None:
        """Copy the children that are left, since their parent is about to end."""
        if self._slots:
            self._copy_through(self._slots[-1])

    def _copy_through(self, last: Slot) -> None:
        while last.copy:
            slot = self._slots.popleft()
            slot.copy, slot.passed = None, True
            step = self._children[slot.step or 0]
            event = _copy_of(self._log.trace, slot, step, self._numbers)
            if slot.what == "start":
                self._copy_reads(step.number)
            self._log.emit(event, durable=False)

    def _copy_reads(self, number: int) -> None:
        if reads := self._tape.inside.get(number):
            self._log.emit(Reads(reads=[[self._numbers[number], *entry[1:]] for entry in reads]), durable=False)


def _copy_of(into: Trace, slot: Slot, step: Step, numbers: dict[int, int]) -> Event:
    """Return the start or the end of a recorded step, as an event of the new run."""
    if slot.what == "end":
        refs = {"output": step.response} if step.response else {}
        return StepEnded(number=numbers[step.number], refs=refs, **served_fields(step))
    numbers[step.number] = len(into.steps) + 1
    context = {"context": step.context} if step.context else {}
    return StepStarted(
        number=numbers[step.number],
        parent=numbers.get(step.parent or 0),
        source="recorded",
        refs=request_refs(step.request, step.asked, step.override) | context,
        **{name: getattr(step, name) for name in (*_COPIED, *_COPIED_MARKS)},
    )


def pass_over_undone(recording: Trace, matcher: Matcher, order: Order, log: EventLog | None) -> None:
    """See to the steps that were rolled back, which no code comes for.

    With a `log`, each is copied there in passing, so that later steps keep their numbers.
    """
    numbers: dict[int, int] = {}

    def copy(slot: Slot, step: Step) -> None:
        slot.copy, slot.passed = None, True
        wanted = step.number in numbers if slot.what == "end" else not order.off_recording
        if log and wanted:
            log.emit(_copy_of(log.trace, slot, step, numbers), durable=False)

    for step in recording.steps:
        if step.undone:
            matcher.use(step)
            for slot in order.slots_of(step.number):
                slot.copy = functools.partial(copy, slot, step)


def status_fields(step: Step) -> dict[str, Any]:
    """Return the fields that make a step end as this one did."""
    status = None if step.status == "done" else step.status
    return {"status": status, "error": step.error, "partial": step.partial, "unreplayable": step.unreplayable}


def served_fields(step: Step) -> dict[str, Any]:
    """Return how a served step ends: as it did, at no cost, remembering what it took when it really ran."""
    tokens = {name: getattr(step, name) or None for name in ("input_tokens", "output_tokens", "cached_tokens")}
    cost = step.cost if step.executed else step.recorded_cost
    seconds = step.seconds if step.executed else step.recorded_seconds
    return status_fields(step) | tokens | {"recorded_cost": cost, "recorded_seconds": seconds or None}
