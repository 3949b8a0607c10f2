"""Writing one run, an event at a time, without ever troubling the agent."""

from __future__ import annotations

import contextlib
import itertools
import sqlite3
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from blackbox.store import database, erasing, forks, handover, lookups, owners, schema
from blackbox.store.blobs import BlobWriter
from blackbox.store.events import ROW_HASH, Seal, Sealer, pack
from blackbox.store.redaction import Redactor
from blackbox.store.scrubbing import Scrubber, content_hashes
from blackbox.trace.content import digest, dumps, loads
from blackbox.trace.errors import StoreError, UsageError, say
from blackbox.trace.events import Event
from blackbox.trace.run import Summary, Trace

SUMMARY = tuple(column.name for column in fields(Summary) if column.name != "labels")
_COLUMNS = (*SUMMARY, "events", "head")
_INSERT = f"INSERT INTO runs (key, owner, {', '.join(_COLUMNS)}) VALUES (?, ?{', ?' * len(_COLUMNS)})"
# Leaves out what never changes, so that no index is touched, and `passed`, which a mark may have set meanwhile.
_FIXED = ("id", "name", "parent", "forked_at", "started_at", "imported", "fidelity", "superseded_by", "passed", "level")
_CHANGING = [name for name in _COLUMNS if name not in _FIXED]
_UPDATE = (
    f"UPDATE runs SET {', '.join(f'{name} = ?' for name in _CHANGING)}, passed = coalesce(?, passed) "
    "WHERE key = ? AND head = ?"
)

_Batch = list[tuple[Event, Seal]]
_LOCK_WAIT_SECONDS = 5.0
# How long the agent is held up for readers to leave a write-ahead log that has a secret in it.
_READER_WAIT_SECONDS = 2.0
_RUNS_WITHOUT_INDEXES = 10
_warned: set[Path] = set()


@dataclass
class _Rewrite:
    """What the store still has of a run as it was before a secret became known."""

    scrubber: Scrubber
    # The position from which its stored events are outdated, if any are.
    position: int | None = None
    content: set[bytes] = field(default_factory=set)


class RunWriter:
    """Commits each event before the agent goes on. Not thread-safe: the session's lock covers it.

    Events that cannot be written wait in memory and are tried again, so a lock or a full disk that clears before
    the run ends loses nothing.
    """

    def __init__(self, folder: Path, trace: Trace) -> None:
        self._folder = folder
        self._trace = trace
        self._sealer = Sealer()
        self._events: list[Event] = []
        self._pending: _Batch = []
        self._rewrite: _Rewrite | None = None
        self._horizon: erasing.Horizon | None = None
        self._log_has_secret = False
        self._is_stored_as_ended = False
        self._connection: sqlite3.Connection | None = None
        self._blobs: BlobWriter | None = None
        self._key: int | None = None
        self._flushing = False
        self._failures = 0
        # After a failure, how many events must be pending before the next try.
        self._next_try = 0
        # The hash of the last event that is committed.
        self._head = b""

    def take_over(self, event: Event) -> None:
        """Become the writer of a stored run that nobody is writing, and add the event. Only one process can."""
        trace = self._trace
        for earlier in trace.events:
            self._sealer.skip(earlier)
        with database.connected(self._folder, create=False) as connection:
            with database.transaction(connection):
                key = self._claim_row(connection)
                before = self._sealer.head
                trace.apply(event)
                write_batch(connection, BlobWriter(connection), trace, key, [(event, self._sealer.seal(event))], before)
                erasing.count_reopening(connection)
                self._horizon = erasing.Horizon.now(connection)
            self._key, self._head = key, self._sealer.head
            self._events = list(trace.events)
        for marker in self._folder.glob(f"{trace.id}.*.incomplete"):
            marker.unlink(missing_ok=True)

    def _claim_row(self, connection: sqlite3.Connection) -> int:
        """Make this process the run's owner and return its key, if the run is as it was loaded and is not running."""
        trace = self._trace
        query = "SELECT key, status, owner FROM runs WHERE id = ? AND head = ?"
        if row := connection.execute(query, (trace.id, self._sealer.head)).fetchone():
            key, status, owner = row
            if status != "running" or owners.is_gone(owner) or trace.incomplete:
                connection.execute(
                    "UPDATE runs SET owner = ?, passed = NULL WHERE key = ?", (owners.this_process(), key)
                )
                return int(key)
        raise UsageError(f"Run {trace.id} is running: another process has it, or has just resumed it.")

    def append(self, event: Event, *, durable: bool = True) -> None:
        """Commit the event. Without `durable`, it goes along with the next one."""
        self._events.append(event)
        self._pending.append((event, self._sealer.seal(event)))
        if durable and len(self._pending) >= self._next_try:
            self._flush(0 if self._failures else _LOCK_WAIT_SECONDS)

    def share_secrets(self, redactor: Redactor) -> None:
        """Do nothing: no other process has this run."""

    def rewrite(self, scrubber: Scrubber) -> None:
        """Replace the events that hold a secret, and leave nothing of them on the disk."""
        old, new = self._events, list(map(scrubber.event, self._events))
        changed = next((index for index, event in enumerate(old) if event is not new[index]), None)
        rewrite = self._rewrite or _Rewrite(scrubber)
        if changed is not None:
            committed = len(old) - len(self._pending)
            sealer = Sealer()
            batch = [(event, sealer.seal(event)) for event in new]
            if changed < committed:
                rewrite.position = changed + 1
            rewrite.content |= content_hashes(old) - content_hashes(new)
            self._events, self._sealer, self._pending = new, sealer, batch[min(changed, committed) :]
        if self._key is not None:
            self._rewrite = rewrite
            self._flush(_LOCK_WAIT_SECONDS)

    def close(self) -> None:
        """Write what is still pending, or else mark the run incomplete."""
        if (self._pending or self._rewrite) and (problem := self._flush(_LOCK_WAIT_SECONDS) or self._hand_over()):
            self._trace.incomplete = True
            self._warn(problem)
            # An empty file can often still be made where the database cannot grow or is locked.
            with contextlib.suppress(OSError):
                if self._key is not None:
                    marker = self._folder / f"{self._trace.id}.{self._trace.status}.incomplete"
                    marker.touch()
                    database.match_mode(marker)
        with forks.operation(self._folder, self):
            self._empty_log(_READER_WAIT_SECONDS)
            self.disconnect()
        self._blobs = None
        if self._log_has_secret:
            self._log_has_secret = False
            say(
                f"warning: a secret was removed from run {self._trace.id}, but the files in {self._folder} hold it "
                "until the programs that are reading that store have closed it."
            )

    def disconnect(self) -> None:
        """Close the connection. The next event opens another."""
        connection, self._connection = self._connection, None
        if connection:
            with contextlib.suppress(sqlite3.Error):
                connection.close()

    def _hand_over(self) -> Exception | None:
        """Have another process write the run, if this one must not. Return the error if that fails."""
        if forks.is_inherited(self._folder):
            try:
                handover.hand_over(self._folder, self._events)
            except (OSError, StoreError) as error:
                return error
            self._pending.clear()
        return None

    def _open(self, wait: float) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = database.connect(self._folder, create=True, timeout=wait)
        elif self._failures:
            self._connection.execute(f"PRAGMA busy_timeout = {int(wait * 1000)}")
        return self._connection

    def _flush(self, wait: float) -> Exception | None:
        """Commit the pending events, waiting this long for the lock. Return the error if that fails."""
        if self._flushing:  # a finalizer closed a stream in the middle of a write
            return None
        if forks.is_inherited(self._folder):  # they wait for `_hand_over`
            return None
        with forks.operation(self._folder, self):
            had_secret = self._log_has_secret
            problem = self._commit(wait)
            self._empty_log(0 if had_secret else _READER_WAIT_SECONDS)
            return problem

    def _commit(self, wait: float) -> Exception | None:
        self._flushing = True
        # It is put back only after a commit: after a rollback, it would remember rows that do not exist.
        blobs, self._blobs = self._blobs, None
        try:
            connection = self._open(wait)
            batch, rewrite = list(self._pending), self._rewrite
            if rewrite or not blobs:  # nothing new may rest on a blob that is about to go
                blobs = BlobWriter(connection)
            blobs.reconnect(connection)
            key, erased = self._key, False
            with database.transaction(connection):
                self._horizon = self._horizon or erasing.Horizon.now(connection)
                if self._is_stored_as_ended and any(event.refs for event, _ in batch):
                    erasing.count_reopening(connection)
                if rewrite and rewrite.position:
                    connection.execute("DELETE FROM events WHERE run = ? AND position >= ?", (key, rewrite.position))
                if batch:
                    key = write_batch(connection, blobs, self._trace, key, batch, self._head)
                if rewrite:
                    erased = self._erase(connection, rewrite)
            self._key = key
            self._blobs = blobs
            self._rewrite = None
            self._is_stored_as_ended = self._trace.status != "running"
            self._log_has_secret |= erased
            if batch:
                self._head = batch[-1][1].head
            del self._pending[: len(batch)]
            if self._failures:
                connection.execute(f"PRAGMA busy_timeout = {int(_LOCK_WAIT_SECONDS * 1000)}")
            self._failures = self._next_try = 0
        except Exception as error:
            self._failures += 1
            if not database.is_busy(error):
                self._next_try = 2 * len(self._pending)  # keeps the cost of retrying linear
                self._warn(error)
            return error
        finally:
            self._flushing = False
        return None

    def _erase(self, connection: sqlite3.Connection, rewrite: _Rewrite) -> bool:
        """Delete what the run no longer uses, and return whether the store had anything of it."""
        assert self._key and self._horizon
        trace = self._trace
        had_notes = erasing.rewrite_annotations(connection, self._key, rewrite.scrubber.tree)
        if not rewrite.position:
            return had_notes
        erasing.erase_content(connection, rewrite.content, self._horizon)
        # Kafka gets the whole run again, as a revision that takes the place of the one before.
        erasing.set_revision(connection, trace.id, erasing.revision_of(connection, trace.id) + 1)
        change = "UPDATE runs SET name = ?, shipped = 0 WHERE key = ?"
        connection.execute(change, (escape_surrogates(trace.name), self._key))
        return True

    def _empty_log(self, wait: float) -> None:
        """Empty the write-ahead log if it holds what was erased. If a reader is in the way, a later call does it."""
        if self._log_has_secret:
            with contextlib.suppress(sqlite3.Error, OSError, StoreError):
                connection = self._open(wait)
                connection.execute(f"PRAGMA busy_timeout = {int(wait * 1000)}")
                self._log_has_secret = not erasing.empty_log(connection)
                connection.execute(f"PRAGMA busy_timeout = {int(_LOCK_WAIT_SECONDS * 1000)}")

    def _warn(self, problem: Exception) -> None:
        if self._folder not in _warned:
            _warned.add(self._folder)
            say(
                f"warning: cannot write to the store in {self._folder} ({str(problem).rstrip('.')}). The agent carries "
                f"on, and run {self._trace.id} is marked incomplete unless the store recovers before it ends."
            )


def write_whole(connection: sqlite3.Connection, blobs: BlobWriter, trace: Trace) -> int:
    """Write a run that has already ended, and return its key. Call inside a transaction."""
    sealer = Sealer()
    return write_batch(connection, blobs, trace, None, [(event, sealer.seal(event)) for event in trace.events])


def write_note(connection: sqlite3.Connection, key: int, note: dict[str, Any]) -> None:
    """Add an annotation, and update the listed `passed` or `level` if it decides that."""
    data = dumps(note)
    row = (key, note["kind"], data, digest(data))
    connection.execute("INSERT INTO annotations (run, kind, data, hash) VALUES (?, ?, ?, ?)", row)
    if note["kind"] == "mark":
        rows = connection.execute("SELECT data FROM annotations WHERE run = ? AND kind = 'mark' ORDER BY -key", (key,))
        latest = max((loads(data) for (data,) in rows), key=lambda mark: mark.get("time", 0))
        connection.execute("UPDATE runs SET passed = ? WHERE key = ?", (latest["passed"], key))
    elif note["kind"] in ("incident", "lowered") and "level" in note:
        level = "?" if note["kind"] == "lowered" else "max(level, ?)"
        connection.execute(f"UPDATE runs SET level = {level} WHERE key = ?", (note["level"], key))


def escape_surrogates(text: str) -> str:
    """Return the text with its lone surrogates, which SQLite refuses, spelled as escapes."""
    return text.encode(errors="backslashreplace").decode()


def write_batch(
    connection: sqlite3.Connection,
    blobs: BlobWriter,
    trace: Trace,
    key: int | None,
    batch: _Batch,
    before: bytes = b"",
    new_key: int | None = None,
) -> int:
    """Append events to a run, bring its row up to date, and return its key. Call inside a transaction.

    `before` is the hash that the batch follows. A run with no `key` yet gets a row, under `new_key` if that is given.
    """
    _, last = batch[-1]
    row: dict[str, Any] = {name: getattr(trace, name) for name in SUMMARY}
    row["events"] = last.position
    row["head"] = last.head
    if trace.result:
        row["result"] = trace.result.hash
    for name in ("name", "error"):
        if row[name]:
            row[name] = escape_surrogates(row[name])
    if key is None:
        key = _insert_run(connection, row, new_key)
    changes = (*(row[name] for name in _CHANGING), trace.passed, key)
    # An interrupt just after a commit leaves part of the batch written.
    heads = itertools.chain([before], (seal.head for _, seal in reversed(batch)))
    if not any(connection.execute(_UPDATE, (*changes, earlier)).rowcount for earlier in heads):
        raise sqlite3.IntegrityError("the run was removed or resumed while it was being written")
    rows = [(key, seal.position, seal.head[:ROW_HASH], pack(event, seal.data, blobs)) for event, seal in batch]
    connection.executemany("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?)", rows)
    lookups.write(connection, trace, (event for event, _ in batch))
    return key


def _insert_run(connection: sqlite3.Connection, row: dict[str, Any], new_key: int | None) -> int:
    # An interrupt just after the first commit leaves the row there and its key unknown.
    if found := connection.execute("SELECT key FROM runs WHERE id = ?", (row["id"],)).fetchone():
        key = found[0]
    else:
        key = connection.execute(_INSERT, (new_key, owners.this_process(), *row.values())).lastrowid
    if key > _RUNS_WITHOUT_INDEXES:
        schema.add_indexes(connection)
    return int(key)
