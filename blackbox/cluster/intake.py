"""Putting messages into a store. Each is checked, is taken whole or not at all, and changes nothing a second time."""

from __future__ import annotations

import sqlite3
import time
from collections import Counter, OrderedDict
from typing import Any, NamedTuple

from blackbox.cluster import wire
from blackbox.guardian import alerts
from blackbox.guardian.live.monitor import STALL
from blackbox.store import Store, erasing, heartbeats, lookups, owners, presence
from blackbox.store.blobs import BlobReader, BlobWriter, Damage
from blackbox.store.events import Seal, Sealer, parse_event, resolve
from blackbox.store.writer import escape_surrogates, write_batch, write_note
from blackbox.trace.content import Blob, digest, dumps, loads
from blackbox.trace.errors import UsageError
from blackbox.trace.events import Event, Reads, Resumed, RunStarted, SourceKept, StepStarted, ToolCode, Verdict
from blackbox.trace.run import Summary, Trace
from blackbox.trace.source import Snapshot

# How much of the runs that are under way stays in memory. One that is dropped is read from the store again.
_MAX_CACHED_BYTES = 64 << 20
_MAX_CACHED_RUNS = 1000
# As the count of a run's shipped events, this keeps a run that came from elsewhere from being sent on.
_ALL_SHIPPED = 2**62
_HOUR = 3600
# What a message that is not as Blackbox writes it can raise on its way in.
_MALFORMED = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    OverflowError,
    RecursionError,
    StopIteration,
    Damage,
    OSError,
    sqlite3.IntegrityError,
    sqlite3.InterfaceError,
    sqlite3.ProgrammingError,
)
# A message's `topic`, `partition` and `offset`.
Position = dict[str, Any]


class _RunRow(NamedTuple):
    """What the store has of a run. The defaults stand for one that has not arrived."""

    key: int = 0
    events: int = 0
    owner: str = ""
    place: bytes | None = None


class _GrowingRun(BlobReader):
    """A run that is being added to. Content that it was not just sent is looked for in the store."""

    def __init__(self, connection: sqlite3.Connection, trace: Trace) -> None:
        super().__init__(connection)
        self.trace = trace
        self.sealer = Sealer()
        self.writer = BlobWriter(connection)
        # A rough guess of the memory that it takes.
        self.size = 2000 * len(trace.events)
        for event in trace.events:
            self.sealer.skip(event)

    def extend(self, message: wire.EventsMessage) -> list[tuple[Event, Seal]]:
        """Apply the message's new events, and return each as it is to be written."""
        for blob in map(Blob, message.contents):
            loads(blob.data)  # raises here, rather than in whatever reads it
            self._blobs.setdefault(blob.hash, blob)
        batch = []
        for data in message.events[self.sealer.count - message.after :]:
            event = resolve(parse_event(data), self)
            batch.append((event, self.sealer.seal_bytes(data)))
            if not self._may_follow(event):
                raise ValueError(f"event {self.sealer.count} of run {message.run} is out of place")
            if isinstance(event, SourceKept):
                Snapshot(event).require_sound()
            self.trace.apply(event)
        if self.sealer.head != message.head or self.trace.id != message.run:
            raise ValueError(f"its events do not match their hash, or are not those of run {message.run}")
        self.size += 3 * sum(map(len, message.contents)) + 1000 * len(batch)
        return batch

    def _may_follow(self, event: Event) -> bool:
        if not self.trace.events:
            return isinstance(event, RunStarted)
        if isinstance(event, StepStarted):
            return event.number == len(self.trace.steps) + 1
        return not isinstance(event, RunStarted)


class MessageIntake:
    def __init__(self, store: Store, connection: sqlite3.Connection, channels: list[alerts.Channel]) -> None:
        self.counts: Counter[str] = Counter()
        # The runs that a revision has replaced. Once that is committed, the search index has to forget them.
        self.rewritten: list[str] = []
        self._store = store
        self._connection = connection
        self._channels = channels
        self._cached: OrderedDict[str, _GrowingRun] = OrderedDict()
        self._cached_bytes = 0

    def take(self, data: bytes | None, position: Position) -> str | None:
        """Store a message, inside the caller's transaction. If it is refused, return the reason."""
        self._connection.execute("SAVEPOINT message")
        message = None
        try:
            message = wire.decode(data)
            self._take_message(message, position)
        except _MALFORMED as error:
            self._connection.execute("ROLLBACK TO message")
            if message:
                self._uncache(message.run)
            self.counts["dead"] += 1
            if isinstance(error, ValueError | Damage):
                return str(error)
            return f"it is malformed ({error!r})"
        finally:
            self._connection.execute("RELEASE message")
        return None

    def _take_message(self, message: wire.WireMessage, position: Position) -> None:
        query = "SELECT key, events, owner, place FROM runs WHERE id = ?"
        row = _RunRow(*self._connection.execute(query, (message.run,)).fetchone() or ())
        if isinstance(message, wire.PartMessage):
            self._take_part(message, position)
        elif isinstance(message, wire.EventsMessage):
            self._take_events(message, row, position)
        elif not row.key:
            raise ValueError(f"its run {message.run} has not arrived, or was removed here")
        elif isinstance(message, wire.NoteMessage):
            self._take_note(message, row.key)
        elif not owners.is_remote(row.owner):
            self.counts["duplicates"] += 1  # this store's own run, come back
        elif isinstance(message, wire.EndedMessage):
            change = "UPDATE runs SET status = ?, incomplete = ? WHERE key = ? AND events = ? AND status = 'running'"
            self._connection.execute(change, (message.status, message.incomplete, row.key, message.events))
        elif isinstance(message, wire.BeatMessage):
            presence.note_heard(self._connection, row.owner)
            self._take_beat(message, row)
        elif isinstance(message, wire.AliveMessage):
            presence.note_heard(self._connection, row.owner)
        else:
            raise ValueError("it does not belong on this topic")

    def _take_part(self, part: wire.PartMessage, position: Position) -> None:
        execute = self._connection.execute
        execute("INSERT OR REPLACE INTO parts VALUES (?, ?, ?)", (part.of, part.number, part.data))
        (arrived,) = execute("SELECT count(*) FROM parts WHERE of = ?", (part.of,)).fetchone()
        fact = lookups.PART + part.of.hex()  # by it, `rm` finds a run's parts
        if arrived < part.count:
            execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (fact, part.run))
            return
        rows = execute("SELECT data FROM parts WHERE of = ? ORDER BY number", (part.of,))
        data = b"".join(piece for (piece,) in rows)
        whole = wire.decode(data) if digest(data) == part.of else None
        if whole is None or isinstance(whole, wire.PartMessage) or whole.run != part.run:
            raise ValueError("its parts do not make up what they say")
        execute("DELETE FROM parts WHERE of = ?", (part.of,))
        execute("DELETE FROM facts WHERE name = ?", (fact,))
        self._take_message(whole, position)

    def _take_events(self, message: wire.EventsMessage, row: _RunRow, position: Position) -> None:
        revision = erasing.revision_of(self._connection, message.run)
        if message.revision < revision:
            self.counts["duplicates"] += 1
            return
        if message.revision > revision:
            row = self._start_revision(message, row)
        if message.after > row.events:
            raise ValueError(f"run {message.run} has {row.events} events here, and this follows event {message.after}")
        last = message.after + len(message.events)
        if last <= row.events:
            query = "SELECT hash FROM events WHERE run = ? AND position = ?"
            (known_hash,) = self._connection.execute(query, (row.key, last)).fetchone()
            if not message.head.startswith(known_hash) and not self._is_own_with_source(row):
                raise ValueError(f"it contradicts event {last} of run {message.run}")
            self.counts["duplicates"] += 1
            return
        if row.key and not owners.is_remote(row.owner):
            raise ValueError(f"run {message.run} is this store's own")

        run = self._open_run(message.run, row)
        earlier_head, earlier_steps = run.sealer.head, len(run.trace.steps)
        batch = run.extend(message)
        key = self._write_events(run, row, batch, earlier_head)
        first_position = loads(row.place) if row.place else position
        place = dumps(first_position | {"last_offset": position["offset"]})
        change = "UPDATE runs SET owner = ?, shipped = ?, place = ? WHERE key = ?"
        self._connection.execute(change, (owners.REMOTE + message.owner, _ALL_SHIPPED, place, key))
        if run.trace.status == "running":
            presence.note_heard(self._connection, owners.REMOTE + message.owner)
        if row.key and not row.events:  # a secret may have been in its name
            change = "UPDATE runs SET name = ? WHERE key = ?"
            self._connection.execute(change, (escape_surrogates(run.trace.name), key))
        self.counts.update(runs=not row.key, events=len(batch), steps=len(run.trace.steps) - earlier_steps)
        if not run.trace.ending:
            self._cache(message.run, run)

    def _is_own_with_source(self, row: _RunRow) -> bool:
        """Say whether this store recorded the run with its source, so that what was sent of it has other hashes."""
        if not row.key or owners.is_remote(row.owner):
            return False
        return self._store.read(self._connection, row.key).source is not None

    def _start_revision(self, message: wire.EventsMessage, row: _RunRow) -> _RunRow:
        """Drop the events of a run that its host has rewritten, and return its row as it is then."""
        if row.key and not owners.is_remote(row.owner):
            raise ValueError(f"run {message.run} is this store's own")
        erasing.set_revision(self._connection, message.run, message.revision)
        if row.events:
            erasing.owe(self._connection)  # they held a secret
            self.rewritten.append(message.run)
        self._uncache(message.run)
        self._connection.execute("DELETE FROM events WHERE run = ?", (row.key,))
        self._connection.execute("UPDATE runs SET events = 0, head = x'' WHERE key = ?", (row.key,))
        return row._replace(events=0)

    def _open_run(self, name: str, row: _RunRow) -> _GrowingRun:
        cached = self._uncache(name)
        if cached and cached.sealer.count == row.events:
            return cached
        trace = self._store.read(self._connection, row.key) if row.events else Trace()
        if not trace.ending:
            trace.status = "running"
        return _GrowingRun(self._connection, trace)

    def _write_events(self, run: _GrowingRun, row: _RunRow, batch: list[tuple[Event, Seal]], head: bytes) -> int:
        """Write the events that follow `head`, and return the run's key."""
        trace = run.trace
        kinds = {type(event) for event, _ in batch}
        if kinds - {StepStarted, Reads, ToolCode}:
            Summary.to_json(trace)  # raises if a listing could not show it
        if Resumed in kinds:
            self._connection.execute("UPDATE runs SET passed = NULL WHERE key = ?", (row.key,))
        # A person's mark may have arrived meanwhile, so the row's verdict is only written when these events give one.
        passed = trace.passed
        if not kinds & {Verdict, Resumed}:
            trace.passed = None
        running = "SELECT 1 FROM runs WHERE key = ? AND status = 'running'"
        was_running = self._connection.execute(running, (row.key,)).fetchone()
        new_key = None if row.key else self._free_key_for(trace)
        key = write_batch(self._connection, run.writer, trace, row.key or None, batch, head, new_key=new_key)
        trace.passed = passed
        if not was_running:
            erasing.count_reopening(self._connection, key)  # keys come in any order, so nothing else shows what is new
        return key

    def _free_key_for(self, trace: Trace) -> int:
        """Make a key of the time that the run began, since listings go by key and partitions arrive in any order."""
        key = max(1, int(min(trace.started_at, time.time() + _HOUR) * 100_000))
        while self._connection.execute("SELECT 1 FROM runs WHERE key = ?", (key,)).fetchone():
            key += 1
        return key

    def _cache(self, name: str, run: _GrowingRun) -> None:
        self._cached[name] = run
        self._cached_bytes += run.size
        while len(self._cached) > _MAX_CACHED_RUNS or (
            len(self._cached) > 1 and self._cached_bytes > _MAX_CACHED_BYTES
        ):
            self._uncache(next(iter(self._cached)))

    def _uncache(self, name: str) -> _GrowingRun | None:
        run = self._cached.pop(name, None)
        if run:
            self._cached_bytes -= run.size
        return run

    def _take_note(self, message: wire.NoteMessage, key: int) -> None:
        connection = self._connection
        note = loads(message.data)
        if (
            not isinstance(note["kind"], str)
            or not isinstance(note["time"], int | float)
            or dumps(note) != message.data
        ):
            raise ValueError("it is no annotation")
        run_and_hash = (key, digest(message.data))
        if connection.execute("SELECT 1 FROM annotations WHERE run = ? AND hash = ?", run_and_hash).fetchone():
            self.counts["duplicates"] += 1
            return
        write_note(connection, key, note)
        connection.execute("UPDATE annotations SET shipped = 1 WHERE run = ? AND hash = ?", run_and_hash)
        self.counts["notes"] += 1
        # A host that has channels of its own has sent it, and rebuilding a ledger must not page anybody.
        if note["kind"] == "incident" and not note.get("alerted") and note["time"] > time.time() - _HOUR:
            try:
                alerts.queue_alert(connection, self._store.summary_in(connection, message.run), note, self._channels)
            except UsageError:
                raise ValueError("it is no incident") from None

    def _take_beat(self, beat: wire.BeatMessage, row: _RunRow) -> None:
        pulses = heartbeats.read(self._connection, beat.run)
        earlier = next((pulse for pulse in pulses if pulse.instance == beat.instance), None)
        if beat.events != row.events or (earlier and beat.now <= earlier.facts["now"]):
            return  # it has been overtaken
        has_moved = earlier is None or (earlier.facts["events"], earlier.deadline) != (beat.events, beat.deadline)
        overdue_since = None
        if beat.now > beat.deadline:
            overdue_since = beat.now
            if earlier and not has_moved:
                overdue_since = earlier.facts["overdue_since"] or beat.now
        facts = {key: beat.facts[key] for key in ("budgets", "doing", "restarts")} | {
            "interval": float(beat.facts["interval"]),
            "process": row.owner,
            "events": beat.events,
            "now": beat.now,
            "overdue_since": overdue_since,
        }
        pulse = heartbeats.Pulse(beat.run, beat.instance, beat.beat, beat.deadline, facts)
        # An order about a stall lapses when the run moves. Any other order stands.
        if earlier and (not has_moved or earlier.cancel not in (None, STALL)):
            heartbeats.beat(self._connection, pulse)
        else:
            heartbeats.begin(self._connection, pulse)
