"""Carrying what is served over into the new run, so that it stands alone even if its parent is removed."""

from __future__ import annotations

import functools
from collections import deque
from typing import Any

from blackbox.engine.call import request_refs
from blackbox.engine.matching.matcher import Matcher
from blackbox.engine.order import Order, Slot
from blackbox.engine.session import Session
from blackbox.engine.tape import Tape
from blackbox.trace.run import Event, Trace
from blackbox.trace.step import Step

_FACTS = ("kind", "name", "effect", "effect_basis", "open_arguments", "altered", "lane", "agent", "undone")


class Copier:
    """Copies a served tool's children, each when the recorded order reaches it, so that steps keep their numbers."""

    def __init__(self, session: Session, matcher: Matcher, order: Order, tape: Tape, recorded: Step, now: Step) -> None:
        self._session = session
        self._tape = tape
        self._steps = {step.number: step for step in matcher.descendants(recorded)}
        self._numbers = {recorded.number: now.number}
        for number in (recorded.number, *self._steps):
            for mark in order.marks_inside.get(number, ()):
                mark.passed = True
        slots = [slot for number in self._steps for slot in (order.starts[number], order.ends.get(number)) if slot]
        self._slots = deque(sorted(slots, key=lambda slot: slot.index))
        for slot in slots:
            slot.copy = functools.partial(self._copy_through, slot)
        for step in self._steps.values():
            matcher.use(step)
        self._copy_reads(recorded.number)

    def finish(self) -> None:
        if self._slots:
            self._copy_through(self._slots[-1])

    def _copy_through(self, last: Slot) -> None:
        while last.copy:
            slot = self._slots.popleft()
            slot.copy, slot.passed = None, True
            step = self._steps[slot.step or 0]
            event = _copied(self._session, slot, step, self._numbers)
            if slot.what == "start":
                self._copy_reads(step.number)
            self._session.emit(event, durable=False)

    def _copy_reads(self, number: int) -> None:
        if reads := self._tape.inside.get(number):
            renumbered = [[self._numbers[number], *entry[1:]] for entry in reads]
            self._session.emit({"type": "reads", "reads": renumbered}, durable=False)


def _copied(session: Session, slot: Slot, step: Step, numbers: dict[int, int]) -> Event:
    if slot.what == "start":
        numbers[step.number] = len(session.trace.steps) + 1
        fields = {name: getattr(step, name) or None for name in _FACTS}
        fields |= {"parent": numbers.get(step.parent or 0), "source": "recorded"}
        refs = request_refs(step.request, step.asked, step.override)
    else:
        fields, refs = served_fields(step), {"output": step.response} if step.response else {}
    return {"type": slot.what, "number": numbers[step.number], **fields, "refs": refs}


def pass_over_undone(session: Session, recording: Trace, matcher: Matcher, order: Order) -> None:
    """No code comes for a step that was rolled back. A re-run copies it in passing, so steps keep their numbers."""
    numbers: dict[int, int] = {}

    def copy(slot: Slot, step: Step) -> None:
        slot.copy, slot.passed = None, True
        if not session.resuming and (step.number in numbers if slot.what == "end" else not order.off_recording):
            session.emit(_copied(session, slot, step, numbers), durable=False)

    for step in (step for step in recording.steps if step.undone):
        matcher.use(step)
        for slot in filter(None, (order.starts[step.number], order.ends.get(step.number))):
            slot.copy = functools.partial(copy, slot, step)


def status_fields(step: Step) -> dict[str, Any]:
    status = None if step.status == "done" else step.status
    return {"status": status, "error": step.error, "partial": step.partial or None, "unreplayable": step.unreplayable}


def served_fields(step: Step) -> dict[str, Any]:
    """How a served step ends: as it did, at no cost, remembering what it took when it really ran."""
    tokens = {name: getattr(step, name) or None for name in ("input_tokens", "output_tokens", "cached_tokens")}
    cost = step.cost if step.executed else step.recorded_cost
    seconds = step.seconds if step.executed else step.recorded_seconds
    return status_fields(step) | tokens | {"recorded_cost": cost, "recorded_seconds": seconds or None}
