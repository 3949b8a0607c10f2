"""Writing one run, an event at a time, without ever troubling the agent."""

from __future__ import annotations

import contextlib
import functools
import sqlite3
import time
from dataclasses import dataclass, field
from pathlib import Path

from blackbox.store import backlog, database, erasing, index, owners, presence
from blackbox.store.blobs import BlobWriter
from blackbox.store.events import Sealer
from blackbox.store.kept_connection import is_on_event_loop
from blackbox.store.redaction import Redactor
from blackbox.store.scrubbing import Scrubber, content_hashes
from blackbox.store.shared import SharedStore, shared_store
from blackbox.store.spool import Spool
from blackbox.store.writer import Batch, write_batch
from blackbox.trace.errors import UsageError
from blackbox.trace.events import Event, Verdict
from blackbox.trace.run import Trace

# How long the agent is held up for readers to leave a write-ahead log that has a secret in it.
_READER_WAIT_SECONDS = 0.5
_RETRY_SECONDS = 1.0
_REMOVED = "the run was removed or resumed while it was being written"


@dataclass
class _Rewrite:
    """What the store may still have of a run as it was before a secret became known."""

    scrubber: Scrubber
    # How many of its first events are unchanged, unless all are.
    unchanged: int | None = None
    content: set[bytes] = field(default_factory=set)


class RunWriter:
    """Puts each event on the disk before the agent goes on. Not thread-safe: the session's lock covers it.

    An event is committed, or goes to a spool file if the store is locked. If the store fails in any other way, events
    wait in memory and are tried again, so a full disk that clears before the run ends loses nothing.
    """

    def __init__(self, folder: Path, trace: Trace) -> None:
        self._folder = folder
        self._trace = trace
        self._shared: SharedStore | None = None
        self._sealer = Sealer()
        self._sealed: Batch = []
        self._rewrite: _Rewrite | None = None
        self._spool: Spool | None = None
        self._is_flushing = False
        self._has_erased = False
        # The file that marks the stored run as incomplete.
        self._marker: Path | None = None
        # After a failure, how many events there must be before the next try, unless a while has passed.
        self._next_try = 0
        self._failed_at = 0.0
        # What this writer knows of the store. It holds for one generation of the shared connection.
        self._generation: object = None
        self._key: int | None = None
        self._stored = 0
        self._stored_head = b""
        # Whether nobody else can have added to the run, and the last commit is known to have gone through.
        self._is_sure = False
        self._blobs: BlobWriter | None = None
        self._horizon: erasing.Horizon | None = None
        self._is_stored_as_ended = False

    def take_over(self, event: Event) -> None:
        """Become the writer of a stored run that nobody is writing, and add the event. Only one process can."""
        trace = self._trace
        self._sealed = [(earlier, self._sealer.seal(earlier)) for earlier in trace.events]
        with database.connected(self._folder, create=False) as connection, database.transaction(connection):
            self._key = self._claim_row(connection)
            before = self._sealer.head
            trace.apply(event)
            self._sealed.append((event, self._sealer.seal(event)))
            write_batch(connection, BlobWriter(connection), trace, self._key, self._sealed[-1:], before)
            erasing.count_reopening(connection, self._key)
        self._stored = len(self._sealed)
        self._join().presence.hold()
        for marker in self._folder.glob(f"{trace.id}.*.incomplete"):
            marker.unlink(missing_ok=True)

    def _claim_row(self, connection: sqlite3.Connection) -> int:
        """Make this process the run's owner and return its key, if the run is as it was loaded and is not running."""
        trace = self._trace
        if any(self._folder.glob(f"*.{trace.id}.*.spool")):
            raise UsageError(f"Run {trace.id} has steps that have not reached the store yet. Try again.")
        query = "SELECT key, status, owner FROM runs WHERE id = ? AND head = ?"
        if row := connection.execute(query, (trace.id, self._sealer.head)).fetchone():
            key, status, owner = row
            was_given_up = trace.incomplete and trace.status != "running"
            if status != "running" or presence.has_died(self._folder, owner) or was_given_up:
                connection.execute(
                    "UPDATE runs SET owner = ?, passed = NULL WHERE key = ?", (owners.this_process(), key)
                )
                return int(key)
        raise UsageError(f"Run {trace.id} is running: another process has it, or has just resumed it.")

    def append(self, event: Event, *, durable: bool = True) -> None:
        """Store the event. Without `durable`, it goes along with the next one."""
        self._sealed.append((event, self._sealer.seal(event)))
        if durable and (len(self._sealed) >= self._next_try or time.monotonic() > self._failed_at + _RETRY_SECONDS):
            self._flush()

    def share_secrets(self, redactor: Redactor) -> None:
        """Do nothing: no other process has this run."""

    def rewrite(self, scrubber: Scrubber) -> None:
        """Replace the events that hold a secret, and leave nothing of them on the disk."""
        old = [event for event, _ in self._sealed]
        new = list(map(scrubber.event, old))
        changed = next((index for index, event in enumerate(old) if event is not new[index]), None)
        rewrite = self._rewrite or _Rewrite(scrubber)
        if changed is not None:
            rewrite.unchanged = changed if rewrite.unchanged is None else min(changed, rewrite.unchanged)
            rewrite.content |= content_hashes(old) - content_hashes(new)
            sealer = Sealer()
            self._sealed, self._sealer = [(event, sealer.seal(event)) for event in new], sealer
        if self._spool:
            self._spool.start_again()
        if self._key is not None or self._spool:
            self._rewrite = rewrite
            if self._flush() and self._spool:  # it could not be replaced
                self._spool.discard()

    def close(self) -> None:
        """Write what is still pending, or else mark the run incomplete."""
        has_failed = (self._stored < len(self._sealed) or self._rewrite) and self._flush()
        if has_failed:
            self._trace.incomplete = True
        if self._shared is None:
            return
        shared, self._shared = self._shared, None
        self._is_sure, self._blobs = False, None
        if self._spool:
            self._spool.close()
            shared.backlog.note_spooled()
        if self._rewrite:
            self._put_off_erasing(shared, self._rewrite, has_failed=bool(has_failed))
        if self._has_erased and not is_on_event_loop():
            shared.backlog.empty_log(_READER_WAIT_SECONDS)
            if shared.backlog.log_has_secret:
                backlog.warn_of_secret(self._folder)
        self._has_erased = False
        shared.leave(self)

    def _put_off_erasing(self, shared: SharedStore, rewrite: _Rewrite, *, has_failed: bool) -> None:
        """See to a secret that is still in the store when its run has ended."""
        run = self._trace.id
        # Whoever takes in a spool file does not know the secret, and so cannot remove it from annotations.
        clean_notes = functools.partial(_rewrite_notes, shared, run, rewrite.scrubber)
        if not has_failed:
            shared.backlog.add(clean_notes)
            return
        spool = Spool(self._folder, self._trace)
        shared.backlog.add_after_recovery(functools.partial(_spool_whole, shared, spool, list(self._sealed)))
        shared.backlog.add_after_recovery(clean_notes)
        message = (
            f"a secret could not be removed from run {run}. That is tried again once this process can write to the "
            f"store. If it exits first: blackbox rm {run}"
        )
        backlog.warn(self._folder, message, topic="unerased")

    def _mark_stored_run(self, *, is_incomplete: bool) -> None:
        """Tell readers whether the store lacks steps of this run. An empty file can often be made on a full disk."""
        marker = None
        if is_incomplete and (self._key is not None or self._spool):
            marker = self._folder / f"{self._trace.id}.{self._trace.status}.incomplete"
        if marker == self._marker:
            return
        with contextlib.suppress(OSError):
            if marker:
                marker.touch()
                database.match_mode(marker)
            if self._marker:
                self._marker.unlink(missing_ok=True)
            self._marker = marker

    def _join(self) -> SharedStore:
        if self._shared is None:
            self._shared = shared_store(self._folder)
            self._shared.join(self)
        return self._shared

    def _flush(self) -> Exception | None:
        """Put the pending events on the disk. Return the error if that fails."""
        if self._is_flushing:  # a finalizer closed a stream in the middle of a write
            return None
        shared = self._join()
        try:
            self._is_flushing = True
            try:
                self._commit(shared)
            except sqlite3.Error as error:
                if not database.is_busy(error):
                    raise
                self._write_to_spool(shared)
        except Exception as error:
            self._next_try = 2 * len(self._sealed) - self._stored  # keeps the cost of retrying linear
            self._failed_at = time.monotonic()
            backlog.warn(
                self._folder,
                f"cannot write to the store in {self._folder} ({str(error).rstrip('.')}). The agent carries on, and "
                f"run {self._trace.id} is marked incomplete unless the store recovers before it ends.",
            )
            self._mark_stored_run(is_incomplete=True)
            return error
        finally:
            self._is_flushing = False
        self._next_try = 0
        self._mark_stored_run(is_incomplete=False)
        return None

    def _write_to_spool(self, shared: SharedStore) -> None:
        self._is_sure = False
        self._spool = self._spool or Spool(self._folder, self._trace)
        shared.presence.hold()
        stored_content = self._blobs.written if self._blobs else ()
        self._spool.write(self._sealed, self._stored, stored_content, replacing=self._rewrite is not None)
        shared.backlog.note_spooled()

    def _commit(self, shared: SharedStore) -> None:
        is_new = self._key is None and self._spool is None
        with shared.transaction(starts_run=is_new) as connection:
            blobs = self._begin_writing(shared, connection)
            start = self._delete_outdated_events(connection)
            batch = self._sealed[start:]
            last = batch[-1][1] if batch else self._sealed[start - 1][1]
            key = self._write_events(connection, blobs, batch)
            was_erased = self._erase_secret(connection, key, are_events_replaced=start < self._stored)
        self._key, self._stored, self._stored_head = key, last.position, last.head
        self._blobs, self._rewrite, self._is_sure = blobs, None, True
        self._is_stored_as_ended = self._trace.status != "running"
        if self._spool:
            self._spool.discard()
            self._spool = None
        if was_erased:
            self._has_erased = shared.backlog.log_has_secret = True
            index.forget_at_once(self._folder, self._trace.id)
            shared.backlog.empty_log(0 if is_on_event_loop() else _READER_WAIT_SECONDS)
        elif self._has_erased and not is_on_event_loop():
            shared.backlog.empty_log(0)

    def _begin_writing(self, shared: SharedStore, connection: sqlite3.Connection) -> BlobWriter:
        """Bring what this writer knows of the store up to date, and return the writer of its content."""
        # They are put back only after the commit: after a rollback, they would tell of rows that do not exist.
        is_sure, self._is_sure = self._is_sure, False
        blobs, self._blobs = self._blobs, None
        if self._generation is not shared.generation:
            self._generation = shared.generation
            is_sure, blobs, self._horizon = False, None, None
        if not is_sure:
            self._find_row(connection)
        self._horizon = self._horizon or shared.horizon(connection)
        if self._rewrite or not blobs or self._key is None:  # nothing new may rest on a blob that is about to go
            return BlobWriter(connection)
        blobs.reconnect(connection)
        return blobs

    def _delete_outdated_events(self, connection: sqlite3.Connection) -> int:
        """Delete the stored events from the first that held a secret, and return how many remain."""
        unchanged = self._rewrite.unchanged if self._rewrite else None
        if unchanged is None or unchanged >= self._stored:
            return self._stored
        connection.execute("DELETE FROM events WHERE run = ? AND position > ?", (self._key, unchanged))
        return unchanged

    def _write_events(self, connection: sqlite3.Connection, blobs: BlobWriter, batch: Batch) -> int:
        """Write these events, and return the run's key."""
        if self._key and not batch:
            return self._key
        key = write_batch(connection, blobs, self._trace, self._key, batch, self._stored_head)
        if self._is_stored_as_ended and not all(isinstance(event, Verdict) for event, _ in batch):
            erasing.count_reopening(connection, key)
        return key

    def _erase_secret(self, connection: sqlite3.Connection, key: int, *, are_events_replaced: bool) -> bool:
        """Remove what else the store has of a secret that has become known, and return whether it had any."""
        if self._rewrite is None:
            return False
        had_notes = erasing.rewrite_annotations(connection, key, self._rewrite.scrubber.tree)
        if are_events_replaced:
            assert self._horizon
            erasing.finish_rewrite(connection, key, self._trace, self._rewrite.content, self._horizon)
        if self._spool:  # before the lock is free, or its older text could be taken in again
            self._spool.discard()
        return had_notes or are_events_replaced

    def _find_row(self, connection: sqlite3.Connection) -> None:
        """See how much of the run the store has: more if a spool file was taken in, less if it was replaced."""
        query = "SELECT key, events, head, owner FROM runs WHERE id = ?"
        row = connection.execute(query, (self._trace.id,)).fetchone()
        if row is None:
            if self._is_stored_as_ended or (self._spool and self._spool.was_taken_in):
                raise sqlite3.IntegrityError(_REMOVED)
            self._key, self._stored, self._stored_head, self._horizon = None, 0, b"", None
            return
        key, count, head, owner = row
        is_ours = owner == owners.this_process() and count <= len(self._sealed)
        if not is_ours or not (self._rewrite or self._sealed[count - 1][1].head == head):
            raise sqlite3.IntegrityError(_REMOVED)
        self._key, self._stored, self._stored_head = key, count, head


def _spool_whole(shared: SharedStore, spool: Spool, sealed: Batch, connection: sqlite3.Connection) -> None:
    spool.write(sealed, 0, (), replacing=True)
    spool.close()
    shared.backlog.note_spooled()


def _rewrite_notes(shared: SharedStore, run: str, scrubber: Scrubber, connection: sqlite3.Connection) -> None:
    for (key,) in connection.execute("SELECT key FROM runs WHERE id = ?", (run,)).fetchall():
        erasing.rewrite_annotations(connection, key, scrubber.tree)
    shared.backlog.log_has_secret = True
