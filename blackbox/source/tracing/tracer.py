"""Finding the statement at which a value stops being whole.

A value changes its form on the way from one step to the next: a dict becomes JSON, which goes into a message. So it is
known by its words. The watch says which words were lost, which were kept, and which arrived in place of others.

The guilty statement reads something that has the lost words, and writes something that has none of them but all else
that arrived. Of these three, only the last is:

    text = json.dumps(result)    # what it writes still has the lost words
    log.info(text[:20])          # it writes nothing, and a preview would lack the kept words too
    content = text[:200]

The first such statement to finish is taken, which is the innermost. If there is none, the loss was in no variable:
it happened inside the very call that was sent, or in a loop that skipped a part. Then the last statement that slices
or tests the lost words is taken. If there is none of those either, no line is named: a library lost the value.
"""

from __future__ import annotations

import collections
import dis
import sys
import threading
import time
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from blackbox.engine.call import Call
from blackbox.engine.log import EventLog
from blackbox.engine.observers import Observer
from blackbox.engine.scope import within
from blackbox.engine.value_watch import ValueWatch
from blackbox.source import executed
from blackbox.source.tracing.statements import Place, Read, Statement, statements_of
from blackbox.source.tracing.variables import value_at, words_in
from blackbox.trace.reasons import NoteKind

_MAX_SECONDS = 20.0
# The shares of the lost words that a value must have to count as the whole one, and may have once they are lost.
_ENOUGH_LOST = 0.3
_STRAY_LOST = 0.1
# The share of what arrived that a statement must write to be a suspect, and to be beyond doubt.
_ENOUGH_KEPT = 0.6
_ALL_KEPT = 0.95
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")


@dataclass
class _Execution:
    """One statement, while it runs."""

    path: str
    statement: Statement
    # Its reads that have the lost words.
    holders: list[Read] = field(default_factory=list)
    # The watched words in what it reads, in the objects that it reads a part of, and in what it is about to change.
    read: set[str] = field(default_factory=set)
    around: set[str] = field(default_factory=set)
    changing: dict[Place, set[str]] = field(default_factory=dict)
    steps_before: int = 0
    # If it adds to a deque that drops its oldest entries: where that was made, which is the line to change.
    window: str | None = None
    # With no slice or filter of its own, it gave the whole value to the function that it called last.
    has_passed_it_on: bool = False

    @property
    def place(self) -> str:
        """Return the path and the line, which in a long statement is that of the part which narrows the value."""
        if self.window:
            return self.window
        read = max(self.holders, key=lambda one: one.narrowing, default=None)
        if read and read.narrowing:
            return f"{self.path}:{read.line}"
        return f"{self.path}:{self.statement.slice_line or self.statement.line}"


class LineTracer(Observer):
    """Traces this thread and new ones from the moment it is made, and writes its finding as a note of the run."""

    def __init__(self, log: EventLog, watch: ValueWatch) -> None:
        self._log = log
        self._first_step, self._last_step = watch.given_at, watch.step
        self._lost, self._kept, self._added = set(watch.lost), set(watch.kept), set(watch.added)
        self._watched = self._lost | self._kept | self._added
        self._running: dict[FrameType, _Execution] = {}
        # Where each deque with a `maxlen` was made, by its id. It is kept, so that its id stays its own.
        self._windows: dict[int, tuple[Any, str]] = {}
        self._best: tuple[float, str] | None = None
        self._fallback: str | None = None
        self._deadline = time.perf_counter() + _MAX_SECONDS
        self._is_over = False
        threading.settrace(self._on_call)
        sys.settrace(self._on_call)

    def step_starting(self, number: int, call: Call) -> None:
        if number == self._first_step:
            self._best = self._fallback = None
        if number == self._last_step and not self._is_over:
            self._is_over = True
            for execution in self._running.values():  # the outermost first
                if any(read.narrowing for read in execution.holders) and not execution.has_passed_it_on:
                    self._fallback = execution.place

    def run_ending(self, log: EventLog) -> None:
        self._is_over = True
        threading.settrace(None)
        sys.settrace(None)
        if place := self._best[1] if self._best else self._fallback:
            log.note(place, NoteKind.WATCHED_LINE)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        if self._is_over or code.co_name in _COMPREHENSIONS or not executed.users_path(code.co_filename):
            return None
        caller = self._caller_of(frame)
        if caller and caller.holders and frame not in self._running:
            names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            arguments = {name: frame.f_locals.get(name) for name in names}
            if any(read.narrowing == 2 for read in caller.holders):
                self._weigh(caller, caller.read, self._words(list(arguments.values())))
            else:
                arguments.pop("self", None)
                caller.has_passed_it_on = self._is_whole(self._words(list(arguments.values())))
        return self._on_event

    def _caller_of(self, frame: FrameType) -> _Execution | None:
        caller = frame.f_back
        while caller and caller not in self._running:
            caller = caller.f_back
        return self._running[caller] if caller else None

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        with within(None):  # what the tracer opens and reads is no part of the run
            self._is_over |= time.perf_counter() > self._deadline
            if self._is_over:
                return None
            if event == "line":
                self._on_line(frame)
            elif event == "return":
                self._on_return(frame, argument)
        return self._on_event

    def _on_line(self, frame: FrameType) -> None:
        code = frame.f_code
        path = executed.users_path(code.co_filename) or ""
        statements = statements_of(path)
        statement = statements and statements.at(frame.f_lineno, code.co_name, code.co_firstlineno)
        current = self._running.get(frame)
        if current and current.statement is statement:
            return
        if current:
            self._finish(frame, self._running.pop(frame), set())
        if statement:
            execution = self._running[frame] = self._begin(frame, path, statement)
            # `for old in results[:-2]: old["text"] = ""` loses what the loop picks, so the loop is to blame.
            is_picked = current and current.statement.is_loop and any(one.narrowing == 2 for one in current.holders)
            if current and is_picked and not execution.holders:
                execution.window = current.place

    def _on_return(self, frame: FrameType, value: Any) -> None:
        execution = self._running.get(frame)
        is_paused = dis.opname[frame.f_code.co_code[frame.f_lasti]] in ("YIELD_VALUE", "RESUME")
        if execution is None or (is_paused and value is None) or (is_paused and not execution.statement.returns):
            return
        del self._running[frame]
        self._note_window(value, execution)
        returned = self._words(value)
        self._finish(frame, execution, returned if execution.statement.returns else set())
        if caller := self._caller_of(frame):
            caller.read |= returned

    def _words(self, value: Any) -> set[str]:
        return words_in(value) & self._watched

    def _begin(self, frame: FrameType, path: str, statement: Statement) -> _Execution:
        execution = _Execution(path, statement, steps_before=len(self._log.trace.steps))
        for read in statement.reads:
            words = self._words(value_at(frame, read.place))
            execution.read |= words
            if self._is_whole(words):
                execution.holders.append(read)
            if len(read.place) > 1 and read.place[:-1] != ("self",):
                execution.around |= self._words(value_at(frame, read.place[:-1]))
        for place in (*statement.assigns, *statement.mutates):
            execution.changing[place] = self._words(value_at(frame, place))
        return execution

    def _note_window(self, value: Any, execution: _Execution) -> None:
        if type(value) is collections.deque and value.maxlen is not None:
            self._windows.setdefault(id(value), (value, execution.place))

    def _is_whole(self, words: set[str]) -> bool:
        return len(words & self._lost) >= max(1, _ENOUGH_LOST * len(self._lost))

    def _finish(self, frame: FrameType, execution: _Execution, returned: set[str]) -> None:
        statement = execution.statement
        steps = self._log.trace.steps[execution.steps_before :]
        read = execution.read
        if steps:  # what it read went into the call, and what it writes comes of the call's result
            read = execution.around = self._words([step.plain_output for step in steps if not step.parent] or None)
        results = [returned] if returned else []
        for place, before in execution.changing.items():
            value = value_at(frame, place)
            after = self._words(value)
            is_full_window = id(value) in self._windows and len(value) == value.maxlen
            if is_full_window:
                execution.window = self._windows[id(value)][1]
            elif place in statement.assigns:
                self._note_window(value, execution)
            if after != before or place in statement.assigns:
                results.append(after)
            # A name that only gets its next value, as in a loop, has lost nothing. One that gets a summary has.
            is_replaced = place in statement.mutates or (len(self._added) > 2 and self._added <= after and not steps)
            if before & self._lost and (is_replaced or is_full_window):
                self._weigh(execution, before, after, needs_whole=False)
        if any(self._is_whole(written) for written in results):
            # It has only split the value. If it did so by slicing, nothing later may take up the part with the loss.
            if len(results) > 1 and any(one.narrowing == 2 for one in execution.holders):
                self._fallback = execution.place
            return
        for written in results:
            self._weigh(execution, read, written)
            self._weigh(execution, read | execution.around, written)
        if self._looks_guilty(execution, results):
            self._fallback = execution.place

    def _weigh(self, execution: _Execution, read: set[str], written: set[str], *, needs_whole: bool = True) -> None:
        """Make the statement the suspect if it turned the whole value into what arrived, better than any before it."""
        if needs_whole and not self._is_whole(read):
            return
        arrived = (read & self._kept) | self._added
        if not arrived or len(written & self._lost) > _STRAY_LOST * len(read & self._lost):
            return
        share = min(len(written & arrived) / len(arrived), _ALL_KEPT)
        if share >= _ENOUGH_KEPT and (self._best is None or share > self._best[0]):
            self._best = (share, execution.place)

    def _looks_guilty(self, execution: _Execution, results: list[set[str]]) -> bool:
        narrowing = max((read.narrowing for read in execution.holders), default=None)
        if narrowing is None:
            return False
        if execution.statement.steers:  # it slices what it loops over, or it tests the lost part by itself
            is_part = 2 * len(execution.read & self._kept) < len(self._kept)
            return narrowing == 2 or (is_part and execution.statement.is_test)
        if self._last_step is None and not results:  # it may print the output
            return narrowing > 0
        return bool(self._added) and any(written >= self._added for written in results)
