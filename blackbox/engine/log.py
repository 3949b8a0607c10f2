"""The events of a run in progress: each is timed, taken into the trace, and handed to whoever stores it."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

from blackbox.engine.scope import within
from blackbox.store.redaction import Redactor
from blackbox.trace.events import Event, Note, RunStarted, StepEnded, Unseen
from blackbox.trace.reasons import NoteKind, UnseenKind
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

_MAX_NOTES = 100
_MAX_UNSEEN_OF_A_KIND = 20


class Writer(Protocol):
    """Takes a run's events to the store, or to the process that has the store."""

    def append(self, event: Event, *, durable: bool = True) -> None: ...

    def close(self) -> None: ...


# Writers inherited by a forked child. Closing SQLite's files there would drop the parent's locks.
_inherited_writers: list[Writer] = []


class EventLog:
    """Its lock is the lock of the whole session."""

    def __init__(self, trace: Trace, redactor: Redactor, writer: Writer | None = None, seconds: float = 0.0) -> None:
        """Start a log for a run that has been going for `seconds` already."""
        self.trace = trace
        self.redactor = redactor
        self.lock = threading.RLock()
        # The run has ended. A call that outlives the agent may still add its own end.
        self.closed = False
        self._writer = writer
        with within(None):
            self._epoch = time.perf_counter() - seconds
        self._on_step_end: Callable[[Step], None] | None = None

    @property
    def seconds(self) -> float:
        """Return how long the run has been going, without the time before a resume in which it was not."""
        with within(None):
            return time.perf_counter() - self._epoch

    def open(self, name: str, refs: dict[str, Any], **fields: Any) -> None:
        """Write the first event of a new run."""
        self.emit(RunStarted(id=os.urandom(6).hex(), name=name, started_at=time.time(), refs=refs, **fields))

    def emit(self, event: Event, *, durable: bool = True) -> None:
        """Add an event that happens now. Without `durable`, it reaches the disk with the next one."""
        with self.lock:
            if event.timed:
                event = event.replace(at=round(time.perf_counter() - self._epoch, 6))
            self.keep(event, durable=durable)

    def keep(self, event: Event, *, durable: bool) -> None:
        """Add an event that has its time already."""
        with self.lock:
            self.trace.apply(event)
            if self._writer:
                self._writer.append(event, durable=durable)
            if self._on_step_end and isinstance(event, StepEnded) and not self.closed:
                self._on_step_end(self.trace.steps[event.number - 1])

    def note(self, text: str, kind: NoteKind | None = None) -> None:
        """Tell the run's reader something, once."""
        text = self.redactor.redact(text)
        if text not in self.trace.notes and len(self.trace.notes) < _MAX_NOTES and not self.closed:
            self.emit(Note(text=text, kind=kind and kind.value), durable=False)

    def unseen(self, kind: UnseenKind, what: str) -> None:
        """Put on record that the agent did something that no step covers."""
        known, what = self.trace.unseen.get(kind, ()), self.redactor.redact(what)
        if what not in known and len(known) < _MAX_UNSEEN_OF_A_KIND and not self.closed:
            self.emit(Unseen(kind=kind.value, what=what), durable=False)

    def on_step_end(self, listener: Callable[[Step], None]) -> None:
        """Have the listener called as each step ends, whichever process made it."""
        self._on_step_end = listener

    def close(self) -> None:
        self.closed = True

    def flush(self) -> None:
        """Write what is waiting, and let go of the store. A later event opens it again."""
        if self._writer:
            self._writer.close()

    def after_fork(self) -> None:
        """Stop writing in a forked child, where the run is the parent's."""
        self.lock = threading.RLock()
        self._on_step_end = None
        if self._writer:
            _inherited_writers.append(self._writer)
            self._writer = None
