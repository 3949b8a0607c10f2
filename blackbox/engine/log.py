"""The events of a run in progress: each is timed, taken into the trace, and handed to whoever stores it.

Callers redact what they put into an event. A secret that becomes known only later is this module's to remove: from the
events so far at once, and from each that follows, since it may have been redacted a moment too early.
"""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from blackbox.engine.scope import within
from blackbox.store.redaction import Redactor
from blackbox.store.scrubbing import Scrubber
from blackbox.store.secrets import PLACEHOLDER
from blackbox.trace.events import Event, Note, RunStarted, StepEnded, Unseen
from blackbox.trace.reasons import NoteKind, UnseenKind
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

_MAX_NOTES = 100
_MAX_UNSEEN_OF_A_KIND = 20


class Writer(Protocol):
    """Takes a run's events to the store, or to the process that has the store."""

    def append(self, event: Event, *, durable: bool = True) -> None: ...

    def share_secrets(self, redactor: Redactor) -> None:
        """Pass the secrets on to the process that has the store, if that is another. Its log `adopt`s them."""

    def rewrite(self, scrubber: Scrubber) -> None:
        """Scrub the events that have been stored, if that is done in this process."""

    def close(self) -> None: ...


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
        self._scrubber = Scrubber()
        # The secrets that no event holds.
        self._hidden = redactor.known
        # The trace or the writer is being changed, further up this thread's stack.
        self._changing = False
        # Weakly, so that a finished run is freed at once, and does not wait for the cycle collector.
        listener = weakref.WeakMethod(self._hide_new_secrets)
        redactor.on_learned = lambda: _call_if_alive(listener)

    @property
    def seconds(self) -> float:
        """Return how long the run has been going, without the time before a resume in which it was not."""
        with within(None):
            return time.perf_counter() - self._epoch

    def set_clock(self, seconds: float) -> None:
        """Take the run to have been going for this long."""
        self._epoch += self.seconds - seconds

    def open(self, name: str, refs: dict[str, Any], **fields: Any) -> None:
        """Write the first event of a new run."""
        self.emit(RunStarted(id=os.urandom(6).hex(), name=name, started_at=time.time(), refs=refs, **fields))

    def emit(self, event: Event, *, durable: bool = True) -> None:
        """Add an event that happens now. Without `durable`, it reaches the disk with the next one."""
        with self.lock:
            if event.timed:
                event = event.replace(at=round(self.seconds, 6))
            self.keep(event, durable=durable)

    def keep(self, event: Event, *, durable: bool) -> None:
        """Add an event that has its time already."""
        with self.lock:
            event = self._scrubber.event(event)
            was_changing, self._changing = self._changing, True
            try:
                self.trace.apply(event)
                if self._writer:
                    with within(None):  # its files, clock and SQL are not the agent's
                        self._writer.append(event, durable=durable)
            finally:
                self._changing = was_changing
            if self._hidden is not self.redactor.known:
                self._hide_new_secrets()
            if self._on_step_end and isinstance(event, StepEnded) and not self.closed:
                self._on_step_end(self.trace.steps[event.number - 1])

    def _hide_new_secrets(self) -> None:
        """Remove the secrets that have just become known from the trace and from the store."""
        with self.lock, within(None):
            if self._changing:  # a finalizer learned them, and `keep` comes back here
                return
            known, hidden = self.redactor.known, self._hidden
            new = {text: mask for text, mask in known.items() if text not in hidden and PLACEHOLDER.fullmatch(mask)}
            self._hidden = known
            if not new:
                return
            self._changing = True
            try:
                self._scrub(new)
            finally:
                self._changing = False
            if self.closed:
                self.flush()

    def _scrub(self, secrets: dict[str, str]) -> None:
        trace, scrubber = self.trace, self._scrubber
        if self._writer:
            self._writer.share_secrets(self.redactor)
        if scrubber.add(secrets, trace.events):
            trace.rewrite(list(map(scrubber.event, trace.events)))
            trace.annotations[:] = map(scrubber.tree, trace.annotations)
            if self._writer:
                self._writer.rewrite(scrubber)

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
            with within(None):
                self._writer.close()

    def after_fork(self) -> None:
        """Stop writing in a forked child, where the run is the parent's."""
        self.lock = threading.RLock()
        self._on_step_end = None
        self._changing = False
        self._writer = None


def _call_if_alive(method: weakref.WeakMethod[Callable[[], None]]) -> None:
    if alive := method():
        alive()
